//! A warm claim and its return, which take no lock: the slots, the gate and each thread's hints.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use tokio::time::Instant;

use super::Shelf;
use super::slow_path::SlowPath;
use super::state::{Check, SlotState, Tier};
use super::sync::{self, AtomicBool, AtomicOptionBox};
use crate::contract::wait::CallSite;
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;

impl<T> Shelf<T> {
    /// The warm path. `None` means that the caller must [`join`](Self::join).
    #[inline(always)]
    pub(crate) fn take(&self, site: CallSite) -> Option<Claim<T>> {
        loop {
            let gate = self.slow_path.gate.read();
            if !gate.is_open() {
                return None;
            }
            let (slot, item) = match pop_hint(self.slow_path.id, gate.window()) {
                Some(index) => match self.slots.take_at(index) {
                    Some(found) => found,
                    None => continue,
                },
                None => self.slots.take_first()?,
            };
            if slot.is_fit(gate) {
                return Some(Slot::claim(slot, item, site));
            }
            self.slow_path.set_aside(slot, item);
        }
    }
}

/// A connection as it goes from hand to hand.
pub(super) type Boxed<T> = Box<Contents<T>>;

pub(super) struct Contents<T> {
    /// Its slot, while a caller has it. Kept here, a claim is one pointer and travels in a
    /// register.
    slot: Option<Arc<Slot<T>>>,
    pub(super) item: T,
}

pub(super) fn pack<T>(item: T) -> Boxed<T> {
    Box::new(Contents { slot: None, item })
}

/// It must end in `release`, `reset` or `close`; the lease's `Drop` sees to that.
#[must_use]
pub(crate) struct Claim<T>(Boxed<T>);

