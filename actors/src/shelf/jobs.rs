//! A slot's way from vacant to open and back, as jobs for its connection actor.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::{Boxed, Slot, pack};
use super::slow_path::{Locked, SlowPath};
use super::state::{Check, ShelfState, SlotInfo, SlotState, Tier};
use crate::budget::Permit;
use crate::policy::expiry::{Ages, Due};
use crate::policy::{expiry, fair_share};
use crate::telemetry::counters::CloseReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobKind {
    Open,
    Check(Check),
    Close(CloseReason),
}

/// What a connection actor should do next.
pub(crate) enum NextJob<'a, T> {
    Work(JobKind, Job<'a, T>),
    /// Nothing until it is woken or this time comes.
    Wait(Option<Instant>),
    /// Its connection is closed.
    Done,
}

/// An actor's claim on its slot. Dropping it settles the slot: vacant if it holds no connection,
/// and otherwise broken, unless [`serve`](Self::serve) or [`close`](Self::close) said different.
pub(crate) struct Job<'a, T> {
    slow_path: &'a SlowPath<T>,
    slot: &'a Slot<T>,
    item: Option<Boxed<T>>,
    /// The server's id for a connection that has just been opened.
    pub(crate) session: Option<String>,
    close: Option<CloseReason>,
}

impl<T> Job<'_, T> {
    pub(crate) fn item(&mut self) -> Option<&mut T> {
        self.item.as_mut().map(|boxed| &mut boxed.item)
    }

    pub(crate) fn put(&mut self, item: T) -> &mut T {
        &mut self.item.insert(pack(item)).item
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.item.take().map(|boxed| boxed.item)
    }

    /// The connection is proven and clean.
    pub(crate) fn serve(mut self) {
        self.close = None;
    }

    pub(crate) fn close(mut self, reason: CloseReason) {
        self.close = Some(reason);
    }
}

impl<T> Drop for Job<'_, T> {
    fn drop(&mut self) {
        let (slot, now) = (self.slot, Instant::now());
        let mut locked = self.slow_path.lock();
        let limits = locked.shelf.limits;
        let info = locked.shelf.info(slot.index);
        // This may be a dead actor's job, which its successor is waiting for.
        let waker = info.waker.clone();
        match (self.item.take(), self.close) {
            (Some(item), Some(reason)) => locked.park(slot, item, SlotState::Closing(reason)),
            (Some(item), None) => {
                slot.flagged.store(info.retired.is_some(), SeqCst);
                if info.state == SlotState::Opening {
                    let took = now - info.born;
                    (info.opened, info.used) = (now, now);
                    info.session = self.session.take();
                    info.min_age = fair_share::min_age(took);
                    info.end_of_life = expiry::end_of_life(&limits, now);
                    locked.shelf.connect_time = took;
                }
                slot.mark_ok(now);
                locked.set_state(slot, SlotState::Open);
                locked.offer(slot, item);
            }
            (None, _) => {
                locked.set_state(slot, SlotState::Vacant);
                *locked.shelf.info(slot.index) = SlotInfo::new(0, now);
                slot.flagged.store(false, SeqCst);
            }
        }
        locked.wake(waker);
    }
}

impl<T> Shelf<T> {
    /// Sets a slot aside for a new connection, and gives its index and number.
    pub(crate) fn assign(
        &self,
        tier: Tier,
        permit: Option<Permit>,
        now: Instant,
    ) -> Option<(u32, u64)> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let mut locked = self.slow_path.lock();
        if locked.shelf.queue.len() > 0 {
            locked.resume_ticks();
        }
        let shelf = &mut *locked.shelf;
        if shelf.occupied() >= shelf.limits.max {
            return None;
        }
        let index = if shelf.counts_of(tier).vacant == 0 {
            let index = self.slots.grow(&self.slow_path, tier);
            shelf.infos.push(SlotInfo::new(0, now));
            shelf.counts_of(tier).vacant += 1;
            shelf
                .reserve_slots
                .extend((tier == Tier::Reserve).then_some(index));
            index
        } else {
            let mut slots = self.slots.iter().zip(&shelf.infos);
            slots.position(|(slot, info)| slot.tier == tier && info.state == SlotState::Vacant)?
                as u32
        };
        let number = NUMBERS.fetch_add(1, Relaxed);
        *shelf.info(index) = SlotInfo {
            permit,
            earlier_leases: self.slots.slot(index).leases.load(Relaxed),
            ..SlotInfo::new(number, now)
        };
        shelf.set_state(index, tier, SlotState::Assigned);
        Some((index, number))
    }

    /// Makes `waker` the one that is woken when connection `number` has work.
    pub(crate) fn set_waker(&self, index: u32, number: u64, waker: &Waker) {
        let mut locked = self.slow_path.lock();
        let info = locked.shelf.info(index);
        if info.number == number {
            info.waker = Some(waker.clone());
        }
    }

    /// Whether connection `number` still holds its slot, and so needs an actor.
    pub(crate) fn holds(&self, index: u32, number: u64) -> bool {
        self.slow_path.lock().shelf.info(index).number == number
    }

    pub(crate) fn next_job(&self, index: u32, number: u64, now: Instant) -> NextJob<'_, T> {
        let slot = &**self.slots.slot(index);
        let mut locked = self.slow_path.lock();
        let info = locked.shelf.info(index);
        if info.number != number {
            return NextJob::Done;
        }
        let next = match info.state {
            SlotState::Open | SlotState::Stale if info.retired.is_none() => {
                locked.expire(slot, now)
            }
            _ => None,
        };
        let info = locked.shelf.info(index);
        let kind = match info.state {
            SlotState::Assigned => JobKind::Open,
            SlotState::Checking(check) if info.parked.is_some() => JobKind::Check(check),
            SlotState::Closing(reason) if info.parked.is_some() => JobKind::Close(reason),
            _ => return NextJob::Wait(next),
        };
        let item = info.parked.take();
        if kind == JobKind::Open {
            locked.shelf.set_state(index, slot.tier, SlotState::Opening);
        }
        let job = Job {
            slow_path: &self.slow_path,
            slot,
            item,
            session: None,
            close: Some(CloseReason::Broken),
        };
        NextJob::Work(kind, job)
    }
}

impl<T> Locked<'_, T> {
    /// Parks the connection if a ping or an expiry is due, or else says when to look again.
    fn expire(&mut self, slot: &Slot<T>, now: Instant) -> Option<Instant> {
        self.date_use(slot, now);
        let mut in_use = slot.is_leased();
        loop {
            let ShelfState { limits, common, .. } = *self.shelf;
            let surplus = slot.tier == Tier::Common
                && common.established() + limits.reserved > limits.floor();
            let info = self.shelf.info(slot.index);
            let ages = Ages {
                used: if in_use { now } else { info.used },
                last_ok: if in_use {
                    now
                } else {
                    self.slow_path.last_ok(slot)
                },
                end_of_life: info.end_of_life,
                surplus,
            };
            let state = match expiry::due(&ages, &limits, now) {
                Due::Nothing { until } => return until,
                Due::EndOfLife => {
                    self.retire(slot, CloseReason::Lifetime);
                    return None;
                }
                Due::Idle => SlotState::Closing(CloseReason::Idle),
                Due::Ping => SlotState::Checking(Check::Ping),
            };
            match self.take_idle(slot) {
                Some(item) if self.date_use(slot, now) => self.offer(slot, item),
                Some(item) => {
                    self.park(slot, item, state);
                    return None;
                }
                None => {}
            }
            // A caller came between the decision and the claim.
            in_use = true;
        }
    }
}
