//! The place of one connection.

use std::borrow::Cow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use crossbeam_utils::atomic::AtomicCell;
use tokio::time::Instant;

use super::claim::{Claim, Contents, Parcel};
use super::desk::Desk;
use super::ledger::Tier;
use super::rack::Word;
use super::sync::{AtomicBool, AtomicOptionBox};
use crate::pool::acquire::Site;

/// What the warm path needs of a connection. The rest is in the ledger.
#[repr(align(128))]
pub(super) struct Slot<T> {
    /// The connection, while it is idle and fit.
    cell: AtomicOptionBox<Contents<T>>,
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
    pub(super) desk: Arc<Desk<T>>,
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
    pub(super) fn take(&self) -> Option<Parcel<T>> {
        self.cell.take(SeqCst)
    }

    #[inline]
    pub(super) fn put(&self, item: Parcel<T>) {
        self.cell.store(Some(item), SeqCst);
        let bit = 1 << (self.index % 64);
        if self.tier == Tier::Common && self.word.load(SeqCst) & bit == 0 {
            self.word.fetch_or(bit, SeqCst);
        }
    }

    #[inline]
    pub(super) fn claim(this: &Arc<Self>, item: Parcel<T>, site: Site) -> Claim<T> {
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
