//! A caller that is polled only when it has been woken, so that a lost wake-up shows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::task::unconstrained;
use tokio::time::Instant;

use super::super::fake::Fake;
use crate::{Lease, Pool, Priority, Result};

pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Caller {
    future: BoxFuture<'static, Result<Lease<Fake>>>,
    woken: Arc<Woken>,
    pub(super) priority: Priority,
    pub(super) deadline: Instant,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Caller {
    pub(super) fn new(pool: Pool<Fake>, priority: Priority, timeout: Option<Duration>) -> Self {
        let future = async move {
            let lease = pool.lease().priority(priority);
            match timeout {
                Some(timeout) => lease.timeout(timeout).await,
                None => lease.await,
            }
        };
        Self {
            future: unconstrained(future).boxed(),
            woken: Arc::new(Woken(AtomicBool::new(true))),
            priority,
            deadline: Instant::now() + timeout.unwrap_or(WAIT_TIMEOUT),
        }
    }

    pub(super) fn poll(&mut self) -> Poll<Result<Lease<Fake>>> {
        if !self.woken.0.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let waker = self.woken.clone().into();
        self.future.poll_unpin(&mut Context::from_waker(&waker))
    }
}
