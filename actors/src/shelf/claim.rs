//! A caller's hold on a connection.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::time::Instant;

use super::ledger::{Check, State, Tier};
use super::slot::Slot;
use super::{gate, hints};
use crate::sync::lock;
use crate::tally::CloseReason;

/// A connection as it goes from hand to hand.
pub(super) type Parcel<T> = Box<Contents<T>>;

pub(super) struct Contents<T> {
    /// Its slot, while a caller has it. Kept here, a claim is one pointer and travels in a
    /// register.
    slot: Option<Arc<Slot<T>>>,
    pub(super) item: T,
}

pub(super) fn pack<T>(item: T) -> Parcel<T> {
    Box::new(Contents { slot: None, item })
}

/// It must end in `release`, `reset` or `close`; the lease's `Drop` sees to that.
#[must_use]
pub(crate) struct Claim<T>(Parcel<T>);

impl<T> Claim<T> {
    #[inline]
    pub(super) fn new(slot: Arc<Slot<T>>, mut parcel: Parcel<T>) -> Self {
        parcel.slot = Some(slot);
        Self(parcel)
    }

    #[inline]
    pub(crate) fn item(&self) -> &T {
        &self.0.item
    }

    #[inline]
    pub(crate) fn item_mut(&mut self) -> &mut T {
        &mut self.0.item
    }

    #[inline]
    fn slot(&self) -> &Slot<T> {
        self.0.slot.as_ref().expect("a claim knows its slot")
    }

    #[inline]
    fn unpack(mut self) -> (Arc<Slot<T>>, Parcel<T>) {
        (self.0.slot.take().expect("a claim knows its slot"), self.0)
    }

    /// True for one in eight claims of its slot.
    #[inline]
    pub(crate) fn is_eighth(&self) -> bool {
        self.slot().turns() % 16 == 15
    }

    /// Counts this claim as a lease, and says whether it is one of those that are timed.
    #[inline]
    pub(crate) fn count_lease(&self) -> bool {
        let Slot { leases, desk, .. } = self.slot();
        leases.store(leases.load(Relaxed) + 1, Relaxed);
        desk.gate.read().has(gate::TIMING) && desk.spend_timing()
    }

    /// Gives the exact time of this claim or its return, which otherwise is known to a tick.
    pub(crate) fn stamp(&self, now: Instant) {
        self.slot().prove(now);
    }

    pub(crate) fn set_label(&self, label: Option<Cow<'static, str>>) {
        *lock(&self.slot().label) = label;
    }

    /// Returns a clean connection.
    #[inline]
    pub(crate) fn release(self) {
        let (slot, mut parcel) = self.unpack();
        let desk = &*slot.desk;
        let gate = desk.gate.read();
        if gate.is_open() {
            slot.mark_returned();
            if slot.tier == Tier::Common {
                hints::push(desk.id, gate.window(), slot.index);
            }
            slot.put(parcel);
            if desk.gate.read().is_open() && !slot.flagged.load(SeqCst) {
                return;
            }
            // Whoever took it in the meantime makes the same checks.
            let Some(again) = slot.take() else { return };
            parcel = again;
        }
        desk.receive(&slot, parcel, None);
    }

    /// Returns a dirty connection, for its actor to reset.
    pub(crate) fn reset(self) {
        self.hand_in(State::Checking(Check::Reset));
    }

    /// Returns a connection for its actor to close.
    pub(crate) fn close(self, reason: CloseReason) {
        self.hand_in(State::Closing(reason));
    }

    fn hand_in(self, next: State) {
        let (slot, parcel) = self.unpack();
        slot.desk.receive(&slot, parcel, Some(next));
    }
}