impl<T> Claim<T> {
    #[inline]
    pub(super) fn new(slot: Arc<Slot<T>>, mut boxed: Boxed<T>) -> Self {
        boxed.slot = Some(slot);
        Self(boxed)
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
    pub(super) fn slot(&self) -> &Slot<T> {
        self.0.slot.as_ref().expect("a claim knows its slot")
    }

    #[inline]
    fn unpack(mut self) -> (Arc<Slot<T>>, Boxed<T>) {
        (self.0.slot.take().expect("a claim knows its slot"), self.0)
    }

    /// True for one in eight claims of its slot.
    #[inline]
    pub(crate) fn is_eighth(&self) -> bool {
        self.slot().turns() % 16 == 15
    }

    /// Whether a caller waits, or the pool has other plans for this connection.
    pub(crate) fn is_wanted(&self) -> bool {
        let (slot, wants) = (self.slot(), Gate::WAITING | Gate::CLOSED | Gate::DIVERTED);
        slot.slow_path.gate.read().has(wants) || slot.flagged.load(Relaxed)
    }

    /// Counts this claim as a lease, and says whether it is one of those that are timed.
    #[inline]
    pub(crate) fn count_lease(&self) -> bool {
        let Slot {
            leases, slow_path, ..
        } = self.slot();
        leases.store(leases.load(Relaxed) + 1, Relaxed);
        slow_path.gate.read().has(Gate::TIMING) && slow_path.spend_timing()
    }

    /// Gives the exact time of this claim or its return, which otherwise is known to a tick.
    pub(crate) fn stamp(&self, now: Instant) {
        self.slot().mark_ok(now);
    }

    pub(crate) fn set_label(&self, label: Option<Cow<'static, str>>) {
        *lock(&self.slot().label) = label;
    }

    pub(crate) fn set_site(&self, site: CallSite) {
        self.slot().site.store(Some(site));
    }

    #[inline]
    pub(crate) fn set_in_flight(&self, count: usize) {
        self.slot().in_flight.store(count, Relaxed);
    }

    /// Returns a clean connection.
    #[inline(always)]
    pub(crate) fn release(self) {
        let (slot, mut boxed) = self.unpack();
        let slow_path = &*slot.slow_path;
        let gate = slow_path.gate.read();
        if gate.is_open() {
            slot.mark_returned();
            if slot.tier == Tier::Common {
                push_hint(slow_path.id, gate.window(), slot.index);
            }
            slot.put(boxed);
            if slow_path.gate.read().is_open() && !slot.flagged.load(SeqCst) {
                return;
            }
            // Whoever took it in the meantime makes the same checks.
            let Some(again) = slot.take() else { return };
            boxed = again;
        }
        slow_path.receive(&slot, boxed, None);
    }

    /// Returns a dirty connection, for its actor to reset.
    pub(crate) fn reset(self) {
        self.return_as(SlotState::Checking(Check::Reset));
    }

    /// Returns a connection for its actor to close.
    pub(crate) fn close(self, reason: CloseReason) {
        self.return_as(SlotState::Closing(reason));
    }

    fn return_as(self, next: SlotState) {
        let (slot, boxed) = self.unpack();
        slot.slow_path.receive(&slot, boxed, Some(next));
    }
}

/// What the warm path needs of a connection. The rest is in the shelf's state.
#[repr(align(128))]
pub(super) struct Slot<T> {
    /// The connection, while it is idle and fit.
    cell: AtomicOptionBox<Contents<T>>,
    /// The connection is retired or suspect. Whoever takes or puts it must look here afterwards.
    pub(super) flagged: AtomicBool,
    pub(super) index: u32,
    pub(super) tier: Tier,
    /// Grows at each claim and return, and is odd while leased. Only the holder writes it.
    turns: AtomicU64,
    /// `turns` when an actor last looked. While they differ, the slot was used in this window.
    pub(super) seen: AtomicU64,
    /// Leases handed out from this slot, over all its connections. Only the holder writes it.
    pub(super) leases: AtomicU64,
    /// Gets and puts that are not answered. Only the holder writes it.
    pub(super) in_flight: AtomicUsize,
    /// A time no later than the last claim, return or ping, on the shelf's clock.
    pub(super) last_ok: AtomicU64,
    pub(super) site: AtomicCell<Option<CallSite>>,
    pub(super) label: Mutex<Option<Cow<'static, str>>>,
    word: Arc<BitmapWord>,
    pub(super) slow_path: Arc<SlowPath<T>>,
}

impl<T> Slot<T> {
    fn new(index: u32, tier: Tier, word: Arc<BitmapWord>, slow_path: Arc<SlowPath<T>>) -> Self {
        Self {
            cell: AtomicOptionBox::new(None),
            flagged: AtomicBool::new(false),
            index,
            tier,
            turns: AtomicU64::new(0),
            seen: AtomicU64::new(0),
            leases: AtomicU64::new(0),
            in_flight: AtomicUsize::new(0),
            last_ok: AtomicU64::new(0),
            site: AtomicCell::new(None),
            label: Mutex::new(None),
            word,
            slow_path,
        }
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Boxed<T>> {
        self.cell.take(SeqCst)
    }

    #[inline]
    pub(super) fn put(&self, item: Boxed<T>) {
        // The cell was empty. Unlike a store, this calls no destructor to find that out.
        let earlier = self.cell.swap(Some(item), SeqCst);
        debug_assert!(earlier.is_none(), "two connections in one slot");
        std::mem::forget(earlier);
        let bit = 1 << (self.index % 64);
        if self.tier == Tier::Common && self.word.load(SeqCst) & bit == 0 {
            self.word.fetch_or(bit, SeqCst);
        }
    }

    #[inline]
    pub(super) fn claim(this: &Arc<Self>, item: Boxed<T>, site: CallSite) -> Claim<T> {
        this.mark_leased(site);
        Claim::new(this.clone(), item)
    }

    /// Whether a connection just taken from its cell may be handed out. One that was used in
    /// this window needs no look at the clock, unless leases are being timed anyway.
    #[inline]
    pub(super) fn is_fit(&self, gate: GateValue) -> bool {
        let recent = !gate.has(Gate::TIMING) && self.turns() != self.seen.load(Relaxed);
        !self.flagged.load(SeqCst) && (recent || !self.slow_path.is_stale(self))
    }

    #[inline]
    pub(super) fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    pub(super) fn is_leased(&self) -> bool {
        self.turns() % 2 == 1
    }

    #[inline]
    pub(super) fn mark_leased(&self, site: CallSite) {
        self.site.store(Some(site));
        self.turns.store((self.turns() + 1) | 1, Relaxed);
    }

    #[inline]
    pub(super) fn mark_returned(&self) {
        self.turns.store((self.turns() + 1) & !1, Relaxed);
    }

    pub(super) fn mark_ok(&self, at: Instant) {
        self.last_ok.fetch_max(self.slow_path.stamp(at), Relaxed);
    }
}

/// The bits of 64 slots. A return sets its bit, and only a search that finds the cell empty
/// clears it, so a slot in steady use never writes here.
type BitmapWord = CachePadded<sync::AtomicU64>;

/// Grows under the shelf's lock while claims read it, and never shrinks.
pub(super) struct Slots<T> {
    slots: boxcar::Vec<Arc<Slot<T>>>,
    words: boxcar::Vec<Arc<BitmapWord>>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            slots: boxcar::Vec::new(),
            words: boxcar::Vec::new(),
        }
    }
}

