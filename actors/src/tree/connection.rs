//! The connection actor: connect, ping, reset, idle timeout, lifetime and disconnect.
//!
//! The connection lives in its slot, so this actor has nothing to lose in a crash. It is the only
//! actor that awaits an adapter.

use std::convert::Infallible;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use futures_util::future::maybe_done;
use ractor::ActorCell;
use tokio::time::{Instant, timeout};

use super::{Behavior, Next};
use crate::adapter::Condition;
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::guard::{catching, within};
use crate::policy::failure::{is_lost, timed_out};
use crate::pool::PoolCore;
use crate::pool::lease::Pooled;
use crate::pool::sessions::disconnect_within;
use crate::pool::spans;
use crate::pool::spec::PoolSpec;
use crate::shelf::{Check, Job, JobKind, NextJob};
use crate::sync::lock;
use crate::telemetry::counters::{CloseReason, Label};
use crate::telemetry::samples::Timing;
use crate::{Cause, Error, ErrorKind, EventKind, Result};

pub(crate) struct ConnectionActor {
    pub(crate) pool: Arc<PoolCore>,
    pub(crate) index: u32,
    pub(crate) number: u64,
}

impl Behavior for ConnectionActor {
    type Message = Infallible;

    async fn start(&mut self, waker: &Waker) {
        self.pool.shelf.set_waker(self.index, self.number, waker);
    }

    async fn act(&mut self, _: &ActorCell) -> Next {
        match self
            .pool
            .shelf
            .next_job(self.index, self.number, Instant::now())
        {
            NextJob::Done => return Next::Stop,
            NextJob::Wait(until) => return Next::Wait(until),
            // Boxed, or every idle actor would carry room for the largest of these futures.
            NextJob::Work(JobKind::Open, job) => Box::pin(self.open(job)).await,
            NextJob::Work(JobKind::Check(check), job) => Box::pin(self.check(job, check)).await,
            NextJob::Work(JobKind::Close(reason), job) => Box::pin(self.close(job, reason)).await,
        }
        // The end of the job has woken it.
        Next::Wait(None)
    }
}

impl ConnectionActor {
    async fn check(&self, mut job: Job<'_, Pooled>, check: Check) {
        let Some(pooled) = job.item() else {
            return;
        };
        let (spec, connection, began) = (&pooled.spec, pooled.connection.get(), Instant::now());
        let (outcome, reason) = match check {
            Check::Ping => (spec.ping(connection).await, CloseReason::PingFailed),
            Check::Reset => (spec.reset(connection).await, CloseReason::ResetFailed),
        };
        match (check, &outcome) {
            (Check::Ping, _) => self.pool.pinged(&outcome, began),
            (Check::Reset, Err(error)) if is_lost(error) => self.pool.lost_connection(),
            // Some resets have no round trip, so one that works proves nothing.
            (Check::Reset, _) => {}
        }
        pooled.fault = outcome.err();
        match pooled.inspect_idle() {
            Condition::Demoted => job.close(CloseReason::Demoted),
            Condition::Clean if pooled.fault.is_none() => job.serve(),
            // What a ping or a reset left unfit would only come back here, over and over.
            _ => job.close(reason),
        }
    }

    async fn open(&self, mut job: Job<'_, Pooled>) {
        let (pool, began) = (&*self.pool, Instant::now());
        let (spec, is_trial) = pool.spec_for(self.number);
        let span = spans::connect(&spec);
        let attempt = tokio::select! {
            biased;
            reason = pool.retired(self.index) => return job.close(reason),
            outcome = catching(self.try_hosts(&mut job, &spec, is_trial)) => outcome,
        };
        let outcome = match &attempt {
            Ok(outcome) => outcome.clone(),
            Err(panic) => Err(panic.to_error("connect")),
        };
        match &outcome {
            Ok(()) => spec.series.record(Timing::Connect, began.elapsed()),
            Err(error) => {
                pool.counters.connect_errors.fetch_add(1, Relaxed);
                spans::record_error(&span, error);
            }
        }
        drop(span);
        // The failure of an update's trial says nothing about the settings that are in force.
        let is_good = match outcome {
            outcome if is_trial => pool.end_trial(self.number, outcome),
            Ok(()) => {
                pool.clear_breaker();
                pool.connected();
                true
            }
            Err(_) if pool.shelf.retired(self.index).is_some() => false,
            Err(error) => {
                pool.connect_failed(error, began);
                false
            }
        };
        match is_good {
            true => job.serve(),
            false => job.close(CloseReason::SetupFailed),
        }
        if let Err(panic) = attempt {
            // The waiters have been told why, and the supervisor still sees a crash.
            panic.resume();
        }
    }

    async fn try_hosts(
        &self,
        job: &mut Job<'_, Pooled>,
        spec: &Arc<PoolSpec>,
        is_trial: bool,
    ) -> Result<()> {
        let (limit, mut errors) = (spec.limits.connect_timeout, Vec::new());
        for host in spec.hosts.order(Instant::now()) {
            let Err(error) =
                within(limit, "connect", self.connect(job, spec, host, is_trial)).await
            else {
                (self.pool.counters.fallbacks).fetch_add((host > 0).into(), Relaxed);
                return Ok(());
            };
            // A host that accepts a connection and then drops it would otherwise hide the others.
            let dropped = job.item().is_some() && error.kind() == ErrorKind::Connection;
            if dropped || timed_out(&error) {
                spec.hosts.time_out(host, Instant::now());
            }
            errors.push((host, error));
            if job.item().is_some() {
                // The slot holds a connection, which must be closed before another is opened.
                break;
            }
        }
        Err(sum_up(errors, spec.hosts.count()))
    }

