//! Who may sign in, and to which databases: what a command gives the listener.

use std::sync::Arc;
use std::time::Duration;

use super::message::Refusal;
use super::scram::{Salt, Verifier};
use crate::adapter::BoxFuture;
use crate::postgres::Postgres;
use crate::{Error, Pool};

pub(crate) trait Accounts: Send + Sync {
    /// The same for a user every time, whether there is such a user or not.
    fn salt(&self, user: &str) -> Salt;

    /// One for each password that the user may sign in with, and a number for that.
    fn verifiers(&self, user: &str) -> Vec<(i64, Verifier)>;

    /// For a user who has proven the `password` of that number.
    fn open<'a>(
        &'a self,
        user: &'a str,
        password: i64,
        database: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Database>, Refusal>>;
}

/// A database as one user sees it.
pub(crate) trait Database: Send + Sync {
    fn pool(&self) -> &Pool<Postgres>;

    /// What holds now. A failure ends the client's connection.
    fn terms(&self) -> Result<Terms, Refusal>;

    /// Waits until the user may have one more connection.
    fn admit(&self) -> BoxFuture<'_, Result<Admission, Refusal>>;

    /// What the user may know of an error of the pool's.
    fn explain(&self, error: &Error) -> String;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    /// Tells the resource from every other that has had its name.
    pub(crate) id: u64,
    /// The number of the password that the user has signed in with.
    pub(crate) password: i64,
    /// `pool_mode = "session"`.
    pub(crate) keeps_connections: bool,
    pub(crate) allows_high_priority: bool,
    /// Others of the same user may be waiting in [`Database::admit`].
    pub(crate) is_capped: bool,
}

#[derive(Default)]
pub(crate) struct Admission {
    /// What is left of the time to wait, if some has gone.
    pub(crate) time_left: Option<Duration>,
    /// Resolves if somebody ends the holder. It is dropped with the lease.
    pub(crate) ended: Option<BoxFuture<'static, ()>>,
}
