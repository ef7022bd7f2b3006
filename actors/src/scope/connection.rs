//! A scope's connection to one pool: its lease, its transaction and its requests.

use std::any::Any;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Instrument, Span};

use crate::adapter::{Condition, ReplyWriter, TransactionOptions};
use crate::contract::adapter::erased::TransactionCall;
use crate::contract::data::request::Op;
use crate::contract::wait::{CallSite, Freshness, WaitOptions};
use crate::policy::failure::{is_lost, is_refusal};
use crate::pool::PoolCore;
use crate::pool::exchange::{Counted, Retry};
use crate::pool::lease::AnyLease;
use crate::pool::typed::TypedConnection;
use crate::time::TICK;
use crate::{Adapter, Error, ErrorKind, Request, Result};

fn noun(call: TransactionCall) -> &'static str {
    match call {
        TransactionCall::Begin => "start of the transaction",
        TransactionCall::Mark => "savepoint",
        TransactionCall::Undo => "return to the savepoint",
        TransactionCall::Commit => "commit",
        TransactionCall::Acknowledge => "acknowledgement",
        TransactionCall::Rollback => "rollback",
    }
}

/// How a scope's requests to one pool are settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionMode {
    /// Each by itself, as outside a scope.
    None,
    /// In a transaction.
    Plain,
    /// In a transaction that outlives a refused request.
    Savepoints,
}

/// What the scope's options mean for one of its resources.
#[derive(Clone)]
pub(super) struct Terms {
    /// `None` for a plain one.
    pub(super) transaction: Option<Arc<TransactionOptions>>,
    pub(super) deadline: Option<Instant>,
    pub(super) freshness: Freshness,
}

pub(super) struct ScopeConnection {
    primary: Arc<PoolCore>,
    /// That of the latest lease, which may be a replica's.
    pool: Arc<PoolCore>,
    mode: TransactionMode,
    terms: Terms,
    lease: Option<AnyLease>,
    state: State,
    in_doubt: bool,
    /// Whether the last request was a get that may have taken rows away in the transaction.
    pub(super) has_taken: bool,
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

impl ScopeConnection {
    pub(super) fn new(pool: Arc<PoolCore>, mode: TransactionMode, terms: Terms) -> Box<Self> {
        Box::new(Self {
            primary: pool.clone(),
            pool,
            mode,
            terms,
            lease: None,
            state: State::Nothing,
            in_doubt: false,
            has_taken: false,
        })
    }

    /// The connection that [`acquire`](Self::acquire) got, for whatever its borrower likes.
    pub(super) fn driver<A: Adapter>(&mut self) -> Option<&mut A::Connection> {
        self.state = match self.mode {
            TransactionMode::None => State::Session,
            _ => State::Working,
        };
        let connection: &mut dyn Any = self.lease.as_mut()?.pooled().connection.get();
        Some(&mut connection.downcast_mut::<TypedConnection<A>>()?.driver)
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        matches!(self.state, State::Begun | State::Working | State::Refused)
    }

    /// Whether a part of a transaction may have been committed behind its back since the last call.
    pub(super) fn take_doubt(&mut self) -> bool {
        self.note_doubt();
        std::mem::take(&mut self.in_doubt)
    }

