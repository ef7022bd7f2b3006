//! The slots of a shelf, and a bitmap of those that may be idle.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::claim::Parcel;
use super::desk::Desk;
use super::ledger::Tier;
use super::slot::Slot;
use super::sync::AtomicU64;

/// The bits of 64 slots. A return sets its bit, and only a search that finds the cell empty
/// clears it, so a slot in steady use never writes here.
pub(super) type Word = CachePadded<AtomicU64>;

/// Grows under the desk's lock while claims read it, and never shrinks.
pub(super) struct Rack<T> {
    slots: boxcar::Vec<Arc<Slot<T>>>,
    words: boxcar::Vec<Arc<Word>>,
}

impl<T> Default for Rack<T> {
    fn default() -> Self {
        Self {
            slots: boxcar::Vec::new(),
            words: boxcar::Vec::new(),
        }
    }
}

impl<T> Rack<T> {
    pub(super) fn grow(&self, desk: &Arc<Desk<T>>, tier: Tier) -> u32 {
        let index = self.slots.count();
        if index.is_multiple_of(64) {
            self.words.push(Arc::new(Word::new(AtomicU64::new(0))));
        }
        let word = self.words[index / 64].clone();
        let slot = Slot::new(index as u32, tier, word, desk.clone());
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
    pub(super) fn take_at(&self, index: u32) -> Option<(&Arc<Slot<T>>, Parcel<T>)> {
        let slot = self.slots.get(index as usize)?;
        Some((slot, slot.take()?))
    }

    /// Takes the idle common connection with the lowest index, so that light use settles on a few.
    pub(super) fn take_first(&self) -> Option<(&Arc<Slot<T>>, Parcel<T>)> {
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
