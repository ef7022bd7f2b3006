//! The connection actor: connect, ping, reset, idle timeout, lifetime and disconnect.
//!
//! The connection lives in its slot, so this actor has nothing to lose in a crash. It is the only
//! actor that awaits an adapter.

pub(crate) mod closing;
pub(crate) mod expiry;

mod opening;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::Waker;

use ractor::ActorCell;
use tokio::time::Instant;

use crate::Adapter;
use crate::actor::{Next, Role};
use crate::adapter::Condition;
use crate::lease::Pooled;
use crate::pool::core::PoolCore;
use crate::pool::exchange::is_lost;
use crate::shelf::{self, Check, Chore, Tended};
use crate::tally::CloseReason;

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
    async fn check(&self, mut job: Job<'_, A>, check: Check) {
        let Some(pooled) = job.item() else {
            return;
        };
        let (plan, connection, began) = (&pooled.plan, &mut pooled.connection, Instant::now());
        let (outcome, reason) = match check {
            Check::Ping => (plan.ping(connection).await, CloseReason::PingFailed),
            Check::Reset => (plan.reset(connection).await, CloseReason::ResetFailed),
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
}
