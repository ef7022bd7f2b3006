//! A socket to a host, with or without TLS.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::tls::{self, Tls};
use crate::{Error, ErrorKind, Result};

/// An open socket.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Whether the runtime has seen bytes or a close arrive. It makes no system call. Only a read
    /// tells what the news is: it may be nothing, or TLS's own traffic.
    fn has_news(&self) -> bool;
}

impl Transport for TcpStream {
    fn has_news(&self) -> bool {
        self.try_io(Interest::READABLE, || Ok(())).is_ok()
    }
}

impl Transport for TlsStream<TcpStream> {
    fn has_news(&self) -> bool {
        let (socket, tls) = self.get_ref();
        socket.has_news() || !tls.wants_read()
    }
}

/// Connects with `TCP_NODELAY`. `host` is a name, or an IP address without brackets.
pub(crate) async fn tcp(host: &str, port: u16) -> Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await;
    let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
    socket.map_err(|error| unreachable(&format!("{host} port {port}"), error))
}

/// Awaits `socket`, and shakes hands with the server called `name` if there is `tls`. The files
/// of `tls` are read first, so a wrong one is reported even while the server is down.
pub(crate) async fn open(
    socket: impl Future<Output = Result<TcpStream>>,
    tls: Option<&Tls>,
    name: &str,
) -> Result<Box<dyn Transport>> {
    let Some(tls) = tls else {
        return Ok(Box::new(socket.await?));
    };
    let config = tls.client_config().await?;
    Ok(Box::new(tls::handshake(config, name, socket.await?).await?))
}

/// Ends our half and waits for the server to end its own. A server that goes on with a long reply
/// is cut off.
pub(crate) async fn close(mut transport: Box<dyn Transport>) {
    if transport.shutdown().await.is_ok() {
        let _ = tokio::io::copy(&mut transport.take(1 << 20), &mut tokio::io::sink()).await;
    }
}

pub(crate) fn unreachable(place: &str, error: io::Error) -> Error {
    Error::new(ErrorKind::Connection, format!("{place}: {error}")).with_source(error)
}
