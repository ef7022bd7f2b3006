//! Gets and puts that keep their connections until one commit or rollback.

pub(crate) mod attempt;
mod bursts;
mod connection;
mod open;
mod options;
mod participant;
mod repeating;
mod reserving;
mod running;
mod settling;

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::open::{OpenScope, Options};
use self::participant::Participant;
use crate::contract::data::request::Op;
use crate::contract::wait::{CallSite, Freshness, deadline_in};
use crate::{Adapter, Broker, Error, ErrorKind, Isolation, Item, Reply, Request, Result};

pub use self::attempt::Attempt;
pub use self::bursts::Bursts;
pub use self::options::{OnFailure, Settle};

/// One unit of work over any number of resources, from [`Broker::scope`].
///
/// A scope takes one connection from each resource at its first use, keeps it, and begins a
/// transaction where the resource [has them](crate::TransactionLevel). Dropping it rolls back.
///
/// This is not two-phase commit: the resources commit one after another, so a failure can leave
/// some committed and others not. The resources that were only written to go first, so that a
/// failure repeats their data rather than losing it.
///
/// ```
/// # use tollgate_actors::{Broker, Request, Result};
/// # async fn example(broker: Broker) -> Result<()> {
/// let mut scope = broker.scope();
/// let job = scope.get("jobs", "pending").await?;
/// scope.put("orders", Request::new("item").body(job)).await?;
/// scope.commit().await
/// # }
/// ```
///
/// # Cancel safety
///
/// Dropping the future of any method before it is done, even one that was never polled, rolls the
/// scope back and ends it. In a commit, what is committed by then stays.
#[must_use = "dropping a scope rolls it back"]
pub struct Scope {
    /// A call takes it out and puts it back, so that one which is dropped takes it along.
    state: State,
}

enum State {
    Open(Box<OpenScope>),
    Interrupted,
    /// With the answer to every later call.
    Failed(Error),
}

impl Broker {
    /// A unit of work, whose gets and puts keep their connections until one commit or rollback.
    pub fn scope(&self) -> Scope {
        let state = State::Open(Box::new(OpenScope::new(self.clone())));
        Scope { state }
    }
}

impl Scope {
    /// Sets when work is settled. Default [`Settle::Scope`].
    pub fn settle(self, settle: Settle) -> Self {
        self.with(|options| options.settle = settle)
    }

