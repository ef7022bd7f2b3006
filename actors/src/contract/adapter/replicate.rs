//! How far a replica has followed its primary.

use super::BoxFuture;
use crate::BoxError;

/// Asking a server, over a connection `C`, where it is in the stream of changes that replicas follow.
///
/// The broker asks the primary and each replica several times a second. A replica that has reached
/// what the primary answered at some moment has all that was committed by then, so no clocks are
/// compared.
pub trait Replicate<C>: Send + Sync {
    /// The position behind the last change that this primary has committed.
    fn committed<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<Position, BoxError>>;

    /// The position up to which this replica's reads see the changes. It must fail for a server that
    /// is no replica, and should [name the server](Position::on).
    fn replayed<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<Position, BoxError>>;
}

/// An offset in each stream of changes. A stream's name tells it from those of other servers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Position {
    offsets: Vec<Offset>,
    server: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Offset {
    stream: String,
    sent: u64,
    written: u64,
}

impl Position {
    /// Adds a stream.
    pub fn with(self, stream: impl Into<String>, offset: u64) -> Self {
        self.with_unsent(stream, offset, offset)
    }

    /// Adds a stream of a primary that holds back what lies between `sent` and `written`, perhaps
    /// for long. That is no lag, but a caller's own write may be in it.
    pub fn with_unsent(mut self, stream: impl Into<String>, sent: u64, written: u64) -> Self {
        self.offsets.push(Offset {
            stream: stream.into(),
            sent,
            written,
        });
        self
    }

    /// Names the replica that has answered, so that it is told from another behind the same address.
    pub fn on(mut self, server: impl Into<String>) -> Self {
        self.server = server.into();
        self
    }

    pub(crate) fn server(&self) -> &str {
        &self.server
    }

    pub(crate) fn is_beyond(&self, primary: &Self) -> bool {
        let is_behind = |theirs: &Offset| {
            (self.offsets.iter())
                .any(|ours| ours.stream == theirs.stream && ours.sent > theirs.written)
        };
        primary.offsets.iter().any(is_behind)
    }

    pub(crate) fn lacks_part_of(&self, earlier: &Self) -> bool {
        !self.reaches(earlier).0
    }

    /// Whether a replica here has all that `primary` had sent, and all that it had written.
    pub(crate) fn reaches(&self, primary: &Self) -> (bool, bool) {
        let has = |theirs: &Offset, offset| {
            (self.offsets.iter()).any(|ours| ours.stream == theirs.stream && ours.sent >= offset)
        };
        (
            primary.offsets.iter().all(|one| has(one, one.sent)),
            primary.offsets.iter().all(|one| has(one, one.written)),
        )
    }
}
