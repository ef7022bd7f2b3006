//! What the bridges to other pools' managers share.

pub(super) mod hooks;

use std::error::Error as StdError;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use self::hooks::Hooks;
use crate::adapter::ConnectContext;
use crate::{Adapter, BoxError, Error, ErrorKind, Resource};

/// A manager `M`, what turns its errors `E` into ours, and the hooks for its connections `C`. It is
/// equal only to its clones.
pub struct Params<M, E, C> {
    pub(super) manager: Arc<M>,
    pub(super) hooks: Hooks<C>,
    convert: Arc<dyn Fn(E) -> BoxError + Send + Sync>,
}

impl<M, E, C> Params<M, E, C> {
    /// Both pools check a connection before each reuse, and managers count on that.
    pub(super) fn resource<A: Adapter<Params = Self> + Default>(
        manager: M,
        convert: impl Fn(E) -> BoxError + Send + Sync + 'static,
        hooks: Hooks<C>,
    ) -> Resource {
        let (manager, convert) = (Arc::new(manager), Arc::new(convert));
        let params = Self {
            manager,
            hooks,
            convert,
        };
        Resource::with_adapter(A::default(), params).ping_after(Duration::ZERO)
    }

    pub(super) fn of<'a>(context: &ConnectContext<'a, Self>) -> Result<&'a Self, Error> {
        let unused = "a manager has its own credentials, and takes no `password` from its resource";
        match context.password() {
            Some(_) => Err(Error::new(ErrorKind::Settings, unused)),
            None => Ok(context.params()),
        }
    }

    pub(super) fn error(&self, error: E) -> BoxError {
        without_passwords((self.convert)(error))
    }
}

impl<M, E, C> Clone for Params<M, E, C> {
    fn clone(&self) -> Self {
        let (manager, convert) = (self.manager.clone(), self.convert.clone());
        let hooks = self.hooks.clone();
        Self {
            manager,
            hooks,
            convert,
        }
    }
}

impl<M, E, C> PartialEq for Params<M, E, C> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.manager, &other.manager)
    }
}

impl<M, E, C> Eq for Params<M, E, C> {}

impl<M, E, C> Hash for Params<M, E, C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.manager).hash(state);
    }
}

impl<M, E, C> fmt::Debug for Params<M, E, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params").finish_non_exhaustive()
    }
}

pub(super) fn no_url(module: &str) -> BoxError {
    format!("this type takes no URL; use `tollgate::{module}::resource`").into()
}

/// The broker never sees a manager's password, so one can only be known by what stands around it.
/// An error that shows one anywhere loses its source.
pub(super) fn without_passwords(error: BoxError) -> BoxError {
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
