//! Times and durations that every layer uses.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

/// The longest duration that a setting or a call may ask for. It keeps deadlines representable.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// How often the pool actor looks at a shelf that is in use.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// The earliest of some deadlines.
pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}

/// A copy of a setting, for requests that take no lock. It cannot hold zero.
#[derive(Default)]
pub(crate) struct AtomicDuration(AtomicU64);

impl AtomicDuration {
    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed))
            .filter(|nanos| *nanos > 0)
            .map(Duration::from_nanos)
    }

    pub(crate) fn set(&self, time: Option<Duration>) {
        self.0
            .store(time.map_or(0, |time| time.as_nanos() as u64), Relaxed);
    }
}

/// A duration as a person would write it: `250ms`, `1.5s`, `38s`, `10m`, `2m 5s`.
pub(crate) struct HumanDuration(pub(crate) Duration);

impl std::fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (millis, seconds) = (self.0.as_millis(), self.0.as_secs());
        match millis {
            0..1000 => write!(f, "{millis}ms"),
            1000..10_000 => write!(f, "{}s", (millis / 10) as f64 / 100.0),
            10_000..120_000 => write!(f, "{seconds}s"),
            _ if seconds % 60 == 0 => write!(f, "{}m", seconds / 60),
            _ => write!(f, "{}m {}s", seconds / 60, seconds % 60),
        }
    }
}
