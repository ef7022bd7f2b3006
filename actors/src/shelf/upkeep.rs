//! The pool actor's side of the shelf: ticks, growth and deadlines.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use tokio::time::Instant;

use super::ledger::{Check, Line, State, Tier};
use super::{Shelf, Waiter, gate};
use crate::Error;
use crate::budget::Permit;

impl<T> Shelf<T> {
    /// Makes `bell` the pool actor's, and gives the index and number of each connection.
    pub(crate) fn adopt(&self, bell: &Waker) -> Vec<(u32, u64)> {
        let mut desk = self.desk.lock();
        desk.ledger.bell = Some(bell.clone());
        let numbers = desk.ledger.lines.iter().map(|line| line.number);
        (0..).zip(numbers).filter(|(_, n)| *n != 0).collect()
    }

    pub(crate) fn ring_pool(&self) {
        self.desk.lock().ring_pool();
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.desk.gate.read().has(gate::QUIET)
    }

    /// Dates the use since the last tick, and says whether another tick is needed. One follows
    /// the tick that finds the pool quiet, for a claim that had already passed the gate.
    pub(crate) fn tick(&self, now: Instant) -> bool {
        let mut desk = self.desk.lock();
        // Thousands of pools may wait for one budget, and time alone changes nothing for them but
        // their deadlines. A caller who comes or goes, or a connect, starts the ticks again.
        let arrivals = desk.ledger.queue.backlog().map(|b| (b.began, b.arrivals));
        let has_grown = std::mem::replace(&mut desk.ledger.arrivals, arrivals) != arrivals;
        let mut in_use = arrivals.is_some() && (has_grown || desk.ledger.occupied() > 0);
        for slot in self.rack.iter() {
            in_use |= desk.notice(slot, now);
        }
        if in_use {
            desk.open_window(now);
        } else if self.is_quiet() {
            desk.ledger.queue.shrink();
            return false;
        } else {
            self.desk.gate.set(gate::QUIET, true);
        }
        true
    }

    /// Sets a slot aside for a new connection, and gives its index and number.
    pub(crate) fn assign(
        &self,
        tier: Tier,
        permit: Option<Permit>,
        now: Instant,
    ) -> Option<(u32, u64)> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let mut desk = self.desk.lock();
        if desk.ledger.queue.len() > 0 {
            desk.stir();
        }
        let ledger = &mut *desk.ledger;
        if ledger.occupied() >= ledger.limits.max {
            return None;
        }
        let index = if ledger.census(tier).vacant == 0 {
            let index = self.rack.grow(&self.desk, tier);
            ledger.lines.push(Line::new(0, now));
            ledger.census(tier).vacant += 1;
            ledger
                .reserve_slots
                .extend((tier == Tier::Reserve).then_some(index));
            index
        } else {
            let mut slots = self.rack.iter().zip(&ledger.lines);
            slots.position(|(slot, line)| slot.tier == tier && line.state == State::Vacant)? as u32
        };
        let number = NUMBERS.fetch_add(1, Relaxed);
        *ledger.line(index) = Line {
            permit,
            earlier_leases: self.rack.slot(index).leases.load(Relaxed),
            ..Line::new(number, now)
        };
        ledger.set_state(index, tier, State::Assigned);
        Some((index, number))
    }

    /// Says whether the pool actor has put off a connect, and will look again by itself.
    pub(crate) fn hold_back(&self, held_back: bool) {
        self.desk.lock().ledger.held_back = held_back;
    }

    /// Has `count` stale connections pinged, the most recently used first.
    pub(crate) fn ping_stale(&self, tier: Tier, count: usize) {
        if count == 0 {
            return;
        }
        let mut desk = self.desk.lock();
        let mut stale: Vec<_> = (self.rack.iter().zip(&desk.ledger.lines))
            .filter(|(slot, line)| slot.tier == tier && line.state == State::Stale)
            .map(|(slot, line)| (Reverse(line.used), slot))
            .collect();
        stale.sort_by_key(|(used, _)| *used);
        for (_, slot) in stale.into_iter().take(count) {
            if let Some(item) = desk.take_idle(slot) {
                desk.park(slot, item, State::Checking(Check::Ping));
            }
        }
    }

    /// Has an idle connection pinged, or `all` of them, or else the next to come free. A ping that
    /// is under way will do.
    pub(crate) fn ping_soon(&self, all: bool) {
        let (mut desk, ping) = (self.desk.lock(), State::Checking(Check::Ping));
        if desk.ledger.suspended || desk.ledger.closed.is_some() {
            return;
        }
        desk.ledger.owes_ping = desk.ledger.lines.iter().all(|line| line.state != ping);
        // Before the look into the cells, so that a return in between comes to the desk.
        desk.divert();
        for slot in self.rack.iter() {
            if (all || desk.ledger.owes_ping)
                && let Some(item) = desk.take_idle(slot)
            {
                desk.ledger.owes_ping = false;
                desk.park(slot, item, ping);
            }
        }
    }

    pub(crate) fn owes_ping(&self) -> bool {
        self.desk.lock().ledger.owes_ping
    }

    /// The earliest deadline among the waiters on the pool's timer.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let ledger = &self.desk.lock().ledger;
        Some(ledger.queue.oldest_timed()?.1 + ledger.limits.wait_timeout)
    }

    /// Fails the waiters whose deadline has passed.
    pub(crate) fn time_out(&self, now: Instant, error: &Error) {
        let mut desk = self.desk.lock();
        while let Some((ticket, since)) = desk.ledger.queue.oldest_timed()
            && since + desk.ledger.limits.wait_timeout <= now
        {
            desk.stir();
            desk.finish(ticket, Err(error.clone()));
        }
    }

    /// Fails the waiters that `fails` picks.
    pub(crate) fn fail(&self, error: &Error, fails: impl Fn(&Waiter) -> bool) {
        self.desk.lock().fail(error, fails);
    }
}
