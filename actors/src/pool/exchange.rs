//! A get or put, from its lease to its reply; and the other calls that have `request_timeout`.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use tracing::Span;

use super::PoolCore;
use super::acquire::Acquire;
use super::lease::{AnyLease, Pooled};
use super::sharing::{Lone, Seat, Shared, Turn};
use super::spans::{Observed, record_error};
use crate::adapter::{BoxFuture, Condition, Operation, ReplyWriter};
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::call::CallEnd;
use crate::contract::data::request::Op;
use crate::contract::guard::catching;
use crate::contract::wait::{CallSite, Freshness, deadline_in};
use crate::policy::failure::{is_lost, is_refusal};
use crate::telemetry::counters::{Label, RequestResult};
use crate::telemetry::samples::Timing;
use crate::time::HumanDuration;
use crate::{BoxError, Error, ErrorKind, Reply, Request, Result};

/// How often a request that pipelines have left unsent tries another, before it goes alone.
const MOST_SHARES: u8 = 3;

/// Counts a request when it is dropped, however that ended.
pub(crate) struct Counted {
    pool: Arc<PoolCore>,
    op: Op,
    result: RequestResult,
    observed: Option<Box<Observed>>,
}

impl Counted {
    pub(crate) fn new(pool: Arc<PoolCore>, op: Op, site: CallSite, request: &Request) -> Self {
        Self {
            observed: pool.observe(site, request),
            pool,
            op,
            result: RequestResult::Cancelled,
        }
    }

    pub(crate) fn span(&self) -> Option<Span> {
        self.observed.as_ref().map(|one| one.span.clone())
    }

    /// Counts it for the pool that has served it after all.
    pub(crate) fn move_to(&mut self, pool: &Arc<PoolCore>) {
        self.pool.clone_from(pool);
    }

    pub(super) fn core(&self) -> Arc<PoolCore> {
        self.pool.clone()
    }

    pub(crate) fn end<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.result = match outcome {
            Ok(_) => RequestResult::Ok,
            Err(_) => RequestResult::Error,
        };
        if let (Some(observed), Err(error)) = (&self.observed, &outcome) {
            record_error(&observed.span, error);
        }
        outcome.map_err(|error| error.at(&self.pool.name))
    }
}

impl Deref for Counted {
    type Target = PoolCore;

    fn deref(&self) -> &PoolCore {
        &self.pool
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.pool.counters.requests[self.op.index()].add(self.result);
    }
}

/// A request's one spare attempt.
pub(crate) struct Retry {
    is_spent: bool,
    had_body: bool,
    shares: u8,
}

impl Retry {
    pub(crate) fn new(request: &Request) -> Self {
        Self {
            is_spent: false,
            had_body: request.has_body(),
            shares: 0,
        }
    }

    pub(super) fn may_share_again(&mut self) -> bool {
        self.shares += 1;
        self.shares <= MOST_SHARES
    }

    /// Gives `error` back, unless the request may be sent once more on another connection.
    pub(crate) fn after(
        &mut self,
        error: Error,
        sent: &Request,
        reply: Option<&ReplyWriter>,
    ) -> Result<()> {
        let safe = error.is_retry_safe() || sent.idempotent;
        let unseen = reply.is_none_or(|reply| !reply.written().handed_over)
            && self.had_body == sent.has_body();
        if std::mem::replace(&mut self.is_spent, true) || !(is_lost(&error) && safe && unseen) {
            return Err(error.with_retry_safe(safe));
        }
        if let Some(reply) = reply {
            *reply.written() = Default::default();
        }
        Ok(())
    }
}

/// A request outside a scope, until its reply can be handed to its caller. It is written out by
/// hand, since nested `async` blocks would copy the request several times over.
pub(crate) struct Exchange(Stage);

enum Stage {
    Shared(Acquire<Counted>, Shared, Retry),
    /// With its deadline, and the runtime that keeps that once the reply is handed over.
    Alone(Reply, Option<Box<(Instant, Handle)>>),
    /// It may go to a replica.
    Read(BoxFuture<'static, Result<Reply>>),
    /// `None` once it has been polled to its end.
    Failed(Option<Error>),
}

impl Stage {
    #[inline]
    fn of(mut acquire: Acquire<Counted>, seat: Result<Seat>, retry: Retry) -> Self {
        match seat {
            Ok(Seat::Shared(shared)) => Self::Shared(acquire, shared, retry),
            Ok(Seat::Alone(request)) => alone(acquire, request, None, retry),
            Err(error) => Self::Failed(acquire.pool.end::<()>(Err(error)).err()),
        }
    }
}

impl Future for Exchange {
    type Output = Result<Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let turn = match &mut self.0 {
                Stage::Shared(acquire, shared, _) => match ready!(shared.poll(acquire, cx)) {
                    Ok(Turn::End(CallEnd::Answered(Ok(whole)))) => {
                        let reply = Reply::whole(acquire.pool.op, whole, shared.waited);
                        return Poll::Ready(acquire.pool.end(reply));
                    }
                    turn => Some(turn),
                },
                Stage::Alone(reply, _) => ready!(reply.poll_start(cx)).map(|()| None)?,
                Stage::Read(read) => return read.as_mut().poll(cx),
                Stage::Failed(error) => {
                    return error.take().map_or(Poll::Pending, |e| Poll::Ready(Err(e)));
                }
            };
            self.0 = match (std::mem::replace(&mut self.0, Stage::Failed(None)), turn) {
                (Stage::Alone(mut reply, deadline), _) => {
                    deadline.inspect(|both| reply.wake_at(both.0, &both.1));
                    return Poll::Ready(Ok(reply));
                }
                (Stage::Shared(mut acquire, shared, mut retry), Some(turn)) => match turn {
                    Ok(Turn::Lease(lease)) => {
                        alone(acquire, shared.into_request(), Some(lease), retry)
                    }
                    Ok(Turn::End(end)) => {
                        let seat = shared.again(end, &mut acquire, &mut retry);
                        Stage::of(acquire, seat, retry)
                    }
                    Err(error) => Stage::of(acquire, Err(error), retry),
                },
                (stage, _) => stage,
            };
        }
    }
}

