//! The state of each slot, and everything else that the shelf's lock guards.

use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::fast_path::Boxed;
use super::pipelines::Pipelines;
use super::queue::Queue;
use super::reclaim::Reclaiming;
use crate::budget::Permit;
use crate::contract::limits::Limits;
use crate::policy::counts::StateCounts;
use crate::telemetry::counters::CloseReason;
use crate::{Error, Priority};

/// A slot in any state but `Vacant` holds one of the pool's `max` permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SlotState {
    /// Becomes `Assigned` when the pool actor decides to grow.
    Vacant,
    /// Becomes `Opening` when a connection actor takes it on.
    Assigned,
    /// Becomes `Open`; on failure `Vacant`, or `Closing` if the server had accepted it.
    Opening,
    /// In its cell or leased. Becomes `Stale`, `Checking` or `Closing`.
    Open,
    /// Idle for `ping_after` or suspect, and out of the callers' reach. Becomes `Checking` or `Closing`.
    Stale,
    /// Becomes `Open` or `Closing`.
    Checking(Check),
    /// Becomes `Vacant`.
    Closing(CloseReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    Ping,
    Reset,
}

/// Who may use a slot. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Common,
    /// For the highest priority alone. No bitmap or hint leads a warm claim to it.
    Reserve,
}

impl SlotState {
    fn counter(self, counts: &mut StateCounts) -> &mut usize {
        match self {
            Self::Vacant => &mut counts.vacant,
            Self::Assigned | Self::Opening => &mut counts.opening,
            Self::Open => &mut counts.open,
            Self::Stale => &mut counts.stale,
            Self::Checking(_) => &mut counts.checking,
            Self::Closing(_) => &mut counts.closing,
        }
    }
}

/// What only the slow path needs of a slot.
pub(super) struct SlotInfo<T> {
    /// Changed only by [`ShelfState::set_state`].
    pub(super) state: SlotState,
    /// The connection, while it is stale or waits for its actor.
    pub(super) parked: Option<Boxed<T>>,
    /// Why it is to be closed. The slot is flagged meanwhile.
    pub(super) retired: Option<CloseReason>,
    /// Its share of the pool's budget.
    pub(super) permit: Option<Permit>,
    pub(super) session: Option<String>,
    /// How long it must stay, from `opened`, before its budget may take its place.
    pub(super) min_age: Duration,
    pub(super) opened: Instant,
    /// The slot's `turns` during the last lease that was reported as a leak.
    pub(super) leaked: u64,
    /// The same during the last lease that was meant to last.
    pub(super) lasting: u64,
    /// The connection's number; 0 while vacant.
    pub(super) number: u64,
    /// The slot's `leases` before this connection.
    pub(super) earlier_leases: u64,
    pub(super) born: Instant,
    /// A time no earlier than the last claim or return that an actor has noticed.
    pub(super) used: Instant,
    /// When `state` last became `Checking` or `Closing`.
    pub(super) busy_since: Instant,
    /// When its latest ping began.
    pub(super) pinged: Instant,
    pub(super) end_of_life: Option<Instant>,
    /// Wakes the connection's actor.
    pub(super) waker: Option<Waker>,
}

impl<T> SlotInfo<T> {
    /// A vacant slot for the connection with this number.
    pub(super) fn new(number: u64, now: Instant) -> Self {
        Self {
            state: SlotState::Vacant,
            parked: None,
            retired: None,
            permit: None,
            session: None,
            min_age: Duration::ZERO,
            opened: now,
            leaked: 0,
            lasting: 0,
            number,
            earlier_leases: 0,
            born: now,
            used: now,
            busy_since: now,
            pinged: now,
            end_of_life: None,
            waker: None,
        }
    }
}

