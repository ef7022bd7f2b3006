//! One get or put: its lease, its deadline, and whether it may be repeated.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::acquire::{Acquire, Site};
use super::core::PoolCore;
use super::plan::Plan;
use crate::adapter::{BoxFuture, Condition, ReplyWriter};
use crate::guard::{Span, catching};
use crate::lease::Pooled;
use crate::tally::{Label, Op, RequestResult};
use crate::telemetry::Timing;
use crate::{Adapter, BoxError, Error, ErrorKind, Lease, Reply, Request, Result};

/// Counts its request when it is dropped, however that ended.
pub(super) struct Exchange<A: Adapter> {
    acquire: Acquire<A, Arc<PoolCore<A>>>,
    op: Op,
    pub(super) request: Request,
    writer: Arc<ReplyWriter>,
    result: RequestResult,
    /// Whether one more attempt may follow, as long as the request stays whole.
    spare_attempt: bool,
    had_body: bool,
}

impl<A: Adapter> PoolCore<A> {
    /// Queues for a connection at once. The rest happens as the reply is polled.
    pub(crate) fn exchange(self: Arc<Self>, op: Op, site: Site, request: Request) -> Reply {
        let writer = Arc::new(ReplyWriter::new(op == Op::Get));
        let mut exchange = Exchange::new(self, op, site, request, writer.clone());
        exchange.acquire.begin();
        let work = async move {
            let outcome = exchange.run().await;
            exchange.conclude(outcome)
        };
        Reply::new(Box::pin(work), writer)
    }

    /// Makes an adapter call other than a get or put, within the `request_timeout`.
    pub(super) async fn call<T>(
        &self,
        lease: &mut Lease<A>,
        what: &str,
        call: impl for<'a> FnOnce(
            &'a Plan<A>,
            usize,
            &'a mut A::Connection,
        ) -> BoxFuture<'a, Result<T, BoxError>>,
    ) -> Result<T> {
        let pooled = lease.pooled();
        pooled.mark_dirty();
        let (plan, host, connection) = (&*pooled.plan, pooled.host, &mut pooled.connection);
        let limit = plan.limits.request_timeout;
        let call = catching(async move { call(plan, host, connection).await });
        let error = match tokio::time::timeout(limit, call).await {
            Ok(Ok(Ok(answer))) => {
                pooled.mark_finished();
                return Ok(answer);
            }
            Ok(Ok(Err(error))) => plan.request_error(error),
            Ok(Err(panic)) => panic.to_error(what),
            Err(_) => {
                let limit = Span(limit);
                let message =
                    format!("the {what} did not finish within {limit} (`request_timeout`)");
                return Err(Error::new(ErrorKind::Timeout, message).at(&self.name));
            }
        };
        self.note_failure(pooled, &error);
        Err(error.at(&self.name))
    }

    /// Decides what becomes of a connection on which a call has failed.
    fn note_failure(&self, pooled: &mut Pooled<A>, error: &Error) {
        if is_refusal(error) {
            pooled.mark_finished();
        } else if is_lost(error) || error.kind() == ErrorKind::Internal {
            pooled.mark_broken(error);
        }
        // The connection's actor would do this too, but not in time for the second attempt.
        match pooled.inspect() {
            Condition::Demoted => self.leave_host(pooled),
            _ if is_lost(error) => {
                self.shelf.doubt(Instant::now());
                self.lost_connection();
            }
            _ => {}
        }
    }
}

/// Whether the exchange is over, and its connection as good as before.
pub(super) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{Authentication, Overloaded, Request, Unsupported};
    matches!(
        error.kind(),
        Request | Overloaded | Authentication | Unsupported
    )
}

/// Whether the connection failed.
pub(crate) fn is_lost(error: &Error) -> bool {
    use ErrorKind::{Connection, OutcomeUnknown};
    matches!(error.kind(), Connection | OutcomeUnknown)
}

impl<A: Adapter> Exchange<A> {
    pub(super) fn new(
        pool: Arc<PoolCore<A>>,
        op: Op,
        site: Site,
        mut request: Request,
        writer: Arc<ReplyWriter>,
    ) -> Self {
        writer.attach(&mut request);
        Self {
            acquire: Acquire::new(pool, site, request.terms.clone()),
            op,
            had_body: request.has_body(),
            request,
            writer,
            result: RequestResult::Cancelled,
            spare_attempt: true,
        }
    }

    async fn run(&mut self) -> Result<()> {
        self.check()?;
        loop {
            let mut lease = (&mut self.acquire).await?;
            let Err(error) = self.attempt(&mut lease).await else {
                if !self.request.hold.is_zero() {
                    Box::pin(lease.hold(self.request.hold)).await;
                }
                return Ok(());
            };
            drop(lease);
            self.prepare_repeat(error)?;
            self.acquire.again(self.request.terms.clone());
        }
    }

    /// Refuses a request that no connection could serve.
    pub(super) fn check(&self) -> Result<()> {
        let supported = match self.op {
            Op::Get => self.acquire.pool.adapter.as_get().is_some(),
            Op::Put => self.acquire.pool.adapter.as_put().is_some(),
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
        Ok(())
    }

    /// Gives `error` back, unless the request may be sent once more on another connection.
    pub(super) fn prepare_repeat(&mut self, error: Error) -> Result<()> {
        let safe = error.is_retry_safe() || self.request.idempotent;
        let unseen = !self.writer.written().handed_over && self.had_body == self.request.has_body();
        if !(std::mem::take(&mut self.spare_attempt) && is_lost(&error) && safe && unseen) {
            return Err(error.with_retry_safe(safe));
        }
        *self.writer.written() = Default::default();
        Ok(())
    }

    pub(super) fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        self.result = match outcome {
            Ok(()) => RequestResult::Ok,
            Err(_) => RequestResult::Error,
        };
        outcome.map_err(|error| error.at(&self.acquire.pool.name))
    }

    pub(super) async fn attempt(&mut self, lease: &mut Lease<A>) -> Result<()> {
        let (op, writer, pooled) = (self.op, &*self.writer, lease.pooled());
        pooled.mark_dirty();
        pooled.served_request = true;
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
        let (limit, from) = (
            plan.limits.request_timeout,
            pooled.timed_from.map(|_| Instant::now()),
        );
        let outcome = while_progressing(limit, writer, call).await;
        if let Some(from) = from {
            plan.series.record(Timing::Request, from.elapsed());
        }
        let error = match outcome {
            Some(Ok(Ok(()))) => {
                pooled.mark_answered();
                self.acquire.pool.answered();
                return Ok(());
            }
            Some(Ok(Err(error))) => plan.request_error(error),
            Some(Err(panic)) => panic.to_error(op.as_str()),
            // The connection stays dirty: its reset is what cancels the request on the server.
            None => return Err(stalled(op, limit)),
        };
        self.acquire.pool.note_failure(pooled, &error);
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
