//! A put's body, in pieces of a size that suits a transfer.

use futures_util::{FutureExt, StreamExt};
use xxhash_rust::xxh3::Xxh3Default;

use super::{CHUNK, Fault, FilePath};
use crate::adapter::ReplyWriter;
use crate::{Body, Item, Request};

/// The bytes of one put.
pub(crate) struct Upload<'a> {
    /// The name that the file will have in the end.
    pub(crate) destination: &'a FilePath,
    /// It keeps the body until the first read, so that the broker can still repeat it.
    request: &'a mut Request,
    reply: &'a ReplyWriter,
    /// `None` before the first read and after the last.
    body: Option<Body>,
    /// What has come of the body. The first `taken` bytes are handed out.
    held: Vec<u8>,
    taken: usize,
    pub(super) size: u64,
    /// Of the bytes handed out, if it is wanted.
    pub(super) digest: Option<Box<Xxh3Default>>,
}

impl<'a> Upload<'a> {
    pub(super) fn new(to: &'a FilePath, request: &'a mut Request, reply: &'a ReplyWriter) -> Self {
        Self {
            destination: to,
            request,
            reply,
            body: None,
            held: Vec::new(),
            taken: 0,
            size: 0,
            digest: None,
        }
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.request.has_body()
    }

    /// Whether it is known already that [`next`](Self::next) has nothing more.
    pub(crate) fn has_ended(&self) -> bool {
        !self.is_untouched() && self.body.is_none() && self.held.is_empty()
    }

    /// Restarts the `request_timeout`.
    pub(crate) fn progress(&self) {
        self.reply.progress();
    }

    /// The next 1 to [`CHUNK`] bytes. Small items that are ready together come as one piece.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if self.is_untouched() {
            self.body = self.request.take_body();
        }
        while self.held.len() < CHUNK
            && let Some(body) = &mut self.body
        {
            let item = match self.held.is_empty() {
                true => body.next().await,
                false => match StreamExt::next(body).now_or_never() {
                    Some(item) => item,
                    None => break,
                },
            };
            match item.map(|item| item.and_then(Item::into_bytes)) {
                Some(Ok(bytes)) if self.held.is_empty() => self.held = bytes,
                Some(Ok(bytes)) => self.held.extend(bytes),
                Some(Err(error)) => return Err(Fault::Body(error)),
                None => self.body = None,
            }
        }
        let piece = if self.held.len() - self.taken > CHUNK {
            self.taken += CHUNK;
            self.held[self.taken - CHUNK..self.taken].to_vec()
        } else {
            let mut rest = std::mem::take(&mut self.held);
            rest.drain(..std::mem::take(&mut self.taken));
            rest
        };
        self.size += piece.len() as u64;
        if let Some(digest) = &mut self.digest {
            digest.update(&piece);
        }
        self.progress();
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }
}
