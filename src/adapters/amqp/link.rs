//! Our socket under the driver.
//!
//! lapin reads and writes in a thread of its own. Giving it a socket that we have opened keeps
//! TLS as in the other adapters, lets us end that thread when the server has gone silent, and
//! shows us what lapin does not: the server's greeting, an exclusive queue, and how much has come.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, ConnectionProperties};
use tokio::io::ReadBuf;
use tokio::sync::oneshot;

use super::exclusive::Scanner;
use crate::adapters::dial::{self, Transport};

/// The most that is kept of the greeting. No frame may be larger before the sizes are agreed.
const GREETING: usize = 8192;

/// Our end. Dropping it closes the socket and ends the driver's thread.
pub(super) struct Link {
    shared: Arc<Shared>,
    released: oneshot::Receiver<Box<dyn Transport>>,
}

#[derive(Default)]
struct Shared {
    cut: AtomicBool,
    reader: AtomicWaker,
    greeting: OnceLock<Vec<u8>>,
    has_exclusive_queue: AtomicBool,
    /// How many bytes have been read since `limit` was set.
    read: AtomicUsize,
    /// The socket fails when `read` passes this, unless it is 0.
    limit: AtomicUsize,
    is_over_limit: AtomicBool,
}

impl Link {
    /// Has the driver log in over `transport`.
    pub(super) async fn open(
        transport: Box<dyn Transport>,
        uri: AMQPUri,
        properties: ConnectionProperties,
    ) -> (Self, lapin::Result<lapin::Connection>) {
        let (release, released) = oneshot::channel();
        let shared = Arc::<Shared>::default();
        let socket = Mutex::new(Some(Socket {
            open: Some((transport, release)),
            shared: shared.clone(),
            first_bytes: Some(Vec::new()),
            sent: Scanner::new(),
        }));
        let link = Self { shared, released };
        let connect = async move |_, _| {
            let socket = socket.lock().ok().and_then(|mut socket| socket.take());
            Ok(AsyncTcpStream::Plain(socket.ok_or_else(closed)?))
        };
        let runtime = Runtime::new(RuntimeParts::new(
            Tokio::current(),
            Timers(Tokio::current()),
        ));
        let client = lapin::Connection::connector(uri, runtime, connect, properties);
        (link, client.await)
    }

    /// The server's first frame, or the first bytes of whatever it sent in place of one.
    pub(super) fn greeting(&self) -> &[u8] {
        self.shared.greeting.get().map_or(&[], Vec::as_slice)
    }

    /// Whether an exclusive queue has been declared since the last call.
    pub(super) fn take_exclusive_queue(&self) -> bool {
        self.shared
            .has_exclusive_queue
            .swap(false, Ordering::SeqCst)
    }

    /// Has the connection fail if more than so many bytes come from now on. The driver keeps all
    /// that it reads, and cannot be made to wait.
    pub(super) fn limit_reads(&self, bytes: Option<usize>) {
        self.shared.read.store(0, Ordering::SeqCst);
        (self.shared.limit).store(bytes.unwrap_or(0), Ordering::SeqCst);
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.shared.is_over_limit.load(Ordering::SeqCst)
    }

    /// Waits for the driver to let go of the socket, and for the server to close it.
    pub(super) async fn closed(mut self) {
        if let Ok(transport) = (&mut self.released).await {
            dial::close(transport).await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.cut.store(true, Ordering::Release);
        self.shared.reader.wake();
    }
}

type Release = oneshot::Sender<Box<dyn Transport>>;

/// The driver's end.
struct Socket {
    open: Option<(Box<dyn Transport>, Release)>,
    shared: Arc<Shared>,
    /// Until they make up the greeting.
    first_bytes: Option<Vec<u8>>,
    sent: Scanner,
}

impl Socket {
    fn transport(&mut self) -> io::Result<Pin<&mut dyn Transport>> {
        match &mut self.open {
            Some((transport, _)) if !self.shared.cut.load(Ordering::Acquire) => {
                Ok(Pin::new(&mut **transport))
            }
            _ => Err(closed()),
        }
    }

    fn note(&mut self, bytes: &[u8]) {
        if let Some(first) = &mut self.first_bytes {
            first.extend(bytes);
        }
        let is_whole = |first: &mut Vec<u8>| match first[..] {
            [1, _, _, a, b, c, d, ..] => {
                first.len() - 7 > GREETING.min(u32::from_be_bytes([a, b, c, d]) as usize)
            }
            [] | [1, ..] => false,
            _ => true,
        };
        if let Some(first) = self.first_bytes.take_if(is_whole) {
            let _ = self.shared.greeting.set(first);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((transport, release)) = self.open.take() {
            let _ = release.send(transport);
        }
    }
}

impl futures_io::AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.shared.reader.register(cx.waker());
        let mut buffer = ReadBuf::new(bytes);
        ready!(self.transport()?.poll_read(cx, &mut buffer))?;
        self.note(buffer.filled());
        let (length, shared) = (buffer.filled().len(), &self.shared);
        let limit = shared.limit.load(Ordering::SeqCst);
        if limit > 0 && shared.read.fetch_add(length, Ordering::SeqCst) + length > limit {
            shared.is_over_limit.store(true, Ordering::SeqCst);
            return Poll::Ready(Err(io::Error::other(
                "the server has sent too much at once",
            )));
        }
        Poll::Ready(Ok(length))
    }
}

impl futures_io::AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.transport()?.poll_write(cx, bytes))?;
        if self.sent.scan(&bytes[..written]) {
            (self.shared.has_exclusive_queue).store(true, Ordering::SeqCst);
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport()?.poll_flush(cx)
    }

    /// Closing is left to the [`Link`], where it has a deadline.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the socket was closed")
}

/// Tokio's timers, and no way to open a socket. lapin takes the type of its socket from here.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, time: Duration) -> Self::Sleep {
        self.0.sleep(time)
    }

    fn interval(&self, time: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(time)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_io::AsyncRead + futures_io::AsyncWrite + Send + Unpin + 'static>
    {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
