//! What a get or put answers.

use std::collections::{BTreeMap, VecDeque};
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::request::Op;
use super::writer::{Acknowledgement, Written, omission};
use crate::adapter::{BoxFuture, ReplyWriter, WholeReply};
use crate::{Error, ErrorKind, Item, Record, Result};

/// The records or bytes that a get or put answers with, as a stream.
///
/// A get reads up to 64 KiB ahead. So a small reply, or any that shared a connection, is complete
/// and holds none by the time the get returns. A larger one holds its lease until it is drained, and
/// dropping it early has the connection reset. So does the reply of a queue outside a scope, whose
/// messages are acknowledged when it has been read to its end.
///
/// A put has ended by the time it returns, and keeps up to 64 MiB of its reply. Reading a larger
/// one fails, though the put has succeeded.
pub struct Reply {
    /// The mutex is never locked: it makes a reply `Sync` whatever its adapter's future holds.
    source: Mutex<Source>,
    /// `None` if it came whole.
    writer: Option<Arc<ReplyWriter>>,
    items: VecDeque<Item>,
    meta: BTreeMap<String, String>,
    rows_affected: Option<u64>,
    waited: Duration,
}

enum Source {
    /// Owns the lease.
    Running(BoxFuture<'static, Result<()>>),
    /// The error comes after the items that were read before it.
    Ended(Option<Error>),
}

impl Reply {
    pub(crate) fn new(work: BoxFuture<'static, Result<()>>, writer: Arc<ReplyWriter>) -> Self {
        Self {
            source: Mutex::new(Source::Running(work)),
            writer: Some(writer),
            items: VecDeque::new(),
            meta: BTreeMap::new(),
            rows_affected: None,
            waited: Duration::ZERO,
        }
    }

    /// How long a request outside a scope has waited for its connection.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// That of a request which has shared its connection.
    pub(crate) fn whole(op: Op, reply: WholeReply, waited: Duration) -> Result<Self> {
        let end = match (op, reply.omission) {
            (Op::Get, Some(error)) => return Err(error),
            (_, cause) => cause.map(omission),
        };
        let mut meta = BTreeMap::new();
        meta.extend(reply.metadata);
        Ok(Self {
            source: Mutex::new(Source::Ended(end)),
            writer: None,
            items: reply.items.into(),
            meta,
            rows_affected: reply.rows_affected.filter(|_| op == Op::Put),
            waited,
        })
    }

    fn written(&self) -> Option<MutexGuard<'_, Written>> {
        self.writer.as_deref().map(ReplyWriter::written)
    }

    /// Runs the request until it ends or has read as far ahead as it may.
    pub(crate) fn poll_start(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if self.advance(cx).is_pending() && !self.written().is_some_and(|written| written.paused) {
            return Poll::Pending;
        }
        if let Source::Ended(error) = self.source()
            && let Some(error) = error.take()
        {
            return Poll::Ready(Err(error));
        }
        self.fetch();
        Poll::Ready(Ok(()))
    }

    /// Has a request that is still running look at the clock at `deadline`, even if nobody reads.
    pub(crate) fn wake_at(&mut self, deadline: Instant, runtime: &Handle) {
        let Source::Running(work) = self.source() else {
            return;
        };
        let shared = std::mem::replace(work, Box::pin(pending())).shared();
        let (weak, mut alarm) = (shared.downgrade(), JoinSet::new());
        let wake = async move {
            sleep_until(deadline).await;
            OptionFuture::from(weak.and_then(|weak| weak.upgrade())).await;
        };
        alarm.spawn_on(wake, runtime);
        *work = Box::pin(shared.inspect(move |_| drop(alarm)));
    }

    pub(crate) async fn start(mut self) -> Result<Self> {
        poll_fn(|cx| self.poll_start(cx)).await.map(|()| self)
    }

    fn source(&mut self) -> &mut Source {
        self.source.get_mut().unwrap_or_else(|e| e.into_inner())
    }

