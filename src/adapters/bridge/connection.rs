//! The adapter for any manager, and its connections.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Manage, Managed, Params, without_passwords};
use crate::adapter::{Address, Condition, ConnectContext};
use crate::{Adapter, BoxError, Error, ErrorKind};

/// How long a connection with nothing under way may take to answer, beyond twice the time of its
/// connect.
const GRACE: Duration = Duration::from_millis(250);

/// The adapter for managers of the type `M`.
pub struct Bridge<M>(PhantomData<fn() -> M>);

/// A manager's connection, which knows whether a holder has reached it.
pub struct Connection<M: Manage> {
    driver: M::Driver,
    state: M::State,
    of: Arc<Managed<M>>,
    /// Since the connect or the last reset. Some drivers take requests through a shared reference.
    is_used: AtomicBool,
    grace: Duration,
}

impl<M: Manage> Adapter for Bridge<M> {
    const NAME: &'static str = M::NAME;
    const SCHEMES: &'static [&'static str] = &[];

    type Params = Params<M>;
    type Connection = Connection<M>;

    fn parse(&self, _: &Address<'_>) -> Result<Params<M>, BoxError> {
        let module = M::NAME;
        Err(format!("this type takes no URL; use `tollgate::{module}::resource`").into())
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, Params<M>>,
    ) -> Result<Connection<M>, BoxError> {
        let unused = "a manager has its own credentials, and takes no `password` from its resource";
        if context.password().is_some() {
            return Err(Error::new(ErrorKind::Settings, unused).into());
        }
        let (of, began) = (context.params().0.clone(), Instant::now());
        let driver = of.manager.connect().await;
        Ok(Connection {
            driver: driver.map_err(|error| without_passwords((of.convert)(error)))?,
            state: M::State::default(),
            of,
            is_used: AtomicBool::new(false),
            grace: GRACE + 2 * began.elapsed(),
        })
    }

    async fn ping(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        within(connection.limit(), connection.check()).await
    }

    /// A driver may have sent several requests, and a cancel ends only the one that is running.
    async fn disconnect(&self, mut connection: Connection<M>) {
        let (hooks, limit) = (connection.of.hooks.clone(), connection.limit());
        while let (Some(cancel), Some(limit)) = (&hooks.cancel, limit)
            && cancel(&mut connection.driver).await.is_ok()
        {
            // A manager's check need not reach the server.
            let answer = match &hooks.reset {
                Some(reset) => timeout(limit, reset(&mut connection.driver)).await,
                None => timeout(limit, connection.check()).await,
            };
            if answer.is_ok() {
                return;
            }
        }
    }

    async fn reset(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        let missing = || Error::new(ErrorKind::Unsupported, "the resource has no reset hook");
        let hook = connection.of.hooks.reset.clone().ok_or_else(missing)?;
        let outcome = within(connection.limit(), hook(&mut connection.driver)).await;
        outcome.map_err(without_passwords)?;
        // A caller who is waiting gets the connection without a ping.
        connection.check().await
    }

    fn mark_clean(&self, connection: &mut Connection<M>) {
        *connection.is_used.get_mut() = false;
    }

    fn inspect(&self, connection: &mut Connection<M>) -> Condition {
        let Managed { manager, hooks, .. } = &*connection.of;
        // Without a reset hook, the manager's check is all there is to run, and it is the ping.
        match *connection.is_used.get_mut() && hooks.reset.is_some() {
            _ if manager.has_broken(&mut connection.driver) => Condition::Broken,
            true => Condition::Used,
            false => Condition::Clean,
        }
    }
}

impl<M: Manage> Connection<M> {
    /// How long the next answer may take, if a request may be ahead of it and can be cancelled.
    fn limit(&mut self) -> Option<Duration> {
        (*self.is_used.get_mut() && self.of.hooks.cancel.is_some()).then_some(self.grace)
    }

    async fn check(&mut self) -> Result<(), BoxError> {
        let (manager, convert) = (&self.of.manager, &*self.of.convert);
        let checked = manager.check(&mut self.driver, &mut self.state, convert);
        checked.await.map_err(without_passwords)
    }
}

async fn within(
    limit: Option<Duration>,
    call: impl Future<Output = Result<(), BoxError>>,
) -> Result<(), BoxError> {
    let Some(limit) = limit else {
        return call.await;
    };
    let busy = "it is slow to answer, as when a request was abandoned";
    let outcome = timeout(limit, call).await;
    outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, busy).into()))
}

impl<M: Manage> Deref for Connection<M> {
    type Target = M::Driver;

    fn deref(&self) -> &M::Driver {
        self.is_used.store(true, Relaxed);
        &self.driver
    }
}

impl<M: Manage> DerefMut for Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Driver {
        *self.is_used.get_mut() = true;
        &mut self.driver
    }
}

impl<M: Manage> Drop for Connection<M> {
    fn drop(&mut self) {
        self.of.manager.detach(&mut self.driver);
    }
}

impl<M: Manage> fmt::Debug for Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

impl<M> Default for Bridge<M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<M> fmt::Debug for Bridge<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bridge")
    }
}
