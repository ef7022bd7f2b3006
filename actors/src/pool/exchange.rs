//! One get or put: its lease, its deadline, and whether it may be repeated.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::acquire::{Acquire, Site};
use super::core::PoolCore;
use crate::adapter::{Condition, ReplyWriter};
use crate::guard::{Span, catching};
use crate::tally::{Label, Op, RequestResult};
use crate::telemetry::Timing;
use crate::{Adapter, Error, ErrorKind, Lease, Reply, Request, Result};

/// Counts its request when it is dropped, however that ended.
struct Exchange<A: Adapter> {
    acquire: Acquire<A, Arc<PoolCore<A>>>,
    op: Op,
    request: Request,
    writer: Arc<ReplyWriter>,
    result: RequestResult,
}

impl<A: Adapter> PoolCore<A> {
    /// Queues for a connection at once. The rest happens as the reply is polled.
    pub(crate) fn exchange(self: Arc<Self>, op: Op, site: Site, mut request: Request) -> Reply {
        let writer = Arc::new(ReplyWriter::new(op == Op::Get));
        if let Some(body) = &mut request.body {
            body.watcher = Some(writer.clone());
        }
        let mut acquire = Acquire::new(self, site, request.terms.clone());
        acquire.begin();
        let mut exchange = Exchange {
            acquire,
            op,
            request,
            writer: writer.clone(),
            result: RequestResult::Cancelled,
        };
        let work = async move {
            let outcome = exchange.run().await;
            exchange.result = match outcome {
                Ok(()) => RequestResult::Ok,
                Err(_) => RequestResult::Error,
            };
            outcome.map_err(|error| error.at(&exchange.acquire.pool.name))
        };
        Reply::new(Box::pin(work), writer)
    }
}

impl<A: Adapter> Exchange<A> {
    async fn run(&mut self) -> Result<()> {
        let adapter = &self.acquire.pool.adapter;
        let supported = match self.op {
            Op::Get => adapter.as_get().is_some(),
            Op::Put => adapter.as_put().is_some(),
        };
        if !supported {
            let message = format!("the type `{}` has no {}", A::NAME, self.op.as_str());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let request = &self.request;
        if self.op == Op::Get && (request.has_body() || !request.key_columns().is_empty()) {
            let message = "a get takes no body and no key; use a put";
            return Err(Error::new(ErrorKind::Request, message));
        }
        let mut repeated = false;
        loop {
            let had_body = self.request.has_body();
            let lease = (&mut self.acquire).await?;
            let Err(error) = self.attempt(lease).await else {
                return Ok(());
            };
            let lost = matches!(
                error.kind(),
                ErrorKind::Connection | ErrorKind::OutcomeUnknown
            );
            let safe = error.is_retry_safe() || self.request.idempotent;
            let unseen = !self.writer.written().handed_over && had_body == self.request.has_body();
            if repeated || !(lost && safe && unseen) {
                return Err(error.with_retry_safe(safe));
            }
            *self.writer.written() = Default::default();
            repeated = true;
            self.acquire.again(self.request.terms.clone());
        }
    }

    async fn attempt(&mut self, mut lease: Lease<A>) -> Result<()> {
        let (op, writer, pooled) = (self.op, &*self.writer, lease.pooled());
        pooled.mark_dirty();
        let plan = &*pooled.plan;
        let (adapter, connection, request) =
            (&plan.adapter, &mut pooled.connection, &mut self.request);
        let call = catching(async move {
            match (op, adapter.as_get(), adapter.as_put()) {
                (Op::Get, Some(adapter), _) => adapter.get(connection, request, writer).await,
                (Op::Put, _, Some(adapter)) => adapter.put(connection, request, writer).await,
                _ => Err(Error::new(ErrorKind::Unsupported, "no longer offered").into()),
            }
        });
        let limit = plan.limits.request_timeout;
        let outcome = while_progressing(limit, writer, call).await;
        if let Some(from) = pooled.timed_from {
            plan.series.record(Timing::Request, from.elapsed());
        }
        let error = match outcome {
            Some(Ok(Ok(()))) => {
                pooled.mark_finished();
                if !self.request.hold.is_zero() {
                    Box::pin(lease.hold(self.request.hold)).await;
                }
                return Ok(());
            }
            Some(Ok(Err(error))) => plan.request_error(error),
            Some(Err(panic)) => panic.to_error(op.as_str()),
            // The connection stays dirty: its reset is what cancels the request on the server.
            None => return Err(stalled(op, limit)),
        };
        match error.kind() {
            ErrorKind::Request | ErrorKind::Authentication | ErrorKind::Unsupported => {
                pooled.mark_finished();
            }
            ErrorKind::Connection | ErrorKind::OutcomeUnknown | ErrorKind::Internal => {
                pooled.mark_broken(&error);
            }
            _ => {}
        }
        // The connection's actor would do this too, but not in time for the second attempt.
        match (pooled.inspect(), error.kind()) {
            (Condition::Demoted, _) => self.acquire.pool.leave_host(pooled),
            (_, ErrorKind::Connection | ErrorKind::OutcomeUnknown) => {
                self.acquire.pool.shelf.doubt(Instant::now())
            }
            _ => {}
        }
        Err(error)
    }
}

impl<A: Adapter> Drop for Exchange<A> {
    fn drop(&mut self) {
        self.acquire.pool.tally.requests[self.op.index()].add(self.result);
    }
}

fn stalled(op: Op, limit: Duration) -> Error {
    let stalled = format!("the {} made no progress for {}", op.as_str(), Span(limit));
    let (kind, message) = match op {
        Op::Get => (ErrorKind::Timeout, stalled),
        Op::Put => (
            ErrorKind::OutcomeUnknown,
            stalled + ", so its outcome is unknown",
        ),
    };
    Error::new(kind, message + " (`request_timeout`)").with_retry_safe(false)
}

/// Runs `call` until it ends, or gives `None` once it has gone for `limit` without progress. Time
/// spent waiting for the caller to read does not count.
async fn while_progressing<F: Future>(
    limit: Duration,
    writer: &ReplyWriter,
    call: F,
) -> Option<F::Output> {
    let mut call = pin!(call);
    let mut timer = pin!(None);
    poll_fn(|cx| {
        if let Poll::Ready(outcome) = call.as_mut().poll(cx) {
            return Poll::Ready(Some(outcome));
        }
        let progressed = {
            let mut written = writer.written();
            if written.paused {
                return Poll::Pending;
            }
            std::mem::take(&mut written.progressed)
        };
        match timer.as_mut().as_pin_mut() {
            None => timer.set(Some(sleep_until(Instant::now() + limit))),
            Some(timer) if progressed => timer.reset(Instant::now() + limit),
            Some(_) => {}
        }
        if let Some(timer) = timer.as_mut().as_pin_mut() {
            ready!(timer.poll(cx));
        }
        Poll::Ready(None)
    })
    .await
}
