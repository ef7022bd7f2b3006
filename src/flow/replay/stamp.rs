//! Which of two records is the newer.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

static CLOCK: AtomicU64 = AtomicU64::new(0);

/// When a flow read a record, in nanoseconds since 1970. Each is later than all before it in its
/// process. The default is before all others, and stands for a time that is not known.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(in crate::flow) struct Stamp(pub(super) u64);

impl Stamp {
    /// It only counts on from the last [`now`](Self::now), which costs a record less than the clock.
    pub(in crate::flow) fn next() -> Self {
        Self(CLOCK.fetch_add(1, Relaxed) + 1)
    }

    pub(in crate::flow) fn now() -> Self {
        Self::of(SystemTime::now()).unwrap_or_default().pass();
        Self::next()
    }

    /// Makes all further stamps later than this one, even if the system's clock has gone back.
    pub(super) fn pass(self) {
        CLOCK.fetch_max(self.0, Relaxed);
    }

    pub(in crate::flow) fn is_known(self) -> bool {
        self != Self::default()
    }

    pub(in crate::flow) fn parse(text: &str) -> Option<Self> {
        Self::of(humantime::parse_rfc3339(text).ok()?)
    }

    fn of(time: SystemTime) -> Option<Self> {
        let nanos = time.duration_since(UNIX_EPOCH).ok()?.as_nanos();
        Some(Self(i64::try_from(nanos).ok()?.cast_unsigned()))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(self.0)).fmt(f)
    }
}
