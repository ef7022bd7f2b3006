//! Prepared statements behind a pooler that gives each transaction another server connection.
//!
//! The driver names every statement that it prepares, its own type look-ups included, and expects
//! the server to remember it. This stream remembers in the server's place: it sends each one as
//! the unnamed statement, again before every use, and keeps the extra answers from the driver.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Stream;
use super::wire::{HEADER, size};

/// The body of a Describe or Close of the unnamed statement.
const UNNAMED: &[u8] = b"S\0";

/// The driver would decode the rows by the old columns, so it gets this error first.
const CHANGED: &[u8] = b"SERROR\0VERROR\0C0A000\0\
    Mthe statement ran, but its result's columns have changed since it was prepared\0\0";

pub(super) struct Unnamer {
    stream: Stream,
    rewriter: Rewriter,
    /// What has come from each side and is not yet a whole message.
    from_driver: BytesMut,
    from_server: BytesMut,
    to_driver: BytesMut,
    to_server: BytesMut,
}

#[derive(Default)]
struct Rewriter {
    statements: HashMap<Bytes, Statement>,
    /// One for each request whose ReadyForQuery has not come, oldest first.
    unanswered: VecDeque<Request>,
    unsynced: Request,
    /// The next Sync takes the place of one that the server ignored during a copy.
    copied: bool,
}

struct Statement {
    /// The body of its Parse, after the name.
    definition: Bytes,
    columns: Vec<u8>,
}

#[derive(Default)]
enum Request {
    #[default]
    Plain,
    /// It prepares the statement of this name.
    Prepare(Bytes),
    /// It began with our own Parse and Describe, of a statement that had these columns.
    Replay(Vec<u8>),
}

impl Rewriter {
    fn outgoing(&mut self, tag: u8, body: Bytes, out: &mut BytesMut) {
        match tag {
            b'P' => {
                let (name, definition) = split_name(&body);
                put(out, b'P', &[b"\0", &definition]);
                if !name.is_empty() {
                    let columns = Vec::new();
                    let statement = Statement {
                        definition,
                        columns,
                    };
                    self.statements.insert(name.clone(), statement);
                    self.unsynced = Request::Prepare(name);
                }
                return;
            }
            b'B' => {
                let (portal, rest) = split_name(&body);
                let (name, arguments) = split_name(&rest);
                if let Some(statement) = self.statements.get(&name) {
                    put(out, b'P', &[b"\0", &statement.definition]);
                    put(out, b'D', &[UNNAMED]);
                    self.unsynced = Request::Replay(statement.columns.clone());
                    return put(out, b'B', &[&portal, b"\0\0", &arguments]);
                }
            }
            b'D' | b'C' if body.starts_with(b"S") => {
                if tag == b'C' {
                    self.statements.remove(&split_name(&body.slice(1..)).0);
                }
                return put(out, tag, &[UNNAMED]);
            }
            b'c' | b'f' => self.copied = true,
            b'S' if take(&mut self.copied) => {}
            b'S' | b'Q' => self.unanswered.push_back(take(&mut self.unsynced)),
            _ => {}
        }
        put(out, tag, &[&body]);
    }

    fn incoming(&mut self, tag: u8, body: Bytes, out: &mut BytesMut) {
        match (tag, self.unanswered.front_mut()) {
            (b'Z', _) => drop(self.unanswered.pop_front()),
            (b'T', Some(Request::Prepare(name))) => {
                if let Some(statement) = self.statements.get_mut(name) {
                    statement.columns = columns(body.clone());
                }
            }
            (b'E', Some(Request::Prepare(name))) => drop(self.statements.remove(name)),
            (b'1' | b't', Some(Request::Replay(_))) => return,
            (b'T' | b'n', Some(Request::Replay(known))) => {
                if *known != columns(body) {
                    put(out, b'E', &[CHANGED]);
                }
                return;
            }
            _ => {}
        }
        put(out, tag, &[&body]);
    }
}

/// The names and types in the body of a RowDescription, as bytes to compare.
fn columns(description: Bytes) -> Vec<u8> {
    let (mut rest, mut columns) = (description.slice(description.len().min(2)..), Vec::new());
    while let (name, facts) = split_name(&rest)
        && facts.len() >= 18
    {
        columns.extend([&name[..], b"\0", &facts[6..10]].concat());
        rest = facts.slice(18..);
    }
    columns
}

/// What stands before the first zero byte, and after it.
fn split_name(bytes: &Bytes) -> (Bytes, Bytes) {
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => (bytes.slice(..end), bytes.slice(end + 1..)),
        None => (bytes.clone(), Bytes::new()),
    }
}

fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    out.put_u8(tag);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum::<u32>() + 4);
    parts.iter().for_each(|part| out.put_slice(part));
}

/// Takes the first message out of `buffer`, if all of it is there.
fn next_message(buffer: &mut BytesMut) -> Option<(u8, Bytes)> {
    let size = size(buffer).filter(|size| *size <= buffer.len())?;
    let message = buffer.split_to(size).freeze();
    Some((message[0], message.slice(HEADER..)))
}

/// Gives the memory of an empty buffer back, so that an idle connection holds none.
fn release(buffer: &mut BytesMut) {
    if buffer.is_empty() {
        *buffer = BytesMut::new();
    }
}

impl Unnamer {
    /// Takes over a stream whose start-up is complete.
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            rewriter: Rewriter::default(),
            from_driver: BytesMut::new(),
            from_server: BytesMut::new(),
            to_driver: BytesMut::new(),
            to_server: BytesMut::new(),
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.to_server.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.to_server))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.to_server.advance(written),
            }
        }
        release(&mut self.to_server);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Unnamer {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.to_driver.is_empty() {
            // The driver's own buffer serves to read into.
            let before = buffer.filled().len();
            ready!(Pin::new(&mut this.stream).poll_read(cx, buffer))?;
            if buffer.filled().len() == before {
                break;
            }
            this.from_server.put_slice(&buffer.filled()[before..]);
            buffer.set_filled(before);
            while let Some((tag, body)) = next_message(&mut this.from_server) {
                this.rewriter.incoming(tag, body, &mut this.to_driver);
            }
            release(&mut this.from_server);
        }
        let length = this.to_driver.len().min(buffer.remaining());
        buffer.put_slice(&this.to_driver[..length]);
        this.to_driver.advance(length);
        release(&mut this.to_driver);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Unnamer {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.poll_send(cx))?;
        this.from_driver.put_slice(bytes);
        while let Some((tag, body)) = next_message(&mut this.from_driver) {
            this.rewriter.outgoing(tag, body, &mut this.to_server);
        }
        release(&mut this.from_driver);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
