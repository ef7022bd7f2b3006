//! The place of one connection, and a caller's claim on it.

use std::borrow::Cow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use crossbeam_utils::atomic::AtomicCell;
use tokio::time::Instant;

use super::desk::Desk;
use super::ledger::{Check, State, Tier};
use super::rack::Word;
use super::sync::{AtomicBool, AtomicOptionBox};
use super::{gate, hints};
use crate::pool::acquire::Site;
use crate::sync::lock;
use crate::tally::CloseReason;

/// What the warm path needs of a connection. The rest is in the ledger.
#[repr(align(128))]
pub(super) struct Slot<T> {
    /// The connection, while it is idle and fit.
    cell: AtomicOptionBox<T>,
    /// The connection is retired or doubted. Whoever takes or puts it must look here afterwards.
    pub(super) flagged: AtomicBool,
    pub(super) index: u32,
    pub(super) tier: Tier,
    /// Grows at each claim and return, and is odd while leased. Only the holder writes it.
    turns: AtomicU64,
    /// `turns` when an actor last looked. While they differ, the slot was used in this window.
    pub(super) seen: AtomicU64,
    /// Leases handed out from this slot, over all its connections. Only the holder writes it.
    pub(super) leases: AtomicU64,
    /// A time no later than the last claim, return or ping, on the desk's clock.
    pub(super) proven: AtomicU64,
    pub(super) site: AtomicCell<Option<Site>>,
    pub(super) label: Mutex<Option<Cow<'static, str>>>,
    word: Arc<Word>,
    desk: Arc<Desk<T>>,
}

impl<T> Slot<T> {
    pub(super) fn new(index: u32, tier: Tier, word: Arc<Word>, desk: Arc<Desk<T>>) -> Self {
        Self {
            cell: AtomicOptionBox::new(None),
            flagged: AtomicBool::new(false),
            index,
            tier,
            turns: AtomicU64::new(0),
            seen: AtomicU64::new(0),
            leases: AtomicU64::new(0),
            proven: AtomicU64::new(0),
            site: AtomicCell::new(None),
            label: Mutex::new(None),
            word,
            desk,
        }
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Box<T>> {
        self.cell.take(SeqCst)
    }

    #[inline]
    pub(super) fn put(&self, item: Box<T>) {
        self.cell.store(Some(item), SeqCst);
        let bit = 1 << (self.index % 64);
        if self.tier == Tier::Common && self.word.load(SeqCst) & bit == 0 {
            self.word.fetch_or(bit, SeqCst);
        }
    }

    #[inline]
    pub(super) fn claim(this: &Arc<Self>, item: Box<T>, site: Site) -> Claim<T> {
        this.mark_leased(site);
        Claim::new(this.clone(), item)
    }

    #[inline]
    pub(super) fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    pub(super) fn is_leased(&self) -> bool {
        self.turns() % 2 == 1
    }

    #[inline]
    pub(super) fn mark_leased(&self, site: Site) {
        self.site.store(Some(site));
        self.turns.store((self.turns() + 1) | 1, Relaxed);
    }

    #[inline]
    pub(super) fn mark_returned(&self) {
        self.turns.store((self.turns() + 1) & !1, Relaxed);
    }

    pub(super) fn prove(&self, at: Instant) {
        self.proven.fetch_max(self.desk.stamp(at), Relaxed);
    }
}

/// A caller's hold on a connection. It must end in `release`, `reset` or `close`; the lease's
/// `Drop` sees to that.
#[must_use]
pub(crate) struct Claim<T> {
    slot: Arc<Slot<T>>,
    pub(crate) item: Box<T>,
}

impl<T> Claim<T> {
    #[inline]
    pub(super) fn new(slot: Arc<Slot<T>>, item: Box<T>) -> Self {
        Self { slot, item }
    }

    /// Counts this claim as a lease, and says whether it is one of those that are timed.
    #[inline]
    pub(crate) fn count_lease(&self) -> bool {
        let Slot { leases, desk, .. } = &*self.slot;
        leases.store(leases.load(Relaxed) + 1, Relaxed);
        desk.gate.read().has(gate::TIMING) && desk.spend_timing()
    }

    /// Gives the exact time of this claim or its return, which otherwise is known to a tick.
    pub(crate) fn stamp(&self, now: Instant) {
        self.slot.prove(now);
    }

    pub(crate) fn set_label(&self, label: Option<Cow<'static, str>>) {
        *lock(&self.slot.label) = label;
    }

    /// Returns a clean connection.
    #[inline]
    pub(crate) fn release(self) {
        let Self { slot, mut item } = self;
        let desk = &*slot.desk;
        let gate = desk.gate.read();
        if gate.is_open() {
            slot.mark_returned();
            if slot.tier == Tier::Common {
                hints::push(desk.id, gate.window(), slot.index);
            }
            slot.put(item);
            if desk.gate.read().is_open() && !slot.flagged.load(SeqCst) {
                return;
            }
            // Whoever took it in the meantime makes the same checks.
            let Some(again) = slot.take() else { return };
            item = again;
        }
        desk.receive(&slot, item, None);
    }

    /// Returns a dirty connection, for its actor to reset.
    pub(crate) fn reset(self) {
        let state = State::Checking(Check::Reset);
        self.slot.desk.receive(&self.slot, self.item, Some(state));
    }

    /// Returns a connection for its actor to close.
    pub(crate) fn close(self, reason: CloseReason) {
        let state = State::Closing(reason);
        self.slot.desk.receive(&self.slot, self.item, Some(state));
    }
}
