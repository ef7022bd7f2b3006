//! What only its user can do with a driver that the bridge cannot see into.

use std::fmt;
use std::sync::Arc;

use crate::BoxError;
use crate::adapter::BoxFuture;

type Hook<C, T = ()> =
    Arc<dyn for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<T, BoxError>> + Send + Sync>;

type TextHook<C, T> =
    Arc<dyn for<'a> Fn(&'a mut C, &'a str) -> BoxFuture<'a, Result<T, BoxError>> + Send + Sync>;

/// What a manager has no method for. `C` is the manager's connection.
#[must_use]
pub struct Hooks<C> {
    pub(super) reset: Option<Hook<C>>,
    pub(super) cancel: Option<Hook<C>>,
    pub(super) execute: Option<TextHook<C, ()>>,
    /// Begin, commit and rollback.
    pub(super) transactions: Option<[Hook<C>; 3]>,
    pub(super) sessions: Option<(Hook<C, String>, TextHook<C, bool>)>,
}

impl<C> Hooks<C> {
    /// No hooks.
    pub fn new() -> Self {
        Self {
            reset: None,
            cancel: None,
            execute: None,
            transactions: None,
            sessions: None,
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

    /// Runs a statement of `on_connect`.
    pub fn execute(
        mut self,
        hook: impl for<'a> Fn(&'a mut C, &'a str) -> BoxFuture<'a, Result<(), BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.execute = Some(Arc::new(hook));
        self
    }

    /// Gives a [scope](crate::Scope) a transaction around the client that it lends. `commit` must
    /// fail if the server has rolled that back.
    pub fn transactions(
        mut self,
        begin: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync + 'static,
        commit: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>>
        + Send
        + Sync
        + 'static,
        rollback: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.transactions = Some([Arc::new(begin), Arc::new(commit), Arc::new(rollback)]);
        self
    }

    /// Keeps `max` as the server counts, and lets a lease have a deadline.
    ///
    /// `key` tells a new connection's session from every other that the server has had. `end` is given
    /// another connection and such a key, has the server end that session, and says whether it is gone.
    pub fn sessions(
        mut self,
        key: impl for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<String, BoxError>>
        + Send
        + Sync
        + 'static,
        end: impl for<'a> Fn(&'a mut C, &'a str) -> BoxFuture<'a, Result<bool, BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.sessions = Some((Arc::new(key), Arc::new(end)));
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
        Self {
            reset: self.reset.clone(),
            cancel: self.cancel.clone(),
            execute: self.execute.clone(),
            transactions: self.transactions.clone(),
            sessions: self.sessions.clone(),
        }
    }
}

impl<C> fmt::Debug for Hooks<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
