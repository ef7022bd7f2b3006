//! Get and put.

use std::borrow::Cow;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Connection, Tcp};
use crate::adapter::{BoxFuture, Get, Put, ReplyWriter};
use crate::adapters::text::{Piece, bad_request, fill};
use crate::{Body, BoxError, Error, ErrorKind, Item, Message, Request, Result};

/// A put holds its frames back until they have this many bytes, or until the first of them has
/// waited this long. So a small body is sent whole or not at all, and a slow one still flows.
const BATCH: (usize, Duration) = (64 * 1024, Duration::from_millis(500));

/// How many bytes of memory the replies to one put may take.
const REPLIES: usize = 16 << 20;

/// The metadata that has a put succeed only once the server has read it.
pub(super) const CONFIRM: &str = "confirm";

impl Get<Connection> for Tcp {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            if !request.metadata().is_empty() {
                return Err(bad_request("a get of the type `tcp` takes no metadata").into());
            }
            let message = message(request)?;
            let is_first = connection.begin_turn();
            let answer = connection.exchange(&message, Some(reply)).await?;
            connection.confirm_replies(is_first)?;
            reply.send(Message::new(answer)).await;
            Ok(())
        })
    }
}

impl Put<Connection> for Tcp {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let confirms = confirms(request)?;
            connection.wire.ensure_idle()?;
            let is_first = connection.begin_turn();
            let mut put = Sending {
                connection,
                reply,
                frames: Vec::new(),
                held: 0,
                sent: 0,
                kept: 0,
                dropped: 0,
            };
            let outcome = put.run(request).await;
            outcome.map_err(|error| put.explain(error))?;
            if connection.puts_are_answered() {
                connection.confirm_replies(is_first)?;
            } else if confirms {
                connection.wire.confirm_by_closing().await?;
            }
            Ok(())
        })
    }
}

fn confirms(request: &Request) -> Result<bool> {
    let mut confirms = false;
    for (name, value) in request.metadata() {
        if !name.eq_ignore_ascii_case(CONFIRM) {
            return Err(bad_request(
                "the type `tcp` takes no metadata but `confirm`",
            ));
        }
        confirms = (value.to_ascii_lowercase().parse())
            .map_err(|_| bad_request("`confirm` must be true or false"))?;
    }
    Ok(confirms)
}

/// Without arguments the text stands as it is, so JSON needs no escaping.
fn message(request: &Request) -> Result<Cow<'_, [u8]>> {
    if !request.key_columns().is_empty() {
        return Err(bad_request("the type `tcp` takes no key"));
    }
    if request.arguments().is_empty() {
        return Ok(request.what().as_bytes().into());
    }
    let mut message = Vec::new();
    fill(request.what(), request.arguments(), |piece| {
        message.extend_from_slice(match piece {
            Piece::Literal(text) => text.as_bytes(),
            Piece::Argument(bytes) => bytes,
        });
        Ok(())
    })?;
    Ok(message.into())
}

struct Sending<'a> {
    connection: &'a mut Connection,
    reply: &'a ReplyWriter,
    /// The frames that are held back, and their number.
    frames: Vec<u8>,
    held: usize,
    sent: usize,
    /// The memory that the replies take, and how many found no room.
    kept: usize,
    dropped: usize,
}

impl Sending<'_> {
    async fn run(&mut self, request: &mut Request) -> Result<()> {
        let first = message(request)?;
        if !first.is_empty() || !request.has_body() {
            self.hold(&first)?;
        }
        if let Some(body) = request.take_body() {
            self.read(body).await?;
        }
        self.send().await?;
        if self.dropped > 0 {
            (self.reply).set_meta("replies_dropped", self.dropped.to_string());
        }
        Ok(())
    }

    /// A run of bytes is one message, since the places where it is cut mean nothing.
    async fn read(&mut self, mut body: Body) -> Result<()> {
        let (most, patience) = BATCH;
        let (mut bytes, mut due) = (None::<Vec<u8>>, None);
        loop {
            let next = match due {
                Some(due) => timeout_at(due, body.next()).await.ok(),
                None => Some(body.next().await),
            };
            let is_late = next.is_none();
            match next.map(Option::transpose).transpose()? {
                None => {}
                Some(Some(Item::Bytes(piece))) => {
                    let bytes = bytes.get_or_insert_default();
                    bytes.extend(piece);
                    let framing = &self.connection.wire.framing;
                    framing.check_size(framing.unterminated(bytes).len())?;
                }
                Some(item) => {
                    if let Some(bytes) = bytes.take() {
                        self.hold_body(&bytes)?;
                    }
                    match item {
                        Some(Item::Record(record)) => self.hold(record.to_json()?.as_bytes())?,
                        Some(message) => self.hold_body(&message.into_bytes()?)?,
                        None => return Ok(()),
                    }
                    due.get_or_insert_with(|| Instant::now() + patience);
                }
            }
            if is_late || self.frames.len() >= most {
                self.send().await?;
                due = None;
            }
        }
    }

    fn hold_body(&mut self, body: &[u8]) -> Result<()> {
        self.hold(self.connection.wire.framing.unterminated(body))
    }

    fn hold(&mut self, message: &[u8]) -> Result<()> {
        let framed = (self.connection.wire.framing).encode(message, &mut self.frames);
        framed.map_err(|error| match self.sent + self.held {
            0 => error,
            before => bad_request(format!("message {}: {error}", before + 1)),
        })?;
        self.held += 1;
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        let (count, watcher) = (std::mem::take(&mut self.held), Some(self.reply));
        if count == 0 {
            return Ok(());
        }
        if self.connection.puts_are_answered() {
            self.connection.wire.ensure_idle()?;
            self.connection.wire.queue(&mut self.frames, count);
            for _ in 0..count {
                let answer = self.connection.wire.receive(watcher).await?;
                self.keep(answer).await;
                self.sent += 1;
            }
        } else {
            self.connection.wire.queue(&mut self.frames, 0);
            self.connection.flush_one_way(watcher).await?;
            self.sent += count;
        }
        Ok(())
    }

    /// Stopping halfway through the body would do more harm than to drop the later replies.
    async fn keep(&mut self, answer: Vec<u8>) {
        let has_room = self.kept < REPLIES;
        if has_room {
            self.kept += size_of::<Item>() + answer.len();
            self.reply.send(Message::new(answer)).await;
        }
        self.dropped += usize::from(!has_room);
    }

    /// What has been sent cannot be taken back.
    fn explain(&self, error: Error) -> Error {
        let kind = match error.kind() {
            _ if self.sent == 0 => return error,
            ErrorKind::Connection => ErrorKind::OutcomeUnknown,
            kind => kind,
        };
        let message = format!("{error}; messages already sent: {}", self.sent);
        (Error::new(kind, message).caused_by(error)).with_retry_safe(false)
    }
}