impl PoolCore {
    /// The request takes its place at once, before the first poll.
    pub(crate) fn exchange(
        self: Arc<Self>,
        op: Op,
        site: CallSite,
        mut request: Request,
    ) -> Exchange {
        self.give_deadline(&mut request);
        if request.freshness != Freshness::Latest
            && self.check_request(op, &request).is_ok()
            && let Some(replicas) = self.replicas()
        {
            return Exchange(Stage::Read(Box::pin(self.read(replicas, site, request))));
        }
        let counted = Counted::new(self, op, site, &request);
        let _in_span = counted.span().map(Span::entered);
        let mut acquire = Acquire::new(counted, site, request.wait_options.clone());
        let retry = Retry::new(&request);
        let checked = acquire.pool.check_request(op, &request);
        let seat = checked.map(|()| Seat::take(&mut acquire, (op, site), request, false));
        Exchange(Stage::of(acquire, seat, retry))
    }

    /// Gives a request the pool's deadline, unless it has its own.
    #[inline]
    pub(crate) fn give_deadline(&self, request: &mut Request) {
        if let (None, Some(time)) = (request.wait_options.deadline, self.deadline.get()) {
            request.wait_options.deadline = deadline_in(time);
        }
    }

    /// Refuses a request that no connection could serve.
    pub(crate) fn check_request(&self, op: Op, request: &Request) -> Result<()> {
        let operation = match op {
            Op::Get => Operation::Get,
            Op::Put => Operation::Put,
        };
        if !self.adapter.offers(operation) {
            let message = format!("the type `{}` has no {}", self.adapter.name(), op.as_str());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if op == Op::Get && (request.has_body() || !request.key_columns().is_empty()) {
            let message = "a get takes no body and no key; use a put";
            return Err(Error::new(ErrorKind::Request, message));
        }
        if op == Op::Put && request.freshness != Freshness::Latest {
            return Err(Error::new(ErrorKind::Request, "a put cannot be read-only"));
        }
        Ok(())
    }

    /// Hands a request to the adapter once, and decides what becomes of the connection.
    pub(crate) async fn send(
        &self,
        lease: &mut AnyLease,
        op: Op,
        request: &mut Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        lease.claim().set_in_flight(1);
        let outcome = self.await_answer(lease.pooled(), op, request, reply).await;
        lease.claim().set_in_flight(0);
        outcome
    }

    async fn await_answer(
        &self,
        pooled: &mut Pooled,
        op: Op,
        request: &mut Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        let deadline = request.wait_options.deadline;
        if deadline.is_some_and(|end| end <= Instant::now()) {
            return Err(overdue(op, false));
        }
        pooled.mark_dirty();
        pooled.served_request = true;
        let (spec, connection) = (&*pooled.spec, pooled.connection.get());
        let call = catching(async move { connection.send(op, request, reply).await });
        let limit = spec.limits.request_timeout;
        let from = pooled.timed_from.map(|_| Instant::now());
        let outcome = while_progressing(limit, deadline, reply, call).await;
        if let Some(from) = from {
            spec.series.record(Timing::Request, from.elapsed());
        }
        let error = match outcome {
            Some(Ok(Ok(()))) => {
                pooled.mark_answered();
                self.answered();
                return Ok(());
            }
            Some(Ok(Err(error))) => spec.request_error(error),
            Some(Err(panic)) => panic.to_error(op.as_str()),
            // The connection stays dirty: its reset is what cancels the request on the server.
            None if deadline.is_some_and(|end| end <= Instant::now()) => {
                return Err(overdue(op, true));
            }
            None => return Err(stalled(op, limit)),
        };
        self.note_failure(pooled, &error);
        Err(error)
    }

    /// As [`send`](Self::send), for any other call to the adapter.
    pub(crate) async fn call<T>(
        &self,
        lease: &mut AnyLease,
        what: &str,
        call: impl for<'a> FnOnce(&'a mut dyn AnyConnection) -> BoxFuture<'a, Result<T, BoxError>>,
    ) -> Result<T> {
        let pooled = lease.pooled();
        pooled.mark_dirty();
        let (spec, connection) = (&*pooled.spec, pooled.connection.get());
        let limit = spec.limits.request_timeout;
        let call = catching(async move { call(connection).await });
        let error = match tokio::time::timeout(limit, call).await {
            Ok(Ok(Ok(answer))) => {
                pooled.mark_finished();
                return Ok(answer);
            }
            Ok(Ok(Err(error))) => spec.request_error(error),
            Ok(Err(panic)) => panic.to_error(what),
            Err(_) => {
                let limit = HumanDuration(limit);
                let message =
                    format!("the {what} did not finish within {limit} (`request_timeout`)");
                return Err(Error::new(ErrorKind::Timeout, message).at(&self.name));
            }
        };
        self.note_failure(pooled, &error);
        Err(error.at(&self.name))
    }

