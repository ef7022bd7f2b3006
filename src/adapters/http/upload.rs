//! The body of a request: whole if it is small, and otherwise a stream.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::body::Frame;

use crate::adapters::text::bad_request;
use crate::{Body, Error, Item, Result, Value};

/// A body is read until it has passed this size before anything is sent.
const SMALL: usize = 256 * 1024;

/// The size of the pieces that hyper is given.
const PIECE: usize = 64 * 1024;

const JSON: &str = "application/json";
const LINES: &str = "application/x-ndjson";
const BYTES: &str = "application/octet-stream";

type Pieces = BoxStream<'static, Result<Vec<u8>>>;

/// How records are joined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Joining {
    Array,
    Lines,
}

/// What the caller's future can see of an upload that hyper owns.
#[derive(Default)]
pub(super) struct Progress {
    /// A piece has been taken since this was last cleared.
    pub(super) moved: AtomicBool,
    /// Set when the last piece has been taken, or the body has failed.
    pub(super) outcome: OnceLock<Result<()>>,
}

#[derive(Default)]
pub(super) struct Upload {
    read: Bytes,
    rest: Option<Pieces>,
    /// There is none without a body.
    pub(super) progress: Option<Arc<Progress>>,
}

impl Upload {
    pub(super) fn new(read: Bytes, rest: Option<Pieces>) -> Self {
        Self {
            progress: (!read.is_empty() || rest.is_some()).then(Arc::default),
            read,
            rest,
        }
    }

    /// Reads the start of `body`. Also gives the content type that suits it.
    pub(super) async fn start(body: Body, joining: Option<Joining>) -> Result<(Self, String)> {
        let (mut pieces, content_type) = encode(body, joining).await?;
        let mut read = Vec::new();
        // One piece more is asked for, so a body that is one piece has a length at any size.
        while let Some(piece) = pieces.next().await.transpose()? {
            if read.len() > SMALL {
                let rest = stream::iter([Ok(piece)]).chain(pieces).boxed();
                return Ok((Self::new(read.into(), Some(rest)), content_type));
            }
            append(&mut read, piece);
        }
        Ok((Self::new(read.into(), None), content_type))
    }

    /// All of the body, unless it is a stream.
    pub(super) fn whole(&self) -> Option<&Bytes> {
        self.rest.is_none().then_some(&self.read)
    }

    /// Gathers the pieces that are ready, or each record would be a chunk and a write of its own.
    fn refill(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut read = Vec::new();
        while let Some(rest) = self.rest.as_mut().filter(|_| read.len() < PIECE) {
            match rest.poll_next_unpin(cx) {
                Poll::Ready(Some(piece)) => append(&mut read, piece?),
                Poll::Ready(None) => self.rest = None,
                Poll::Pending => break,
            }
        }
        self.read = read.into();
        Ok(())
    }

    fn conclude(&self, outcome: Result<()>) {
        if let Some(progress) = &self.progress {
            let _ = progress.outcome.set(outcome);
        }
    }
}

fn append(read: &mut Vec<u8>, piece: Vec<u8>) {
    match read.is_empty() {
        true => *read = piece,
        false => read.extend(piece),
    }
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        if self.read.is_empty()
            && let Err(error) = self.refill(cx)
        {
            self.conclude(Err(error.clone()));
            return Poll::Ready(Some(Err(error)));
        }
        let length = self.read.len().min(PIECE);
        let piece = self.read.split_to(length);
        if self.is_end_stream() {
            self.conclude(Ok(()));
        } else if piece.is_empty() {
            return Poll::Pending;
        }
        if let Some(progress) = &self.progress {
            progress.moved.store(true, Relaxed);
        }
        Poll::Ready((!piece.is_empty()).then(|| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.is_none()
    }
}

async fn encode(mut body: Body, joining: Option<Joining>) -> Result<(Pieces, String)> {
    let one = |bytes, kind: &str| Ok((stream::iter([Ok(bytes)]).boxed(), kind.to_owned()));
    let Some(first) = body.next().await.transpose()? else {
        return match joining {
            Some(Joining::Array) => one(b"[]".to_vec(), JSON),
            Some(Joining::Lines) => one(Vec::new(), LINES),
            None => one(Vec::new(), BYTES),
        };
    };
    let (first, second) = match (first, body.next().await.transpose()?, joining) {
        (Item::Bytes(bytes), None, _) => return one(bytes, BYTES),
        (Item::Record(record), None, None) => return one(record.to_json()?.into_bytes(), JSON),
        (Item::Message(message), None, None) => {
            let kind = ["content-type", "content_type"].map(|key| message.meta.get(key));
            let kind = kind.into_iter().flatten().next();
            return one(message.body, kind.map_or(BYTES, |kind| kind));
        }
        (first, second, _) => (first, second),
    };
    let is_bytes = matches!(first, Item::Bytes(_));
    let rest = stream::iter(second.map(|second| stream::iter([Ok(second)]).chain(body))).flatten();
    let items = stream::iter([Ok(first)]).chain(rest);
    let (pieces, kind) = match joining {
        _ if is_bytes => (items.map(|item| bytes(item?)).boxed(), BYTES),
        Some(Joining::Lines) => {
            let lines = items.map(|item| Ok([json(item?)?, vec![b'\n']].concat()));
            (lines.boxed(), LINES)
        }
        _ => {
            let members = items.enumerate().map(|(index, item)| {
                let lead = if index == 0 { b"[" } else { b"," };
                Ok([lead, &json(item?)?[..]].concat())
            });
            let end = stream::iter([Ok(b"]".to_vec())]);
            (members.chain(end).boxed(), JSON)
        }
    };
    Ok((pieces, kind.to_owned()))
}

const MIXED: &str = "the body mixes bytes with records or messages";

fn bytes(item: Item) -> Result<Vec<u8>> {
    match item {
        Item::Bytes(bytes) => Ok(bytes),
        _ => Err(bad_request(MIXED)),
    }
}

/// One JSON value on one line. A message keeps its own spelling, and so every digit.
fn json(item: Item) -> Result<Vec<u8>> {
    let message = match item {
        Item::Record(record) => return Ok(record.to_json()?.into_bytes()),
        Item::Message(message) => message,
        _ => return Err(bad_request(MIXED)),
    };
    match str::from_utf8(&message.body) {
        // JSON has raw line breaks only between its tokens.
        Ok(text) if Value::from_json(text).is_ok() => Ok(text.replace(['\r', '\n'], "").into()),
        _ => Err(bad_request(
            "messages share a request only if each is JSON; put the others one at a time",
        )),
    }
}
