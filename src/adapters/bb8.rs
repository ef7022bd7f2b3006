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

use bb8::ManageConnection;

pub use super::bridge::Hooks;
use super::bridge::{self, Bridge, Convert, Manage};
use crate::{BoxError, Resource};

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
    bridge::resource(FromBb8(manager), Box::new(convert), hooks)
}

/// The adapter for managers of the type `M`. Its ping is `is_valid`, and a connection is closed
/// when `has_broken` says so, or when it is dirty and there is no [reset hook](Hooks::reset).
pub type Bb8<M> = Bridge<FromBb8<M>>;

/// What a lease holds. It derefs to the manager's connection.
pub type Connection<M> = bridge::Connection<FromBb8<M>>;

/// A bb8 manager, as [`Bb8`] holds it.
#[derive(Debug)]
pub struct FromBb8<M>(M);

impl<M: ManageConnection> Manage for FromBb8<M> {
    const NAME: &'static str = "bb8";

    type Driver = M::Connection;
    type Error = M::Error;
    type State = ();

    async fn connect(&self) -> Result<M::Connection, M::Error> {
        self.0.connect().await
    }

    async fn check(
        &self,
        driver: &mut M::Connection,
        _: &mut (),
        convert: &Convert<M::Error>,
    ) -> Result<(), BoxError> {
        self.0.is_valid(driver).await.map_err(convert)
    }

    fn has_broken(&self, driver: &mut M::Connection) -> bool {
        self.0.has_broken(driver)
    }
}
