//! Notifications that a server sends unasked.

use std::task::{Context, Poll};

use super::BoxFuture;
use crate::{BoxError, Notice, Topic};

/// Subscribing on a connection `C`, which the broker keeps for that alone and closes afterwards.
///
/// What arrives during any of these calls must be kept for [`poll_notice`](Self::poll_notice).
/// Errors count as they do for [`Get`](super::Get).
pub trait Listen<C>: Send + Sync {
    /// Returns once the server will send all that is published on these topics from now on.
    fn subscribe<'a>(
        &'a self,
        connection: &'a mut C,
        topics: &'a [Topic],
    ) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Ends those subscriptions.
    fn unsubscribe<'a>(
        &'a self,
        connection: &'a mut C,
        topics: &'a [Topic],
    ) -> BoxFuture<'a, Result<(), BoxError>>;

    /// Stands for [`Adapter::ping`](super::Adapter::ping), once the connection has subscribed.
    fn ping<'a>(&'a self, connection: &'a mut C) -> BoxFuture<'a, Result<(), BoxError>>;

    /// The next notification, or [`Missed`](Notice::Missed) in place of some that the adapter could
    /// not keep. It fails when the connection does.
    fn poll_notice(
        &self,
        connection: &mut C,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Notice, BoxError>>;
}
