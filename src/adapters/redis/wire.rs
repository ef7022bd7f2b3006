//! Commands out and tokens in, on the caller's own task.
//!
//! All progress is kept here and none in a future, so a future may be dropped at any await: the
//! next command first reads past what is left of the earlier replies.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_util::FutureExt;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;

use super::line::Line;
use super::resp::{Decoder, Token};
use super::tree;
use crate::adapter::Condition;
use crate::adapters::dial::{self, Output, Transport, Watcher};

/// What the input buffer keeps between commands, and the size of a first read.
const SMALL: usize = 4 * 1024;

/// The size that reads grow to during a long reply.
const LARGE: usize = 64 * 1024;

pub(super) struct Wire {
    pub(super) transport: Box<dyn Transport>,
    decoder: Decoder,
    input: BytesMut,
    read_size: usize,
    output: Output,
    broken: bool,
    has_hung_up: bool,
    /// For whoever follows its server's role: the sentinels' watch, or a cluster's monitor.
    pub(super) line: Option<Arc<Line>>,
    /// For the deadline of a lease.
    pub(super) holder: Option<Arc<Line>>,
}

impl Wire {
    pub(super) fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            decoder: Decoder::default(),
            input: BytesMut::new(),
            read_size: SMALL,
            output: Output::default(),
            broken: false,
            has_hung_up: false,
            line: None,
            holder: None,
        }
    }

    /// Queues a command, which goes out while replies are awaited.
    pub(super) fn queue(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.output.bytes);
        self.decoder.expect_reply();
    }

    /// Runs a command of the adapter's own.
    pub(super) async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        self.queue(command);
        self.skip_to_last(1).await?;
        let reply: redis::Value = tree::read(self).await?;
        Ok(T::from_redis_value(reply.extract_error()?)?)
    }

    /// For a subscription, whose values answer no command.
    pub(super) fn expect_more(&mut self) {
        if self.is_settled() {
            self.decoder.expect_reply();
        }
    }

    /// Sends what is queued, as far as that goes now. A failure shows at the next read.
    pub(super) fn send(&mut self, cx: &mut Context<'_>) {
        if self.usable().is_ok() {
            let _ = self.poll_write(cx, None);
        }
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.line.as_ref().is_some_and(|line| line.is_retired())
    }

    #[inline]
    fn cause_of_cut(&self) -> Option<&'static str> {
        self.line
            .iter()
            .chain(&self.holder)
            .find_map(|line| line.cause_of_cut())
    }

    /// Waits for the server to close its end, unless that is no longer the pool's server.
    pub(super) async fn close(self) {
        match &self.line {
            Some(line) if line.is_retired() => {}
            Some(line) => tokio::select! {
                () = dial::close(self.transport) => {}
                _ = line.until_cut() => {}
            },
            None => dial::close(self.transport).await,
        }
    }

    /// Whether some of the last command has not left, so that the server cannot have run it.
    pub(super) fn has_unsent(&self) -> bool {
        self.output.has_unsent()
    }

    /// How many bytes have ever been queued.
    pub(super) fn queued(&self) -> u64 {
        let (written, unsent) = self.output.progress();
        written + unsent as u64
    }

    /// How many of those may have reached the server.
    pub(super) fn written(&self) -> u64 {
        self.output.progress().0
    }

    /// How many values are still to come, as far as is known. Each reply has at least one.
    pub(super) fn owed(&self) -> u64 {
        self.decoder.owed()
    }

    /// Whether every command has had its whole reply.
    pub(super) fn is_settled(&self) -> bool {
        self.decoder.owed() == 0
    }

    #[inline]
    pub(super) fn condition(&mut self) -> Condition {
        if self.is_settled() && (!self.input.is_empty() || self.transport.has_news()) {
            self.read_news();
        }
        match (
            self.broken || self.cause_of_cut().is_some(),
            self.is_settled(),
        ) {
            (true, _) => Condition::Broken,
            (false, false) => Condition::Dirty,
            // The server answers half a command only to say that it is closing.
            (false, true) if self.has_unsent() => Condition::Broken,
            (false, true) => Condition::Clean,
        }
    }

    /// Pushes are dropped. Anything else that comes unasked, a close included, breaks the wire.
    #[cold]
    fn read_news(&mut self) {
        let read = unconstrained(poll_fn(|cx| self.poll_read(cx))).now_or_never();
        self.broken |= matches!(read, Some(Err(_)));
        self.broken |= self.decoder.next(&mut self.input).is_err();
    }

    pub(super) fn mark_broken(&mut self) {
        self.broken = true;
    }

    /// Ends our half without waiting, which has the server give up a blocked command.
    #[cold]
    pub(super) fn hang_up(&mut self) {
        self.has_hung_up = true;
        // What cannot be sent at once is left to the close.
        let _ = unconstrained(self.transport.shutdown()).now_or_never();
    }

    /// Sends what is queued, and waits for no reply.
    pub(super) async fn flush(&mut self) -> io::Result<()> {
        self.usable()?;
        let flushed = poll_fn(|cx| self.poll_write(cx, None)).await;
        flushed.inspect_err(|_| self.broken = true)
    }

    /// Drops all that is owed to earlier callers, up to the replies to the last `commands`.
    pub(super) async fn skip_to_last(&mut self, commands: usize) -> io::Result<()> {
        while self.decoder.owed() > commands as u64 {
            self.token(None).await?;
        }
        Ok(())
    }

    pub(super) async fn token(&mut self, watcher: Watcher<'_>) -> io::Result<Token> {
        self.usable()?;
        let token = poll_fn(|cx| self.poll_token(cx, watcher)).await;
        self.shrink();
        token.inspect_err(|_| self.broken = true)
    }

    /// As [`token`](Self::token), for many replies in a row: it keeps its room.
    #[inline]
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Token>> {
        self.usable()?;
        Poll::Ready(ready!(self.poll_token(cx, None)).inspect_err(|_| self.broken = true))
    }

    /// Gives back the room of long replies, once there is none to read.
    pub(super) fn shrink(&mut self) {
        if self.is_settled() && self.read_size > SMALL && self.input.is_empty() {
            (self.input, self.read_size) = (BytesMut::new(), SMALL);
        }
    }

    fn usable(&self) -> io::Result<()> {
        let cause = match (self.broken, self.has_hung_up) {
            (false, false) => match self.cause_of_cut() {
                None => return Ok(()),
                Some(cause) => cause,
            },
            (true, _) => "the connection has already failed",
            (false, true) => "the connection was closed to end an abandoned blocking command",
        };
        Err(io::Error::new(io::ErrorKind::NotConnected, cause))
    }

    /// Reads while it writes, or a server that waits for us to read would wait for ever.
    fn poll_token(
        &mut self,
        cx: &mut Context<'_>,
        watcher: Watcher<'_>,
    ) -> Poll<io::Result<Token>> {
        loop {
            if let Some(token) = self.decoder.next(&mut self.input)? {
                return Poll::Ready(Ok(token));
            }
            // After a failed write there may still be the server's reason to read.
            match (self.poll_write(cx, watcher), self.poll_read(cx)) {
                (_, Poll::Ready(read)) => read?,
                (Poll::Ready(Err(error)), Poll::Pending) => return Poll::Ready(Err(error)),
                (_, Poll::Pending) => {
                    let mut lines = self.line.iter().chain(&self.holder);
                    return match lines.any(|line| line.poll_cut(cx).is_ready()) {
                        true => {
                            Poll::Ready(self.usable().and(Err(io::ErrorKind::NotConnected.into())))
                        }
                        false => Poll::Pending,
                    };
                }
            }
            self.line.iter().for_each(|line| line.note_answer());
            if let Some(watcher) = watcher {
                watcher.progress();
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, watcher: Watcher<'_>) -> Poll<io::Result<()>> {
        self.output.poll_send(cx, &mut self.transport, watcher)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.reserve(self.read_size);
        let closed = "the server closed the connection";
        let read = dial::poll_receive(cx, &mut self.transport, &mut self.input, closed);
        ready!(read)?;
        if self.input.len() >= SMALL {
            self.read_size = LARGE;
        }
        Poll::Ready(Ok(()))
    }
}