    /// Ready once the request has ended.
    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let source = self.source();
        if let Source::Running(work) = source {
            *source = Source::Ended(std::task::ready!(work.as_mut().poll(cx)).err());
        }
        Poll::Ready(())
    }

    /// Takes over what the adapter has written. `items` must be empty.
    fn fetch(&mut self) {
        let Some(mut written) = self.writer.as_deref().map(ReplyWriter::written) else {
            return;
        };
        std::mem::swap(&mut self.items, &mut written.items);
        if !written.meta.is_empty() {
            self.meta.append(&mut written.meta);
        }
        (self.rows_affected, self.waited) = (written.rows_affected, written.waited);
        if let Source::Ended(error @ None) =
            self.source.get_mut().unwrap_or_else(|e| e.into_inner())
        {
            *error = written.omission.take();
        }
        (written.weight, written.paused, written.handed_over) = (0, false, true);
    }

    /// The next item, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn next(&mut self) -> Option<Result<Item>> {
        StreamExt::next(self).await
    }

    /// Collects a reply of records, or of messages that each hold a JSON object.
    pub async fn records(mut self) -> Result<Vec<Record>> {
        let mut records = Vec::with_capacity(self.items.len());
        while let Some(item) = self.next().await {
            match item? {
                Item::Bytes(_) => return Err(mismatch("bytes, not records")),
                item => records.push(item.into_record().map_err(|e| e.with_retry_safe(false))?),
            }
        }
        Ok(records)
    }

    /// Collects a reply of bytes, or the bodies of its messages.
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(item) = self.next().await {
            match item? {
                Item::Record(_) => return Err(mismatch("records, not bytes")),
                item if all.is_empty() => all = item.into_bytes()?,
                item => all.extend(item.into_bytes()?),
            }
        }
        Ok(all)
    }

    /// Keeps a queue's messages unacknowledged past the end of the reply, until
    /// [`acknowledge`](Self::acknowledge). Dropping the reply gives them back.
    pub fn defer_acknowledgement(&mut self) {
        if let Some(mut written) = self.written() {
            written.acknowledgement = Acknowledgement::Deferred;
        }
    }

    /// Whether it has been read to its end, and holds messages for [`acknowledge`](Self::acknowledge).
    pub fn awaits_acknowledgement(&self) -> bool {
        self.written()
            .is_some_and(|written| written.acknowledgement == Acknowledgement::Awaited)
    }

    /// Acknowledges all of its messages, read or not, unless a scope's commit is to do that.
    pub async fn acknowledge(mut self) -> Result<()> {
        if let Some(mut written) = self.written() {
            (written.acknowledgement, written.paused) = (Acknowledgement::AtTheEnd, false);
        }
        while self.next().await.transpose()?.is_some() {}
        Ok(())
    }

    /// How many rows the request changed, for the types that count them.
    pub fn rows_affected(&self) -> Option<u64> {
        self.rows_affected
    }

    /// The metadata that has come so far.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.meta
    }
}

/// The request itself has run, so this is no invitation to repeat it.
pub(super) fn mismatch(holds: &str) -> Error {
    Error::new(ErrorKind::Request, format!("the reply holds {holds}")).with_retry_safe(false)
}

impl Stream for Reply {
    type Item = Result<Item>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.items.is_empty() && matches!(self.source(), Source::Running(_)) {
            let _ = self.advance(cx);
            self.fetch();
        }
        if self.items.is_empty() && self.awaits_acknowledgement() {
            return Poll::Ready(None);
        }
        match (self.items.pop_front(), self.source()) {
            (Some(item), _) => Poll::Ready(Some(Ok(item))),
            (None, Source::Ended(error)) => Poll::Ready(error.take().map(Err)),
            (None, Source::Running(_)) => Poll::Pending,
        }
    }
}

partial_debug!(Reply: rows_affected);
