//! Cancelling and resetting in a driver that the bridge cannot see into.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::without_passwords;
use crate::adapter::{BoxFuture, Condition};
use crate::{BoxError, Error, ErrorKind};

/// How long a connection with nothing under way may take to answer, beyond twice the time of its
/// connect.
const GRACE: Duration = Duration::from_millis(250);

type Hook<C> = Arc<dyn for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync>;

/// What a manager has no method for: clearing a session, and cancelling a request. `C` is the
/// manager's connection.
#[must_use]
pub struct Hooks<C> {
    reset: Option<Hook<C>>,
    cancel: Option<Hook<C>>,
}

impl<C> Hooks<C> {
    /// No hooks.
    pub fn new() -> Self {
        Self {
            reset: None,
            cancel: None,
        }
    }

    /// Makes the session as good as new. It runs when a connection returns from a holder who has
    /// used it, and the resource's `after_connect` follows. If it fails, the connection is closed.
    pub fn reset(
        mut self,
        hook: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync + 'static,
    ) -> Self {
        self.reset = Some(Arc::new(hook));
        self
    }

    /// Has the server cancel whatever the connection is running, which may be nothing.
    ///
    /// With this hook, a used connection that is slow to answer its reset or check counts as
    /// running an abandoned request, and is closed. The hook runs before the close of any used
    /// connection, and again until that answers. So a cancel that comes late can hit no caller.
    pub fn cancel(
        mut self,
        hook: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync + 'static,
    ) -> Self {
        self.cancel = Some(Arc::new(hook));
        self
    }
}

impl<C> Default for Hooks<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> Clone for Hooks<C> {
    fn clone(&self) -> Self {
        let (reset, cancel) = (self.reset.clone(), self.cancel.clone());
        Self { reset, cancel }
    }
}

impl<C> fmt::Debug for Hooks<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

/// A manager's connection, which knows whether a holder has reached it.
pub(crate) struct Tracked<C> {
    /// For the bridge's own calls.
    pub(crate) driver: C,
    hooks: Hooks<C>,
    /// Since the connect or the last reset. Some drivers take requests through a shared reference.
    is_used: AtomicBool,
    grace: Duration,
}

impl<C> Tracked<C> {
    pub(crate) fn new(driver: C, hooks: &Hooks<C>, connect_began: Instant) -> Self {
        Self {
            driver,
            hooks: hooks.clone(),
            is_used: AtomicBool::new(false),
            grace: GRACE + 2 * connect_began.elapsed(),
        }
    }

    pub(crate) fn lend(&self) -> &C {
        self.is_used.store(true, Relaxed);
        &self.driver
    }

    pub(crate) fn lend_mut(&mut self) -> &mut C {
        *self.is_used.get_mut() = true;
        &mut self.driver
    }

    pub(crate) fn mark_clean(&mut self) {
        *self.is_used.get_mut() = false;
    }

    /// Without a reset hook, the manager's check is all there is to run, and it is the ping.
    pub(crate) fn condition(&mut self) -> Condition {
        match *self.is_used.get_mut() && self.hooks.reset.is_some() {
            true => Condition::Used,
            false => Condition::Clean,
        }
    }

    /// How long the next answer may take, if a request may be ahead of it and can be cancelled.
    fn limit(&mut self) -> Option<Duration> {
        (*self.is_used.get_mut() && self.hooks.cancel.is_some()).then_some(self.grace)
    }
}

/// A bridge's connection.
pub(crate) trait Bridged: Send {
    type Driver: Send;

    fn tracked(&mut self) -> &mut Tracked<Self::Driver>;

    /// Runs the manager's own check.
    fn check(&mut self) -> impl Future<Output = Result<(), BoxError>> + Send;
}

pub(crate) async fn ping(connection: &mut impl Bridged) -> Result<(), BoxError> {
    within(connection.tracked().limit(), connection.check()).await
}

pub(crate) async fn reset(connection: &mut impl Bridged) -> Result<(), BoxError> {
    let tracked = connection.tracked();
    let missing = || Error::new(ErrorKind::Unsupported, "the resource has no reset hook");
    let hook = tracked.hooks.reset.clone().ok_or_else(missing)?;
    let outcome = within(tracked.limit(), hook(&mut tracked.driver)).await;
    outcome.map_err(without_passwords)?;
    // A caller who is waiting gets the connection without a ping.
    connection.check().await
}

/// A driver may have sent several requests, and a cancel ends only the one that is running.
pub(crate) async fn disconnect(mut connection: impl Bridged) {
    let tracked = connection.tracked();
    let (hooks, limit) = (tracked.hooks.clone(), tracked.limit());
    while let (Some(cancel), Some(limit)) = (&hooks.cancel, limit)
        && cancel(&mut connection.tracked().driver).await.is_ok()
    {
        // A manager's check need not reach the server.
        let answer = match &hooks.reset {
            Some(reset) => timeout(limit, reset(&mut connection.tracked().driver)).await,
            None => timeout(limit, connection.check()).await,
        };
        if answer.is_ok() {
            return;
        }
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
