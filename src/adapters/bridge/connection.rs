//! The adapter for any manager, and its connections.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Manage, Managed, Params, without_passwords};
use crate::adapter::{Address, BoxFuture, Condition, ConnectContext, Session, Transact};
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
    /// Its session's.
    key: Option<String>,
    /// A scope's transaction is open.
    in_scope: bool,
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
        let mut driver = driver.map_err(|error| without_passwords((of.convert)(error)))?;
        let key = match &of.hooks.sessions {
            Some((key, _)) => Some(key(&mut driver).await.map_err(without_passwords)?),
            None => None,
        };
        Ok(Connection {
            driver,
            key,
            in_scope: false,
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

    fn session(&self, connection: &mut Connection<M>) -> Option<Session> {
        let key = connection.key.as_ref()?;
        Some(match *connection.is_used.get_mut() {
            true => Session::abandoned(key),
            false => Session::idle(key),
        })
    }

    async fn end_session(&self, control: &mut Connection<M>, key: &str) -> Result<bool, BoxError> {
        let (_, end) = control
            .of
            .hooks
            .sessions
            .clone()
            .ok_or_else(|| missing("sessions"))?;
        end(&mut control.driver, key)
            .await
            .map_err(without_passwords)
    }

    async fn execute(
        &self,
        connection: &mut Connection<M>,
        statement: &str,
    ) -> Result<(), BoxError> {
        let missing = || Error::new(ErrorKind::Settings, missing("execute").reason());
        let hook = connection.of.hooks.execute.clone().ok_or_else(missing)?;
        hook(&mut connection.driver, statement)
            .await
            .map_err(without_passwords)
    }

    fn as_transact(&self, params: &Params<M>) -> Option<&dyn Transact<Connection<M>>> {
        params.0.hooks.transactions.as_ref().map(|_| self as _)
    }

    async fn reset(&self, connection: &mut Connection<M>) -> Result<(), BoxError> {
        if connection.in_scope {
            within(connection.limit(), self.rollback(connection)).await?;
        }
        let hook = connection
            .of
            .hooks
            .reset
            .clone()
            .ok_or_else(|| missing("reset"))?;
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
            _ if connection.in_scope => Condition::Dirty,
            _ if manager.has_broken(&mut connection.driver) => Condition::Broken,
            true => Condition::Used,
            false => Condition::Clean,
        }
    }
}

fn missing(hook: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the resource has no {hook} hook"),
    )
}

type Step<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl<M: Manage> Transact<Connection<M>> for Bridge<M> {
    fn begin<'a>(&'a self, connection: &'a mut Connection<M>) -> Step<'a> {
        connection.transact(0)
    }

    fn commit<'a>(&'a self, connection: &'a mut Connection<M>) -> Step<'a> {
        connection.transact(1)
    }

    fn rollback<'a>(&'a self, connection: &'a mut Connection<M>) -> Step<'a> {
        match connection.in_scope {
            true => connection.transact(2),
            false => Box::pin(async { Ok(()) }),
        }
    }
}

impl<M: Manage> Connection<M> {
    /// Runs the hook at this place among those for transactions.
    fn transact(&mut self, nth: usize) -> Step<'_> {
        Box::pin(async move {
            let hooks = self
                .of
                .hooks
                .transactions
                .clone()
                .ok_or_else(|| missing("transactions"))?;
            (self.in_scope, *self.is_used.get_mut()) = (true, true);
            hooks[nth](&mut self.driver).await?;
            self.in_scope = nth == 0;
            Ok(())
        })
    }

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
