//! The user's handle on a pool.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::PoolCore;
use super::typed::Erased;
use crate::{Adapter, Error, ErrorKind, Health, PoolStats, Result, Subscriber, Topic};

/// A handle on one pool, from [`Broker::pool`](crate::Broker::pool). It is cheap to clone and keeps the broker running.
///
/// It follows its name: through updates, and to a resource of the same type that is added after
/// this one was removed.
pub struct Pool<A: Adapter> {
    pub(crate) core: Arc<PoolCore>,
    /// Keeps the pool of a direct URL from being taken for unused.
    route: Route,
    /// Keeps the broker running.
    broker: Arc<dyn Send + Sync>,
    adapter: PhantomData<fn() -> A>,
}

impl<A: Adapter> Pool<A> {
    pub(crate) fn new(route: Route, broker: Arc<dyn Send + Sync>) -> Result<Self> {
        route.expect_type::<A>()?;
        Ok(Self {
            core: route.pool().clone(),
            route,
            broker,
            adapter: PhantomData,
        })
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
    /// a quiet pool is [`Unknown`](Health::Unknown) only the first time.
    /// [`Broker::health`](crate::Broker::health) waits a moment instead.
    pub fn health(&self) -> Health {
        self.core.health()
    }

    /// [`Broker::subscribe`](crate::Broker::subscribe) for this pool.
    #[track_caller]
    pub fn subscribe<T: Into<Topic>>(
        &self,
        topics: impl IntoIterator<Item = T>,
    ) -> impl Future<Output = Result<Subscriber>> + Send + '_ {
        let topics = topics.into_iter().map(Into::into).collect();
        let handles = (self.route.clone(), self.broker.clone());
        self.core.subscribe(Location::caller(), topics, handles)
    }

    /// Closes idle connections now and leased ones as they return, and refills `min`.
    pub fn reset(&self) {
        self.core.reset();
    }

    /// This pool's part of [`Broker::stats`](crate::Broker::stats).
    pub fn stats(&self) -> PoolStats {
        self.core.stats()
    }
}

/// The pool's `deadline` setting.
pub fn request_deadline<A: Adapter>(pool: &Pool<A>) -> Option<Duration> {
    pool.core.deadline.get()
}

impl<A: Adapter> Clone for Pool<A> {
    fn clone(&self) -> Self {
        Self {
            core: self.core.clone(),
            route: self.route.clone(),
            broker: self.broker.clone(),
            adapter: PhantomData,
        }
    }
}

impl<A: Adapter> fmt::Debug for Pool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} {})", A::NAME, self.core.name)
    }
}

/// The way to a pool. Its own reference count tells the broker whether anyone is on that way.
#[derive(Clone)]
#[expect(clippy::redundant_allocation, reason = "the outer count is the point")]
pub(crate) struct Route(pub(crate) Arc<Arc<PoolCore>>);

impl Route {
    pub(crate) fn new(pool: Arc<PoolCore>) -> Self {
        Self(Arc::new(pool))
    }

    pub(crate) fn pool(&self) -> &Arc<PoolCore> {
        &self.0
    }

    pub(crate) fn expect_type<A: Adapter>(&self) -> Result<()> {
        let (adapter, wanted) = (&self.0.adapter, std::any::type_name::<A>());
        if adapter.rust_type() == TypeId::of::<Erased<A>>() {
            return Ok(());
        }
        let message = match adapter.name() {
            same if same == A::NAME => format!("its `{same}` adapter is not `{wanted}`"),
            other => format!("its type is `{other}`, not `{}`", A::NAME),
        };
        Err(Error::new(ErrorKind::UnknownTarget, message).at(&self.0.name))
    }
}