    /// Decides what becomes of a connection on which a call has failed.
    pub(super) fn note_failure(&self, pooled: &mut Pooled, error: &Error) {
        if is_refusal(error) {
            pooled.mark_finished();
        } else if is_lost(error) || error.kind() == ErrorKind::Internal {
            pooled.mark_broken(error);
        }
        // The connection's actor would do this too, but not in time for the second attempt.
        match pooled.inspect() {
            Condition::Demoted => self.leave_host(pooled),
            _ if is_lost(error) => {
                self.shelf.suspect_all(Instant::now());
                self.lost_connection();
            }
            _ => {}
        }
    }
}

/// The reply to a request with a connection to itself. All happens as that is polled.
fn alone(
    mut acquire: Acquire<Counted>,
    mut request: Request,
    mut given: Option<AnyLease>,
    mut retry: Retry,
) -> Stage {
    let op = acquire.pool.op;
    let deadline = (acquire.deadline()).map(|end| Box::new((end, acquire.pool.runtime.clone())));
    let writer = ReplyWriter::new(op, &mut request);
    let reply = writer.clone();
    let work = async move {
        let attempts = async {
            loop {
                let mut lease = match given.take() {
                    Some(lease) => lease,
                    None => (&mut acquire).await?,
                };
                let waited = acquire.waited();
                if !waited.is_zero() {
                    reply.written().waited = waited;
                }
                let (pool, lone) = (&acquire.pool, Lone::count(&acquire.pool));
                let sent = pool.send(&mut lease, op, &mut request, &reply).await;
                drop(lone);
                let Err(error) = sent else {
                    if !request.hold.is_zero() {
                        Box::pin(lease.hold(request.hold)).await;
                    }
                    return Ok(());
                };
                drop(lease);
                retry.after(error, &request, Some(&reply))?;
                acquire.again(request.wait_options.clone(), true);
                acquire.begin(false);
            }
        };
        let outcome = attempts.await;
        acquire.pool.end(outcome)
    };
    Stage::Alone(Reply::new(Box::pin(work), writer), deadline)
}

pub(super) fn stalled(op: Op, limit: Duration) -> Error {
    let (name, limit) = (op.as_str(), HumanDuration(limit));
    given_up(
        op,
        format!("the {name} made no progress for {limit}"),
        "request_timeout",
    )
}

pub(super) fn overdue(op: Op, was_sent: bool) -> Error {
    match was_sent {
        true => given_up(
            op,
            format!("the {} did not finish in time", op.as_str()),
            "deadline",
        ),
        false => Error::new(
            ErrorKind::Timeout,
            "no time was left to send it (`deadline`)",
        ),
    }
}

fn given_up(op: Op, fault: String, limit: &str) -> Error {
    let (kind, outcome) = match op {
        Op::Get => (ErrorKind::Timeout, ""),
        Op::Put => (ErrorKind::OutcomeUnknown, ", so its outcome is unknown"),
    };
    Error::new(kind, format!("{fault}{outcome} (`{limit}`)")).with_retry_safe(false)
}

/// Runs `call` until it ends, or gives `None` at the `deadline` or once it has gone for `limit` without
/// progress. Time spent waiting for the caller to read does not count towards that limit.
async fn while_progressing<F: Future>(
    limit: Duration,
    deadline: Option<Instant>,
    writer: &ReplyWriter,
    call: F,
) -> Option<F::Output> {
    let mut call = pin!(call);
    let mut timer = pin!(None);
    poll_fn(|cx| {
        if let Poll::Ready(outcome) = call.as_mut().poll(cx) {
            return Poll::Ready(Some(outcome));
        }
        if deadline.is_some_and(|end| end <= Instant::now()) {
            return Poll::Ready(None);
        }
        let progressed = {
            let mut written = writer.written();
            if written.paused {
                return Poll::Pending;
            }
            std::mem::take(&mut written.progressed)
        };
        let next = || deadline.into_iter().fold(Instant::now() + limit, Ord::min);
        match timer.as_mut().as_pin_mut() {
            None => timer.set(Some(sleep_until(next()))),
            Some(timer) if progressed => timer.reset(next()),
            Some(_) => {}
        }
        if let Some(timer) = timer.as_mut().as_pin_mut() {
            ready!(timer.poll(cx));
        }
        Poll::Ready(None)
    })
    .await
}