    /// Leases a connection and begins a transaction, as far as that has not been done.
    pub(super) async fn acquire(
        &mut self,
        site: CallSite,
        wait_options: &WaitOptions,
    ) -> Result<()> {
        let unfit = |lease: &mut AnyLease| lease.pooled().inspect() != Condition::Clean;
        if self.state == State::Nothing {
            self.lease.take_if(unfit);
        }
        let mut repeated = false;
        loop {
            if self.lease.is_none() {
                let next =
                    (self.primary).lease_to_read(site, wait_options.clone(), self.terms.freshness);
                let (pool, mut lease) = next.await?;
                // A request that is running then ends by itself, which spares the connection.
                (self.terms.deadline).map(|end| pool.cut_at(lease.pooled(), end + TICK / 2));
                (self.pool, self.lease) = (pool, Some(lease));
            }
            if self.mode == TransactionMode::None || self.is_in_transaction() {
                return Ok(());
            }
            let replaceable = self.state == State::Nothing && !repeated;
            match self
                .call_by(TransactionCall::Begin, wait_options.deadline)
                .await
            {
                Err(error) if replaceable && is_lost(&error) => repeated = true,
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn exchange(
        &mut self,
        op: Op,
        site: CallSite,
        mut request: Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        request.in_scope = true;
        let mut counted = Counted::new(self.pool.clone(), op, site, &request);
        let attempts = self.attempts(op, site, &mut request, reply);
        let outcome = attempts
            .instrument(counted.span().unwrap_or_else(Span::none))
            .await;
        counted.move_to(&self.pool);
        counted.end(match self.mode == TransactionMode::None || self.in_doubt {
            true => outcome,
            false => outcome.map_err(lost_with_connection),
        })
    }

    async fn attempts(
        &mut self,
        op: Op,
        site: CallSite,
        request: &mut Request,
        reply: &ReplyWriter,
    ) -> Result<()> {
        self.pool.check_request(op, request)?;
        let may_take = op == Op::Get
            && self.mode != TransactionMode::None
            && self.pool.spec().acknowledges() == Some(false);
        self.has_taken = may_take && self.pool.adapter.consumes(request);
        let is_watched =
            may_take && (request.is_watched || request.is_preview()) && !self.has_taken;
        let mut retry = Retry::new(request);
        loop {
            self.acquire(site, &request.wait_options).await?;
            if (self.mode, self.state) == (TransactionMode::Savepoints, State::Working) {
                self.call_by(TransactionCall::Mark, request.wait_options.deadline)
                    .await?;
            }
            let count = match is_watched {
                true => Some(Box::pin(self.rows_taken()).await?),
                false => None,
            };
            let before = self.state;
            let lease = self.lease.as_mut().expect("taken just now");
            let outcome = self.pool.send(lease, op, request, reply).await;
            self.note_doubt();
            match (&outcome, self.mode) {
                (Err(error), _) if !is_refusal(error) => self.give_up(),
                (_, TransactionMode::None) => self.note_session(),
                (Ok(()), _) => self.state = State::Working,
                (Err(_), _) => self.state = State::Refused,
            }
            match (outcome, before) {
                (Ok(()), _) => {
                    if let Some(count) = count {
                        self.has_taken = Box::pin(self.rows_taken()).await? != count;
                        if self.has_taken && request.is_preview() {
                            let message = "this get changes or deletes rows";
                            return Err(Error::new(ErrorKind::Unsupported, message));
                        }
                    }
                    return Ok(());
                }
                (Err(error), State::Nothing | State::Begun) if !self.in_doubt => {
                    retry.after(error, request, Some(reply))?
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// Only while it has a lease, which it gives up if this fails.
    async fn rows_taken(&mut self) -> Result<u64> {
        let lease = self.lease.as_mut().expect("in a transaction");
        let count = (self.pool).call(lease, "count of changed rows", |on| on.rows_taken());
        let count = count.await;
        self.note_doubt();
        count.inspect_err(|_| self.give_up())
    }

    /// See [`Transact::has_conflict`](crate::adapter::Transact::has_conflict).
    pub(super) async fn has_conflict(&mut self) -> bool {
        let is_open = self.is_in_transaction();
        let Some(lease) = self.lease.as_mut().filter(|_| is_open) else {
            return false;
        };
        let answer = (self.pool).call(lease, "question for a conflict", |on| on.has_conflict());
        answer.await.unwrap_or(false)
    }

    async fn call_by(&mut self, call: TransactionCall, deadline: Option<Instant>) -> Result<()> {
        let Some(deadline) = deadline else {
            return self.call(call).await;
        };
        let outcome = tokio::time::timeout_at(deadline, Box::pin(self.call(call))).await;
        outcome.unwrap_or_else(|_| {
            self.give_up();
            let message = format!("the {} did not finish in time (`deadline`)", noun(call));
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// A call that fails gives the connection up, which rolls its transaction back.
    pub(super) async fn call(&mut self, call: TransactionCall) -> Result<()> {
        if (call, self.state) == (TransactionCall::Undo, State::Working) {
            return Ok(());
        }
        self.note_doubt();
        let Some(lease) = &mut self.lease else {
            let message = "the connection was lost, and the transaction with it";
            return Err(Error::new(ErrorKind::Connection, message));
        };
        let outcome = match lease.pooled().spec.limits.transactions {
            true => {
                let options = self.terms.transaction.clone();
                let call = self
                    .pool
                    .call(lease, noun(call), |on| match (call, options) {
                        (TransactionCall::Begin, Some(options)) => on.begin_with(options),
                        _ => on.transact(call),
                    });
                call.await
            }
            false => Err(Error::new(
                ErrorKind::Unsupported,
                "its new settings have no transactions",
            )),
        };
        self.note_doubt();
        match (&outcome, call) {
            (Err(_), _) => self.give_up(),
            (_, TransactionCall::Begin) => self.state = State::Begun,
            (_, TransactionCall::Acknowledge | TransactionCall::Rollback) => self.note_session(),
            _ => {}
        }
        match call {
            TransactionCall::Commit | TransactionCall::Acknowledge => outcome,
            _ if self.in_doubt => outcome,
            _ => outcome.map_err(lost_with_connection),
        }
    }

    fn note_doubt(&mut self) {
        if self.is_in_transaction()
            && let Some(lease) = &mut self.lease
        {
            self.in_doubt |= lease.pooled().connection.get().is_in_doubt();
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
            lease.pooled().mark_dirty();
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

impl Drop for ScopeConnection {
    fn drop(&mut self) {
        if self.is_in_transaction() {
            self.give_up();
        }
    }
}
