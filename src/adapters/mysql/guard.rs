//! Keeps the password from a server on another machine that has not proven who it is.
//!
//! In a full `caching_sha2_password` login without TLS, the driver asks the other end for an RSA key
//! and sends the password under that, so whoever answers can read it. The driver has no switch for
//! this and takes no stream of ours. So such a link passes through a task that ends it at the
//! request for the key, in the first login or a later one.

use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;

use futures_util::future::{Either, select};
use mysql_async::{Conn, OptsBuilder};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, copy_buf};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::Result;
use crate::adapters::bad_setting;
use crate::adapters::site::Endpoint;

/// A packet of this length goes on in the next.
const FULL_PACKET: u32 = 0xff_ffff;

/// The whole of the packet that asks for the key.
pub(super) const KEY_REQUEST: u8 = 2;

const BUFFER: usize = 32 * 1024;

/// The outer error is ours, and the inner the driver's.
pub(super) async fn connect(
    endpoint: &Endpoint,
    options: OptsBuilder,
) -> Result<mysql_async::Result<Conn>> {
    let failed = |error| endpoint.unreachable(error);
    let server = endpoint.connect().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
    let listener = listener.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    let options = (options.resolved_ips(Some([address.ip()]))).tcp_port(address.port());
    let (driver, login) = match select(Box::pin(listener.accept()), Conn::new(options)).await {
        Either::Left((accepted, login)) => (accepted.map_err(failed)?.0, login),
        Either::Right((opened, _)) => return Ok(opened),
    };
    drop(listener);
    driver.set_nodelay(true).map_err(failed)?;
    let (refuse, mut refused) = oneshot::channel();
    tokio::spawn(forward(driver, server, refuse));
    let opened = login.await;
    match refused.try_recv() {
        Ok(()) => Err(refusal(endpoint)),
        Err(_) => Ok(opened),
    }
}

pub(super) fn refusal(server: &impl std::fmt::Display) -> crate::Error {
    bad_setting(format!(
        "{server} offers no TLS and asks for the password itself, which anyone in its place could \
         read; give the server a certificate, or allow this with `ssl-mode=DISABLED`"
    ))
}

/// Lasts until either side closes.
async fn forward(mut driver: TcpStream, mut server: TcpStream, refuse: oneshot::Sender<()>) {
    let ((from_driver, mut to_driver), (from_server, to_server)) = (driver.split(), server.split());
    let mut from_server = BufReader::with_capacity(BUFFER, from_server);
    let requests = pin!(until_key_request(from_driver, to_server));
    let replies = pin!(copy_buf(&mut from_server, &mut to_driver));
    if let Either::Left((Ok(()), _)) = select(requests, replies).await {
        let _ = refuse.send(());
    }
}

/// Goes by the driver's packets, since a server could frame its own so as to mislead.
async fn until_key_request(from: ReadHalf<'_>, to: WriteHalf<'_>) -> io::Result<()> {
    let mut from = BufReader::with_capacity(BUFFER, from);
    let (mut to, mut continues) = (BufWriter::with_capacity(BUFFER, to), false);
    loop {
        let header = from.read_u32_le().await?;
        let (length, is_command) = (header & FULL_PACKET, header >> 24 == 0);
        if length == 1
            && !is_command
            && !continues
            && from.fill_buf().await?.first() == Some(&KEY_REQUEST)
        {
            return Ok(());
        }
        continues = length == FULL_PACKET;
        to.write_u32_le(header).await?;
        copy_buf(&mut (&mut from).take(length.into()), &mut to).await?;
    }
}
