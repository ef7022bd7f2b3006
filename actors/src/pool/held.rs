//! A scope's connection to one pool: its lease, its transaction and its requests.

use std::any::Any;
use std::sync::Arc;

use super::acquire::{Acquire, Site, Terms};
use super::core::PoolCore;
use super::exchange::{Exchange, is_lost, is_refusal};
use crate::adapter::{BoxFuture, Condition, ReplyWriter};
use crate::tally::Op;
use crate::{Adapter, Error, ErrorKind, Lease, Request, Result};

/// A call of [`Transact`](crate::adapter::Transact).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Begin,
    Mark,
    Undo,
    Commit,
    Acknowledge,
    Rollback,
}

impl Step {
    fn noun(self) -> &'static str {
        match self {
            Self::Begin => "start of the transaction",
            Self::Mark => "savepoint",
            Self::Undo => "return to the savepoint",
            Self::Commit => "commit",
            Self::Acknowledge => "acknowledgement",
            Self::Rollback => "rollback",
        }
    }
}

/// How a scope's requests to one pool are settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Regime {
    /// Each by itself, as outside a scope.
    Alone,
    /// In a transaction.
    Together,
    /// In a transaction that outlives a refused request.
    Marked,
}

/// [`Held`] with its adapter's type erased.
pub(crate) trait AnyHeld: Any + Send {
    /// Leases a connection and begins a transaction, as far as that has not been done.
    fn take(&mut self, site: Site, terms: Terms) -> BoxFuture<'_, Result<()>>;
    fn exchange(
        &mut self,
        op: Op,
        site: Site,
        request: Request,
        writer: Arc<ReplyWriter>,
    ) -> BoxFuture<'_, Result<()>>;
    /// A step that fails gives the connection up, which rolls its transaction back.
    fn step(&mut self, step: Step) -> BoxFuture<'_, Result<()>>;
    fn is_in_transaction(&self) -> bool;
    /// Whether a part of a transaction may have been committed behind its back since the last call.
    fn take_doubt(&mut self) -> bool;
}

pub(crate) struct Held<A: Adapter> {
    pool: Arc<PoolCore<A>>,
    regime: Regime,
    lease: Option<Lease<A>>,
    state: State,
    in_doubt: bool,
}

/// What would be lost with the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Nothing,
    /// State that a request has left in the session.
    Session,
    /// A transaction without any request yet.
    Begun,
    /// A transaction with work in it.
    Working,
    /// The same, and perhaps a part of the request that has just been refused.
    Refused,
}

impl<A: Adapter> Held<A> {
    pub(crate) fn new(pool: Arc<PoolCore<A>>, regime: Regime) -> Self {
        Self {
            pool,
            regime,
            lease: None,
            state: State::Nothing,
            in_doubt: false,
        }
    }

    /// The connection that [`take`](AnyHeld::take) got, for whatever its borrower likes.
    pub(crate) fn lend(&mut self) -> Option<&mut A::Connection> {
        self.state = match self.regime {
            Regime::Alone => State::Session,
            _ => State::Working,
        };
        self.lease.as_deref_mut()
    }

    async fn take(&mut self, site: Site, terms: &Terms) -> Result<()> {
        let unfit = |lease: &mut Lease<A>| lease.pooled().inspect() != Condition::Clean;
        if self.state == State::Nothing {
            self.lease.take_if(unfit);
        }
        let mut repeated = false;
        loop {
            if self.lease.is_none() {
                self.lease = Some(Acquire::new(&*self.pool, site, terms.clone()).await?);
            }
            if self.regime == Regime::Alone || self.is_in_transaction() {
                return Ok(());
            }
            let replaceable = self.state == State::Nothing && !repeated;
            match self.step(Step::Begin).await {
                Err(error) if replaceable && is_lost(&error) => repeated = true,
                outcome => return outcome,
            }
        }
    }

