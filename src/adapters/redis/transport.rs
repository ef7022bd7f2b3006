//! The socket: TCP, TLS or Unix.

use std::io;
use std::path::Path;

use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::params::Server;
use crate::adapters::tls;
use crate::{Error, ErrorKind, Result};

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Whether the runtime has seen bytes or a close arrive. It makes no system call.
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

#[cfg(unix)]
impl Transport for tokio::net::UnixStream {
    fn has_news(&self) -> bool {
        self.try_io(Interest::READABLE, || Ok(())).is_ok()
    }
}

pub(super) async fn open(server: &Server) -> Result<Box<dyn Transport>> {
    match server {
        Server::Unix(path) => unix(path).await,
        Server::Tcp {
            host,
            port,
            tls,
            tuning,
        } => {
            let socket = async {
                let socket = tcp(host, *port, &tuning.0).await;
                socket.map_err(|error| unreachable(&format!("{host} port {port}"), error))
            };
            let Some(secured) = tls else {
                return Ok(Box::new(socket.await?));
            };
            let config = secured.tls.client_config().await?;
            let stream = tls::handshake(config, &secured.name, socket.await?).await?;
            Ok(Box::new(stream))
        }
    }
}

async fn tcp(host: &str, port: u16, settings: &TcpSettings) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    if let Some(keepalive) = settings.keepalive() {
        SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    if let Some(timeout) = settings.user_timeout() {
        SockRef::from(&socket).set_tcp_user_timeout(Some(timeout))?;
    }
    Ok(socket)
}

#[cfg(unix)]
async fn unix(path: &Path) -> Result<Box<dyn Transport>> {
    match tokio::net::UnixStream::connect(path).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => Err(unreachable(&path.display().to_string(), error)),
    }
}

#[cfg(not(unix))]
async fn unix(_: &Path) -> Result<Box<dyn Transport>> {
    Err(super::error::bad_setting("this system has no Unix sockets"))
}

fn unreachable(place: &str, error: io::Error) -> Error {
    Error::new(ErrorKind::Connection, format!("{place}: {error}")).with_source(error)
}
