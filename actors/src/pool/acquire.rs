//! One caller's way to a lease: the warm path, the queue, and giving up.

use std::borrow::Cow;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep_until};

use super::core::PoolCore;
use crate::lease::Pooled;
use crate::limits::LONGEST;
use crate::shelf::{Claim, Joined, Refused, Ticket, Waiter};
use crate::tally::Refusal;
use crate::{Adapter, Error, ErrorKind, Lease, Result};

/// Where in the user's code a lease was asked for.
pub(crate) type Site = &'static Location<'static>;

/// Which queue a caller waits in. A higher one is served first, but a lower one with waiters gets
/// a turn each time it has been passed over eight times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Ahead of the others, and alone in its use of the `reserved` connections.
    High,
    /// The default.
    #[default]
    Normal,
    /// Behind the others.
    Low,
}

/// What a caller is willing to wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Anything, until its deadline.
    #[default]
    Full,
    /// Its turn, but not a second connect after one has failed.
    NotForRetries,
    /// A ping or one connect, but not another caller's lease.
    NotForReturns,
}

/// How a caller wants to wait.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub(crate) timeout: Option<Duration>,
    pub(crate) priority: Priority,
    pub(crate) patience: Patience,
    pub(crate) label: Option<Cow<'static, str>>,
}

/// The future of a lease. `P` is a reference to the pool or an `Arc` of it.
pub(crate) struct Acquire<A: Adapter, P: Deref<Target = PoolCore<A>>> {
    pub(super) pool: P,
    site: Site,
    pub(crate) terms: Terms,
    step: Step<A>,
    /// When the caller first joined the queue.
    since: Option<Instant>,
    /// Only for a deadline that the pool's timer cannot keep.
    timer: Option<Pin<Box<Sleep>>>,
}

enum Step<A: Adapter> {
    /// Holds nothing.
    Start,
    Waiting(Ticket),
    Answered(Result<Claim<Pooled<A>>>),
}

impl<A: Adapter, P: Deref<Target = PoolCore<A>>> Acquire<A, P> {
    #[inline]
    pub(crate) fn new(pool: P, site: Site, terms: Terms) -> Self {
        Self {
            pool,
            site,
            terms,
            step: Step::Start,
            since: None,
            timer: None,
        }
    }

    /// Takes a place in the queue before the first poll. It runs no adapter code.
    pub(crate) fn begin(&mut self) {
        self.step = match self.pool.shelf.take(self.site) {
            Some(claim) => Step::Answered(Ok(claim)),
            None => self.join(Waker::noop(), false),
        };
    }

    /// Starts over, once it has given its lease.
    pub(crate) fn again(&mut self, terms: Terms) {
        (self.terms, self.since, self.timer) = (terms, None, None);
    }

    fn join(&mut self, waker: &Waker, first: bool) -> Step<A> {
        let since = *self.since.get_or_insert_with(Instant::now);
        let joined = self.pool.shelf.join(Waiter {
            waker: waker.clone(),
            site: self.site,
            priority: self.terms.priority,
            patience: self.terms.patience,
            since,
            timed: self.terms.timeout.is_none(),
            first,
        });
        match joined {
            Joined::Served(claim) => Step::Answered(Ok(claim)),
            Joined::Waiting(ticket, short) => {
                self.terms.timeout = self.terms.timeout.or(short);
                Step::Waiting(ticket)
            }
            Joined::Refused(refused) => Step::Answered(Err(self.turned_away(refused))),
        }
    }

    #[cold]
    fn turned_away(&self, refused: Refused) -> Error {
        let (refusal, error) = match refused {
            Refused::Busy => (Refusal::Busy, Error::new(ErrorKind::Overloaded, BUSY)),
            Refused::Full => (Refusal::Overloaded, self.pool.overload_error()),
            Refused::Shed => (Refusal::Shed, self.pool.shed_error()),
            Refused::Breaker(error) => (Refusal::Breaker, error),
            Refused::Closed(error) => (Refusal::Stopped, error),
        };
        self.refused(refusal, error)
    }

