//! The primitives that the shelf's protocol rests on. The loom tests swap in modelled ones.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use std::sync::{Mutex, MutexGuard};

pub(crate) use atomicbox::AtomicOptionBox;

/// Locks past a panic elsewhere: a crashed actor must not take the state it shares with it.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}
