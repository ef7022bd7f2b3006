//! The one word that every claim and return reads.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::sync::AtomicU64;

/// Callers are queued, and nobody may overtake them.
pub(super) const WAITING: u64 = 1;
/// The pool actor has stopped ticking, and the next caller must wake it.
pub(super) const QUIET: u64 = 1 << 1;
/// New callers are refused.
pub(super) const CLOSED: u64 = 1 << 2;
/// No connection may lie idle.
pub(super) const UNPOOLED: u64 = 1 << 3;
/// The pool is suspended, or is to give up or ping a connection, so the desk must see every return.
pub(super) const DIVERTED: u64 = 1 << 4;
/// Leases read the clock. This is the only flag that leaves the gate open.
pub(super) const TIMING: u64 = 1 << 7;

const FLAG_BITS: u32 = 8;

/// Flags, and above them the number of the present window. Written only under the desk's lock.
pub(super) struct Gate(CachePadded<AtomicU64>);

#[derive(Clone, Copy)]
pub(super) struct Reading(u64);

impl Gate {
    pub(super) fn new(flags: u64) -> Self {
        Self(CachePadded::new(AtomicU64::new(flags)))
    }

    #[inline]
    pub(super) fn read(&self) -> Reading {
        Reading(self.0.load(SeqCst))
    }

    /// Writes only a change, so that the cache line stays shared.
    #[inline]
    pub(super) fn set(&self, flag: u64, on: bool) -> Reading {
        let old = self.0.load(Relaxed);
        let new = if on { old | flag } else { old & !flag };
        if new != old {
            self.0.store(new, SeqCst);
        }
        Reading(new)
    }

    /// Begins a window of use, which lasts until the next tick.
    pub(super) fn open_window(&self) {
        static WINDOWS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let flags = self.0.load(Relaxed) & ((1 << FLAG_BITS) - 1);
        let window = WINDOWS.fetch_add(1, Relaxed) << FLAG_BITS;
        self.0.store(window | (flags & !QUIET) | TIMING, SeqCst);
    }
}

impl Reading {
    /// Whether claims and returns may pass the desk by.
    #[inline]
    pub(super) fn is_open(self) -> bool {
        !self.has(WAITING | QUIET | CLOSED | UNPOOLED | DIVERTED)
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
