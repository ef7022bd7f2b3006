//! Transactions, as a scope drives them.

use super::{BoxFuture, TransactionOptions};
use crate::{BoxError, Error, ErrorKind};

/// A local transaction on a connection `C`, which a [`Scope`](crate::Scope) begins and ends.
///
/// Between [`begin`](Self::begin) and the end, a put takes no effect that others can see, and a
/// get consumes nothing. A scope ends its transactions with [`commit`](Self::commit) on each of
/// its connections and then [`acknowledge`](Self::acknowledge) on each, or with
/// [`rollback`](Self::rollback). Each call has the `request_timeout`.
///
/// A scope that is dropped calls none of these. Its connections are
/// [reset](crate::Adapter::reset) or [closed](crate::Adapter::disconnect), and both must roll back.
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Transact<C>: Send + Sync {
    /// Begins a transaction.
    fn begin<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>>;

    /// As [`begin`](Self::begin), for a scope that has set any option. Only a type that holds
    /// [tables](super::Model::Tables), or does not say [what](super::Model::Other), is asked.
    fn begin_with<'a>(
        &'a self,
        connection: &'a mut C,
        options: &'a TransactionOptions,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        let message = "its transactions have no isolation level, settings or read-only mode";
        Box::pin(async move { Err(Error::new(ErrorKind::Unsupported, message).into()) })
    }

    /// Whether the server has failed the transaction for a serialization failure or a deadlock, in a
    /// request of the driver's own client. [`Scope::run`](crate::Scope::run) then repeats it.
    fn has_conflict<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<bool, BoxError>> {
        Box::pin(async { Ok(false) })
    }

    /// Makes the puts last.
    ///
    /// An error of the kind `Request`, `Authentication` or `Connection` promises that none of them
    /// does, and any other counts as an unknown outcome. A transaction that the server has already
    /// rolled back must fail here.
    fn commit<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Whether it is [`acknowledge`](Self::acknowledge) that consumes what the gets have read, as
    /// at a queue, rather than the commit, as in a database. A scope without puts then skips the
    /// commit.
    fn acknowledges(&self) -> bool {
        false
    }

    /// Consumes what the gets have read, once every connection of the scope has committed. Errors
    /// count as they do for [`commit`](Self::commit). A database has nothing left to do here.
    fn acknowledge<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async { Ok(()) })
    }

    /// Undoes the puts that are not committed, and gives back what the gets have read. It may
    /// follow a `commit`, whether that failed or not, in place of `acknowledge`.
    fn rollback<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Whether a part of the transaction may have been committed behind the scope's back, as by a
    /// procedure or through the driver's own client. Asked before and after each call; unless the
    /// scope's commit then succeeds, its outcome is unknown.
    fn is_in_doubt(&self, connection: &C) -> bool {
        false
    }

    /// A count that changes when the transaction deletes or updates rows. Where a scope must know
    /// whether a get has done so although its text [does not show it](super::Get::consumes), it
    /// asks before and after.
    fn rows_taken<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<u64, BoxError>> {
        Box::pin(async { Ok(0) })
    }

    /// Marks the present point, in place of any earlier mark. A scope that
    /// [keeps what succeeded](crate::OnFailure::Keep) calls it before each request.
    ///
    /// The default suits a type whose refused requests leave nothing behind.
    fn mark<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async { Ok(()) })
    }

    /// Undoes what has been done since the [`mark`](Self::mark), after a request was refused. It
    /// must fail if the work before the mark is lost too.
    fn undo<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async { Ok(()) })
    }
}
