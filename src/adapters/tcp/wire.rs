//! Frames out and in, on the caller's own task. All progress is kept here and none in a future,
//! so a future that is dropped leaves a wire that knows it is out of step.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;

use super::framing::Framing;
use crate::adapter::Condition;
use crate::adapters::dial::{self, Output, Transport, Watcher};
use crate::adapters::tls;
use crate::{Error, ErrorKind, Result};

/// What the input buffer keeps between requests.
const SMALL: usize = 4 * 1024;

/// How often to look whether the server's system has acknowledged our close.
const WHILE_CLOSING: Duration = Duration::from_millis(2);

const UNASKED: &str = "the server sent something that nobody asked for";

pub(super) struct Wire {
    pub(super) transport: Box<dyn Transport>,
    pub(super) framing: Framing,
    input: BytesMut,
    searched: usize,
    output: Output,
    /// How many frames the server has yet to send.
    owed: usize,
    /// Why it can carry nothing more.
    fault: Option<Error>,
    /// Bytes have come while no frame was owed.
    pub(super) has_surplus: bool,
}

impl Wire {
    pub(super) fn new(transport: Box<dyn Transport>, framing: Framing) -> Self {
        Self {
            transport,
            framing,
            input: BytesMut::new(),
            searched: 0,
            output: Output::default(),
            owed: 0,
            fault: None,
            has_surplus: false,
        }
    }

    pub(super) fn condition(&mut self) -> Condition {
        let is_busy = self.owed > 0 || !self.output.bytes.is_empty();
        if !is_busy && self.fault.is_none() && (!self.input.is_empty() || self.transport.has_news())
        {
            self.read_news();
        }
        match self.fault {
            Some(_) => Condition::Broken,
            None if is_busy => Condition::Dirty,
            None => Condition::Clean,
        }
    }

    #[cold]
    fn read_news(&mut self) {
        let read = unconstrained(poll_fn(|cx| self.poll_read(cx))).now_or_never();
        if !self.input.is_empty() {
            self.note_surplus();
        } else if let Some(Err(error)) = read {
            self.fault = Some(failure("", error));
        }
    }

    fn note_surplus(&mut self) {
        self.has_surplus = true;
        self.break_off(UNASKED);
    }

    /// Fails unless the next frame to arrive can only be the answer to the next one sent.
    pub(super) fn ensure_idle(&mut self) -> Result<()> {
        if self.condition() == Condition::Dirty {
            self.break_off("an earlier request on the connection is unfinished");
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub(super) fn break_off(&mut self, cause: &str) {
        (self.fault).get_or_insert_with(|| Error::new(ErrorKind::Connection, cause));
    }

    /// Adds whole frames to what is to be sent, and has that many `replies` expected.
    pub(super) fn queue(&mut self, frames: &mut Vec<u8>, replies: usize) {
        self.output.bytes.append(frames);
        self.owed += replies;
    }

    /// Like [`queue`](Self::queue), for one message.
    pub(super) fn queue_one(&mut self, message: &[u8], replies: usize) -> Result<()> {
        self.framing.encode(message, &mut self.output.bytes)?;
        self.owed += replies;
        Ok(())
    }

    /// Sends what is queued. What arrives meanwhile is dropped, or a server that waits for us to
    /// read would wait for ever.
    pub(super) async fn flush(&mut self, watcher: Watcher<'_>) -> Result<()> {
        let flushed = poll_fn(|cx| {
            while self.poll_write(cx, watcher)?.is_pending() {
                ready!(self.poll_read(cx))?;
                self.input.clear();
                self.searched = 0;
                self.note_surplus();
            }
            Poll::Ready(Ok(()))
        });
        flushed.await.map_err(|error| self.lost(error))
    }

    /// Ends our half of the connection, and waits for the server to end its own. A system resets a
    /// connection that its program closes with bytes unread, so a clean end shows that all are read.
    pub(super) async fn confirm_by_closing(&mut self) -> Result<()> {
        self.break_off("the connection was closed to confirm a put");
        self.close_both_halves().await.map_err(|error| {
            if tls::refusal(&error).is_some() {
                return failure("", error);
            }
            let message = format!(
                "the server did not read all that was sent ({error}), so the outcome is unknown"
            );
            Error::new(ErrorKind::OutcomeUnknown, message).with_source(error)
        })
    }

    async fn close_both_halves(&mut self) -> io::Result<()> {
        self.transport.shutdown().await?;
        loop {
            self.input.clear();
            match poll_fn(|cx| self.poll_read(cx)).await {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
        }
        let Some(socket) = self.transport.socket() else {
            return Ok(());
        };
        // The server's close may have crossed our bytes, and the reset then comes after it.
        while socket.peer_addr().is_ok() {
            tokio::time::sleep(WHILE_CLOSING).await;
        }
        socket.take_error()?.map_or(Ok(()), Err)
    }

    /// Sends what is queued, and reads the next frame.
    pub(super) async fn receive(&mut self, watcher: Watcher<'_>) -> Result<Vec<u8>> {
        self.fault.clone().map_or(Ok(()), Err)?;
        self.owed = self.owed.max(1);
        let message = poll_fn(|cx| self.poll_receive(cx, watcher)).await?;
        self.owed -= 1;
        if self.input.is_empty() && message.len() > SMALL {
            self.input = BytesMut::new();
        }
        Ok(message)
    }

    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        watcher: Watcher<'_>,
    ) -> Poll<Result<Vec<u8>>> {
        loop {
            let written = self.poll_write(cx, watcher);
            // The last reply is not taken while some of the request is left.
            if self.owed > 1 || written.is_ready() {
                let decoded = self.framing.decode(&mut self.input, &mut self.searched);
                let decoded = decoded.inspect_err(|_| self.break_off("a reply was too large"));
                if let Some(message) = decoded? {
                    return Poll::Ready(Ok(message));
                }
            } else if self.input.len() > self.framing.largest + SMALL {
                return Poll::Pending;
            }
            // After a failed write there may still be the server's reason to read.
            match (written, self.poll_read(cx)) {
                (_, Poll::Ready(Err(error))) | (Poll::Ready(Err(error)), Poll::Pending) => {
                    return Poll::Ready(Err(self.lost(error)));
                }
                (_, Poll::Pending) => return Poll::Pending,
                (_, Poll::Ready(Ok(()))) => watcher.inspect(|watcher| watcher.progress()),
            };
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, watcher: Watcher<'_>) -> Poll<io::Result<()>> {
        self.output.poll_send(cx, &mut self.transport, watcher)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.reserve(SMALL);
        let closed = "the server closed it";
        dial::poll_receive(cx, &mut self.transport, &mut self.input, closed)
    }

    /// Nothing says that a message is harmless, so one that may have arrived has an unknown outcome.
    fn lost(&mut self, error: io::Error) -> Error {
        self.break_off("the connection has already failed");
        let remark = match self.input.is_empty() {
            true => "",
            false => " in the middle of a reply (is the framing right?)",
        };
        let failure = failure(remark, error);
        if failure.kind() != ErrorKind::Connection {
            return failure;
        }
        let message = format!("{failure}; the outcome is unknown");
        Error::new(ErrorKind::OutcomeUnknown, message).caused_by(failure)
    }
}

fn failure(remark: &str, error: io::Error) -> Error {
    let lost = format!("the connection failed: {error}{remark}");
    match tls::refusal(&error) {
        Some(kind) => Error::new(kind, format!("the TLS handshake failed: {error}")),
        None => Error::new(ErrorKind::Connection, lost),
    }
    .with_source(error)
}