impl<T> Slots<T> {
    pub(super) fn grow(&self, slow_path: &Arc<SlowPath<T>>, tier: Tier) -> u32 {
        let index = self.slots.count();
        if index.is_multiple_of(64) {
            self.words
                .push(Arc::new(BitmapWord::new(sync::AtomicU64::new(0))));
        }
        let word = self.words[index / 64].clone();
        let slot = Slot::new(index as u32, tier, word, slow_path.clone());
        self.slots.push(Arc::new(slot)) as u32
    }

    #[inline]
    pub(super) fn slot(&self, index: u32) -> &Arc<Slot<T>> {
        &self.slots[index as usize]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Slot<T>>> {
        self.slots.iter().map(|(_, slot)| slot)
    }

    pub(super) fn leased(&self) -> impl Iterator<Item = &Arc<Slot<T>>> {
        self.iter().filter(|slot| slot.is_leased())
    }

    #[inline]
    pub(super) fn take_at(&self, index: u32) -> Option<(&Arc<Slot<T>>, Boxed<T>)> {
        let slot = self.slots.get(index as usize)?;
        Some((slot, slot.take()?))
    }

    /// Takes the idle common connection with the lowest index, so that light use settles on a few.
    pub(super) fn take_first(&self) -> Option<(&Arc<Slot<T>>, Boxed<T>)> {
        for (number, word) in &self.words {
            let mut bits = word.load(SeqCst);
            while bits != 0 {
                let bit = bits.trailing_zeros();
                bits &= bits - 1;
                let index = number as u32 * 64 + bit;
                let found = self.take_at(index).or_else(|| {
                    word.fetch_and(!(1 << bit), SeqCst);
                    // A return in between saw the bit still set, and left it alone.
                    self.take_at(index)
                });
                if found.is_some() {
                    return found;
                }
            }
        }
        None
    }
}

const FLAG_BITS: u32 = 8;

/// Flags, and above them the number of the present window. Written only under the shelf's lock.
pub(super) struct Gate(CachePadded<sync::AtomicU64>);

#[derive(Clone, Copy)]
pub(super) struct GateValue(u64);

impl Gate {
    /// Callers are queued, and nobody may overtake them.
    pub(super) const WAITING: u64 = 1;
    /// The pool actor has stopped ticking, and the next caller must wake it.
    pub(super) const QUIET: u64 = 1 << 1;
    /// New callers are refused.
    pub(super) const CLOSED: u64 = 1 << 2;
    /// No connection may lie idle.
    pub(super) const UNPOOLED: u64 = 1 << 3;
    /// The pool is suspended, or is to give up or ping a connection, so the slow path must see every return.
    pub(super) const DIVERTED: u64 = 1 << 4;
    /// Leases read the clock. This is the only flag that leaves the gate open.
    pub(super) const TIMING: u64 = 1 << 7;

