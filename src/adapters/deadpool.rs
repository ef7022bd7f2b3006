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

pub use super::bridge::hooks::Hooks;
use super::bridge::hooks::{self, Bridged, Tracked};
use super::bridge::{Params, no_url, without_passwords};
use crate::adapter::{Address, Condition, ConnectContext};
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
    resource_with_hooks(manager, convert, Hooks::new())
}

/// As [`resource_with`], with `hooks` that clear each holder's session and cancel what it abandons.
pub fn resource_with_hooks<M: Manager + 'static>(
    manager: M,
    convert: impl Fn(M::Error) -> BoxError + Send + Sync + 'static,
    hooks: Hooks<M::Type>,
) -> Resource {
    Params::resource::<Deadpool<M>>(manager, convert, hooks)
}

/// The adapter for managers of the type `M`. Its ping is `recycle`, a dirty connection is closed
/// unless there is a [reset hook](Hooks::reset), and the manager hears of each close through `detach`.
pub struct Deadpool<M>(PhantomData<fn() -> M>);

/// What a lease holds. It derefs to the manager's object.
pub struct Connection<M: Manager> {
    inner: Tracked<M::Type>,
    metrics: Metrics,
    params: Params<M, M::Error, M::Type>,
}

impl<M: Manager + 'static> Adapter for Deadpool<M> {
    const NAME: &'static str = "deadpool";
    const SCHEMES: &'static [&'static str] = &[];

    type Params = Params<M, M::Error, M::Type>;
    type Connection = Connection<M>;

    fn parse(&self, _: &Address<'_>) -> Result<Self::Params, BoxError> {
        Err(no_url(Self::NAME))
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, Self::Params>,
    ) -> Result<Connection<M>, BoxError> {
        let params = Params::of(context)?.clone();
        let began = tokio::time::Instant::now();
        let driver = params.manager.create().await;
        let driver = driver.map_err(|error| params.error(error))?;
        Ok(Connection {
            inner: Tracked::new(driver, &params.hooks, began),
            metrics: Metrics::default(),
            params,
        })
    }

    async fn ping(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        hooks::ping(connection).await
    }

    async fn disconnect(&self, connection: Connection<M>) {
        hooks::disconnect(connection).await;
    }

    async fn reset(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        hooks::reset(connection).await
    }

    fn mark_clean(&self, connection: &mut Connection<M>) {
        connection.inner.mark_clean();
    }

    fn inspect(&self, connection: &mut Connection<M>) -> Condition {
        connection.inner.condition()
    }
}

impl<M: Manager> Bridged for Connection<M> {
    type Driver = M::Type;

    fn tracked(&mut self) -> &mut Tracked<M::Type> {
        &mut self.inner
    }

    async fn check(&mut self) -> Result<(), BoxError> {
        let Connection {
            inner,
            metrics,
            params,
        } = self;
        let outcome = params.manager.recycle(&mut inner.driver, metrics).await;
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
        self.params.manager.detach(&mut self.inner.driver);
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
        self.inner.lend()
    }
}

impl<M: Manager> DerefMut for Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Type {
        self.inner.lend_mut()
    }
}

impl<M: Manager> fmt::Debug for Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
