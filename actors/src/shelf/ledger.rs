//! The state of each slot, and everything else that the desk's lock guards.

use std::task::Waker;

use tokio::time::Instant;

use super::queue::Queue;
use crate::Error;
use crate::tally::CloseReason;

/// A slot in any state but `Vacant` holds one of the pool's `max` permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Becomes `Reserved` when the pool actor decides to grow.
    Vacant,
    /// Becomes `Opening` when a connection actor takes it on.
    Reserved,
    /// Becomes `Open`; on failure `Vacant`, or `Closing` if the server had accepted it.
    Opening,
    /// In its cell or leased. Becomes `Stale`, `Checking` or `Closing`.
    Open,
    /// Idle for `ping_after`, and out of the callers' reach. Becomes `Checking` or `Closing`.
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

/// How many slots are in each state.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    pub(super) vacant: usize,
    pub(super) opening: usize,
    pub(super) open: usize,
    pub(super) stale: usize,
    pub(super) checking: usize,
    pub(super) closing: usize,
}

impl Census {
    fn of(&mut self, state: State) -> &mut usize {
        match state {
            State::Vacant => &mut self.vacant,
            State::Reserved | State::Opening => &mut self.opening,
            State::Open => &mut self.open,
            State::Stale => &mut self.stale,
            State::Checking(_) => &mut self.checking,
            State::Closing(_) => &mut self.closing,
        }
    }

    /// Connections that are open and not on their way out.
    pub(super) fn established(&self) -> usize {
        self.open + self.stale + self.checking
    }

    /// The permits in use.
    pub(super) fn occupied(&self) -> usize {
        self.opening + self.established() + self.closing
    }
}

/// One slot's line in the ledger.
pub(super) struct Line<T> {
    /// Changed only by [`Ledger::set_state`].
    pub(super) state: State,
    /// The connection, while it is stale or waits for its actor.
    pub(super) parked: Option<Box<T>>,
    /// Set together with the slot's `retired` flag.
    pub(super) retired: Option<CloseReason>,
    /// The connection's number; 0 while vacant.
    pub(super) number: u64,
    pub(super) born: Instant,
    /// A time no earlier than the last claim or return that an actor has noticed.
    pub(super) used: Instant,
    /// When `state` last became `Checking`.
    pub(super) checking_since: Instant,
    pub(super) end_of_life: Option<Instant>,
    /// Wakes the connection's actor.
    pub(super) bell: Option<Waker>,
}

impl<T> Line<T> {
    /// A vacant line for the connection with this number.
    pub(super) fn new(number: u64, now: Instant) -> Self {
        Self {
            state: State::Vacant,
            parked: None,
            retired: None,
            number,
            born: now,
            used: now,
            checking_since: now,
            end_of_life: None,
            bell: None,
        }
    }
}

pub(super) struct Ledger<T> {
    pub(super) queue: Queue<T>,
    /// One for each slot in the rack.
    pub(super) lines: Vec<Line<T>>,
    pub(super) census: Census,
    pub(super) peak: usize,
    /// The error for new callers, and the reason for closing what is left.
    pub(super) closed: Option<(Error, CloseReason)>,
    /// When the pool was last seen in use.
    pub(super) used: Instant,
    /// Wakes the pool's actor.
    pub(super) bell: Option<Waker>,
}

impl<T> Ledger<T> {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            queue: Queue::new(),
            lines: Vec::new(),
            census: Census::default(),
            peak: 0,
            closed: None,
            used: now,
            bell: None,
        }
    }

    #[inline]
    pub(super) fn line(&mut self, index: u32) -> &mut Line<T> {
        &mut self.lines[index as usize]
    }

    /// Gives the state that the slot had.
    pub(super) fn set_state(&mut self, index: u32, state: State) -> State {
        let old = std::mem::replace(&mut self.line(index).state, state);
        *self.census.of(old) -= 1;
        *self.census.of(state) += 1;
        let open = self.census.established() + self.census.closing;
        self.peak = self.peak.max(open);
        old
    }

    /// Whether the pool actor could do more for the waiters than is under way.
    pub(super) fn could_supply_more(&self, max: usize) -> bool {
        let census = &self.census;
        let unchecked = self.queue.len().saturating_sub(census.checking);
        (census.stale > 0 && unchecked > 0)
            || (census.occupied() < max && unchecked > census.opening)
    }
}
