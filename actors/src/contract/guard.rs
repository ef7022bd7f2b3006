//! Deadlines and panic guards around adapter code.

use std::any::Any;
use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};

use crate::time::HumanDuration;
use crate::{Error, ErrorKind, Result};

/// Fails `work` as a connection error if it takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let message = format!("the {what} did not finish within {}", HumanDuration(limit));
        Err(Error::new(ErrorKind::Connection, message).unanswered())
    })
}

/// Catches a panic. Whatever `work` was using must be thrown away after one.
pub(crate) fn catching<F: Future>(work: F) -> impl Future<Output = Result<F::Output, Panic>> {
    AssertUnwindSafe(work).catch_unwind().map_err(Panic)
}

/// Turns a panic of `work` into its error.
pub(crate) async fn guarded<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    (catching(work).await).unwrap_or_else(|panic| Err(panic.to_error(what)))
}

pub(crate) struct Panic(Box<dyn Any + Send>);

impl Panic {
    pub(crate) fn to_error(&self, what: &str) -> Error {
        let owned = self.0.downcast_ref::<String>().map(String::as_str);
        let text = owned.or_else(|| self.0.downcast_ref::<&str>().copied());
        let message = format!("the {what} panicked: {}", text.unwrap_or("no message"));
        Error::new(ErrorKind::Internal, message)
    }

    pub(crate) fn resume(self) -> ! {
        std::panic::resume_unwind(self.0)
    }
}
