//! One caller's way to a lease: the warm path, the queue, and giving up.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep_until};
use tracing::Span;

use super::PoolCore;
use super::lease::{AnyLease, Pooled};
use super::spans::record_error;
use crate::contract::call::SharedCall;
use crate::contract::wait::{CallSite, Freshness, WaitLimit, WaitOptions, deadline_in};
use crate::shelf::{Claim, Joined, Refused, Ticket, Waiter};
use crate::telemetry::counters::Refusal;
use crate::time::LONGEST;
use crate::{Adapter, Error, ErrorKind, Lease, Pool, Priority, Result};

impl<A: Adapter> Pool<A> {
    /// Waits for a connection. Callers of one priority are served in order.
    ///
    /// ```
    /// # use {std::time::Duration, tollgate_actors::{Adapter, Pool, Result}};
    /// # async fn example<A: Adapter>(pool: Pool<A>) -> Result<()> {
    /// let client = pool.lease().await?;
    /// let second = pool.lease().timeout(Duration::from_secs(1)).label("report").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::ErrorKind::Timeout) after `wait_timeout`, and
    /// [`Overloaded`](crate::ErrorKind::Overloaded) at once beyond `max_waiting` or when shed. A
    /// failed connect is retried until the timeout or `breaker_after`, unless the credentials or
    /// the settings are at fault.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing but its place in the queue.
    #[inline]
    #[track_caller]
    pub fn lease(&self) -> LeaseFuture<'_, A> {
        let acquire = Acquire::new(&*self.core, Location::caller(), WaitOptions::default());
        LeaseFuture(acquire, PhantomData)
    }

    /// Takes a connection without waiting for another caller's: `None` if all are spoken for.
    ///
    /// It does wait for the pool's own work, a ping or one connect. Otherwise it could never
    /// succeed on a pool that is empty or has been idle for `ping_after`. A full budget gets a
    /// tenth of a second to make room.
    ///
    /// # Cancel safety
    ///
    /// As [`lease`](Self::lease).
    #[track_caller]
    pub fn try_lease(&self) -> impl Future<Output = Result<Option<Lease<A>>>> + Send {
        let mut lease = self.lease();
        lease.0.wait_options.wait_limit = WaitLimit::NoLease;
        async {
            match lease.await {
                Err(error) if error.is_busy() => Ok(None),
                outcome => outcome.map(Some),
            }
        }
    }
}

/// A lease to be awaited, from [`Pool::lease`]. Set its options before the first poll.
#[must_use = "nothing is leased until this is awaited"]
pub struct LeaseFuture<'a, A: Adapter>(Acquire<&'a PoolCore>, PhantomData<fn() -> A>);

impl<'a, A: Adapter> LeaseFuture<'a, A> {
    /// Waits this long, in place of the pool's `wait_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.wait_options.timeout = Some(timeout);
        self
    }

    /// Gives the wait and the lease this long from now. If it is still held then, its connection is
    /// cut: the server stops and rolls back, and the driver's requests fail.
    ///
    /// It fails as [`Unsupported`](ErrorKind::Unsupported) for a type that has no way to do that.
    pub fn deadline(mut self, within: Duration) -> Self {
        self.0.wait_options.deadline = deadline_in(within);
        self
    }

    /// Sets the queue to wait in.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.0.wait_options.priority = priority;
        self
    }

    /// Names this lease where timeouts and statistics list who holds the connections.
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.0.wait_options.label = Some(label.into());
        self
    }

    /// Says that its holder only reads, so that a [replica](crate::Resource::replica) may give the
    /// connection. It comes after the other options.
    pub fn read_only(self) -> impl Future<Output = Result<Lease<A>>> + Send + 'a {
        self.reading(Freshness::WithinLag)
    }

    /// As [`read_only`](Self::read_only), from a server that has all that was committed before `instant`.
    pub fn read_only_after(
        self,
        instant: std::time::Instant,
    ) -> impl Future<Output = Result<Lease<A>>> + Send + 'a {
        self.reading(Freshness::After(instant.into()))
    }

    async fn reading(self, freshness: Freshness) -> Result<Lease<A>> {
        let Acquire {
            pool,
            site,
            wait_options,
            ..
        } = &self.0;
        let (pool, lease) = (pool.lease_to_read(site, wait_options.clone(), freshness)).await?;
        Ok(Lease::new(match wait_options.deadline {
            Some(deadline) => with_deadline(&pool, lease.into_claim(), deadline)?,
            None => lease.into_claim(),
        }))
    }
}

impl<A: Adapter> Future for LeaseFuture<'_, A> {
    type Output = Result<Lease<A>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(Lease::new(ready!(poll_lease(&mut self.0, cx))?)))
    }
}

