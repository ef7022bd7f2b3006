//! Loom's models of the shelf's primitives.
//!
//! Loom treats a `SeqCst` access as acquire-release, but does model the fence. So each `SeqCst`
//! write here is followed by one, as a compiler may implement it. Weaker orderings get none.

use std::sync::atomic::Ordering::{self, SeqCst};

use loom::sync::atomic;
pub(super) use loom::sync::{Mutex, MutexGuard};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

fn fenced<T>(written: T, order: Ordering) -> T {
    if order == SeqCst {
        atomic::fence(SeqCst);
    }
    written
}

pub(super) struct AtomicU64(atomic::AtomicU64);

impl AtomicU64 {
    pub(super) fn new(value: u64) -> Self {
        Self(atomic::AtomicU64::new(value))
    }

    pub(super) fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    pub(super) fn store(&self, value: u64, order: Ordering) {
        fenced(self.0.swap(value, order), order);
    }

    pub(super) fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
        fenced(self.0.fetch_or(bits, order), order)
    }

    pub(super) fn fetch_and(&self, bits: u64, order: Ordering) -> u64 {
        fenced(self.0.fetch_and(bits, order), order)
    }
}

pub(super) struct AtomicBool(AtomicU64);

impl AtomicBool {
    pub(super) fn new(value: bool) -> Self {
        Self(AtomicU64::new(value.into()))
    }

    pub(super) fn load(&self, order: Ordering) -> bool {
        self.0.load(order) != 0
    }

    pub(super) fn store(&self, value: bool, order: Ordering) {
        self.0.store(value.into(), order);
    }
}

/// The flag stands for the pointer. Loom switches threads only before an atomic access, so the
/// box moves in the same step.
pub(super) struct AtomicOptionBox<T> {
    full: atomic::AtomicBool,
    item: std::sync::Mutex<Option<Box<T>>>,
}

impl<T> AtomicOptionBox<T> {
    pub(super) fn new(item: Option<Box<T>>) -> Self {
        let full = atomic::AtomicBool::new(item.is_some());
        let item = item.into();
        Self { full, item }
    }

    pub(super) fn take(&self, order: Ordering) -> Option<Box<T>> {
        self.swap(None, order)
    }

    pub(super) fn swap(&self, item: Option<Box<T>>, order: Ordering) -> Option<Box<T>> {
        let was_full = self.full.swap(item.is_some(), order);
        let old = std::mem::replace(&mut *self.item.lock().unwrap(), item);
        assert_eq!(was_full, old.is_some());
        fenced(old, order)
    }
}
