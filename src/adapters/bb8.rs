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
    Params::resource::<Bb8<M>>(manager, convert)
}

/// The adapter for managers of the type `M`. Its ping is `is_valid`, and a connection is closed
/// when `has_broken` says so or when it is dirty.
pub struct Bb8<M>(PhantomData<fn() -> M>);

/// What a lease holds. It derefs to the manager's connection.
pub struct Connection<M: ManageConnection> {
    inner: M::Connection,
    params: Params<M, M::Error>,
}

impl<M: ManageConnection> Adapter for Bb8<M> {
    const NAME: &'static str = "bb8";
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
        let inner = params.manager.connect().await;
        let inner = inner.map_err(|error| params.error(error))?;
        Ok(Connection { inner, params })
    }

    async fn ping(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        let Connection { inner, params } = connection;
        let outcome = params.manager.is_valid(inner).await;
        outcome.map_err(|error| params.error(error))
    }

    fn inspect(&self, connection: &mut Connection<M>) -> Condition {
        match connection.params.manager.has_broken(&mut connection.inner) {
            true => Condition::Broken,
            false => Condition::Clean,
        }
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
        &self.inner
    }
}

impl<M: ManageConnection> DerefMut for Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Connection {
        &mut self.inner
    }
}

impl<M: ManageConnection> fmt::Debug for Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
