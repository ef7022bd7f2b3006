//! The stream that the driver is given. It lies inside TLS, tells the [`Session`] of each message,
//! and lets the [`Cleaner`] and a [`Direct`](super::Direct) put their own among them.

use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::frame::{self, HEADER, Names, Splitter, split_message, split_name};
#[cfg(feature = "sqlx-postgres")]
use super::guest::Guest;
use super::notifications::Notifications;
use super::session::{STARTUP, Session};
use super::socket::Stream;
use crate::adapter::Condition;
use crate::adapters::lock;
use crate::adapters::postgres::clean::Cleaner;

/// About the most that one write takes from the driver, and the most room that is kept for it.
const WRITE_SIZE: usize = 16 * 1024;

/// The least room for a direct read, and the most that is kept for the next.
pub(super) const READ_SIZE: usize = 4 * 1024;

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
    /// What the login has left, or was read while others than the driver expected answers.
    pub(super) unsorted: BytesMut,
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
    /// A [`Direct`](super::Direct) has the stream. Its end polls the driver, which needs no waker.
    pub(super) is_driver_out: bool,
    /// The driver is not to see answers to requests before this one.
    pub(super) direct_until: u64,
    /// The statement in the driver's last Bind.
    pub(super) last_bound: Vec<u8>,
    /// Empty, and kept for its room.
    pub(super) scratch: Vec<u8>,
    pub(super) notifications: Notifications,
    #[cfg(feature = "cli")]
    pub(super) relayed: super::relay::Relayed,
    #[cfg(feature = "sqlx-postgres")]
    pub(super) guest: Option<Box<Guest>>,
    /// The guest has lost its place among the answers, so the connection closes at its return.
    #[cfg(feature = "sqlx-postgres")]
    pub(super) is_spent: bool,
}

pub(super) fn open(stream: &mut Option<Stream>) -> io::Result<Pin<&mut Stream>> {
    let stream = stream.as_mut().map(Pin::new);
    stream.ok_or_else(|| io::ErrorKind::NotConnected.into())
}

