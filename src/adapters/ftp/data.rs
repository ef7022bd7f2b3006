//! Data connections, which are always passive and always go to the control connection's host.
//!
//! The driver's own are not used: they lose a 552 that follows a failed write, and cannot be
//! brought back in step after being dropped half open.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use futures_util::future::{Either, select};
use rustls::ClientConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::control::{Control, Reply};
use crate::adapters::dial::Transport;
use crate::adapters::files::Fault;
use crate::adapters::tls;

pub(super) type Data = Box<dyn Transport>;

pub(super) struct Passive {
    server: SocketAddr,
    /// The control connection's, with its session: servers take that as proof of the same client.
    tls: Option<(ClientConfig, String)>,
    /// EPSV has not been refused.
    extended: bool,
}

impl Passive {
    pub(super) fn new(server: SocketAddr, tls: Option<(ClientConfig, String)>) -> Self {
        Self {
            server,
            tls,
            extended: true,
        }
    }

    pub(super) fn is_secured(&self) -> bool {
        self.tls.is_some()
    }

    /// Has the server listen. A host in its reply is ignored: it is wrong behind NAT, and could
    /// point anywhere.
    pub(super) async fn listen(&mut self, control: &mut Control) -> Result<SocketAddr, Fault> {
        let mut reply = control
            .ask(if self.extended { "EPSV" } else { "PASV" })
            .await?;
        if self.extended && reply.code >= 500 {
            self.extended = false;
            reply = control.ask("PASV").await?;
        }
        let reply = reply.accepted()?;
        let port = if self.extended {
            extended_port(reply.value())
        } else {
            classic_port(reply.value())
        };
        let mut address = self.server;
        address.set_port(
            port.ok_or_else(|| Fault::refused(format!("the server named no port: {reply}")))?,
        );
        Ok(address)
    }

    pub(super) async fn open(
        &mut self,
        control: &mut Control,
        command: &str,
    ) -> Result<Data, Fault> {
        let socket = connect(self.listen(control).await?).await?;
        self.begin(control, command, socket).await
    }

    pub(super) async fn begin(
        &self,
        control: &mut Control,
        command: &str,
        socket: TcpStream,
    ) -> Result<Data, Fault> {
        let socket = control.transfer(command, socket).await?;
        let Some((config, host)) = &self.tls else {
            return Ok(Box::new(socket));
        };
        match tls::handshake(config.clone(), host, socket).await {
            Ok(secured) => Ok(Box::new(secured)),
            Err(error) => {
                control.finish().await?.accepted()?;
                Err(Fault::down(format!("on the data connection, {error}")))
            }
        }
    }
}

pub(super) async fn connect(address: SocketAddr) -> Result<TcpStream, Fault> {
    let socket = TcpStream::connect(address).await;
    let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
    socket.map_err(|error| {
        Fault::down(format!(
            "no data connection to the passive port {address}: {error}"
        ))
    })
}

/// Ends a transfer to the server. Its refusal outranks the failed write that it has caused.
pub(super) async fn end_upload(
    control: &mut Control,
    mut data: Data,
    written: io::Result<()>,
) -> Result<(), Fault> {
    let written = written.and(data.shutdown().await);
    // Closing with unread bytes would reset the link, and they hold the next session ticket.
    let rest = async move { tokio::io::copy(&mut data, &mut tokio::io::sink()).await };
    let reply = match select(pin!(rest), pin!(control.finish())).await {
        Either::Left((_, reply)) => reply.await,
        Either::Right((reply, _)) => reply,
    };
    reply?.transferred()?;
    written.map_err(broken)
}

/// Ends a transfer from the server, with its reply and whether the data came to a proper end. Many
/// servers close without the notice that TLS asks for, which by itself is no failure.
pub(super) async fn end_download(
    control: &mut Control,
    mut data: Data,
    read: io::Result<()>,
) -> Result<(Reply, bool), Fault> {
    let _ = data.shutdown().await;
    drop(data);
    let reply = control.finish().await?.transferred()?;
    match read {
        Ok(()) => Ok((reply, true)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok((reply, false)),
        Err(error) => Err(broken(error)),
    }
}

fn broken(error: io::Error) -> Fault {
    Fault::down(format!("the data connection failed: {error}"))
}

/// From `(|||6446|)`, where any character may stand for the bar (RFC 2428).
fn extended_port(text: &str) -> Option<u16> {
    let (_, inside) = text.rsplit_once('(')?;
    inside.split(inside.chars().next()?).nth(3)?.parse().ok()
}

/// From six numbers with commas between them, with or without brackets (RFC 1123, 4.1.2.6).
fn classic_port(text: &str) -> Option<u16> {
    let text = text.replace(", ", ",");
    let mut runs = text.split(|c: char| !c.is_ascii_digit() && c != ',');
    runs.find_map(|run| match run.split(',').collect::<Vec<_>>()[..] {
        [_, _, _, _, high, low] => {
            Some(u16::from_be_bytes([high.parse().ok()?, low.parse().ok()?]))
        }
        _ => None,
    })
}
