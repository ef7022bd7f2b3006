//! What others can learn of a wire and do to it, while its holder has it.

use std::future::poll_fn;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;

use crate::adapters::lock;

const ANSWERED: u8 = 0;
const WAITING: u8 = 1;
const SEEN_WAITING: u8 = 2;

#[derive(Default)]
pub(super) struct Line {
    /// Its server is no longer the one to use. What is under way may still end.
    is_retired: AtomicBool,
    /// Why its requests fail.
    cut: OnceLock<&'static str>,
    waker: AtomicWaker,
    silence: AtomicU8,
}

impl Line {
    pub(super) fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub(super) fn cut(&self, cause: &'static str) {
        let _ = self.cut.set(cause);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn cause_of_cut(&self) -> Option<&'static str> {
        self.cut.get().copied()
    }

    /// For a holder who waits for the server.
    pub(super) fn poll_cut(&self, cx: &mut Context<'_>) -> Poll<&'static str> {
        self.waker.register(cx.waker());
        let _ = (self.silence).compare_exchange(ANSWERED, WAITING, Relaxed, Relaxed);
        self.cause_of_cut().map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) async fn until_cut(&self) -> &'static str {
        poll_fn(|cx| self.poll_cut(cx)).await
    }

    #[inline]
    pub(super) fn note_answer(&self) {
        self.silence.store(ANSWERED, Relaxed);
    }

    /// Whether it has waited ever since this was last asked.
    pub(super) fn is_stalled(&self) -> bool {
        (self.silence).compare_exchange(WAITING, SEEN_WAITING, Relaxed, Relaxed)
            == Err(SEEN_WAITING)
    }
}

/// The lines to one server.
#[derive(Default)]
pub(super) struct Lines(Mutex<Vec<Weak<Line>>>);

impl Lines {
    pub(super) fn add(&self) -> Arc<Line> {
        let (line, mut all) = (Arc::default(), lock(&self.0));
        all.retain(|one| one.strong_count() > 0);
        all.push(Arc::downgrade(&line));
        line
    }

    pub(super) fn all(&self) -> Vec<Arc<Line>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }
}
