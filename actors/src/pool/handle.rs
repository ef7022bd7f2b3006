//! The user's handle on a pool.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::acquire::{Acquire, BUSY, Patience, Terms};
use super::core::PoolCore;
use crate::broker::routes::Route;
use crate::{Adapter, Broker, Health, Lease, PoolStats, Priority, Result};

/// A handle on one pool, from [`Broker::pool`]. It is cheap to clone and keeps the broker running.
///
/// It follows its name: through updates, and to a resource of the same type that is added after
/// this one was removed.
pub struct Pool<A: Adapter> {
    pub(crate) core: Arc<PoolCore<A>>,
    /// Keeps the pool of a direct URL from being taken for unused.
    pub(crate) route: Route,
    pub(crate) broker: Broker,
}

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
        LeaseFuture(Acquire::new(
            &self.core,
            Location::caller(),
            Terms::default(),
        ))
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
        lease.0.terms.patience = Patience::NotForReturns;
        async {
            match lease.await {
                Err(error) if error.message() == BUSY => Ok(None),
                outcome => outcome.map(Some),
            }
        }
    }

    /// Proves that the pool can serve, by pinging one of its connections. It has the highest
    /// priority, and unlike a lease it fails with the first connect that fails.
    #[track_caller]
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send {
        self.core.ready(Location::caller())
    }

    /// Whether the pool can serve, by the [evidence](Health) that it has now. It leases nothing.
    ///
    /// Asking has the pool keep that evidence fresh in the background for the next 90 seconds, so
    /// a quiet pool is [`Unknown`](Health::Unknown) only the first time. [`Broker::health`] waits a
    /// moment instead.
    pub fn health(&self) -> Health {
        self.core.health()
    }

    /// Closes idle connections now and leased ones as they return, and refills `min`.
    pub fn reset(&self) {
        self.core.reset();
    }

    /// This pool's part of [`Broker::stats`].
    pub fn stats(&self) -> PoolStats {
        self.core.stats()
    }
}

impl<A: Adapter> Clone for Pool<A> {
    fn clone(&self) -> Self {
        Self {
            core: self.core.clone(),
            route: self.route.clone(),
            broker: self.broker.clone(),
        }
    }
}

impl<A: Adapter> fmt::Debug for Pool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} {})", A::NAME, self.core.name)
    }
}

/// A lease to be awaited, from [`Pool::lease`]. Set its options before the first poll.
#[must_use = "nothing is leased until this is awaited"]
pub struct LeaseFuture<'a, A: Adapter>(Acquire<A, &'a PoolCore<A>>);

impl<A: Adapter> LeaseFuture<'_, A> {
    /// Waits this long, in place of the pool's `wait_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.terms.timeout = Some(timeout);
        self
    }

    /// Sets the queue to wait in.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.0.terms.priority = priority;
        self
    }

    /// Names this lease where timeouts and statistics list who holds the connections.
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.0.terms.label = Some(label.into());
        self
    }
}

impl<A: Adapter> Future for LeaseFuture<'_, A> {
    type Output = Result<Lease<A>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<A: Adapter> fmt::Debug for LeaseFuture<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseFuture").finish_non_exhaustive()
    }
}
