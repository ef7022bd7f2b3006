//! The connection actor's side of the shelf: what is due for one slot, and its hold on the work.

use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use tokio::time::Instant;

use super::Shelf;
use super::claim::{Parcel, pack};
use super::desk::{Desk, Locked};
use super::ledger::{Check, Ledger, Line, State, Tier};
use super::slot::Slot;
use crate::budget;
use crate::connection::expiry::{self, Ages, Due};
use crate::tally::CloseReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    Open,
    Check(Check),
    Close(CloseReason),
}

/// What a connection actor should do next.
pub(crate) enum Tended<'a, T> {
    Work(Chore, Job<'a, T>),
    /// Nothing until its bell rings or this time comes.
    Wait(Option<Instant>),
    /// Its connection is closed.
    Done,
}

/// An actor's claim on its slot. Dropping it settles the slot: vacant if it holds no connection,
/// and otherwise broken, unless [`serve`](Self::serve) or [`close`](Self::close) said different.
pub(crate) struct Job<'a, T> {
    desk: &'a Desk<T>,
    slot: &'a Slot<T>,
    item: Option<Parcel<T>>,
    /// The server's id for a connection that has just been opened.
    pub(crate) session: Option<String>,
    close: Option<CloseReason>,
}

impl<T> Job<'_, T> {
    pub(crate) fn item(&mut self) -> Option<&mut T> {
        self.item.as_mut().map(|parcel| &mut parcel.item)
    }

    pub(crate) fn put(&mut self, item: T) -> &mut T {
        &mut self.item.insert(pack(item)).item
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.item.take().map(|parcel| parcel.item)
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
        let mut desk = self.desk.lock();
        let limits = desk.ledger.limits;
        let line = desk.ledger.line(slot.index);
        // This may be a dead actor's job, which its successor is waiting for.
        let bell = line.bell.clone();
        match (self.item.take(), self.close) {
            (Some(item), Some(reason)) => desk.park(slot, item, State::Closing(reason)),
            (Some(item), None) => {
                slot.flagged.store(line.retired.is_some(), SeqCst);
                if line.state == State::Opening {
                    let took = now - line.born;
                    (line.opened, line.used) = (now, now);
                    line.session = self.session.take();
                    line.tenure = budget::tenure(took);
                    line.end_of_life = expiry::end_of_life(&limits, now);
                    desk.ledger.connect_time = took;
                }
                slot.prove(now);
                desk.set_state(slot, State::Open);
                desk.offer(slot, item);
            }
            (None, _) => {
                desk.set_state(slot, State::Vacant);
                *desk.ledger.line(slot.index) = Line::new(0, now);
                slot.flagged.store(false, SeqCst);
            }
        }
        desk.ring(bell);
    }
}

impl<T> Shelf<T> {
    /// Makes `bell` the one that rings when connection `number` has work.
    pub(crate) fn attend(&self, index: u32, number: u64, bell: &Waker) {
        let mut desk = self.desk.lock();
        let line = desk.ledger.line(index);
        if line.number == number {
            line.bell = Some(bell.clone());
        }
    }

    /// Whether connection `number` still holds its slot, and so needs an actor.
    pub(crate) fn holds(&self, index: u32, number: u64) -> bool {
        self.desk.lock().ledger.line(index).number == number
    }

    pub(crate) fn tend(&self, index: u32, number: u64, now: Instant) -> Tended<'_, T> {
        let slot = &**self.rack.slot(index);
        let mut desk = self.desk.lock();
        let line = desk.ledger.line(index);
        if line.number != number {
            return Tended::Done;
        }
        let next = match line.state {
            State::Open | State::Stale if line.retired.is_none() => desk.expire(slot, now),
            _ => None,
        };
        let line = desk.ledger.line(index);
        let chore = match line.state {
            State::Assigned => Chore::Open,
            State::Checking(check) if line.parked.is_some() => Chore::Check(check),
            State::Closing(reason) if line.parked.is_some() => Chore::Close(reason),
            _ => return Tended::Wait(next),
        };
        let item = line.parked.take();
        if chore == Chore::Open {
            desk.ledger.set_state(index, slot.tier, State::Opening);
        }
        let job = Job {
            desk: &self.desk,
            slot,
            item,
            session: None,
            close: Some(CloseReason::Broken),
        };
        Tended::Work(chore, job)
    }
}

impl<T> Locked<'_, T> {
    /// Parks the connection if a ping or an expiry is due, or else says when to look again.
    fn expire(&mut self, slot: &Slot<T>, now: Instant) -> Option<Instant> {
        self.notice(slot, now);
        let mut in_use = slot.is_leased();
        loop {
            let Ledger { limits, common, .. } = *self.ledger;
            let surplus = slot.tier == Tier::Common
                && common.established() + limits.reserved > limits.floor();
            let line = self.ledger.line(slot.index);
            let ages = Ages {
                used: if in_use { now } else { line.used },
                proven: if in_use { now } else { self.desk.proven(slot) },
                end_of_life: line.end_of_life,
                surplus,
            };
            let state = match expiry::due(&ages, &limits, now) {
                Due::Nothing { until } => return until,
                Due::EndOfLife => {
                    self.retire(slot, CloseReason::Lifetime);
                    return None;
                }
                Due::Idle => State::Closing(CloseReason::Idle),
                Due::Ping => State::Checking(Check::Ping),
            };
            match self.take_idle(slot) {
                Some(item) if self.notice(slot, now) => self.offer(slot, item),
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
