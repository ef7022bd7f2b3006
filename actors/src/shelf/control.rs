//! What can be done to a whole shelf while it is in use.

use std::sync::atomic::Ordering::SeqCst;

use tokio::time::Instant;

use super::ledger::State;
use super::{Shelf, TICK, gate};
use crate::Error;
use crate::limits::Limits;
use crate::tally::CloseReason;

impl<T> Shelf<T> {
    pub(crate) fn limits(&self) -> Limits {
        self.desk.lock().ledger.limits
    }

    /// Above a lowered `max`, idle connections close now and others as they return.
    pub(crate) fn set_limits(&self, limits: Limits) {
        let mut desk = self.desk.lock();
        desk.set_limits(limits);
        let surplus = desk.ledger.above_max();
        self.close_idle(&mut desk, surplus, CloseReason::Resized);
        desk.ring_pool();
    }

    /// Closes idle connections now, and the others when their holders are done. The connection
    /// with the number `except` stays.
    pub(crate) fn retire_all(&self, reason: CloseReason, except: Option<u64>) {
        let mut desk = self.desk.lock();
        for slot in self.rack.iter() {
            if Some(desk.ledger.line(slot.index).number) != except {
                desk.retire(slot, reason);
            }
        }
        desk.ring_pool();
    }

    pub(crate) fn retire(&self, index: u32, number: u64, reason: CloseReason) {
        let mut desk = self.desk.lock();
        if desk.ledger.line(index).number == number {
            desk.retire(self.rack.slot(index), reason);
        }
    }

    pub(crate) fn retired(&self, index: u32) -> Option<CloseReason> {
        self.desk.lock().ledger.line(index).retired
    }

    /// Has every open connection pinged before its next use. Connections that die together are
    /// found dead together, so this happens at most once in a tick.
    pub(crate) fn doubt(&self, now: Instant) {
        let mut desk = self.desk.lock();
        if desk.ledger.last_doubted.is_some_and(|at| now < at + TICK) {
            return;
        }
        desk.ledger.last_doubted = Some(now);
        for slot in self.rack.iter() {
            if desk.ledger.line(slot.index).state == State::Open {
                slot.flagged.store(true, SeqCst);
                if let Some(item) = slot.take() {
                    desk.set_aside(slot, item);
                }
            }
        }
    }

    /// While suspended, the shelf queues every caller and serves none.
    pub(crate) fn suspend(&self, suspended: bool) -> Result<(), Error> {
        let mut desk = self.desk.lock();
        if let Some((error, _)) = &desk.ledger.closed {
            return Err(error.clone());
        }
        desk.ledger.suspended = suspended;
        (desk.ledger.breaker, desk.ledger.shed_until) = (None, None);
        desk.divert();
        for slot in self.rack.iter() {
            match slot.take() {
                Some(item) if self.desk.is_fit(slot, self.desk.gate.read()) => {
                    desk.offer(slot, item)
                }
                Some(item) => desk.set_aside(slot, item),
                None => {}
            }
        }
        desk.ring_pool();
        Ok(())
    }

    /// Refuses new callers with `error`. Those who are waiting are still served, unless the shelf
    /// is suspended.
    pub(crate) fn close(&self, error: &Error, reason: CloseReason) {
        let mut desk = self.desk.lock();
        desk.ledger.closed.get_or_insert((error.clone(), reason));
        self.desk.gate.set(gate::CLOSED, true);
        if std::mem::take(&mut desk.ledger.suspended) {
            desk.fail(error, |_| true);
        }
        desk.ring_pool();
    }

    /// Takes callers again, for a resource that was removed and has been added anew.
    pub(crate) fn reopen(&self) {
        let mut desk = self.desk.lock();
        desk.ledger.closed = None;
        self.desk.gate.set(gate::CLOSED, false);
        desk.ring_pool();
    }

    pub(crate) fn closed(&self) -> Option<(Error, CloseReason)> {
        self.desk.lock().ledger.closed.clone()
    }
}
