//! Cancelling and resetting in a driver that the bridge cannot see into.

use std::fmt;
use std::sync::Arc;

use crate::BoxError;
use crate::adapter::BoxFuture;

type Hook<C> = Arc<dyn for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync>;

/// What a manager has no method for: clearing a session, and cancelling a request. `C` is the
/// manager's connection.
#[must_use]
pub struct Hooks<C> {
    pub(super) reset: Option<Hook<C>>,
    pub(super) cancel: Option<Hook<C>>,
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
