//! How a caller waits for a connection.

use std::borrow::Cow;
use std::panic::Location;
use std::time::Duration;

use tokio::time::Instant;

use crate::time::LONGEST;

/// Where in the user's code a lease was asked for.
pub(crate) type CallSite = &'static Location<'static>;

/// Which queue a caller waits in. A higher one is served first, but a lower one with waiters gets
/// a turn each time it has been passed over eight times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Ahead of the others, and alone in its use of the `reserved` connections.
    High,
    /// The default.
    #[default]
    Normal,
    /// Behind the others.
    Low,
}

/// What a caller is willing to wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WaitLimit {
    /// Anything, until its deadline.
    #[default]
    Deadline,
    /// Its turn, but not a second connect after one has failed.
    OneConnect,
    /// A ping or one connect, but not another caller's lease.
    NoLease,
}

/// How a caller wants to wait.
#[derive(Clone, Default)]
pub(crate) struct WaitOptions {
    pub(crate) timeout: Option<Duration>,
    pub(crate) priority: Priority,
    pub(crate) wait_limit: WaitLimit,
    pub(crate) label: Option<Cow<'static, str>>,
    /// For the wait and for all that follows it.
    pub(crate) deadline: Option<Instant>,
}

pub(crate) fn deadline_in(time: Duration) -> Option<Instant> {
    Some(Instant::now() + time.min(LONGEST))
}

/// What a caller needs to see, which decides whether a replica may serve it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// It may write, and so needs the primary.
    #[default]
    Latest,
    WithinLag,
    /// Also all that was committed before then.
    After(Instant),
}
