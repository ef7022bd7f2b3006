//! The adapter's end of a reply.
//!
//! A [`Reply`](crate::Reply) polls the adapter's future itself whenever it has run out of items.
//! So a writer that must pause just returns `Pending`: no task or waker stands between the two.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use super::request::Op;
use crate::sync::lock;
use crate::{Error, ErrorKind, Item, Request, Result};

/// How many bytes a get reads ahead of its caller. A smaller reply gives its connection back
/// before the caller sees it.
const READ_AHEAD: usize = 64 * 1024;

/// The same for a put whose reply streams. It is more, so that few puts wait for their callers
/// while they hold locks.
const PUT_AHEAD: usize = 1 << 20;

/// How many bytes of an unread reply are kept in memory: by a put, which ends before its caller
/// reads, and by a scope that needs its connection back.
pub(crate) const MOST_BUFFERED: usize = 64 << 20;

/// Where an adapter writes the reply to a get or put.
///
/// Await its methods in the future that was given it, not in another task, and not inside a
/// combinator that polls only what has been woken, such as `FuturesUnordered`.
pub struct ReplyWriter {
    written: Mutex<Written>,
    is_get: bool,
    /// Whether a put waits for its caller, as a get does.
    put_streams: bool,
}

partial_debug!(ReplyWriter);

/// What the adapter has written since the reply last looked.
#[derive(Default)]
pub(crate) struct Written {
    pub(crate) items: VecDeque<Item>,
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) rows_affected: Option<u64>,
    pub(crate) waited: Duration,
    pub(crate) progressed: bool,
    /// The adapter is waiting for the caller rather than for the server.
    pub(crate) paused: bool,
    /// The caller has the reply, so the request can no longer be repeated unseen.
    pub(crate) handed_over: bool,
    /// The adapter has been told that the caller has taken every item.
    pub(crate) drained: bool,
    pub(super) acknowledgement: Acknowledgement,
    /// A scope is reading on, without waiting for the caller.
    buffering: bool,
    pub(super) weight: usize,
    /// Why the rest of a put's reply is left out. The caller gets this if the put succeeds.
    pub(super) omission: Option<Error>,
}

/// When a queue outside a transaction may acknowledge.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Acknowledgement {
    #[default]
    AtTheEnd,
    /// When the caller says so.
    Deferred,
    /// The same, and nothing else is left to do.
    Awaited,
}

impl ReplyWriter {
    /// The writer of the reply to `request`.
    pub(crate) fn new(op: Op, request: &mut Request) -> Arc<Self> {
        let writer = Arc::new(Self {
            written: Mutex::default(),
            is_get: op == Op::Get,
            put_streams: request.streams,
        });
        if let Some(body) = &mut request.body {
            body.watcher = Some(writer.clone());
        }
        writer
    }

    /// Adds a record or bytes, and waits while the caller is too far behind.
    pub async fn send(&self, item: impl Into<Item>) {
        if self.push(item.into()) {
            self.resumed().await;
        }
    }

    /// Gives whether the adapter must wait.
    fn push(&self, item: Item) -> bool {
        let (size, mut written) = (item.size(), self.written());
        written.progressed = true;
        if written.omission.is_some() {
            return false;
        }
        written.weight += size;
        written.items.push_back(item);
        let ahead = match (self.is_get, self.put_streams) {
            (false, false) => {
                // To stop the put here would leave its outcome unknown.
                if written.weight > MOST_BUFFERED {
                    written.items = VecDeque::new();
                    written.omission = Some(omission(format_args!(
                        "it is larger than {} MiB; a get streams a reply of any size",
                        MOST_BUFFERED >> 20
                    )));
                }
                return false;
            }
            _ if written.buffering => MOST_BUFFERED,
            (true, _) => READ_AHEAD,
            (false, true) => PUT_AHEAD,
        };
        written.paused = written.weight >= ahead;
        written.paused
    }

    /// Stands for an item that cannot be sent, such as a record that is too large. For a get it
    /// gives `error` back, for the adapter to return. A put is to run on, so that its caller learns
    /// whether it took effect; its reply then ends here, with this cause.
    pub fn omit(&self, error: Error) -> Result<()> {
        if self.is_get {
            return Err(error);
        }
        let mut written = self.written();
        written.progressed = true;
        written.omission.get_or_insert_with(|| omission(error));
        Ok(())
    }

    /// Waits until the caller has taken every item and asks for another. If it drops the reply
    /// before that, so is this future, and the connection is reset. Only a get waits.
    pub async fn drained(&self) {
        {
            // Items that have been handed over are taken, or this would not be polled.
            let mut written = self.written();
            let waits = self.is_get && !written.buffering;
            written.paused = waits && !written.items.is_empty();
            written.progressed = true;
        }
        self.resumed().await;
        poll_fn(|_| {
            let mut written = self.written();
            if written.acknowledgement == Acknowledgement::AtTheEnd {
                written.drained = true;
                return Poll::Ready(());
            }
            (written.acknowledgement, written.paused) = (Acknowledgement::Awaited, true);
            Poll::Pending
        })
        .await;
    }

    async fn resumed(&self) {
        poll_fn(|_| match self.written().paused {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await;
    }

    /// Reports how many rows the request changed.
    pub fn set_rows_affected(&self, rows: u64) {
        self.written().rows_affected = Some(rows);
    }

    /// Adds metadata to the reply.
    pub fn set_meta(&self, name: impl Into<String>, value: impl Into<String>) {
        self.written().meta.insert(name.into(), value.into());
    }

    /// Restarts the `request_timeout`, as sending an item or reading one from the body does.
    pub fn progress(&self) {
        self.written().progressed = true;
    }

    /// For a reader without a [`Reply`](crate::Reply). Says whether the adapter was waiting for it.
    pub(crate) fn drain(&self, read: impl FnMut(Item)) -> bool {
        let mut written = self.written();
        written.items.drain(..).for_each(read);
        written.weight = 0;
        std::mem::take(&mut written.paused)
    }

    pub(crate) fn buffer_all(&self) {
        let mut written = self.written();
        (written.buffering, written.paused) = (true, false);
        written.acknowledgement = Acknowledgement::AtTheEnd;
    }

    pub(crate) fn written(&self) -> MutexGuard<'_, Written> {
        lock(&self.written)
    }
}

pub(super) fn omission(cause: impl fmt::Display) -> Error {
    let message = format!("the put succeeded, but its reply cannot be read: {cause}");
    Error::new(ErrorKind::Request, message).with_retry_safe(false)
}
