//! What a put sends.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use crate::adapter::ReplyWriter;
use crate::{BoxError, Error, ErrorKind, Item, Message, Record, Reply, Result};

/// The records or bytes that a put sends, as a stream.
///
/// Bytes, text, records, messages and the [`Reply`] of a get all convert into one.
pub struct Body {
    /// The mutex is never locked: it makes a request `Sync` whatever stream it carries.
    items: Mutex<BoxStream<'static, Result<Item>>>,
    /// All of a body that was given as bytes, until it is read.
    pub(super) bytes: Option<Vec<u8>>,
    /// Hears of each item, which restarts the `request_timeout`.
    pub(super) watcher: Option<Arc<ReplyWriter>>,
}

impl Body {
    /// A body of any size, read as the adapter needs it. An error fails the put.
    pub fn from_stream<I, E>(items: impl Stream<Item = Result<I, E>> + Send + 'static) -> Self
    where
        I: Into<Item>,
        E: Into<BoxError>,
    {
        let items = items.map(|item| {
            item.map(Into::into).map_err(|error| {
                let error: BoxError = error.into();
                // Whatever failed, it was not the connection that this put is using.
                match error.downcast::<Error>() {
                    Ok(ours) => ours.with_kind(ErrorKind::Request),
                    Err(theirs) => Error::from_source(ErrorKind::Request, theirs),
                }
            })
        });
        Self {
            items: Mutex::new(items.boxed()),
            bytes: None,
            watcher: None,
        }
    }

    /// The next item, or `None` at the end.
    pub async fn next(&mut self) -> Option<Result<Item>> {
        StreamExt::next(self).await
    }
}

impl Stream for Body {
    type Item = Result<Item>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = match self.bytes.take() {
            Some(bytes) => Some(Ok(bytes.into())),
            None => {
                let items = self.items.get_mut().unwrap_or_else(|e| e.into_inner());
                ready!(items.poll_next_unpin(cx))
            }
        };
        if let Some(watcher) = &self.watcher {
            watcher.progress();
        }
        Poll::Ready(item)
    }
}

impl From<Vec<Item>> for Body {
    fn from(items: Vec<Item>) -> Self {
        Self::from_stream(stream::iter(items).map(Ok::<_, Error>))
    }
}

impl From<Message> for Body {
    fn from(message: Message) -> Self {
        vec![Item::from(message)].into()
    }
}

impl From<Vec<Record>> for Body {
    fn from(records: Vec<Record>) -> Self {
        Self::from_stream(stream::iter(records).map(Ok::<_, Error>))
    }
}

impl From<Record> for Body {
    fn from(record: Record) -> Self {
        vec![record].into()
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            items: Mutex::new(stream::empty().boxed()),
            bytes: Some(bytes),
            watcher: None,
        }
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Reply> for Body {
    fn from(reply: Reply) -> Self {
        Self::from_stream(reply)
    }
}

partial_debug!(Body);
