//! Prepared statements behind a pooler that gives each transaction another server connection.
//!
//! The driver names every statement that it prepares, its own type look-ups included, and expects
//! the server to remember it. This stream remembers in the server's place: it sends each one as
//! the unnamed statement, again before every use, and keeps the extra answers from the driver.

#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod rewriter;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use self::rewriter::Rewriter;
use super::frame::{next_message, release};
use super::socket::Stream;

/// About the most bytes of requests that wait here for an earlier answer.
const MOST_HELD: usize = 64 * 1024;

pub(super) struct Unnamer {
    stream: Stream,
    rewriter: Rewriter,
    /// What has come from each side and is not yet rewritten.
    from_driver: BytesMut,
    from_server: BytesMut,
}

impl Unnamer {
    /// Takes over a stream whose start-up is complete.
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            rewriter: Rewriter::default(),
            from_driver: BytesMut::new(),
            from_server: BytesMut::new(),
        }
    }

    /// Whether the driver's next message waits for an answer. It needs no waker of its own: the
    /// driver flushes after every read.
    fn is_holding(&self) -> bool {
        (self.from_driver.first()).is_some_and(|&tag| !self.rewriter.admits(tag))
    }

    /// Sends all that may go now.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let answered = self.rewriter.to_driver.len();
        while !self.is_holding()
            && let Some((tag, body)) = next_message(&mut self.from_driver)
        {
            self.rewriter.outgoing(tag, body);
        }
        release(&mut self.from_driver);
        if self.rewriter.to_driver.len() > answered {
            cx.waker().wake_by_ref();
        }
        let to_server = &mut self.rewriter.to_server;
        while !to_server.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, to_server))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => to_server.advance(written),
            }
        }
        release(to_server);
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
        while this.rewriter.to_driver.is_empty() {
            // The driver's own buffer serves to read into.
            let before = buffer.filled().len();
            ready!(Pin::new(&mut this.stream).poll_read(cx, buffer))?;
            if buffer.filled().len() == before {
                break;
            }
            this.from_server.put_slice(&buffer.filled()[before..]);
            buffer.set_filled(before);
            while let Some((tag, body)) = next_message(&mut this.from_server) {
                this.rewriter.incoming(tag, body);
            }
            release(&mut this.from_server);
        }
        let length = this.rewriter.to_driver.len().min(buffer.remaining());
        buffer.put_slice(&this.rewriter.to_driver[..length]);
        this.rewriter.to_driver.advance(length);
        release(&mut this.rewriter.to_driver);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Unnamer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        if self.is_holding() && self.from_driver.len() >= MOST_HELD {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            return Poll::Pending;
        }
        self.from_driver.put_slice(bytes);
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