    /// The connection goes into the job at once, so that it is disconnected whatever follows.
    async fn connect(
        &self,
        job: &mut Job<'_, Pooled>,
        spec: &Arc<PoolSpec>,
        host: usize,
        is_trial: bool,
    ) -> Result<()> {
        let opened = spec.connect(host, &self.pool.counters.transactions).await?;
        let (pool, connection) = (&*self.pool, self.number);
        let pooled = job.put(Pooled::new(
            opened,
            (self.index, connection),
            spec.clone(),
            host,
        ));
        pool.counters.opened.fetch_add(1, Relaxed);
        pool.events
            .emit(&pool.name, EventKind::Opened { connection });
        log!(debug, pool = &*pool.name, connection, "opened");

        let connection = pooled.connection.get();
        let set_up = async {
            spec.set_up(connection).await?;
            pool.confirm_server(spec, self.number, connection).await?;
            connection.mark_clean();
            Ok(())
        };
        let mut outcome = set_up.await;
        if is_trial && outcome.is_ok() {
            // Some servers ask for no password until the first request.
            outcome = spec.ping(connection).await;
        }
        let condition = connection.inspect();
        if !is_trial && connection.session().is_some() {
            lock(&pool.watch).server = Some((Arc::downgrade(spec), host));
        }
        job.session = connection.session_id();
        if condition != Condition::Demoted {
            outcome?;
        }
        match condition {
            Condition::Clean => Ok(()),
            Condition::Used | Condition::Dirty => Err(Error::invalid(
                "`on_connect` or the hook left a transaction open or a request unfinished",
            )),
            Condition::Broken => Err(Error::new(
                ErrorKind::Connection,
                "the connection broke as soon as it was open",
            )),
            Condition::Demoted => {
                spec.hosts.demote(host);
                let error = Error::new(ErrorKind::Connection, "the server is read-only");
                Err(error.with_cause(Cause::ReadOnly))
            }
        }
    }
}

/// One error for all the hosts that were tried. It is worth a retry if that of any host is.
fn sum_up(mut errors: Vec<(usize, Error)>, hosts: usize) -> Error {
    errors.sort_by_key(|(host, _)| *host);
    let lines = errors
        .iter()
        .map(|(host, error)| format!("host {}: {error}", host + 1));
    let message = lines.collect::<Vec<_>>().join("; ");
    let passing = errors
        .iter()
        .position(|(_, error)| error.kind() == ErrorKind::Connection);
    let (_, cause) = errors.swap_remove(passing.unwrap_or(0));
    match hosts {
        1 => cause,
        _ => Error::new(cause.kind(), message).caused_by(cause),
    }
}

impl ConnectionActor {
    /// The slot stays occupied until the session has left the server, so that `max` and budgets hold
    /// as the server counts.
    async fn close(&self, mut job: Job<'_, Pooled>, reason: CloseReason) {
        let Some(mut pooled) = job.take() else {
            return;
        };
        match reason {
            CloseReason::Broken | CloseReason::PingFailed => {
                self.pool.shelf.suspect_all(Instant::now())
            }
            CloseReason::Demoted => self.pool.leave_host(&pooled),
            _ => {}
        }
        if pooled.broke_in_use {
            self.pool.lost_connection();
        }
        let (pool, connection) = (&*self.pool.name, self.number);
        self.pool.closing(connection, reason);
        let error = pooled.fault.as_ref().map(Error::reason);
        let why = reason.as_str();
        match reason {
            CloseReason::Unpooled | CloseReason::Budget | CloseReason::Shutdown => {
                log!(debug, pool, connection, reason = why, error, "closed");
            }
            CloseReason::Broken | CloseReason::PingFailed => {
                log!(warn, pool, connection, reason = why, error, "closed");
            }
            _ => log!(info, pool, connection, reason = why, error, "closed"),
        }
        let closed = self.disconnect(&pooled.spec, pooled.host, pooled.connection.take());
        if let Err(error) = closed.await {
            let error = error.reason();
            log!(
                warn,
                pool,
                connection,
                error,
                "the server did not confirm the close"
            );
        }
    }

    async fn disconnect(
        &self,
        spec: &PoolSpec,
        host: usize,
        mut connection: Box<dyn AnyConnection>,
    ) -> Result<()> {
        let (began, limit) = (Instant::now(), spec.limits.ping_timeout);
        let session = AssertUnwindSafe(|| connection.session());
        let session = catch_unwind(session).unwrap_or(None);
        let disconnect = disconnect_within(spec, connection);
        let Some(session) = session else {
            return disconnect.await;
        };
        let mut disconnect = pin!(maybe_done(disconnect));
        if timeout(limit / 4, &mut disconnect).await.is_ok() && !session.in_doubt {
            return Ok(());
        }
        let meanwhile = async {
            (&mut disconnect).await;
            pending().await
        };
        let ended = tokio::select! {
            ended = Box::pin(self.pool.end_session(spec, host, &session.key, began)) => ended,
            never = meanwhile => never,
        };
        // A session that is gone soon closes its socket, unless the link is dead.
        let rest = if ended.is_ok() { limit / 4 } else { limit };
        let _ = timeout(rest, &mut disconnect).await;
        ended.or_else(|error| disconnect.take_output().unwrap_or(Err(error)))
    }
}
