//! The driver's login through the relay, which does TLS in its place.

use std::io;
use std::net::Ipv4Addr;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use mysql_async::consts::CapabilityFlags as Flags;
use mysql_async::{Conn, DriverError, OptsBuilder};
use tokio::io::{AsyncBufReadExt, BufStream};
use tokio::net::{TcpListener, UnixStream};

use super::packet::{ERROR, OK, Packet};
use super::{Relay, Stream};
use crate::Result;
use crate::adapter::BoxFuture;
use crate::adapters::local_socket::LocalSocket;
use crate::adapters::mysql::params::{Encryption, Endpoint, Params};
use crate::adapters::mysql::{failure, guard};
use crate::adapters::{bad_setting, tls};

/// The part of a client's first packet that asks for TLS, if it is sent alone.
const TLS_REQUEST: usize = 32;

/// The server's first packet, less what would make the two drivers' packets differ.
struct Greeting {
    packet: Packet,
    offered: Flags,
}

impl Greeting {
    fn new(mut packet: Packet) -> Option<Self> {
        let low = packet.body.iter().position(|byte| *byte == 0)? + 14;
        let [a, b, _, _, _, c, d, _, _, _, _, _, _, _, own @ ..] =
            packet.body.get_mut(low..low + 18)?
        else {
            return None;
        };
        let offered = Flags::from_bits_retain(u32::from_le_bytes([*a, *b, *c, *d]));
        let unwanted =
            Flags::CLIENT_SSL | Flags::CLIENT_LOCAL_FILES | Flags::CLIENT_QUERY_ATTRIBUTES;
        [*a, *b, *c, *d] = (offered - unwanted).bits().to_le_bytes();
        // MariaDB's own capabilities.
        own.fill(0);
        Some(Self { packet, offered })
    }
}

/// `is_guarded` says that the password may not go under a key that the other end supplies.
pub(crate) async fn connect(
    params: &Params,
    options: OptsBuilder,
    is_guarded: bool,
) -> Result<(Conn, Relay)> {
    let failed = |error: mysql_async::Error| failure::of_connect(params, error);
    let lost = |error: io::Error| failed(error.into());
    let (mut server, host): (Stream, _) = match &params.endpoint {
        Endpoint::Tcp(endpoint) => (Box::new(endpoint.connect().await?), Some(&endpoint.host)),
        Endpoint::Socket(path) => (
            Box::new(UnixStream::connect(path).await.map_err(lost)?),
            None,
        ),
    };
    let first = Packet::read(&mut server).await.map_err(lost)?;
    let greeting = match first.body.first() {
        // The driver reports it.
        Some(&ERROR) => Greeting {
            packet: first,
            offered: Flags::all() - Flags::CLIENT_SSL,
        },
        _ => match Greeting::new(first)
            .filter(|one| one.offered.contains(Flags::CLIENT_DEPRECATE_EOF))
        {
            Some(greeting) => greeting,
            None => {
                return Err(bad_setting(format!(
                    "{} is too old for `sqlx = true`, or is not MySQL",
                    params.endpoint
                )));
            }
        },
    };
    let is_refused = greeting.packet.body.first() == Some(&ERROR);
    let is_encrypted = match (
        params.encryption,
        greeting.offered.contains(Flags::CLIENT_SSL),
    ) {
        (Encryption::Always, false) if !is_refused => {
            return Err(failed(DriverError::NoClientSslFlagFromServer.into()));
        }
        (encryption, is_offered) => is_offered && encryption != Encryption::Never,
    };
    let name = (params.server_name.as_ref().or(host)).filter(|_| is_encrypted);
    // Over a Unix socket the driver sends the password as it is, as it would inside TLS.
    let (options, driver) = listen(options, is_encrypted || host.is_none())
        .await
        .map_err(lost)?;
    let login = Login {
        params,
        name,
        greeting,
        is_guarded: is_guarded && !is_encrypted,
    };
    let relayed = Box::pin(async {
        let driver = BufStream::new(driver.await.map_err(lost)?);
        login.run(driver, server).await
    });
    let (relay, conn) = match select(relayed, Conn::new(options)).await {
        Either::Left((relay, conn)) => (relay?, conn.await),
        Either::Right((conn, relay)) => {
            let conn = conn.map_err(failed)?;
            (relay.await?, Ok(conn))
        }
    };
    Ok((conn.map_err(failed)?, relay))
}

async fn listen(
    options: OptsBuilder,
    is_unix: bool,
) -> io::Result<(OptsBuilder, BoxFuture<'static, io::Result<Stream>>)> {
    if is_unix {
        let socket = LocalSocket::bind(LocalSocket::new_name())?;
        let options = options.socket(Some(socket.path.to_string_lossy()));
        return Ok((
            options,
            async { Ok(Box::new(socket.accept().await?) as _) }.boxed(),
        ));
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let accept = async move {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true).map(|()| Box::new(socket) as _)
    };
    Ok((
        (options.resolved_ips(Some([address.ip()]))).tcp_port(address.port()),
        accept.boxed(),
    ))
}

struct Login<'a> {
    params: &'a Params,
    /// The name that the server must prove, if TLS is used.
    name: Option<&'a String>,
    greeting: Greeting,
    is_guarded: bool,
}

impl Login<'_> {
    async fn run(self, mut driver: BufStream<Stream>, mut server: Stream) -> Result<Relay> {
        let lost = |error: io::Error| failure::of_connect(self.params, error.into());
        self.greeting.packet.send(&mut driver).await.map_err(lost)?;
        let mut hello = match self.greeting.packet.body.first() {
            Some(&ERROR) => return std::future::pending().await,
            _ => Packet::read(&mut driver).await.map_err(lost)?,
        };
        let mut wanted = Flags::CLIENT_IGNORE_SPACE;
        wanted.set(Flags::CLIENT_SSL, self.name.is_some());
        (hello.body.iter_mut().zip(wanted.bits().to_le_bytes()))
            .for_each(|(flags, more)| *flags |= more);
        // The request for TLS is one more packet in the server's count.
        let ahead = u8::from(self.name.is_some());
        if let Some(name) = self.name {
            let config = self.params.tls.client_config().await?;
            let body = hello.body.iter().take(TLS_REQUEST).copied().collect();
            let request = Packet {
                number: hello.number,
                body,
            };
            request.send(&mut server).await.map_err(lost)?;
            server = Box::new(tls::handshake(config, name, server).await?);
        }
        let (mut server, mut request) = (BufStream::new(server), Some(hello));
        loop {
            if let Some(mut packet) = request.take() {
                if self.is_guarded && packet.body == [guard::KEY_REQUEST] {
                    return Err(guard::refusal(&self.params.endpoint));
                }
                packet.number = packet.number.wrapping_add(ahead);
                packet.send(&mut server).await.map_err(lost)?;
            }
            let is_from_driver = tokio::select! {
                ready = driver.fill_buf() => ready.map(|_| true),
                ready = server.fill_buf() => ready.map(|_| false),
            };
            if is_from_driver.map_err(lost)? {
                request = Some(Packet::read(&mut driver).await.map_err(lost)?);
                continue;
            }
            let mut packet = Packet::read(&mut server).await.map_err(lost)?;
            packet.number = packet.number.wrapping_sub(ahead);
            packet.send(&mut driver).await.map_err(lost)?;
            if let Some(&(OK | ERROR)) = packet.body.first() {
                let Self {
                    greeting,
                    name,
                    is_guarded,
                    ..
                } = self;
                return Ok(Relay::start(
                    (driver, server),
                    greeting.packet,
                    name.is_some(),
                    is_guarded,
                ));
            }
        }
    }
}