/// Compiled in this crate and not in the caller's, where the shelf's thread-local costs a call more.
#[inline(never)]
fn poll_lease(
    acquire: &mut Acquire<&PoolCore>,
    cx: &mut Context<'_>,
) -> Poll<Result<Claim<Pooled>>> {
    let claim = ready!(acquire.poll_claim(cx))?;
    Poll::Ready(match acquire.wait_options.deadline {
        None => Ok(claim),
        Some(deadline) => with_deadline(acquire.pool, claim, deadline),
    })
}

#[cold]
fn with_deadline(
    pool: &PoolCore,
    claim: Claim<Pooled>,
    deadline: Instant,
) -> Result<Claim<Pooled>> {
    let mut lease = AnyLease::new(claim);
    let (kind, message) = match Instant::now() < deadline {
        true if pool.cut_at(lease.pooled(), deadline) => return Ok(lease.into_claim()),
        true => (
            ErrorKind::Unsupported,
            "its leases cannot be cut off at a deadline; put a timeout around your use of one",
        ),
        false => (ErrorKind::Timeout, "no connection before the deadline"),
    };
    Err(Error::new(kind, message).at(&pool.name))
}

impl<A: Adapter> fmt::Debug for LeaseFuture<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseFuture").finish_non_exhaustive()
    }
}

/// The future of a lease of any type. `P` borrows the pool or owns it.
pub(crate) struct Acquire<P: Deref<Target = PoolCore>> {
    pub(crate) pool: P,
    site: CallSite,
    wait_options: WaitOptions,
    /// This, `timer` and `span` are emptied in `drop`, so that a warm lease calls no destructor for them.
    state: ManuallyDrop<State>,
    /// When the caller first joined the queue.
    since: Option<Instant>,
    /// Only for a deadline that the pool's timer cannot keep.
    timer: ManuallyDrop<Option<Pin<Box<Sleep>>>>,
    /// Only while it is in the queue.
    pub(super) span: ManuallyDrop<Option<Box<Span>>>,
}

enum State {
    /// Holds nothing.
    Start,
    Waiting(Ticket),
    Ready(Result<Claim<Pooled>>),
}

impl<P: Deref<Target = PoolCore>> Acquire<P> {
    #[inline]
    pub(crate) fn new(pool: P, site: CallSite, wait_options: WaitOptions) -> Self {
        Self {
            pool,
            site,
            wait_options,
            state: ManuallyDrop::new(State::Start),
            since: None,
            timer: ManuallyDrop::new(None),
            span: ManuallyDrop::new(None),
        }
    }

    /// Takes a place in the queue before the first poll, with `first` at its head.
    pub(crate) fn begin(&mut self, first: bool) {
        if !self.take_idle() {
            *self.state = self.join(Waker::noop(), first, None);
        }
    }

    /// As [`begin`](Self::begin), for a request that a pipeline may take from the queue.
    pub(crate) fn begin_shared(&mut self, call: Arc<SharedCall>, first: bool) {
        if !self.take_idle() {
            *self.state = self.join(Waker::noop(), first, Some(call));
        }
    }

    /// Since it first joined the queue, if it has had to.
    pub(super) fn waited(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.wait_options.deadline
    }

    /// Claims a connection before the first poll, if one is idle.
    pub(crate) fn take_idle(&mut self) -> bool {
        let claim = self.pool.shelf.take(self.site);
        claim
            .map(|claim| *self.state = State::Ready(Ok(claim)))
            .is_some()
    }

    /// Starts over, once it has given its lease or a pipeline has taken its request. If it was not
    /// `served`, the time that it has waited still counts.
    pub(crate) fn again(&mut self, wait_options: WaitOptions, served: bool) {
        self.abandon();
        (self.wait_options, self.since) = (wait_options, self.since.filter(|_| !served));
    }

    fn join(&mut self, waker: &Waker, first: bool, call: Option<Arc<SharedCall>>) -> State {
        let since = *self.since.get_or_insert_with(Instant::now);
        if let Some(deadline) = self.wait_options.deadline {
            let limit = (self.wait_options.timeout)
                .unwrap_or_else(|| self.pool.shelf.limits().wait_timeout);
            self.wait_options.timeout = Some(limit.min(deadline - since));
        }
        let joined = self.pool.shelf.join(Waiter {
            waker: waker.clone(),
            site: self.site,
            priority: self.wait_options.priority,
            wait_limit: self.wait_options.wait_limit,
            since,
            timed: self.wait_options.timeout.is_none(),
            first,
            call,
        });
        match joined {
            Joined::Served(claim) => State::Ready(Ok(claim)),
            Joined::Waiting(ticket, short) => {
                self.wait_options.timeout = self.wait_options.timeout.or(short);
                *self.span = self.pool.wait_span();
                State::Waiting(ticket)
            }
            Joined::Refused(refused) => State::Ready(Err(self.refusal_error(refused))),
        }
    }

