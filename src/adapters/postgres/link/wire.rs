//! The stream that the driver is given. It lies inside TLS, tells the [`Session`] of each message,
//! and lets the [`Cleaner`] put its own among them.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame::{self, HEADER, Names, Splitter, split_message};
use super::session::{STARTUP, Session};
use super::socket::Stream;
use crate::adapter::Condition;
use crate::adapters::lock;
use crate::adapters::postgres::clean::Cleaner;

/// About the most that one write takes from the driver, and the most room that is kept for it.
const WRITE_SIZE: usize = 16 * 1024;

pub(super) struct Wire {
    /// `None` once the connection is being closed.
    pub(super) stream: Option<Stream>,
    pub(super) session: Session,
    /// `None` during the start-up, and behind a pooler that shares sessions.
    pub(super) cleaner: Option<Cleaner>,
    pub(super) names: Names,
    /// Whole messages that the socket has yet to take.
    pub(super) unsent: BytesMut,
    /// The session's count of executions when the socket last took anything.
    executions_written: u64,
    /// What the login has left, or was read while the cleaner expected answers, and has not been dealt out.
    unsorted: BytesMut,
    /// Follows what goes to the driver.
    incoming: Splitter,
    /// The driver holds each message whole in memory. A larger one than this ends the connection.
    pub(super) largest_message: usize,
    /// The size of the message that did so.
    pub(super) oversized: Option<usize>,
    /// The socket has not taken all that it was given.
    pub(super) backlog: bool,
    /// The driver has read all there is. If not, it waits for someone to take a result.
    caught_up: bool,
    /// How many more reads the present poll of the driver may make.
    pub(super) reads_left: usize,
}

fn open(stream: &mut Option<Stream>) -> io::Result<Pin<&mut Stream>> {
    let stream = stream.as_mut().map(Pin::new);
    stream.ok_or_else(|| io::ErrorKind::NotConnected.into())
}

impl Wire {
    pub(super) fn new(stream: Stream, session: Session, unread: BytesMut) -> Self {
        Self {
            stream: Some(stream),
            session,
            cleaner: None,
            names: Names::new(),
            unsent: BytesMut::new(),
            executions_written: 0,
            unsorted: unread,
            incoming: Splitter::default(),
            largest_message: usize::MAX,
            oversized: None,
            backlog: false,
            caught_up: true,
            reads_left: usize::MAX,
        }
    }

    pub(super) fn condition(&self) -> Condition {
        let usage = (self.cleaner.as_ref()).map_or(Condition::Clean, Cleaner::condition);
        match (self.session.condition(), usage) {
            (_, Condition::Broken) => Condition::Broken,
            (Condition::Clean, _) if self.backlog || !self.caught_up => Condition::Dirty,
            (Condition::Clean, usage) => usage,
            (condition, _) => condition,
        }
    }

    /// Whether a request may have reached the server since the session had this many executions.
    pub(super) fn has_sent_since(&self, executions: u64) -> bool {
        self.session.executions.min(self.executions_written) > executions
    }

    /// Notes bytes that go to the driver.
    fn pass(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.incoming.feed(bytes, |tag, head| {
            if let Some(cleaner) = &mut self.cleaner {
                cleaner.passed(&self.session, tag, head);
            }
            self.session.received(tag, head);
        });
        if self.incoming.size() > self.largest_message {
            self.oversized = Some(self.incoming.size());
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }

    /// Deals what is unsorted out to the cleaner and the driver, as far as that goes.
    fn sort(&mut self, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
        while !self.unsorted.is_empty() && buffer.remaining() > 0 {
            let mut length = self.unsorted.len().min(buffer.remaining());
            if let Some(cleaner) = self.cleaner.as_mut().filter(|one| one.expects_any()) {
                if self.incoming.is_between_messages() && cleaner.is_next(&self.session) {
                    let Some((whole, _)) = split_message(&self.unsorted) else {
                        break;
                    };
                    let (tag, body) = (whole[0], &whole[HEADER..]);
                    // The driver's requests are to learn why their connection ends.
                    if tag != b'E' || !frame::is_fatal(body) {
                        cleaner.incoming((tag, body), &mut self.session, &mut self.unsent)?;
                        self.unsorted.advance(whole.len());
                        continue;
                    }
                }
                length = length.min(self.incoming.missing());
            }
            let before = buffer.filled().len();
            buffer.put_slice(&self.unsorted[..length]);
            self.unsorted.advance(length);
            self.pass(&buffer.filled()[before..])?;
        }
        frame::release(&mut self.unsorted);
        Ok(())
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        self.caught_up = false;
        loop {
            self.sort(buffer)?;
            if buffer.filled().len() > before {
                return Poll::Ready(Ok(()));
            }
            if self.reads_left == 0 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.reads_left -= 1;
            let outcome = open(&mut self.stream)?.poll_read(cx, buffer);
            self.caught_up = outcome.is_pending();
            ready!(outcome)?;
            let read = &buffer.filled()[before..];
            if read.is_empty() || !self.cleaner.as_ref().is_some_and(Cleaner::expects_any) {
                return Poll::Ready(self.pass(read));
            }
            self.unsorted.extend_from_slice(read);
            buffer.set_filled(before);
        }
    }

    /// Takes some of the driver's messages, which it only ever offers whole.
    fn accept(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.session.requests() == 0 {
            // The login has sent the real one.
            self.session.sent(STARTUP, &[]);
            return Ok(bytes.len());
        }
        let mut taken = 0;
        while taken < bytes.len().min(WRITE_SIZE) {
            let (whole, _) = split_message(&bytes[taken..]).ok_or(io::ErrorKind::InvalidInput)?;
            let (tag, body) = (whole[0], &whole[HEADER..]);
            let write = |out: &mut BytesMut| self.names.put(out, tag, body);
            match &mut self.cleaner {
                Some(cleaner) => {
                    cleaner.outgoing((tag, body), &self.session, &mut self.unsent, write)
                }
                None => write(&mut self.unsent),
            }
            self.session.sent(tag, frame::head(whole));
            taken += whole.len();
        }
        Ok(taken)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let is_large = self.unsent.capacity() > WRITE_SIZE;
        while !self.unsent.is_empty() {
            self.backlog = true;
            match ready!(open(&mut self.stream)?.poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == self.unsent.len() && !is_large => self.unsent.clear(),
                written => self.unsent.advance(written),
            }
            self.executions_written = self.session.executions;
        }
        if is_large {
            frame::release(&mut self.unsent);
        }
        Poll::Ready(Ok(()))
    }
}

/// The driver's end of a [`Wire`].
pub(super) struct DriverEnd {
    pub(super) wire: Arc<Mutex<Wire>>,
}

impl AsyncRead for DriverEnd {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        lock(&self.wire).poll_read(cx, buffer)
    }
}

/// The driver flushes at every poll, which also sends what the cleaner has written meanwhile.
impl AsyncWrite for DriverEnd {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let wire = &mut *lock(&self.wire);
        ready!(wire.poll_send(cx))?;
        wire.backlog = true;
        Poll::Ready(wire.accept(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *lock(&self.wire);
        ready!(wire.poll_send(cx))?;
        let outcome = open(&mut wire.stream)?.poll_flush(cx);
        wire.backlog = outcome.is_pending();
        outcome
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *lock(&self.wire);
        ready!(wire.poll_send(cx))?;
        open(&mut wire.stream)?.poll_shutdown(cx)
    }
}
