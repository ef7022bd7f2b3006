//! The socket, shared with the driver. The driver takes no TLS configuration of ours, keeps neither
//! the greeting nor the size limit, and never gives its socket back.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use lettre::transport::smtp::client::AsyncTokioStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::adapters::dial::Transport;

#[derive(Clone)]
pub(super) struct Wire(Arc<Mutex<Shared>>);

struct Shared {
    transport: Box<dyn Transport>,
    /// Read before anything from the server.
    preface: &'static [u8],
    /// Written in place of the driver's first bytes.
    verb: &'static [u8],
    /// What has been read, until somebody takes it. The driver bounds each reply.
    heard: Option<Vec<u8>>,
}

impl Wire {
    pub(super) fn new(transport: Box<dyn Transport>, preface: &'static [u8]) -> Self {
        Self(Arc::new(Mutex::new(Shared {
            transport,
            preface,
            verb: b"",
            heard: Some(Vec::new()),
        })))
    }

    /// The driver begins with EHLO, and has no other way to begin.
    pub(super) fn with_helo(self) -> Self {
        self.shared().verb = b"HELO";
        self
    }

    /// All that has been read so far. Nothing more is kept.
    pub(super) fn take_heard(&self) -> String {
        String::from_utf8_lossy(&self.shared().heard.take().unwrap_or_default()).into_owned()
    }

    /// Whether the server has said something unasked, or closed. Either is the connection's end.
    pub(super) fn has_spoken(&self) -> bool {
        let transport = &mut self.shared().transport;
        let mut context = Context::from_waker(Waker::noop());
        transport.has_news()
            && (Pin::new(transport).poll_read(&mut context, &mut ReadBuf::new(&mut [0]))).is_ready()
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport for Wire {
    fn has_news(&self) -> bool {
        self.shared().transport.has_news()
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let shared = &mut *self.shared();
        if !shared.preface.is_empty() {
            return Pin::new(&mut shared.preface).poll_read(cx, buffer);
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut shared.transport).poll_read(cx, buffer))?;
        if let Some(heard) = &mut shared.heard {
            heard.extend(&buffer.filled()[before..]);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let shared = &mut *self.shared();
        let verb = shared.verb;
        if verb.is_empty() {
            return Pin::new(&mut shared.transport).poll_write(cx, bytes);
        }
        let mut line = bytes.to_vec();
        for (byte, ours) in line.iter_mut().zip(verb) {
            *byte = *ours;
        }
        let written = ready!(Pin::new(&mut shared.transport).poll_write(cx, &line))?;
        shared.verb = verb.get(written..).unwrap_or_default();
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared().transport).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.shared().transport).poll_shutdown(cx)
    }
}

impl AsyncTokioStream for Wire {
    /// The driver asks only when it makes the TLS connection itself.
    fn peer_addr(&self) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl fmt::Debug for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wire").finish_non_exhaustive()
    }
}
