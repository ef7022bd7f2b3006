//! Waking others only after the lock has been released.

use std::task::Waker;

/// Wakers to wake on drop. A hand-over has one, and that needs no allocation.
#[derive(Default)]
pub(super) struct Wakes {
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakes {
    #[inline]
    pub(super) fn extend(&mut self, waker: Option<Waker>) {
        match self.first {
            None => self.first = waker,
            Some(_) => self.rest.extend(waker),
        }
    }
}

impl Drop for Wakes {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = self.first.take() {
            first.wake();
            while let Some(waker) = self.rest.pop() {
                waker.wake();
            }
        }
    }
}
