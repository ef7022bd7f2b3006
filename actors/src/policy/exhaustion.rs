//! Whether a full pool keeps its callers from being served.

use std::time::Duration;

use tokio::time::Instant;

use super::counts::Counts;

/// A wait, or a time without any lease, of this length is no passing burst.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// How long after the last sign of it an exhaustion can end.
const CALM: Duration = Duration::from_secs(10);

/// When it ends although the connections have stayed away.
const LONG_CALM: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Exhaustion {
    /// The latest sign, and the leases by then. `None` unless the pool is exhausted.
    sign: Option<(Instant, u64)>,
    /// The leases so far, and when they were last seen to grow.
    served: Option<(u64, Instant)>,
    refused: u64,
    /// When its budget last kept it from growing.
    blocked: Option<Instant>,
}

impl Exhaustion {
    pub(crate) fn is_exhausted(&self) -> bool {
        self.sign.is_some()
    }

    /// How long an exhausted pool has handed out no lease.
    pub(crate) fn stalled_for(&self, now: Instant) -> Option<Duration> {
        self.sign.and(self.served).map(|(_, at)| now - at)
    }

    /// `refused` counts the callers who have timed out or been turned away. `is_blocked` says that the
    /// budget gives the pool no more.
    pub(crate) fn look(&mut self, counts: &Counts, refused: u64, is_blocked: bool, now: Instant) {
        let (before, mut served_at) = self.served.unwrap_or((0, now));
        let was_blocked = self.blocked.is_some_and(|at| now < at + LONG_WAIT);
        self.blocked = is_blocked.then_some(now).or(self.blocked);
        if counts.leases != before || (counts.leased == 0 && !was_blocked) {
            served_at = now;
        }
        self.served = Some((counts.leases, served_at));
        let newly_refused = refused - std::mem::replace(&mut self.refused, refused);
        let most = counts.limits.common_max();
        let is_full = is_blocked || counts.common.occupied() - counts.common.opening >= most;
        // Callers who give up by themselves are never refused, and none of them waits long.
        let waits_long =
            (counts.oldest_wait).is_some_and(|since| since.min(served_at) + LONG_WAIT <= now);
        let refuses = newly_refused * 100 > counts.leases - before;
        if counts.suspended {
            self.sign = None;
        } else if is_full && (waits_long || refuses) {
            self.sign = Some((now, counts.leases));
        } else {
            // A pool whose connections stay away is still exhausted between two callers.
            let has_room = counts.leased + counts.lingering < most;
            (self.sign).take_if(|(at, leases)| {
                *at + if has_room || counts.leases > *leases {
                    CALM
                } else {
                    LONG_CALM
                } <= now
            });
        }
    }
}
