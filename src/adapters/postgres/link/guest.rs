//! A second driver on the same session. It speaks the protocol to a local socket, and its messages
//! pass through the [`Wire`] like any others, so resets, cancels and TLS are the adapter's.
//!
//! It has the session only while it is admitted. Otherwise its requests are answered here.

use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Link;
use super::frame::{HEADER, put, split_message};
use super::wire::Wire;
use crate::adapters::lock;
use crate::adapters::postgres::effect::begins_with;

/// The size of a read, and about the most that waits for a guest who does not read.
const CHUNK: usize = 32 * 1024;

/// How many chunks pass before the pump's other work gets a turn.
const CHUNKS_PER_TURN: usize = 16;

pub(super) struct Guest {
    socket: UnixStream,
    input: BytesMut,
    /// Whole messages.
    output: BytesMut,
    is_admitted: bool,
    /// Its requests whose ReadyForQuery has not come.
    unanswered: usize,
    /// It has sent a part of a request.
    in_request: bool,
    /// sqlx does not count the answer to a copy among those that it has yet to read.
    has_copied: bool,
    /// The last ReadyForQuery was that of a failed transaction.
    has_failed: bool,
}

impl Guest {
    pub(super) fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Moves what can be moved. After an error the connection is of no use.
    pub(super) fn turn(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> io::Result<()> {
        for _ in 0..CHUNKS_PER_TURN {
            let has_read = !wire.backlog && self.read(cx)?;
            self.take_requests(wire);
            let was_backlog = wire.backlog;
            let answers = self.take_answers(wire, cx);
            let has_written = self.write(cx)?;
            let goes_on = has_read || (answers? && has_written) || (was_backlog && !wire.backlog);
            if !goes_on {
                return Ok(());
            }
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        self.input.reserve(CHUNK / 8);
        match pin!(self.socket.read_buf(&mut self.input)).poll(cx)? {
            Poll::Ready(0) => Err(io::Error::other("sqlx has closed its connection")),
            read => Ok(read.is_ready()),
        }
    }

    fn take_requests(&mut self, wire: &mut Wire) {
        while let Some((whole, _)) = split_message(&self.input) {
            let (tag, body) = (whole[0], &whole[HEADER..]);
            let ends_request = matches!(tag, b'Q' | b'S');
            if self.is_admitted {
                wire.put_direct(&[(tag, body)]);
                self.unanswered += usize::from(ends_request);
                self.in_request = !ends_request && !matches!(tag, b'd' | b'c' | b'f');
                self.has_copied |=
                    tag == b'Q' && begins_with(&String::from_utf8_lossy(body), &["copy"]);
            } else if ends_request {
                put(
                    &mut self.output,
                    b'Z',
                    &[if body == b"BEGIN\0" { b"T" } else { b"I" }],
                );
            }
            self.input.advance(whole.len());
        }
        if self.input.is_empty() && self.input.try_reclaim(2 * CHUNK) {
            self.input = BytesMut::new();
        }
    }

    /// Says whether there may be more than it had room for.
    fn take_answers(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> io::Result<bool> {
        if !self.is_admitted || self.output.len() >= CHUNK {
            return Ok(self.is_admitted);
        }
        let take = |message: &[u8]| {
            self.unanswered = self
                .unanswered
                .saturating_sub(usize::from(message[0] == b'Z'));
            if message[0] == b'Z' {
                self.has_failed = message.ends_with(b"E");
            }
            self.has_copied |= matches!(message[0], b'G' | b'H' | b'W');
            self.output.extend_from_slice(message);
            (self.output.len() >= CHUNK).then_some(())
        };
        Ok(wire.poll_direct(cx, take)?.is_ready())
    }

    /// Says whether it has written it all.
    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        while !self.output.is_empty() {
            match Pin::new(&mut self.socket).poll_write(cx, &self.output)? {
                Poll::Ready(written) => self.output.advance(written),
                Poll::Pending => return Ok(false),
            }
        }
        if self.output.try_reclaim(CHUNK) {
            self.output = BytesMut::new();
        }
        Ok(true)
    }

    /// Passes on all that it has sent, of which the runtime may not know yet. Their answers are
    /// thrown away, and it is told that they are over.
    fn dismiss(&mut self, wire: &mut Wire) -> bool {
        let mut chunk = [0; 512];
        while let Ok(length @ 1..) = (&*SockRef::from(&self.socket)).read(&mut chunk) {
            self.input.extend_from_slice(&chunk[..length]);
        }
        self.take_requests(wire);
        for _ in 0..std::mem::take(&mut self.unanswered) {
            put(&mut self.output, b'Z', &[b"I"]);
        }
        self.is_admitted = false;
        self.input.is_empty() && !self.in_request && !self.has_copied
    }
}

impl Link {
    /// Answers the start-up of a driver that has connected to `socket`, and makes it the guest.
    pub(crate) async fn greet(&self, mut socket: UnixStream, version: &str) -> io::Result<()> {
        let length = socket.read_u32().await?.saturating_sub(4);
        tokio::io::copy(
            &mut (&mut socket).take(length.into()),
            &mut tokio::io::sink(),
        )
        .await?;
        let mut welcome = BytesMut::new();
        put(&mut welcome, b'R', &[&[0; 4]]);
        put(
            &mut welcome,
            b'S',
            &[b"server_version\0", version.as_bytes(), b"\0"],
        );
        put(&mut welcome, b'Z', &[b"I"]);
        socket.write_all(&welcome).await?;
        lock(&self.pump.wire).guest = Some(Box::new(Guest {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
            is_admitted: false,
            unanswered: 0,
            in_request: false,
            has_copied: false,
            has_failed: false,
        }));
        self.catch_up();
        Ok(())
    }

    /// Whether the session has another time zone than UTC, and another date style than ISO's, as it
    /// was given to its holder.
    pub(crate) fn has_foreign_dates(&self) -> [bool; 2] {
        let Wire {
            cleaner, session, ..
        } = &*lock(&self.pump.wire);
        let dates = cleaner
            .as_ref()
            .map_or(Some(&session.dates), |cleaner| cleaner.given_dates());
        dates.map_or([false; 2], |[zone, style, _]| {
            [!super::session::is_utc(zone), !style.starts_with(b"ISO")]
        })
    }

    pub(crate) fn has_failed_guest(&self) -> bool {
        (lock(&self.pump.wire).guest.as_ref()).is_some_and(|guest| guest.has_failed)
    }

    pub(crate) fn is_spent(&self) -> bool {
        lock(&self.pump.wire).is_spent
    }

    /// Fails while any request is under way.
    pub(crate) fn admit_guest(&self) -> bool {
        self.catch_up();
        let wire = &mut *lock(&self.pump.wire);
        let is_free = wire.guest.is_some() && wire.shut_driver_out();
        wire.guest
            .iter_mut()
            .for_each(|guest| guest.is_admitted = is_free);
        is_free
    }

    /// Gives the session back to the driver. It is of no more use unless the guest `is_sound`.
    pub(crate) fn dismiss_guest(&self, is_sound: bool) {
        {
            let wire = &mut *lock(&self.pump.wire);
            let mut guest = wire.guest.take();
            let is_whole = guest.as_mut().is_some_and(|guest| guest.dismiss(wire));
            (wire.guest, wire.is_driver_out) = (guest, false);
            // In a scope, the transaction goes on. The connection then closes at its return.
            wire.is_spent |= !(is_sound && is_whole);
        }
        self.catch_up();
    }
}
