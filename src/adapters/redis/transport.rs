//! The socket: TCP, TLS or Unix.

use std::io;
use std::path::Path;

use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::SockRef;
use tokio::net::TcpStream;

use super::params::{Params, Server};
use crate::adapters::dial::{self, Transport};
use crate::{Error, ErrorKind, Result};

#[cfg(unix)]
impl Transport for tokio::net::UnixStream {
    fn has_news(&self) -> bool {
        self.try_io(tokio::io::Interest::READABLE, || Ok(()))
            .is_ok()
    }
}

pub(super) async fn open(params: &Params) -> Result<Box<dyn Transport>> {
    let (endpoint, tuning) = match &params.server {
        Server::Unix(path) => return unix(path).await,
        Server::Tcp(endpoint, tuning) => (endpoint, tuning),
        Server::Watched(_) => unreachable!("its sentinels name an address first"),
    };
    let socket = async {
        let socket = endpoint.connect().await?;
        let tuned = tune(&socket, &tuning.0).map(|()| socket);
        tuned.map_err(|error| endpoint.unreachable(error))
    };
    match &params.tls {
        Some((tls, name)) => dial::open(socket, Some(tls), name).await,
        None => Ok(Box::new(socket.await?)),
    }
}

fn tune(socket: &TcpStream, settings: &TcpSettings) -> io::Result<()> {
    if let Some(keepalive) = settings.keepalive() {
        SockRef::from(socket).set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    if let Some(timeout) = settings.user_timeout() {
        SockRef::from(socket).set_tcp_user_timeout(Some(timeout))?;
    }
    Ok(())
}

#[cfg(unix)]
async fn unix(path: &Path) -> Result<Box<dyn Transport>> {
    match tokio::net::UnixStream::connect(path).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => {
            let message = format!("{}: {error}", path.display());
            Err(Error::new(ErrorKind::Connection, message).with_source(error))
        }
    }
}

#[cfg(not(unix))]
async fn unix(_: &Path) -> Result<Box<dyn Transport>> {
    let cause = "this system has no Unix sockets";
    Err(Error::new(ErrorKind::Settings, cause))
}
