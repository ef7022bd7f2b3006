//! What the bridges to other pools' managers share.

mod connection;
mod hooks;

use std::error::Error as StdError;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub use self::connection::{Bridge, Connection};
pub use self::hooks::Hooks;
use crate::{BoxError, Error, ErrorKind, Resource};

/// Turns a manager's error into ours.
pub type Convert<E> = dyn Fn(E) -> BoxError + Send + Sync;

/// Another pool's manager, in the terms that all of them share.
pub trait Manage: Send + Sync + 'static {
    /// The name of the type, and of its module.
    const NAME: &'static str;

    /// The manager's connection.
    type Driver: Send + 'static;
    /// The manager's error.
    type Error;
    /// What the other pool would keep beside each connection.
    type State: Default + Send;

    /// Opens a connection.
    fn connect(&self) -> impl Future<Output = Result<Self::Driver, Self::Error>> + Send;

    /// Runs the manager's own check.
    fn check(
        &self,
        driver: &mut Self::Driver,
        state: &mut Self::State,
        convert: &Convert<Self::Error>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Whether the connection is known to be dead.
    fn has_broken(&self, _: &mut Self::Driver) -> bool {
        false
    }

    /// Runs before a connection is dropped.
    fn detach(&self, _: &mut Self::Driver) {}
}

/// A manager with what its resource adds. It is equal only to its clones.
pub struct Params<M: Manage>(Arc<Managed<M>>);

struct Managed<M: Manage> {
    manager: M,
    convert: Box<Convert<M::Error>>,
    hooks: Hooks<M::Driver>,
}

/// Both pools check a connection before each reuse, and managers count on that.
pub(super) fn resource<M: Manage>(
    manager: M,
    convert: Box<Convert<M::Error>>,
    hooks: Hooks<M::Driver>,
) -> Resource {
    let params = Params(Arc::new(Managed {
        manager,
        convert,
        hooks,
    }));
    Resource::with_adapter(Bridge::<M>::default(), params).ping_after(Duration::ZERO)
}

impl<M: Manage> Clone for Params<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Manage> PartialEq for Params<M> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<M: Manage> Eq for Params<M> {}

impl<M: Manage> Hash for Params<M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<M: Manage> fmt::Debug for Params<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params").finish_non_exhaustive()
    }
}

/// The broker never sees a manager's password, so one can only be known by what stands around it.
/// An error that shows one anywhere loses its source.
fn without_passwords(error: BoxError) -> BoxError {
    let error = match error.downcast::<Error>() {
        Ok(ours) => *ours,
        Err(theirs) => Error::from_source(ErrorKind::Connection, theirs),
    };
    let shows = |cause: &dyn StdError| {
        let text = format!("{cause}\n{cause:?}");
        blank(&text) != text
    };
    match std::iter::successors(Some(&error as &dyn StdError), |&e| e.source()).any(shows) {
        true => {
            let reason = blank(error.reason());
            error.with_reason(reason).without_source().into()
        }
        false => error.into(),
    }
}

/// Blanks from the first place where a password begins to the last where it could end, since a
/// password that is not escaped may hold any delimiter.
fn blank(text: &str) -> String {
    let blank_line = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let keys = [
            "password=",
            "password =",
            "pwd=",
            "password: \"",
            "password: some(",
            "password\":",
        ];
        let after = |key: &&str| Some(lower.find(key)? + key.len());
        let in_url = || {
            let user = line.find("://")? + "://".len();
            let start = user + line[user..].find(':')? + 1;
            Some((start, start + line[start..].rfind('@')?))
        };
        let after_key = keys
            .iter()
            .filter_map(after)
            .map(|start| (start, line.len()));
        let spans = after_key.chain(in_url());
        match spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
            Some((start, end)) => format!("{}***{}", &line[..start], &line[end..]),
            None => line.to_owned(),
        }
    };
    Vec::from_iter(text.split('\n').map(blank_line)).join("\n")
}