    /// Sets what a failed request does. Default [`OnFailure::RollBack`].
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        self.with(|options| options.on_failure = on_failure)
    }

    /// Refuses, as [`Unsupported`](ErrorKind::Unsupported), any resource without transactions.
    pub fn require_transactions(self) -> Self {
        self.with(|options| options.needs_transactions = true)
    }

    /// Names its connections where timeouts and statistics list who holds them, unless a request
    /// has a label of its own.
    pub fn label(self, label: impl Into<Cow<'static, str>>) -> Self {
        self.with(|options| options.label = Some(label.into()))
    }

    /// Gives the whole scope this long from now. Its calls then fail, and its transactions are cut off
    /// as a [lease](crate::LeaseFuture::deadline) is, even if nobody calls.
    pub fn deadline(self, within: Duration) -> Self {
        self.with(|options| options.deadline = deadline_in(within))
    }

    /// Sets the isolation level of its SQL transactions. Default the server's.
    pub fn isolation(self, isolation: Isolation) -> Self {
        self.with(|options| Arc::make_mut(&mut options.transaction).isolation = Some(isolation))
    }

    /// Gives each of its SQL transactions a setting, such as the tenant that a row-level security
    /// policy reads. It is sent with the start of the transaction, and ends with it.
    ///
    /// PostgreSQL reads it with `current_setting('app.tenant')`, and MySQL as `@app.tenant`.
    pub fn set(self, name: impl Into<String>, value: impl ToString) -> Self {
        let setting = (name.into(), value.to_string());
        self.with(|options| {
            Arc::make_mut(&mut options.transaction)
                .settings
                .push(setting)
        })
    }

    /// Says that it only reads. Puts are refused, its SQL transactions are read-only, and a
    /// [replica](crate::Resource::replica) may serve it.
    pub fn read_only(self) -> Self {
        self.reading(Freshness::WithinLag)
    }

    /// As [`read_only`](Self::read_only), on servers that have all that was committed before `instant`.
    pub fn read_only_after(self, instant: Instant) -> Self {
        self.reading(Freshness::After(instant.into()))
    }

    fn reading(self, freshness: Freshness) -> Self {
        self.with(|options| {
            options.freshness = freshness;
            Arc::make_mut(&mut options.transaction).read_only = true;
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        match self.take_open() {
            Ok(mut open) if open.participants.is_empty() => {
                change(&mut open.options);
                self.state = State::Open(open);
            }
            Ok(open) => {
                let message = "its rules must be set before it uses a resource";
                self.end(&open, Error::new(ErrorKind::Request, message));
            }
            Err(_) => {}
        }
        self
    }

    /// Takes the connections of all these targets now, in an order that is the same for every
    /// scope. Scopes that do so cannot hold connections that each other waits for. The scope may
    /// then use no other target.
    #[track_caller]
    pub fn reserve<T: Into<String>>(
        &mut self,
        targets: impl IntoIterator<Item = T>,
    ) -> impl Future<Output = Result<()>> + Send + '_ {
        let (site, open) = (Location::caller(), self.take_open());
        let targets: Vec<_> = targets.into_iter().map(Into::into).collect();
        async move {
            let mut open = self.enter(open?).await?;
            let outcome = open.reserve(site, &targets).await;
            self.leave(open, outcome).await
        }
    }

    /// Reads from a target.
    ///
    /// If the scope needs the connection again before the reply has been read, it reads the rest
    /// into the reply's memory, and fails when that is more than 64 MiB.
    #[track_caller]
    pub fn get(
        &mut self,
        target: &str,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reply>> + Send {
        self.exchange(Op::Get, Location::caller(), target, request.into())
    }

    /// Writes to a target.
    #[track_caller]
    pub fn put(
        &mut self,
        target: &str,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reply>> + Send {
        self.exchange(Op::Put, Location::caller(), target, request.into())
    }

    /// The next items of `bursts`, or `None` at their end. With [`Settle::Burst`], the work so far
    /// is committed first.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Bursts, Request, Result, Settle};
    /// # async fn example(broker: Broker) -> Result<()> {
    /// let mut scope = broker.scope().settle(Settle::Burst);
    /// let mut jobs = Bursts::new("jobs", "pending", 100).total(10_000);
    /// while let Some(burst) = scope.next_burst(&mut jobs).await? {
    ///     scope.put("orders", Request::new("item").body(burst)).await?;
    /// }
    /// scope.commit().await
    /// # }
    /// ```
    #[track_caller]
    pub fn next_burst(
        &mut self,
        bursts: &mut Bursts,
    ) -> impl Future<Output = Result<Option<Vec<Item>>>> + Send {
        let (site, open) = (Location::caller(), self.take_open());
        async move {
            let mut open = self.enter(open?).await?;
            if open.options.settle == Settle::Burst {
                open = self.settle_now(open).await?;
            }
            let items = open.fetch(site, bursts).await;
            let items = self.leave(open, items).await?;
            Ok(Some(items).filter(|items| !items.is_empty()))
        }
    }

    /// The driver's own client of the target, inside the scope's transaction. Leave the commit and
    /// the rollback to the scope.
    #[track_caller]
    pub fn connection<'a, A: Adapter>(
        &'a mut self,
        target: &str,
    ) -> impl Future<Output = Result<&'a mut A::Connection>> + Send {
        let (site, open) = (Location::caller(), self.take_open());
        async move {
            let mut open = self.enter(open?).await?;
            let outcome = async {
                let index = open.participant(target).await?;
                open.participants[index].route.expect_type::<A>()?;
                open.acquire(site, target).await.map(|()| index)
            };
            let outcome = outcome.await;
            let index = self.leave(open, outcome).await?;
            let State::Open(open) = &mut self.state else {
                unreachable!("a call that succeeds leaves the scope open");
            };
            let connection = open.participants[index].connection().driver::<A>();
            Ok(connection.expect("taken just now"))
        }
    }

    /// Commits the puts, then acknowledges the gets, and gives the connections back.
    ///
    /// # Errors
    ///
    /// [`Error::outcomes`] says for each resource whether its work is committed, rolled back or
    /// unknown. If any is unknown, the kind is [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    pub async fn commit(mut self) -> Result<()> {
        let open = self.take_open()?;
        let open = self.enter(open).await?;
        let settled = self.settle_now(open).await;
        let mut open = settled.map_err(|error| match self.take_open() {
            // It has kept what succeeded, and would have gone on after any other call.
            Ok(open) => self.end(&open, error),
            Err(_) => error,
        })?;
        // Bursts that were not read to their end.
        let _ = open.roll_back().await;
        Ok(())
    }

    /// Undoes the puts, gives the reads back, and unlike a drop waits for that. What a resource
    /// without transactions has done stays.
    ///
    /// # Errors
    ///
    /// A server did not confirm it. Its connection is then reset or closed, which rolls back too.
    /// Or, as [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), a procedure or the driver's own client
    /// may have committed a part of the work.
    pub async fn rollback(mut self) -> Result<()> {
        match &mut self.state {
            State::Open(open) => open.roll_back().await,
            _ => Ok(()),
        }
    }

    fn exchange(
        &mut self,
        op: Op,
        site: CallSite,
        target: &str,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + Send {
        let open = self.take_open();
        async move {
            let mut open = self.enter(open?).await?;
            let reply = open.exchange(op, site, target, request).await;
            self.leave(open, reply).await
        }
    }

    async fn settle_now(&mut self, mut open: Box<OpenScope>) -> Result<Box<OpenScope>> {
        if let Err(error) = open.finish().await {
            return Err(self.fail(open, error).await);
        }
        match open.commit().await {
            Ok(()) => Ok(open),
            Err(error) => Err(self.end(&open, error)),
        }
    }

    /// A call does this before its first poll. A put that lost a `select!` without being polled
    /// would otherwise leave a scope whose commit acknowledges a read that was written nowhere.
    fn take_open(&mut self) -> Result<Box<OpenScope>> {
        if let State::Failed(error) = &self.state {
            return Err(error.clone());
        }
        let State::Open(open) = std::mem::replace(&mut self.state, State::Interrupted) else {
            let message = "one of the scope's calls was cancelled, which rolled back whatever had \
                           not been committed by then";
            return Err(Error::new(ErrorKind::Request, message).with_retry_safe(false));
        };
        Ok(open)
    }

    async fn enter(&mut self, mut open: Box<OpenScope>) -> Result<Box<OpenScope>> {
        if open.options.is_overdue() {
            let error = Error::new(
                ErrorKind::Timeout,
                "the scope did not finish in time (`deadline`)",
            );
            let error = Box::pin(open.give_up(error)).await;
            return Err(self.end(&open, error));
        }
        match open.catch_up().await {
            Ok(()) => Ok(open),
            Err(error) => match Box::pin(open.fail(error)).await {
                (_, true) => Ok(open),
                (error, false) => Err(self.end(&open, error)),
            },
        }
    }

    async fn leave<T>(&mut self, open: Box<OpenScope>, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(done) => {
                self.state = State::Open(open);
                Ok(done)
            }
            Err(error) => Err(self.fail(open, error).await),
        }
    }

    async fn fail(&mut self, mut open: Box<OpenScope>, error: Error) -> Error {
        // Boxed, or every call would carry room for it.
        match Box::pin(open.fail(error)).await {
            (error, true) => {
                self.state = State::Open(open);
                error
            }
            (error, false) => self.end(&open, error),
        }
    }

    /// All that can be retried now is the whole scope, so that is what the error answers for.
    fn end(&mut self, open: &OpenScope, error: Error) -> Error {
        let undone = !open
            .participants
            .iter()
            .any(Participant::may_have_taken_effect);
        let context = match undone {
            true => "the scope was rolled back after an earlier failure",
            false => "the scope ended after an earlier failure",
        };
        self.state = State::Failed(error.clone().context(context).with_retry_safe(undone));
        let retry_safe = undone && error.is_retry_safe();
        error.with_retry_safe(retry_safe)
    }
}

partial_debug!(Scope);
