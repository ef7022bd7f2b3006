//! Our socket under the driver.
//!
//! lapin reads and writes in a thread of its own. Giving it a socket that we have opened keeps
//! TLS as in the other adapters, lets us end that thread when the server has gone silent, and
//! shows us the server's greeting, which lapin does not keep.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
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
        Poll::Ready(Ok(buffer.filled().len()))
    }
}

impl futures_io::AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.transport()?.poll_write(cx, bytes)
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