    #[cold]
    fn refusal_error(&self, refused: Refused) -> Error {
        let (refusal, error) = match refused {
            Refused::Busy => (Refusal::Busy, Error::busy()),
            Refused::Full => (Refusal::Overloaded, self.pool.overload_error()),
            Refused::Shed => (Refusal::Shed, self.pool.shed_error()),
            Refused::Breaker(error) => (Refusal::Breaker, error),
            Refused::Closed(error) => (Refusal::Stopped, error),
        };
        self.refused(refusal, error)
    }

    fn refused(&self, refusal: Refusal, error: Error) -> Error {
        self.pool.counters.refused.add(refusal);
        error
    }

    #[inline(always)]
    fn accept(&mut self, claim: Claim<Pooled>) -> Option<Claim<Pooled>> {
        let mut claim = AnyLease::accept(claim, self.since)?;
        if self.wait_options.label.is_some() {
            AnyLease::set_label(&mut claim, self.wait_options.label.take());
        }
        Some(claim)
    }

    /// The claim must become a lease at once.
    #[inline(always)]
    fn poll_claim(&mut self, cx: &mut Context<'_>) -> Poll<Result<Claim<Pooled>>> {
        if matches!(*self.state, State::Start)
            && let Some(claim) = self.pool.shelf.take(self.site)
        {
            if claim.is_eighth() && poll_budget(cx).is_pending() {
                claim.release();
                return Poll::Pending;
            }
            if let Some(claim) = self.accept(claim) {
                return Poll::Ready(Ok(claim));
            }
        }
        self.poll_slow(cx)
    }

    #[inline(never)]
    fn poll_slow(&mut self, cx: &mut Context<'_>) -> Poll<Result<Claim<Pooled>>> {
        let mut was_served = false;
        loop {
            let answer = match std::mem::replace(&mut *self.state, State::Start) {
                State::Ready(answer) => answer,
                State::Start => match self.join(cx.waker(), was_served, None) {
                    State::Waiting(ticket) => ready!(self.wait(ticket, cx)),
                    state => {
                        *self.state = state;
                        ready!(poll_budget(cx));
                        continue;
                    }
                },
                State::Waiting(ticket) => match self.pool.shelf.poll(ticket, cx.waker()) {
                    Poll::Ready(outcome) => self.counted(outcome),
                    Poll::Pending => ready!(self.wait(ticket, cx)),
                },
            };
            if let (Some(span), Err(error)) = (self.span.take(), &answer) {
                record_error(&span, error);
            }
            if let Some(claim) = self.accept(answer?) {
                return Poll::Ready(Ok(claim));
            }
            was_served = true;
        }
    }

    /// Stays in the queue, unless the caller's own deadline has passed.
    #[inline]
    fn wait(&mut self, ticket: Ticket, cx: &mut Context<'_>) -> Poll<Result<Claim<Pooled>>> {
        *self.state = State::Waiting(ticket);
        let (Some(timeout), Some(since)) = (self.wait_options.timeout, self.since) else {
            return Poll::Pending;
        };
        let timer = || Box::pin(sleep_until(since + timeout.min(LONGEST)));
        ready!(self.timer.get_or_insert_with(timer).as_mut().poll(cx));
        let error = self.pool.timeout_error(timeout);
        *self.state = State::Start;
        let outcome = self.pool.shelf.leave(ticket).unwrap_or(Err(error));
        Poll::Ready(self.counted(outcome))
    }

    #[inline]
    fn counted<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.refused(Refusal::of(&error), error))
    }

    #[cold]
    fn abandon(&mut self) {
        (*self.timer, *self.span) = (None, None);
        let answer = match std::mem::replace(&mut *self.state, State::Start) {
            State::Start => None,
            State::Waiting(ticket) => self.pool.shelf.leave(ticket),
            State::Ready(answer) => Some(answer),
        };
        if let Some(Ok(claim)) = answer {
            claim.release();
        }
    }
}

/// Takes part in Tokio's cooperative scheduling, so that a loop of leases that never wait cannot
/// starve its worker. A charge costs as much as a warm lease, so only every eighth pays one.
#[inline(never)]
fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
    coop::poll_proceed(cx).map(|charge| charge.made_progress())
}

impl<P: Deref<Target = PoolCore> + Unpin> Future for Acquire<P> {
    type Output = Result<AnyLease>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_claim(cx).map_ok(AnyLease::new)
    }
}

impl<P: Deref<Target = PoolCore>> Drop for Acquire<P> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(*self.state, State::Start) || self.timer.is_some() {
            self.abandon();
        }
    }
}
