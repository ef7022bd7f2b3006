//! A lease that needs no knowledge of its type.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::adapter::ReplyWriter;
use crate::contract::adapter::erased::TransactionCall;
use crate::contract::data::request::Op;
use crate::contract::wait::WaitOptions;
use crate::pool::PoolCore;
use crate::pool::acquire::Acquire;
use crate::pool::exchange::Counted;
use crate::pool::lease::AnyLease;
use crate::{Broker, Item, Request, Result};

/// One connection of any type, for tools that run scripts, such as the load tester. Unlike a scope,
/// it repeats nothing and leaves the transaction to its holder. After any failure the connection is
/// reset.
///
/// ```no_run
/// # async fn example(broker: &tollgate_actors::Broker) -> tollgate_actors::Result<()> {
/// let mut lease = tollgate_actors::UntypedLease::take(broker, "orders").await?;
/// for statement in ["begin", "update stock set n = n - 1", "commit"] {
///     lease.run_raw(statement.into()).await?;
/// }
/// # Ok(())
/// # }
/// ```
pub struct UntypedLease {
    pool: Arc<PoolCore>,
    lease: AnyLease,
}

partial_debug!(UntypedLease);

impl UntypedLease {
    /// Waits for a connection of `target`.
    pub async fn take(broker: &Broker, target: &str) -> Result<Self> {
        let pool = broker.route(target).await?.pool().clone();
        let lease = Acquire::new(&*pool, Location::caller(), WaitOptions::default()).await?;
        Ok(Self { pool, lease })
    }

    /// Also pings it, and gives the time of that.
    pub async fn pinged(broker: &Broker, target: &str) -> Result<(Self, Duration)> {
        let pool = broker.route(target).await?.pool().clone();
        let (lease, time) = (pool.ping(Location::caller(), WaitOptions::default())).await?;
        Ok((Self { pool, lease }, time))
    }

    /// Sends a get, and gives `read` each item of its reply.
    pub async fn get(&mut self, request: Request, read: impl FnMut(Item)) -> Result<()> {
        self.send(Op::Get, request, read).await
    }

    /// The same for a put.
    pub async fn put(&mut self, request: Request, read: impl FnMut(Item)) -> Result<()> {
        self.send(Op::Put, request, read).await
    }

    /// See [`Adapter::run_raw`](crate::Adapter::run_raw).
    pub async fn run_raw(&mut self, statement: String) -> Result<()> {
        let call = (self.pool).call(&mut self.lease, "statement", |on| on.run_raw(statement));
        let outcome = call.await;
        self.judge(outcome)
    }

    /// Begins a transaction as a scope would.
    pub async fn begin(&mut self) -> Result<()> {
        (self.transact("start of the transaction", TransactionCall::Begin)).await
    }

    /// Commits that.
    pub async fn commit(&mut self) -> Result<()> {
        self.transact("commit", TransactionCall::Commit).await
    }

    async fn transact(&mut self, what: &str, call: TransactionCall) -> Result<()> {
        let call = (self.pool).call(&mut self.lease, what, |on| on.transact(call));
        let outcome = call.await;
        self.judge(outcome)
    }

    async fn send(
        &mut self,
        op: Op,
        mut request: Request,
        mut read: impl FnMut(Item),
    ) -> Result<()> {
        request.in_scope = true;
        self.pool.give_deadline(&mut request);
        let mut counted = Counted::new(self.pool.clone(), op, Location::caller(), &request);
        let reply = ReplyWriter::new(op, &mut request);
        let outcome = {
            let mut sent = pin!(self.pool.send(&mut self.lease, op, &mut request, &reply));
            poll_fn(|cx| {
                loop {
                    let outcome = sent.as_mut().poll(cx);
                    let was_paused = reply.drain(&mut read);
                    if outcome.is_ready() || !was_paused {
                        return outcome as Poll<Result<()>>;
                    }
                }
            })
            .await
        };
        self.judge(counted.end(outcome))
    }

    fn judge(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|_| self.lease.pooled().mark_dirty())
    }
}
