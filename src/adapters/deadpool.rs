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

use std::time::Instant;

use deadpool::managed::{Manager, Metrics, RecycleError};

pub use super::bridge::Hooks;
use super::bridge::{self, Bridge, Convert, Manage};
use crate::{BoxError, Resource};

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
    bridge::resource(FromDeadpool(manager), Box::new(convert), hooks)
}

/// The adapter for managers of the type `M`. Its ping is `recycle`, a dirty connection is closed
/// unless there is a [reset hook](Hooks::reset), and the manager hears of each close through `detach`.
pub type Deadpool<M> = Bridge<FromDeadpool<M>>;

/// What a lease holds. It derefs to the manager's object.
pub type Connection<M> = bridge::Connection<FromDeadpool<M>>;

/// A deadpool manager, as [`Deadpool`] holds it.
#[derive(Debug)]
pub struct FromDeadpool<M>(M);

impl<M: Manager + 'static> Manage for FromDeadpool<M> {
    const NAME: &'static str = "deadpool";

    type Driver = M::Type;
    type Error = M::Error;
    type State = Metrics;

    async fn connect(&self) -> Result<M::Type, M::Error> {
        self.0.create().await
    }

    async fn check(
        &self,
        driver: &mut M::Type,
        metrics: &mut Metrics,
        convert: &Convert<M::Error>,
    ) -> Result<(), BoxError> {
        let outcome = self.0.recycle(driver, metrics).await;
        outcome.map_err(|error| match error {
            RecycleError::Message(message) => message.into(),
            RecycleError::Backend(error) => convert(error),
        })?;
        metrics.recycle_count += 1;
        metrics.recycled = Some(Instant::now());
        Ok(())
    }

    fn detach(&self, driver: &mut M::Type) {
        self.0.detach(driver);
    }
}
