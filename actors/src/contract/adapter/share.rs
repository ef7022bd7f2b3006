//! Gets and puts of several callers on one connection at a time.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::Factories;
use crate::{BoxError, Error, Item, Request};

/// Sending gets and puts down a connection `C` without waiting for the replies to earlier ones.
///
/// The broker then holds the connection, in a task of its own. It keeps the order of the queue,
/// bounds what is in flight, and times each request. The adapter must see to it that no request
/// leaves anything in the session for the next, waits for long, or has a reply that should stream.
pub trait Share<C>: Send + Sync {
    /// When requests share.
    fn sharing(&self) -> Sharing;

    /// Whether this request is of a kind that may. It is asked before any connection is at hand,
    /// and must not block.
    fn may_share(&self, request: &Request, pool: &ShareContext<'_>) -> bool;

    /// How many requests may at first be in flight on this connection, if `request` can begin a
    /// pipeline there. Otherwise 0.
    fn capacity(&self, connection: &C, request: &Request) -> usize;

    /// Takes a clean connection. Dropping the pipeline with requests unanswered has it reset.
    fn pipeline<'a>(&'a self, connection: &'a mut C) -> Box<dyn Pipeline + 'a>;
}

/// When the requests of a type share connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Whenever they overlap, for a server that runs one at a time anyway.
    Always,
    /// Only when they would otherwise wait in a pool that cannot grow.
    WhenFull,
}

/// One connection with several requests in flight, which are answered in order.
pub trait Pipeline: Send {
    /// Queues a request, which goes out at the next poll. After `false` it gets a connection to itself.
    fn send(&mut self, request: &Request) -> bool;

    /// Writes what is queued, and gives the answer to the oldest request that has none. It is only
    /// called while there is one. When the link fails, each gets an error of its own, whose kind
    /// says whether it may have run, as in [`Get`](super::Get).
    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer>;

    /// How many requests it would now have in flight. With 0 it takes no more, for good.
    fn capacity(&self) -> usize;
}

/// What has become of a request in a [`Pipeline`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Answer {
    /// It has run.
    Reply(WholeReply),
    /// It has failed.
    Failed(BoxError),
    /// It has had no effect, and is to run again with a connection to itself.
    Alone,
}

/// A reply that is small enough to be read in one piece.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct WholeReply {
    /// Its records or bytes.
    pub items: Vec<Item>,
    /// Its metadata.
    pub metadata: Vec<(String, String)>,
    /// How many rows the request changed. Only a put's caller is told.
    pub rows_affected: Option<u64>,
    /// Why items are missing from its end, as for [`ReplyWriter::omit`](super::ReplyWriter::omit).
    pub omission: Option<Error>,
}

/// What [`Share::may_share`] is given.
pub struct ShareContext<'a>(pub(crate) &'a dyn PoolFactories);

pub(crate) trait PoolFactories {
    /// Whether `test` holds for those of one of the pool's URLs, or did for `key` just now.
    fn any(&self, key: &str, test: &mut dyn FnMut(&Factories) -> bool) -> bool;
}

impl ShareContext<'_> {
    /// Whether `test` holds for the [factory](super::ConnectContext::factory) of one of the pool's URLs.
    /// Its answer for `key` is kept for a millisecond, so that few callers take the locks.
    pub fn any_factory<F: Default + Send + Sync + 'static>(
        &self,
        key: &str,
        mut test: impl FnMut(Arc<F>) -> bool,
    ) -> bool {
        self.0.any(key, &mut |factories| test(factories.get()))
    }
}

partial_debug!(ShareContext<'_>);
