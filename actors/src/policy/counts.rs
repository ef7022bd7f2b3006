//! A pool at one moment, as the policies see it.

use std::time::Duration;

use tokio::time::Instant;

use crate::contract::limits::Limits;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counts {
    pub(crate) limits: Limits,
    pub(crate) common: StateCounts,
    pub(crate) reserve: StateCounts,
    pub(crate) leased: usize,
    pub(crate) in_flight: usize,
    /// Whether a pipeline may yet hand a request back to the queue.
    pub(crate) may_hand_back: bool,
    /// Common connections whose check is taking long.
    pub(crate) slow: usize,
    /// Common connections whose close is.
    pub(crate) lingering: usize,
    pub(crate) peak: usize,
    pub(crate) leases: u64,
    pub(crate) connect_time: Duration,
    pub(crate) waiting: usize,
    pub(crate) waiting_high: usize,
    pub(crate) backlog: Option<Backlog>,
    /// Connections that were opened or pinged during the backlog.
    pub(crate) gained: usize,
    /// Since when the longest waiter has waited.
    pub(crate) oldest_wait: Option<Instant>,
    pub(crate) suspended: bool,
    pub(crate) shedding: bool,
    pub(crate) breaker_open: bool,
    /// When the breaker last refused a caller.
    pub(crate) last_refused: Option<Instant>,
}

impl Counts {
    pub(crate) fn opening(&self) -> usize {
        self.common.opening + self.reserve.opening
    }

    pub(crate) fn idle(&self) -> usize {
        self.established() - self.checking() - self.leased
    }

    pub(crate) fn checking(&self) -> usize {
        self.common.checking + self.reserve.checking
    }

    pub(crate) fn closing(&self) -> usize {
        self.common.closing + self.reserve.closing
    }

    /// Connections that are open and not on their way out.
    pub(crate) fn established(&self) -> usize {
        self.common.established() + self.reserve.established()
    }

    /// The permits in use.
    pub(crate) fn occupied(&self) -> usize {
        self.common.occupied() + self.reserve.occupied()
    }
}

/// How many slots of one tier are in each state.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StateCounts {
    pub(crate) vacant: usize,
    pub(crate) opening: usize,
    pub(crate) open: usize,
    pub(crate) stale: usize,
    pub(crate) checking: usize,
    pub(crate) closing: usize,
}

impl StateCounts {
    /// Connections that are open and not on their way out.
    pub(crate) fn established(&self) -> usize {
        self.open + self.stale + self.checking
    }

    /// The permits in use.
    pub(crate) fn occupied(&self) -> usize {
        self.opening + self.established() + self.closing
    }
}

/// The time since the queue was last empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub(crate) began: Instant,
    /// The queue's greatest length in that time.
    pub(crate) most: usize,
    pub(crate) arrivals: u64,
}