/// Laid out as written, so that what a hand-over touches lies next to the lock.
#[repr(C)]
pub(super) struct ShelfState<T> {
    pub(super) queue: Queue<T>,
    pub(super) common: StateCounts,
    pub(super) reserve: StateCounts,
    pub(super) limits: Limits,
    /// One for each slot in the bitmap.
    pub(super) infos: Vec<SlotInfo<T>>,
    /// The indices of the reserve's slots.
    pub(super) reserve_slots: Vec<u32>,
    pub(super) pipelines: Pipelines,
    pub(super) peak: usize,
    /// The error for new callers, and the reason for closing what is left.
    pub(super) closed: Option<(Error, CloseReason)>,
    pub(super) suspended: bool,
    /// The error for new callers while the breaker is open.
    pub(super) breaker: Option<Error>,
    /// When the breaker last refused a caller.
    pub(super) last_refused: Option<Instant>,
    /// Shedding goes on until then, and each refusal puts that off.
    pub(super) shed_until: Option<Instant>,
    /// The pool actor wants more connections than it may open yet, and need not be told again.
    pub(super) held_back: bool,
    /// The next common connection to return makes room for an update's trial connection.
    pub(super) making_room: bool,
    /// The next connection to come free is pinged, for the pool's health.
    pub(super) owes_ping: bool,
    pub(super) reclaiming: Option<Reclaiming>,
    /// How long the latest connect took.
    pub(super) connect_time: Duration,
    pub(super) last_suspected: Option<Instant>,
    /// The start of the backlog and its arrivals, as the last tick saw them.
    pub(super) arrivals: Option<(Instant, u64)>,
    /// When the pool was last seen in use.
    pub(super) used: Instant,
    /// Wakes the pool's actor.
    pub(super) waker: Option<Waker>,
}

impl<T> ShelfState<T> {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        Self {
            queue: Queue::new(now),
            common: StateCounts::default(),
            reserve: StateCounts::default(),
            limits,
            infos: Vec::new(),
            reserve_slots: Vec::new(),
            pipelines: Pipelines::new(now),
            peak: 0,
            closed: None,
            suspended: false,
            breaker: None,
            last_refused: None,
            shed_until: None,
            held_back: false,
            making_room: false,
            owes_ping: false,
            reclaiming: None,
            connect_time: Duration::ZERO,
            last_suspected: None,
            arrivals: None,
            used: now,
            waker: None,
        }
    }

    #[inline]
    pub(super) fn info(&mut self, index: u32) -> &mut SlotInfo<T> {
        &mut self.infos[index as usize]
    }

    pub(super) fn counts_of(&mut self, tier: Tier) -> &mut StateCounts {
        match tier {
            Tier::Common => &mut self.common,
            Tier::Reserve => &mut self.reserve,
        }
    }

    pub(super) fn established(&self) -> usize {
        self.common.established() + self.reserve.established()
    }

    pub(super) fn occupied(&self) -> usize {
        self.common.occupied() + self.reserve.occupied()
    }

    /// How many common connections there are above a lowered `max`.
    pub(super) fn above_max(&self) -> usize {
        self.common
            .established()
            .saturating_sub(self.limits.common_max())
    }

    /// Gives the state that the slot had.
    pub(super) fn set_state(&mut self, index: u32, tier: Tier, state: SlotState) -> SlotState {
        let old = std::mem::replace(&mut self.info(index).state, state);
        *old.counter(self.counts_of(tier)) -= 1;
        *state.counter(self.counts_of(tier)) += 1;
        let open = self.occupied() - self.common.opening - self.reserve.opening;
        self.peak = self.peak.max(open);
        old
    }

    /// Whether the pool actor could do more for the waiters than is under way.
    #[inline]
    pub(super) fn could_supply_more(&self) -> bool {
        let (common, waiting) = (&self.common, self.queue.len());
        let unchecked = waiting.saturating_sub(common.checking);
        let has_room = common.occupied() < self.limits.common_max();
        (common.stale > 0 && unchecked > 0)
            || (has_room && unchecked > common.opening && (!self.held_back || waiting == 1))
            || (self.reserve.stale > 0 && self.queue.len_of(Priority::High) > 0)
    }
}
