//! What can be done to a whole shelf while it is in use.

use std::sync::atomic::Ordering::SeqCst;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::Gate;
use super::state::SlotState;
use crate::contract::limits::Limits;
use crate::telemetry::counters::CloseReason;
use crate::time::TICK;
use crate::{Error, Result};

impl<T> Shelf<T> {
    pub(crate) fn limits(&self) -> Limits {
        self.slow_path.lock().shelf.limits
    }

    /// Above a lowered `max`, idle connections close now and others as they return.
    pub(crate) fn set_limits(&self, limits: Limits) {
        let mut locked = self.slow_path.lock();
        locked.set_limits(limits);
        let surplus = locked.shelf.above_max();
        self.close_idle(&mut locked, surplus, CloseReason::Resized);
        locked.wake_pool();
    }

    /// Closes idle connections now, and the others when their holders are done. The connection
    /// with the number `except` stays.
    pub(crate) fn retire_all(&self, reason: CloseReason, except: Option<u64>) {
        let mut locked = self.slow_path.lock();
        for slot in self.slots.iter() {
            if Some(locked.shelf.info(slot.index).number) != except {
                locked.retire(slot, reason);
            }
        }
        locked.wake_pool();
    }

    pub(crate) fn retire(&self, index: u32, number: u64, reason: CloseReason) {
        let mut locked = self.slow_path.lock();
        if locked.shelf.info(index).number == number {
            locked.retire(self.slots.slot(index), reason);
        }
    }

    pub(crate) fn retired(&self, index: u32) -> Option<CloseReason> {
        self.slow_path.lock().shelf.info(index).retired
    }

    /// Has every open connection pinged before its next use. Connections that die together are
    /// found dead together, so this happens at most once in a tick.
    pub(crate) fn suspect_all(&self, now: Instant) {
        let mut locked = self.slow_path.lock();
        if locked
            .shelf
            .last_suspected
            .is_some_and(|at| now < at + TICK)
        {
            return;
        }
        locked.shelf.last_suspected = Some(now);
        for slot in self.slots.iter() {
            if locked.shelf.info(slot.index).state == SlotState::Open {
                slot.flagged.store(true, SeqCst);
                if let Some(item) = slot.take() {
                    locked.set_aside(slot, item);
                }
            }
        }
    }

    /// While suspended, the shelf queues every caller and serves none.
    pub(crate) fn suspend(&self, suspended: bool) -> Result<(), Error> {
        let mut locked = self.slow_path.lock();
        if let Some((error, _)) = &locked.shelf.closed {
            return Err(error.clone());
        }
        locked.shelf.suspended = suspended;
        (locked.shelf.breaker, locked.shelf.shed_until) = (None, None);
        locked.divert();
        for slot in self.slots.iter() {
            match slot.take() {
                Some(item) if slot.is_fit(self.slow_path.gate.read()) => locked.offer(slot, item),
                Some(item) => locked.set_aside(slot, item),
                None => {}
            }
        }
        locked.wake_pool();
        Ok(())
    }

    /// Refuses new callers with `error`. Those who are waiting are still served, unless the shelf
    /// is suspended.
    pub(crate) fn close(&self, error: &Error, reason: CloseReason) {
        let mut locked = self.slow_path.lock();
        locked.shelf.closed.get_or_insert((error.clone(), reason));
        self.slow_path.gate.set(Gate::CLOSED, true);
        if std::mem::take(&mut locked.shelf.suspended) {
            locked.fail(error, |_| true);
        }
        locked.wake_pool();
    }

    /// Fails all who wait on a closed shelf, and any whom a pipeline hands back.
    pub(crate) fn abort(&self, error: &Error) {
        let mut locked = self.slow_path.lock();
        locked.shelf.pipelines.is_aborted = true;
        locked.fail(error, |_| true);
        locked.wake_pool();
    }

    /// Takes callers again, for a resource that was removed and has been added anew.
    pub(crate) fn reopen(&self) {
        let mut locked = self.slow_path.lock();
        (locked.shelf.closed, locked.shelf.pipelines.is_aborted) = (None, false);
        self.slow_path.gate.set(Gate::CLOSED, false);
        locked.wake_pool();
    }

    pub(crate) fn closed(&self) -> Option<(Error, CloseReason)> {
        self.slow_path.lock().shelf.closed.clone()
    }
}