    pub(super) fn new(flags: u64) -> Self {
        Self(CachePadded::new(sync::AtomicU64::new(flags)))
    }

    #[inline]
    pub(super) fn read(&self) -> GateValue {
        GateValue(self.0.load(SeqCst))
    }

    /// Writes only a change, so that the cache line stays shared.
    #[inline]
    pub(super) fn set(&self, flag: u64, on: bool) -> GateValue {
        let old = self.0.load(Relaxed);
        let new = if on { old | flag } else { old & !flag };
        if new != old {
            self.0.store(new, SeqCst);
        }
        GateValue(new)
    }

    /// Begins a window of use, which lasts until the next tick.
    pub(super) fn open_window(&self) {
        static WINDOWS: AtomicU64 = AtomicU64::new(1);
        let flags = self.0.load(Relaxed) & ((1 << FLAG_BITS) - 1);
        let window = WINDOWS.fetch_add(1, Relaxed) << FLAG_BITS;
        self.0
            .store(window | (flags & !Self::QUIET) | Self::TIMING, SeqCst);
    }
}

impl GateValue {
    /// Whether claims and returns may pass the slow path by.
    #[inline]
    pub(super) fn is_open(self) -> bool {
        !self.has(Gate::WAITING | Gate::QUIET | Gate::CLOSED | Gate::UNPOOLED | Gate::DIVERTED)
    }

    #[inline]
    pub(super) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// A number that no other window of any shelf has.
    #[inline]
    pub(super) fn window(self) -> u64 {
        self.0 >> FLAG_BITS
    }
}

/// How many shelves a thread remembers at once.
const SHELVES: usize = 8;
const DEPTH: usize = 16;

/// The slots that a thread returned last, as a stack that forgets its oldest entries.
///
/// Following a hint keeps a slot in one core's cache, and threads out of each other's way. A hint
/// lasts for one window only: otherwise every thread would keep a connection of its own from
/// expiring, however light the load.
struct Hints {
    window: Cell<u64>,
    top: Cell<usize>,
    len: Cell<usize>,
    slots: [Cell<u32>; DEPTH],
}

thread_local! {
    static HINTS: [Hints; SHELVES] = const {
        [const {
            Hints {
                window: Cell::new(0),
                top: Cell::new(0),
                len: Cell::new(0),
                slots: [const { Cell::new(0) }; DEPTH],
            }
        }; SHELVES]
    };
}

#[inline]
fn push_hint(shelf: usize, window: u64, slot: u32) {
    HINTS.with(move |all| all[shelf % SHELVES].push(window, slot));
}

#[inline]
fn pop_hint(shelf: usize, window: u64) -> Option<u32> {
    HINTS.with(move |all| all[shelf % SHELVES].pop(window))
}

impl Hints {
    #[inline]
    fn push(&self, window: u64, slot: u32) {
        let kept = match self.window.replace(window) == window {
            true => self.len.get().min(DEPTH - 1),
            false => 0,
        };
        let top = self.top.get().wrapping_add(1);
        self.slots[top % DEPTH].set(slot);
        self.top.set(top);
        self.len.set(kept + 1);
    }

    #[inline]
    fn pop(&self, window: u64) -> Option<u32> {
        if self.window.get() != window {
            return None;
        }
        self.len.set(self.len.get().checked_sub(1)?);
        let top = self.top.replace(self.top.get().wrapping_sub(1));
        Some(self.slots[top % DEPTH].get())
    }
}
