//! The pool actor's side of the shelf: ticks, growth and deadlines.

use std::cmp::Reverse;
use std::task::Waker;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::Gate;
use super::queue::Waiter;
use super::state::{Check, SlotState, Tier};
use crate::Error;

impl<T> Shelf<T> {
    /// Makes `waker` the pool actor's, and gives the index and number of each connection.
    pub(crate) fn set_pool_waker(&self, waker: &Waker) -> Vec<(u32, u64)> {
        let mut locked = self.slow_path.lock();
        locked.shelf.waker = Some(waker.clone());
        let numbers = locked.shelf.infos.iter().map(|info| info.number);
        (0..).zip(numbers).filter(|(_, n)| *n != 0).collect()
    }

    pub(crate) fn wake_pool(&self) {
        self.slow_path.lock().wake_pool();
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.slow_path.gate.read().has(Gate::QUIET)
    }

    /// Dates the use since the last tick, and says whether another tick is needed. One follows
    /// the tick that finds the pool quiet, for a claim that had already passed the gate.
    pub(crate) fn tick(&self, now: Instant) -> bool {
        let mut locked = self.slow_path.lock();
        // Thousands of pools may wait for one budget, and time alone changes nothing for them but
        // their deadlines. A caller who comes or goes, or a connect, starts the ticks again.
        let arrivals = locked.shelf.queue.backlog().map(|b| (b.began, b.arrivals));
        let has_grown = std::mem::replace(&mut locked.shelf.arrivals, arrivals) != arrivals;
        let mut in_use = arrivals.is_some() && (has_grown || locked.shelf.occupied() > 0);
        for slot in self.slots.iter() {
            in_use |= locked.date_use(slot, now);
        }
        if in_use {
            locked.open_window(now);
        } else if self.is_quiet() {
            locked.shelf.queue.shrink();
            return false;
        } else {
            self.slow_path.gate.set(Gate::QUIET, true);
        }
        true
    }

    /// Says whether the pool actor has put off a connect, and will look again by itself.
    pub(crate) fn hold_back(&self, held_back: bool) {
        self.slow_path.lock().shelf.held_back = held_back;
    }

    /// Has `count` stale connections pinged, the most recently used first.
    pub(crate) fn ping_stale(&self, tier: Tier, count: usize) {
        if count == 0 {
            return;
        }
        let mut locked = self.slow_path.lock();
        let mut stale: Vec<_> = (self.slots.iter().zip(&locked.shelf.infos))
            .filter(|(slot, info)| slot.tier == tier && info.state == SlotState::Stale)
            .map(|(slot, info)| (Reverse(info.used), slot))
            .collect();
        stale.sort_by_key(|(used, _)| *used);
        for (_, slot) in stale.into_iter().take(count) {
            if let Some(item) = locked.take_idle(slot) {
                locked.park(slot, item, SlotState::Checking(Check::Ping));
            }
        }
    }

    /// Has an idle connection pinged, or `all` of them, or else the next to come free. A ping that
    /// is under way will do.
    pub(crate) fn ping_soon(&self, all: bool) {
        let (mut locked, ping) = (self.slow_path.lock(), SlotState::Checking(Check::Ping));
        if locked.shelf.suspended || locked.shelf.closed.is_some() {
            return;
        }
        locked.shelf.owes_ping = locked.shelf.infos.iter().all(|info| info.state != ping);
        // Before the look into the cells, so that a return in between comes to the slow path.
        locked.divert();
        for slot in self.slots.iter() {
            if (all || locked.shelf.owes_ping)
                && let Some(item) = locked.take_idle(slot)
            {
                locked.shelf.owes_ping = false;
                locked.park(slot, item, ping);
            }
        }
    }

    pub(crate) fn owes_ping(&self) -> bool {
        self.slow_path.lock().shelf.owes_ping
    }

    /// The earliest deadline among the waiters on the pool's timer.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let shelf = &self.slow_path.lock().shelf;
        Some(shelf.queue.oldest_timed()?.1 + shelf.limits.wait_timeout)
    }

    /// Fails the waiters whose deadline has passed.
    pub(crate) fn time_out(&self, now: Instant, error: &Error) {
        let mut locked = self.slow_path.lock();
        while let Some((ticket, since)) = locked.shelf.queue.oldest_timed()
            && since + locked.shelf.limits.wait_timeout <= now
        {
            locked.resume_ticks();
            locked.finish(ticket, Err(error.clone()));
        }
    }

    /// Fails the waiters that `fails` picks.
    pub(crate) fn fail(&self, error: &Error, fails: impl Fn(&Waiter) -> bool) {
        self.slow_path.lock().fail(error, fails);
    }
}
