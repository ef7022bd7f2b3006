//! The connection actor: connect, ping, reset, idle timeout, lifetime and disconnect.
//!
//! The connection lives in its slot, so this actor has nothing to lose in a crash. It is the only
//! actor that awaits an adapter.

pub(crate) mod expiry;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use ractor::ActorCell;
use tokio::time::{Instant, timeout};

use crate::actor::{Next, Role};
use crate::adapter::Condition;
use crate::guard::{catching, within};
use crate::lease::Pooled;
use crate::pool::core::PoolCore;
use crate::pool::plan::Plan;
use crate::shelf::{self, Check, Chore, Tended};
use crate::tally::{CloseReason, Label};
use crate::telemetry::Timing;
use crate::{Adapter, Error, ErrorKind, Result};

type Job<'a, A> = shelf::Job<'a, Pooled<A>>;

pub(crate) struct ConnectionActor<A: Adapter> {
    pub(crate) pool: Arc<PoolCore<A>>,
    pub(crate) index: u32,
    pub(crate) number: u64,
}

impl<A: Adapter> Role for ConnectionActor<A> {
    type Message = Infallible;

    async fn start(&mut self, bell: &Waker) {
        self.pool.shelf.attend(self.index, self.number, bell);
    }

    async fn act(&mut self, _: &ActorCell) -> Next {
        match self
            .pool
            .shelf
            .tend(self.index, self.number, Instant::now())
        {
            Tended::Done => return Next::Stop,
            Tended::Wait(until) => return Next::Wait(until),
            // Boxed, or every idle actor would carry room for its adapter's largest future.
            Tended::Work(Chore::Open, job) => Box::pin(self.open(job)).await,
            Tended::Work(Chore::Check(check), job) => Box::pin(self.check(job, check)).await,
            Tended::Work(Chore::Close(reason), job) => Box::pin(self.close(job, reason)).await,
        }
        // The end of the job has rung the bell.
        Next::Wait(None)
    }
}

impl<A: Adapter> ConnectionActor<A> {
    fn plan(&self) -> &Arc<Plan<A>> {
        &self.pool.plan
    }

    async fn open(&self, mut job: Job<'_, A>) {
        let (plan, began) = (self.plan(), Instant::now());
        let limit = plan.limits.connect_timeout;
        let attempt = within(limit, "connect", self.connect(&mut job));
        let outcome = tokio::select! {
            biased;
            () = self.pool.drained() => return job.close(CloseReason::Shutdown),
            outcome = catching(attempt) => outcome,
        };
        match outcome {
            Ok(Ok(())) => {
                plan.series.record(Timing::Connect, began.elapsed());
                self.pool.connect_succeeded();
                tracing::debug!(parent: None, pool = &*plan.name, connection = self.number, "opened");
                job.serve();
            }
            Ok(Err(error)) => {
                self.pool.connect_failed(error, began);
                job.close(CloseReason::SetupFailed);
            }
            Err(panic) => {
                // The waiters are told why, and the supervisor still sees a crash.
                self.pool.connect_failed(panic.to_error("connect"), began);
                panic.resume();
            }
        }
    }

    /// The connection goes into the job at once, so that it is disconnected whatever follows.
    async fn connect(&self, job: &mut Job<'_, A>) -> Result<()> {
        let plan = self.plan();
        let connection = plan.connect().await?;
        plan.tally.opened.fetch_add(1, Relaxed);
        let pooled = Pooled::new(connection, self.number, plan.clone());
        let connection = &mut job.item.insert(Box::new(pooled)).connection;
        plan.set_up(connection).await?;
        match plan.adapter.inspect(connection) {
            Condition::Clean => Ok(()),
            Condition::Dirty => Err(Error::new(
                ErrorKind::Settings,
                "`on_connect` or the hook left a transaction open or a request unfinished",
            )),
            Condition::Broken => Err(Error::new(
                ErrorKind::Connection,
                "the connection broke as soon as it was open",
            )),
        }
    }

    async fn check(&self, mut job: Job<'_, A>, check: Check) {
        let Some(pooled) = &mut job.item else { return };
        let (plan, connection) = (self.plan(), &mut pooled.connection);
        let (outcome, reason) = match check {
            Check::Ping => (plan.ping(connection).await, CloseReason::PingFailed),
            Check::Reset => (plan.reset(connection).await, CloseReason::ResetFailed),
        };
        match outcome {
            // What a ping or a reset left unfit would only come back here, over and over.
            Ok(()) if plan.adapter.inspect(connection) != Condition::Clean => job.close(reason),
            Ok(()) => job.serve(),
            Err(error) => {
                pooled.fault = Some(error);
                job.close(reason);
            }
        }
    }

    async fn close(&self, mut job: Job<'_, A>, reason: CloseReason) {
        let Some(pooled) = job.item.take() else {
            return;
        };
        let plan = self.plan();
        plan.tally.closed.add(reason);
        let (pool, connection) = (&*plan.name, self.number);
        let error = pooled.fault.as_ref().map(Error::message);
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(parent: None, pool, connection, reason = reason.as_str(), error, "closed")
            };
        }
        match reason {
            CloseReason::Unpooled => log!(debug),
            CloseReason::Broken | CloseReason::PingFailed => log!(warn),
            _ => log!(info),
        }
        let disconnect = plan.adapter.disconnect(pooled.connection);
        if timeout(plan.limits.ping_timeout, disconnect).await.is_err() {
            tracing::warn!(parent: None, pool, connection, "the server did not confirm the close");
        }
    }
}