/// Notes a message from the server that is not the cleaner's.
pub(super) fn note(cleaner: &mut Option<Cleaner>, session: &mut Session, tag: u8, head: &[u8]) {
    if let Some(cleaner) = cleaner {
        cleaner.passed(session, tag, head);
    }
    session.received(tag, head);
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
            is_driver_out: false,
            direct_until: 0,
            last_bound: Vec::new(),
            scratch: Vec::new(),
            notifications: Notifications::default(),
            #[cfg(feature = "cli")]
            relayed: Default::default(),
            #[cfg(feature = "sqlx-postgres")]
            guest: None,
            #[cfg(feature = "sqlx-postgres")]
            is_spent: false,
        }
    }

    pub(super) fn condition(&self) -> Condition {
        #[cfg(feature = "sqlx-postgres")]
        if self.is_spent || self.guest.as_ref().is_some_and(|guest| guest.is_admitted()) {
            return Condition::Broken;
        }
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

    /// Tells those who wait on the connection that it has ended.
    pub(super) fn end(&mut self) {
        self.notifications.wake();
        #[cfg(feature = "sqlx-postgres")]
        drop(self.guest.take());
    }

    /// Notes bytes that go to the driver.
    fn pass(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (cleaner, session) = (&mut self.cleaner, &mut self.session);
        (self.incoming).feed(bytes, |tag, head| note(cleaner, session, tag, head));
        if self.incoming.size() > self.largest_message {
            self.oversized = Some(self.incoming.size());
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }

    /// Gives the cleaner the messages that are its own, and says whether the next is another's.
    pub(super) fn serve_cleaner(&mut self) -> io::Result<bool> {
        while let Some(cleaner) = &mut self.cleaner
            && self.incoming.is_between_messages()
            && cleaner.is_next(&self.session)
        {
            let Some((whole, _)) = split_message(&self.unsorted) else {
                return Ok(false);
            };
            let (tag, body) = (whole[0], &whole[HEADER..]);
            // The callers' requests are to learn why their connection ends.
            if tag == b'E' && frame::is_fatal(body) {
                break;
            }
            cleaner.incoming((tag, body), &mut self.session, &mut self.unsent)?;
            self.unsorted.advance(whole.len());
        }
        Ok(true)
    }

    /// Whether some of what is to come is not for the driver.
    fn must_sort(&self) -> bool {
        self.session.answered < self.direct_until
            || self.cleaner.as_ref().is_some_and(Cleaner::expects_any)
    }

    /// Deals what is unsorted out to the cleaner and the driver, as far as that goes.
    fn sort(&mut self, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
        while buffer.remaining() > 0 && self.serve_cleaner()? && !self.unsorted.is_empty() {
            let mut length = self.unsorted.len().min(buffer.remaining());
            if self.must_sort() {
                length = length.min(self.incoming.missing());
            }
            let before = buffer.filled().len();
            let is_abandoned = self.session.answered < self.direct_until;
            buffer.put_slice(&self.unsorted[..length]);
            self.unsorted.advance(length);
            self.pass(&buffer.filled()[before..])?;
            if is_abandoned {
                buffer.set_filled(before);
            }
        }
        if self.unsorted.try_reclaim(2 * READ_SIZE) {
            frame::release(&mut self.unsorted);
        }
        Ok(())
    }

    /// Succeeds if the driver has nothing under way.
    pub(super) fn shut_driver_out(&mut self) -> bool {
        self.is_driver_out = self.session.requests() == self.session.answered
            && !self.session.broken
            && !self.backlog
            && self.incoming.is_between_messages();
        self.is_driver_out
    }

    /// Queues the messages of one request that is not the driver's.
    pub(super) fn put_direct(&mut self, messages: &[(u8, &[u8])]) {
        messages.iter().for_each(|(tag, body)| self.put(*tag, body));
        self.direct_until = self.session.requests();
    }

    /// Sends what is queued, and gives `take` the server's messages until it has what it wants.
    pub(super) fn poll_direct<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut take: impl FnMut(&[u8]) -> Option<T>,
    ) -> Poll<io::Result<T>> {
        let mut room = READ_SIZE / 2;
        loop {
            while self.serve_cleaner()?
                && let Some((whole, _)) = split_message(&self.unsorted)
            {
                note(
                    &mut self.cleaner,
                    &mut self.session,
                    whole[0],
                    frame::head(whole),
                );
                let taken = take(whole);
                self.unsorted.advance(whole.len());
                if let Some(taken) = taken {
                    return Poll::Ready(Ok(taken));
                }
            }
            // Half a message is the sign of a long reply.
            if let Some(size) = frame::size(&self.unsorted) {
                if size > self.largest_message {
                    self.oversized = Some(size);
                    return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                }
                room = WRITE_SIZE;
            }
            if !self.unsorted.try_reclaim(room) {
                self.unsorted.reserve(room.max(READ_SIZE));
            }
            // The read comes first, or a quick answer would wake the driver's task and not this.
            let stream = open(&mut self.stream)?.get_mut();
            let read = pin!(stream.read_buf(&mut self.unsorted)).poll(cx);
            match (read, self.poll_flush(cx)) {
                (Poll::Ready(Ok(0)), _) => Err(io::ErrorKind::UnexpectedEof.into()),
                (Poll::Ready(read), _) => read.map(drop),
                (Poll::Pending, Poll::Ready(Err(error))) => Err(error),
                (Poll::Pending, _) => return Poll::Pending,
            }?;
        }
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Either of these ends with a poll of the driver.
        if self.is_driver_out
            || (self.notifications.is_full() && self.session.requests() == self.session.answered)
        {
            return Poll::Pending;
        }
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
            if read.is_empty() || !self.must_sort() {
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
            if tag == b'B' {
                split_name(split_name(body).1)
                    .0
                    .clone_into(&mut self.last_bound);
            }
            self.put(tag, body);
            taken += whole.len();
        }
        Ok(taken)
    }

    pub(super) fn put(&mut self, tag: u8, body: &[u8]) {
        let write = |out: &mut BytesMut| match self.session.is_relayed {
            true => frame::put(out, tag, &[body]),
            false => self.names.put(out, tag, body),
        };
        match &mut self.cleaner {
            Some(cleaner) => cleaner.outgoing((tag, body), &self.session, &mut self.unsent, write),
            None => write(&mut self.unsent),
        }
        self.session.sent(tag, &body[..body.len().min(frame::HEAD)]);
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        let outcome = open(&mut self.stream)?.poll_flush(cx);
        self.backlog = outcome.is_pending();
        outcome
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
        if wire.is_driver_out {
            return Poll::Pending;
        }
        ready!(wire.poll_send(cx))?;
        wire.backlog = true;
        Poll::Ready(wire.accept(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *lock(&self.wire);
        match wire.is_driver_out {
            true => Poll::Pending,
            false => wire.poll_flush(cx),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *lock(&self.wire);
        ready!(wire.poll_send(cx))?;
        open(&mut wire.stream)?.poll_shutdown(cx)
    }
}
