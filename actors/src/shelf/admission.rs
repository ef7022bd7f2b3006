//! The slow way to a connection: a caller is served, queued or refused.

use std::time::Duration;

use tokio::time::Instant;

use super::desk::Locked;
use super::ledger::{Ledger, Tier};
use super::slot::Slot;
use super::{Claim, Shelf, TICK, Ticket, Waiter, gate};
use crate::pool::acquire::Patience;
use crate::pool::shedding;
use crate::{Error, Priority};

/// What became of a caller who joined the queue.
pub(crate) enum Joined<T> {
    Served(Claim<T>),
    /// With the pool's `wait_timeout`, if that is too short for the pool's timer to keep.
    Waiting(Ticket, Option<Duration>),
    Refused(Refused),
}

pub(crate) enum Refused {
    /// Every connection is spoken for, and the caller would not wait for a return.
    Busy,
    /// `max_waiting` callers are waiting already.
    Full,
    Shed,
    Breaker(Error),
    Closed(Error),
}

impl<T> Shelf<T> {
    /// Serves the caller if nobody is ahead and a connection is idle, and otherwise queues it.
    pub(crate) fn join(&self, mut waiter: Waiter) -> Joined<T> {
        let mut desk = self.desk.lock();
        if let Some((error, _)) = &desk.ledger.closed {
            return Joined::Refused(Refused::Closed(error.clone()));
        }
        desk.stir();
        if let Some(claim) = self.claim_idle(&mut desk, &waiter) {
            desk.queue_shrank();
            return Joined::Served(claim);
        }
        if let Some(refused) = self.refusal(&mut desk.ledger, &waiter) {
            desk.queue_shrank();
            return Joined::Refused(refused);
        }
        // The pool actor learns of a waiter at its next tick, too late for a very short timeout.
        let timeout = Some(desk.ledger.limits.wait_timeout).filter(|time| *time < 2 * TICK);
        waiter.timed &= timeout.is_none();
        let ticket = desk.ledger.queue.push(waiter);
        if desk.ledger.could_supply_more() {
            desk.ring_pool();
        }
        Joined::Waiting(ticket, timeout)
    }

    /// Shuts the gate, and then looks in the cells that nobody ahead of this caller wants.
    #[inline]
    fn claim_idle(&self, desk: &mut Locked<'_, T>, waiter: &Waiter) -> Option<Claim<T>> {
        let gate = self.desk.gate.set(gate::WAITING, true);
        let queue = &desk.ledger.queue;
        let common = queue.len() == 0;
        let reserve = waiter.priority == Priority::High && queue.len_of(Priority::High) == 0;
        if !(common || reserve) || desk.ledger.suspended {
            return None;
        }
        loop {
            let reserved = desk.ledger.reserve_slots.iter().filter(|_| reserve);
            let found = common.then(|| self.rack.take_first()).flatten();
            let (slot, item) =
                found.or_else(|| reserved.copied().find_map(|at| self.rack.take_at(at)))?;
            if self.desk.is_fit(slot, gate) {
                return Some(Slot::claim(slot, item, waiter.site));
            }
            desk.set_aside(slot, item);
        }
    }

    #[inline]
    fn refusal(&self, ledger: &mut Ledger<T>, waiter: &Waiter) -> Option<Refused> {
        if let Some(error) = &ledger.breaker
            && ledger.established() == 0
        {
            ledger.last_refused = Some(waiter.since);
            return Some(Refused::Breaker(error.clone()));
        }
        if waiter.patience == Patience::NotForReturns && self.is_busy(ledger, waiter.priority) {
            return Some(Refused::Busy);
        }
        if waiter.first {
            return None;
        }
        if ledger.shed_until.is_some_and(|until| waiter.since < until) {
            let first = ledger.queue.first_since(waiter.priority);
            if let Some(until) = shedding::refuse(&ledger.limits, first, waiter.since) {
                ledger.shed_until = Some(until);
                return Some(Refused::Shed);
            }
        }
        // The highest priority is counted alone, or a flood of the others would shut it out.
        let waiting = match waiter.priority {
            Priority::High => ledger.queue.len_of(Priority::High),
            _ => ledger.queue.len(),
        };
        (waiting >= ledger.limits.max_waiting).then_some(Refused::Full)
    }

    #[cold]
    fn is_busy(&self, ledger: &Ledger<T>, priority: Priority) -> bool {
        let leased = |tier| self.rack.leased().filter(|slot| slot.tier == tier).count();
        let reserve_is_busy =
            || leased(Tier::Reserve) + ledger.queue.len_of(priority) >= ledger.limits.reserved;
        let is_busy = leased(Tier::Common) + ledger.queue.len() >= ledger.limits.common_max();
        ledger.suspended || (is_busy && (priority != Priority::High || reserve_is_busy()))
    }

    /// Opens the breaker and fails the waiters with `error`, or closes it.
    pub(crate) fn set_breaker(&self, error: Option<Error>) {
        let mut desk = self.desk.lock();
        let error = error.filter(|_| desk.ledger.established() == 0 && !desk.ledger.suspended);
        if let Some(error) = &error {
            desk.fail(error, |_| true);
        }
        desk.ledger.breaker = error;
    }

    /// Begins to shed, with the waiters whose wait is already too long.
    pub(crate) fn start_shedding(&self, error: &Error, now: Instant) {
        let mut desk = self.desk.lock();
        let limits = desk.ledger.limits;
        let overdue = |since| shedding::refuse(&limits, Some(since), now);
        desk.ledger.shed_until = desk.ledger.queue.backlog().and_then(|b| overdue(b.began));
        desk.fail(error, |waiter| overdue(waiter.since).is_some());
    }
}
