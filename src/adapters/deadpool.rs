//! Any [`deadpool::managed::Manager`] as a resource.
//!
//! ```
//! use tollgate::{Broker, deadpool::Deadpool};
//!
//! # async fn example<M: deadpool::managed::Manager<Error = std::io::Error> + 'static>(manager: M) -> tollgate::Result<()> {
//! let orders = tollgate::deadpool::resource(manager).max(16);
//! let broker = Broker::builder().resource("orders", orders).start().await?;
//! let pool = broker.pool::<Deadpool<M>>("orders").await?;
//! let object: &mut M::Type = &mut *pool.lease().await?;
//! # Ok(()) }
//! ```

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use deadpool::managed::{Manager, Metrics, RecycleError};

use super::bridge::{Params, no_url, without_passwords};
use crate::adapter::{Address, ConnectContext};
use crate::{Adapter, BoxError, Resource};

/// A resource whose connections come from `manager`. It brings its adapter along.
///
/// It sets `ping_after` to zero, so that `recycle` runs before each reuse, as it does in deadpool.
pub fn resource<M: Manager<Error: Into<BoxError>> + 'static>(manager: M) -> Resource {
    resource_with(manager, Into::into)
}

/// As [`resource`], with each of the manager's errors passed through `convert`. It may give a
/// Tollgate [`Error`](crate::Error) of the right kind; any other counts as a connection error.
pub fn resource_with<M: Manager + 'static>(
    manager: M,
    convert: impl Fn(M::Error) -> BoxError + Send + Sync + 'static,
) -> Resource {
    Params::resource::<Deadpool<M>>(manager, convert)
}

/// The adapter for managers of the type `M`. Its ping is `recycle`, a dirty connection is closed,
/// and the manager hears of each close through `detach`.
pub struct Deadpool<M>(PhantomData<fn() -> M>);

/// What a lease holds. It derefs to the manager's object.
pub struct Connection<M: Manager> {
    inner: M::Type,
    metrics: Metrics,
    params: Params<M, M::Error>,
}

impl<M: Manager + 'static> Adapter for Deadpool<M> {
    const NAME: &'static str = "deadpool";
    const SCHEMES: &'static [&'static str] = &[];

    type Params = Params<M, M::Error>;
    type Connection = Connection<M>;

    fn parse(&self, _: &Address<'_>) -> Result<Self::Params, BoxError> {
        Err(no_url(Self::NAME))
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, Self::Params>,
    ) -> Result<Connection<M>, BoxError> {
        let params = Params::of(context)?.clone();
        let inner = params.manager.create().await;
        Ok(Connection {
            inner: inner.map_err(|error| params.error(error))?,
            metrics: Metrics::default(),
            params,
        })
    }

    async fn ping(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        let Connection {
            inner,
            metrics,
            params,
        } = connection;
        let outcome = params.manager.recycle(inner, metrics).await;
        outcome.map_err(|error| match error {
            RecycleError::Message(message) => without_passwords(message.into()),
            RecycleError::Backend(error) => params.error(error),
        })?;
        metrics.recycle_count += 1;
        metrics.recycled = Some(Instant::now());
        Ok(())
    }
}

impl<M: Manager> Drop for Connection<M> {
    fn drop(&mut self) {
        self.params.manager.detach(&mut self.inner);
    }
}

impl<M> Default for Deadpool<M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<M> fmt::Debug for Deadpool<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deadpool")
    }
}

impl<M: Manager> Deref for Connection<M> {
    type Target = M::Type;

    fn deref(&self) -> &M::Type {
        &self.inner
    }
}

impl<M: Manager> DerefMut for Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Type {
        &mut self.inner
    }
}

impl<M: Manager> fmt::Debug for Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
