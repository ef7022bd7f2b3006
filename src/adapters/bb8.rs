//! Any [`bb8::ManageConnection`] as a resource.
//!
//! ```
//! use tollgate::{Broker, bb8::Bb8};
//!
//! # async fn example<M: bb8::ManageConnection<Error = std::io::Error>>(manager: M) -> tollgate::Result<()> {
//! let orders = tollgate::bb8::resource(manager).max(16);
//! let broker = Broker::builder().resource("orders", orders).start().await?;
//! let pool = broker.pool::<Bb8<M>>("orders").await?;
//! let connection: &mut M::Connection = &mut *pool.lease().await?;
//! # Ok(()) }
//! ```

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bb8::ManageConnection;
use tokio::time::Instant;

pub use super::bridge::hooks::Hooks;
use super::bridge::hooks::{self, Bridged, Tracked};
use super::bridge::{Params, no_url};
use crate::adapter::{Address, Condition, ConnectContext};
use crate::{Adapter, BoxError, Resource};

/// A resource whose connections come from `manager`. It brings its adapter along.
///
/// It sets `ping_after` to zero, so that `is_valid` runs before each reuse, as it does in bb8.
pub fn resource<M: ManageConnection<Error: Into<BoxError>>>(manager: M) -> Resource {
    resource_with(manager, Into::into)
}

/// As [`resource`], with each of the manager's errors passed through `convert`. It may give a
/// Tollgate [`Error`](crate::Error) of the right kind; any other counts as a connection error.
pub fn resource_with<M: ManageConnection>(
    manager: M,
    convert: impl Fn(M::Error) -> BoxError + Send + Sync + 'static,
) -> Resource {
    resource_with_hooks(manager, convert, Hooks::new())
}

/// As [`resource_with`], with `hooks` that clear each holder's session and cancel what it abandons.
pub fn resource_with_hooks<M: ManageConnection>(
    manager: M,
    convert: impl Fn(M::Error) -> BoxError + Send + Sync + 'static,
    hooks: Hooks<M::Connection>,
) -> Resource {
    Params::resource::<Bb8<M>>(manager, convert, hooks)
}

/// The adapter for managers of the type `M`. Its ping is `is_valid`, and a connection is closed
/// when `has_broken` says so, or when it is dirty and there is no [reset hook](Hooks::reset).
pub struct Bb8<M>(PhantomData<fn() -> M>);

/// What a lease holds. It derefs to the manager's connection.
pub struct Connection<M: ManageConnection> {
    inner: Tracked<M::Connection>,
    params: Params<M, M::Error, M::Connection>,
}

impl<M: ManageConnection> Adapter for Bb8<M> {
    const NAME: &'static str = "bb8";
    const SCHEMES: &'static [&'static str] = &[];

    type Params = Params<M, M::Error, M::Connection>;
    type Connection = Connection<M>;

    fn parse(&self, _: &Address<'_>) -> Result<Self::Params, BoxError> {
        Err(no_url(Self::NAME))
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, Self::Params>,
    ) -> Result<Connection<M>, BoxError> {
        let params = Params::of(context)?.clone();
        let began = Instant::now();
        let driver = params.manager.connect().await;
        let driver = driver.map_err(|error| params.error(error))?;
        let inner = Tracked::new(driver, &params.hooks, began);
        Ok(Connection { inner, params })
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
        let Connection { inner, params } = connection;
        match params.manager.has_broken(&mut inner.driver) {
            true => Condition::Broken,
            false => inner.condition(),
        }
    }
}

impl<M: ManageConnection> Bridged for Connection<M> {
    type Driver = M::Connection;

    fn tracked(&mut self) -> &mut Tracked<M::Connection> {
        &mut self.inner
    }

    async fn check(&mut self) -> Result<(), BoxError> {
        let outcome = self.params.manager.is_valid(&mut self.inner.driver).await;
        outcome.map_err(|error| self.params.error(error))
    }
}

impl<M> Default for Bb8<M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<M> fmt::Debug for Bb8<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bb8")
    }
}

impl<M: ManageConnection> Deref for Connection<M> {
    type Target = M::Connection;

    fn deref(&self) -> &M::Connection {
        self.inner.lend()
    }
}

impl<M: ManageConnection> DerefMut for Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Connection {
        self.inner.lend_mut()
    }
}

impl<M: ManageConnection> fmt::Debug for Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
