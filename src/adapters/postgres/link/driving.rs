//! Polling the driver from the task that waits for its answers, which saves two wakes a request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake};

use futures_util::task::AtomicWaker;

use super::{Pump, WOKEN};

/// How often the driver and its caller may wake each other within one poll.
const MOST_ROUNDS: usize = 16;

/// The task that gets the driver's wakes in place of the link's own.
#[derive(Default)]
pub(super) struct Holder {
    is_driving: AtomicBool,
    is_woken: AtomicBool,
    /// Empty while that task is polling, so that it does not wake itself.
    task: AtomicWaker,
}

impl Holder {
    pub(super) fn is_driving(&self) -> bool {
        self.is_driving.load(SeqCst)
    }
}

impl Wake for Holder {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Until this is dropped, the driver runs only when it is polled.
pub(crate) struct Driving(Arc<Pump>);

impl Driving {
    pub(super) fn new(pump: Arc<Pump>) -> Self {
        pump.driver_waker.holder.is_driving.store(true, SeqCst);
        Self(pump)
    }

    fn has_work(&self) -> bool {
        self.0.driver_waker.flags.load(SeqCst) & WOKEN != 0
    }

    /// For before requests are queued that the same task will poll for.
    pub(crate) fn stay_awake(&self) {
        self.0.driver_waker.holder.task.take();
    }

    /// Polls `work`, and the driver as far as that needs it.
    pub(crate) fn poll<T>(
        &self,
        cx: &Context<'_>,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let holder = &self.0.driver_waker.holder;
        for _ in 0..MOST_ROUNDS {
            if self.has_work() {
                self.stay_awake();
                self.0.turn();
            }
            holder.is_woken.store(false, SeqCst);
            if let Poll::Ready(outcome) = work(&mut Context::from_waker(&self.0.holder_waker)) {
                return Poll::Ready(outcome);
            }
            if self.has_work() {
                continue;
            }
            holder.task.register(cx.waker());
            if !holder.is_woken.load(SeqCst) && !self.has_work() {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    pub(crate) async fn run<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| self.poll(cx, |cx| work.as_mut().poll(cx))).await
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        let waker = &self.0.driver_waker;
        waker.holder.is_driving.store(false, SeqCst);
        self.stay_awake();
        if self.has_work() {
            waker.task.wake();
        }
    }
}
