//! Acknowledging a queue's messages only once their reply has left for the client.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Reply;

/// The replies that one connection has been given whole, and has not flushed yet. If it ends
/// first, they are dropped, which gives their messages back.
#[derive(Clone, Default)]
pub(super) struct Unflushed(Arc<Mutex<Vec<Reply>>>);

impl Unflushed {
    pub(super) fn add(&self, reply: Reply) {
        if reply.awaits_acknowledgement() {
            self.replies().push(reply);
        }
    }

    fn replies(&self) -> MutexGuard<'_, Vec<Reply>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A client's stream. HTTP flushes it when it has written all that it has buffered.
pub(super) struct Acknowledging<S> {
    pub(super) stream: S,
    pub(super) unflushed: Unflushed,
}

impl<S: AsyncRead + Unpin> AsyncRead for Acknowledging<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Acknowledging<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        for reply in self.unflushed.replies().drain(..) {
            tokio::spawn(async {
                if let Err(error) = reply.acknowledge().await {
                    tollgate_actors::log!(warn, %error, "messages that were sent may come again");
                }
            });
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