    async fn run(&mut self, site: Site, exchange: &mut Exchange<A>) -> Result<()> {
        exchange.check()?;
        loop {
            self.take(site, &exchange.request.terms).await?;
            if (self.regime, self.state) == (Regime::Marked, State::Working) {
                self.step(Step::Mark).await?;
            }
            let before = self.state;
            let lease = self.lease.as_mut().expect("taken just now");
            let outcome = exchange.attempt(lease).await;
            self.note_doubt();
            match (&outcome, self.regime) {
                (Err(error), _) if !is_refusal(error) => self.give_up(),
                (_, Regime::Alone) => self.note_session(),
                (Ok(()), _) => self.state = State::Working,
                (Err(_), _) => self.state = State::Refused,
            }
            match (outcome, before) {
                (Ok(()), _) => return Ok(()),
                (Err(error), State::Nothing | State::Begun) if !self.in_doubt => {
                    exchange.prepare_repeat(error)?
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    async fn step(&mut self, step: Step) -> Result<()> {
        if (step, self.state) == (Step::Undo, State::Working) {
            return Ok(());
        }
        self.note_doubt();
        let Some(lease) = &mut self.lease else {
            let message = "the connection was lost, and the transaction with it";
            return Err(Error::new(ErrorKind::Connection, message));
        };
        let outcome = self
            .pool
            .call(lease, step.noun(), |plan, host, connection| {
                let Some(adapter) = plan.transact(host) else {
                    let message = "its new settings have no transactions";
                    return Box::pin(async move {
                        Err(Error::new(ErrorKind::Unsupported, message).into())
                    });
                };
                match step {
                    Step::Begin => adapter.begin(connection),
                    Step::Mark => adapter.mark(connection),
                    Step::Undo => adapter.undo(connection),
                    Step::Commit => adapter.commit(connection),
                    Step::Acknowledge => adapter.acknowledge(connection),
                    Step::Rollback => adapter.rollback(connection),
                }
            });
        let outcome = outcome.await;
        self.note_doubt();
        match (&outcome, step) {
            (Err(_), _) => self.give_up(),
            (_, Step::Begin) => self.state = State::Begun,
            (_, Step::Acknowledge | Step::Rollback) => self.note_session(),
            _ => {}
        }
        match step {
            Step::Commit | Step::Acknowledge => outcome,
            _ if self.in_doubt => outcome,
            _ => outcome.map_err(lost_with_connection),
        }
    }

    fn note_doubt(&mut self) {
        if self.is_in_transaction()
            && let Some(pooled) = self.lease.as_mut().map(Lease::pooled)
            && let Some(adapter) = pooled.plan.transact(pooled.host)
        {
            self.in_doubt |= adapter.is_in_doubt(&pooled.connection);
        }
    }

    fn note_session(&mut self) {
        let condition = self.lease.as_mut().map(|lease| lease.pooled().inspect());
        self.state = match condition {
            Some(Condition::Used | Condition::Dirty) => State::Session,
            _ => State::Nothing,
        };
    }

    fn give_up(&mut self) {
        if let Some(mut lease) = self.lease.take() {
            lease.mark_dirty();
        }
        self.state = State::Nothing;
    }
}

/// A lost reply leaves nothing in doubt when what it answers could only last through a commit.
fn lost_with_connection(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => {
            let error = error.context("the transaction ended with its connection");
            error.with_kind(ErrorKind::Connection).with_retry_safe(true)
        }
        _ => error,
    }
}

impl<A: Adapter> AnyHeld for Held<A> {
    fn take(&mut self, site: Site, terms: Terms) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.take(site, &terms).await })
    }

    fn exchange(
        &mut self,
        op: Op,
        site: Site,
        mut request: Request,
        writer: Arc<ReplyWriter>,
    ) -> BoxFuture<'_, Result<()>> {
        request.in_scope = true;
        let mut exchange = Exchange::new(self.pool.clone(), op, site, request, writer);
        Box::pin(async move {
            let outcome = self.run(site, &mut exchange).await;
            exchange.conclude(match self.regime == Regime::Alone || self.in_doubt {
                true => outcome,
                false => outcome.map_err(lost_with_connection),
            })
        })
    }

    fn step(&mut self, step: Step) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.step(step))
    }

    fn is_in_transaction(&self) -> bool {
        matches!(self.state, State::Begun | State::Working | State::Refused)
    }

    fn take_doubt(&mut self) -> bool {
        self.note_doubt();
        std::mem::take(&mut self.in_doubt)
    }
}

impl<A: Adapter> Drop for Held<A> {
    fn drop(&mut self) {
        if self.is_in_transaction() {
            self.give_up();
        }
    }
}
