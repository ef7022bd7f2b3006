//! A transaction, lent to one attempt at its work.

use std::ops::{Deref, DerefMut};

use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// What [`Scope::run`](crate::Scope::run) gives its work. It derefs to the scope or transaction.
///
/// It is owned and not borrowed, since the compiler often cannot tell that a future is `Send` when
/// an async closure borrows its argument.
pub struct Attempt<T>(Option<(T, oneshot::Sender<T>)>);

/// Runs `work`, and gives its outcome and `transaction` back.
pub async fn attempt<T, F: Future>(
    transaction: T,
    work: impl FnOnce(Attempt<T>) -> F,
) -> Result<(F::Output, T)> {
    let (home, mut returned) = oneshot::channel();
    let outcome = work(Attempt(Some((transaction, home)))).await;
    let message = "the work has kept its transaction, which is therefore rolled back";
    let kept = |_| Error::new(ErrorKind::Request, message);
    Ok((outcome, returned.try_recv().map_err(kept)?))
}

impl<T> Deref for Attempt<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.as_ref().expect("held until dropped").0
    }
}

impl<T> DerefMut for Attempt<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.as_mut().expect("held until dropped").0
    }
}

impl<T> Drop for Attempt<T> {
    fn drop(&mut self) {
        if let Some((transaction, home)) = self.0.take() {
            let _ = home.send(transaction);
        }
    }
}

impl<T> std::fmt::Debug for Attempt<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}
