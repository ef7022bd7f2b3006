//! The pool actor's side of the shelf: ticks, growth, deadlines and closing.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use tokio::time::Instant;

use super::ledger::{Check, Line, State};
use super::{Shelf, gate};
use crate::Error;
use crate::pool::acquire::Patience;
use crate::tally::CloseReason;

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
        let mut in_use = desk.ledger.queue.len() > 0;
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

    /// Takes a permit for a new connection, and gives its index and number.
    pub(crate) fn reserve(&self, now: Instant) -> Option<(u32, u64)> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let ledger = &mut self.desk.lock().ledger;
        if ledger.census.occupied() >= self.desk.limits.max {
            return None;
        }
        if ledger.census.vacant == 0 {
            self.rack.grow(&self.desk);
            ledger.lines.push(Line::new(0, now));
            ledger.census.vacant += 1;
        }
        let vacant = |line: &Line<T>| line.state == State::Vacant;
        let index = match ledger.census.vacant {
            // While the pool only grows, this finds the new slot at once.
            1 => ledger.lines.iter().rposition(vacant),
            _ => ledger.lines.iter().position(vacant),
        }? as u32;
        let number = NUMBERS.fetch_add(1, Relaxed);
        *ledger.line(index) = Line::new(number, now);
        ledger.set_state(index, State::Reserved);
        Some((index, number))
    }

    /// Has `count` stale connections pinged, the most recently used first.
    pub(crate) fn ping_stale(&self, count: usize) {
        let mut desk = self.desk.lock();
        let mut stale: Vec<_> = (self.rack.iter().zip(&desk.ledger.lines))
            .filter(|(_, line)| line.state == State::Stale)
            .map(|(slot, line)| (Reverse(line.used), slot))
            .collect();
        stale.sort_by_key(|(used, _)| *used);
        for (_, slot) in stale.into_iter().take(count) {
            if let Some(item) = desk.take_idle(slot) {
                desk.park(slot, item, State::Checking(Check::Ping));
            }
        }
    }

    /// The earliest deadline among the waiters on the pool's timer.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let (_, since) = self.desk.lock().ledger.queue.oldest_timed()?;
        Some(since + self.desk.limits.wait_timeout)
    }

    /// Fails the waiters whose deadline has passed.
    pub(crate) fn time_out(&self, now: Instant, error: &Error) {
        let mut desk = self.desk.lock();
        while let Some((ticket, since)) = desk.ledger.queue.oldest_timed()
            && since + self.desk.limits.wait_timeout <= now
        {
            desk.finish(ticket, Err(error.clone()));
        }
    }

    /// Fails the waiters whose patience `fails` picks.
    pub(crate) fn fail(&self, error: &Error, fails: impl Fn(Patience) -> bool) {
        let mut desk = self.desk.lock();
        let tickets: Vec<_> = (desk.ledger.queue.iter())
            .filter_map(|(ticket, waiter)| fails(waiter.patience).then_some(ticket))
            .collect();
        for ticket in tickets {
            desk.finish(ticket, Err(error.clone()));
        }
    }

    /// Closes idle connections now, and the others when their holders are done.
    pub(crate) fn retire_all(&self, reason: CloseReason) {
        let mut desk = self.desk.lock();
        for slot in self.rack.iter() {
            desk.retire(slot, reason);
        }
        desk.ring_pool();
    }

    /// Refuses new callers with `error`. Those who are waiting are still served.
    pub(crate) fn close(&self, error: &Error, reason: CloseReason) {
        let mut desk = self.desk.lock();
        desk.ledger.closed.get_or_insert((error.clone(), reason));
        self.desk.gate.set(gate::CLOSED, true);
        desk.ring_pool();
    }

    pub(crate) fn closed(&self) -> Option<(Error, CloseReason)> {
        self.desk.lock().ledger.closed.clone()
    }
}