    fn refused(&self, refusal: Refusal, error: Error) -> Error {
        self.pool.tally.refused.add(refusal);
        error
    }

    #[inline]
    fn accept(&mut self, claim: Claim<Pooled<A>>) -> Option<Lease<A>> {
        let mut lease = Lease::accept(claim, self.since)?;
        if let Some(label) = self.terms.label.take() {
            lease.set_label(label);
        }
        Some(lease)
    }

    #[inline(never)]
    fn poll_slow(&mut self, cx: &mut Context<'_>) -> Poll<Result<Lease<A>>> {
        let mut was_served = false;
        loop {
            let answer = match std::mem::replace(&mut self.step, Step::Start) {
                Step::Answered(answer) => answer,
                Step::Start => match self.join(cx.waker(), was_served) {
                    Step::Waiting(ticket) => ready!(self.wait(ticket, cx)),
                    step => {
                        self.step = step;
                        ready!(poll_budget(cx));
                        continue;
                    }
                },
                Step::Waiting(ticket) => match self.pool.shelf.poll(ticket, cx.waker()) {
                    Poll::Ready(outcome) => self.counted(outcome),
                    Poll::Pending => ready!(self.wait(ticket, cx)),
                },
            };
            if let Some(lease) = self.accept(answer?) {
                return Poll::Ready(Ok(lease));
            }
            was_served = true;
        }
    }

    /// Stays in the queue, unless the caller's own deadline has passed.
    #[inline]
    fn wait(&mut self, ticket: Ticket, cx: &mut Context<'_>) -> Poll<Result<Claim<Pooled<A>>>> {
        self.step = Step::Waiting(ticket);
        let (Some(timeout), Some(since)) = (self.terms.timeout, self.since) else {
            return Poll::Pending;
        };
        let timer = || Box::pin(sleep_until(since + timeout.min(LONGEST)));
        ready!(self.timer.get_or_insert_with(timer).as_mut().poll(cx));
        let error = self.pool.timeout_error(timeout);
        self.step = Step::Start;
        let outcome = self.pool.shelf.leave(ticket).unwrap_or(Err(error));
        Poll::Ready(self.counted(outcome))
    }

    #[inline]
    fn counted<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.refused(Refusal::of(&error), error))
    }

    #[cold]
    fn abandon(&mut self) {
        let answer = match std::mem::replace(&mut self.step, Step::Start) {
            Step::Start => None,
            Step::Waiting(ticket) => self.pool.shelf.leave(ticket),
            Step::Answered(answer) => Some(answer),
        };
        if let Some(Ok(claim)) = answer {
            claim.release();
        }
    }
}

/// The text of the error that `try_lease` turns into `None`.
pub(crate) const BUSY: &str = "every connection is in use";

/// Takes part in Tokio's cooperative scheduling, so that a loop of leases that never wait cannot
/// starve its worker. A charge costs as much as a warm lease, so only every eighth pays one.
#[inline(never)]
fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
    coop::poll_proceed(cx).map(|charge| charge.made_progress())
}

impl<A: Adapter, P: Deref<Target = PoolCore<A>> + Unpin> Future for Acquire<A, P> {
    type Output = Result<Lease<A>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if matches!(this.step, Step::Start)
            && let Some(claim) = this.pool.shelf.take(this.site)
        {
            if claim.is_eighth() && poll_budget(cx).is_pending() {
                claim.release();
                return Poll::Pending;
            }
            if let Some(lease) = this.accept(claim) {
                return Poll::Ready(Ok(lease));
            }
        }
        this.poll_slow(cx)
    }
}

impl<A: Adapter, P: Deref<Target = PoolCore<A>>> Drop for Acquire<A, P> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.step, Step::Start) {
            self.abandon();
        }
    }
}
