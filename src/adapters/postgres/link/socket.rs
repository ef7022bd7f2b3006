//! Reaching one address of a server, and agreeing on TLS with it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};

use super::Link;
use super::binding::server_end_point;
use crate::adapters::bad_setting;
use crate::adapters::postgres::distance::Distance;
use crate::adapters::postgres::params::{Host, Params, Tcp};
use crate::adapters::tls::{self, Tls, Verify};
use crate::{Error, ErrorKind, Result, adapter};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub(crate) type Stream = Box<dyn Duplex>;

/// A stream that is ready for the start-up message or a cancel request.
pub(crate) struct Socket {
    pub(super) stream: Stream,
    pub(crate) encrypted: bool,
    /// What ties a SCRAM exchange to this TLS session.
    pub(super) binding: Option<Vec<u8>>,
    /// What the login has read and left for the driver.
    pub(super) unread: BytesMut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encryption {
    Off,
    IfOffered,
    Required,
}

/// All that it takes to reach one address, which a cancel request must reach again.
#[derive(Clone)]
pub(crate) struct Route {
    place: Endpoint,
    /// That of the server itself, also through a tunnel.
    pub(crate) distance: Distance,
    /// The name that the certificate must have.
    name: String,
    tcp: Tcp,
    tls: Tls,
    direct: bool,
    sni: bool,
}

#[derive(Clone)]
enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Endpoint {
    fn distance(&self) -> Distance {
        match self {
            Self::Tcp(address) => Distance::of(address.ip()),
            Self::Unix(_) => Distance::ThisMachine,
        }
    }
}

impl Route {
    /// One for each address of `host`.
    pub(crate) async fn to(host: &Host<'_>, params: &Params) -> Result<Vec<Self>> {
        let Host { name, port, .. } = *host;
        let places = match host.address {
            Some(address) => Ok(vec![Endpoint::Tcp((address, port).into())]),
            None if name.starts_with('/') => {
                let socket = Path::new(name).join(format!(".s.PGSQL.{port}"));
                Ok(vec![Endpoint::Unix(socket)])
            }
            None => {
                (lookup_host((name, port)).await).map(|found| found.map(Endpoint::Tcp).collect())
            }
        };
        let places = match host.tunnel {
            None => {
                let places = places.map_err(lost)?.into_iter();
                places.map(|one| (one.distance(), one)).collect()
            }
            Some(tunnel) => {
                // A name that only the tunnel's far end knows could be anywhere.
                let beyond = places.iter().flatten().map(Endpoint::distance).max();
                let (beyond, tunnel) = (beyond.unwrap_or(Distance::Public), Endpoint::Tcp(tunnel));
                vec![(beyond.max(tunnel.distance()), tunnel)]
            }
        };
        let name = match host.address {
            Some(address) if name.is_empty() || name.starts_with('/') => address.to_string(),
            _ => name.to_owned(),
        };
        let (_, tls) = params.security()?;
        let route = |(distance, place)| Self {
            place,
            distance,
            name: name.clone(),
            tcp: params.tcp,
            tls: tls.clone(),
            direct: params.direct_tls,
            sni: params.sni,
        };
        Ok(places.into_iter().map(route).collect())
    }

    /// A server offers no TLS on its Unix socket.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self.place, Endpoint::Unix(_))
    }

    /// Whether it is known who reads what is sent over `socket`.
    pub(crate) fn is_trusted(&self, socket: &Socket) -> bool {
        let encryption = Tls::encryption(socket.encrypted.then_some(&self.tls));
        self.distance == Distance::ThisMachine || encryption == adapter::Encryption::Verified
    }

    async fn dial(&self) -> Result<Stream> {
        match &self.place {
            Endpoint::Tcp(address) => {
                let stream = TcpStream::connect(address).await.map_err(lost)?;
                tune(&stream, self.tcp).map_err(lost)?;
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Endpoint::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                Ok(Box::new(stream.map_err(lost)?))
            }
            #[cfg(not(unix))]
            Endpoint::Unix(_) => Err(bad_setting("this system has no Unix sockets")),
        }
    }

    pub(crate) async fn open(&self, encryption: Encryption) -> Result<Socket> {
        let mut stream = self.dial().await?;
        let encrypted =
            encryption != Encryption::Off && (self.direct || offers_tls(&mut stream).await?);
        if !encrypted {
            return match encryption {
                Encryption::Required => Err(bad_setting(
                    "the server offers no TLS, which `sslmode` requires",
                )),
                _ => Ok(Socket {
                    stream,
                    encrypted,
                    binding: None,
                    unread: BytesMut::new(),
                }),
            };
        }
        let mut config = self.tls.client_config().await?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sni;
        // A name that is not checked need not be one that a certificate can have.
        let unfit = rustls::pki_types::ServerName::try_from(&*self.name).is_err();
        let name = match &self.place {
            Endpoint::Tcp(address) if unfit && self.tls.verify != Verify::ChainAndName => {
                &address.ip().to_string()
            }
            _ => &self.name,
        };
        let stream = tls::handshake(config, name, stream).await?;
        let (_, session) = stream.get_ref();
        // Nothing else has shown that the password is about to go to PostgreSQL.
        if self.direct && session.alpn_protocol().is_none() {
            return Err(bad_setting(
                "the server did not agree to the protocol `postgresql` in the TLS handshake \
                 (ALPN), which `sslnegotiation=direct` requires",
            ));
        }
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        Ok(Socket {
            binding: certificate.and_then(|certificate| server_end_point(certificate)),
            stream: Box::new(stream),
            encrypted,
            unread: BytesMut::new(),
        })
    }
}

impl Link {
    pub(crate) fn encryption(&self) -> adapter::Encryption {
        let backend = &self.canceller.backend;
        Tls::encryption((backend.encryption != Encryption::Off).then_some(&backend.route.tls))
    }
}

/// Reads the one byte of the answer and no more, so nothing unencrypted passes for encrypted.
async fn offers_tls(stream: &mut Stream) -> Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await.map_err(lost)?;
    let fault = match stream.read_u8().await {
        Ok(b'S') => return Ok(true),
        Ok(b'N') => return Ok(false),
        Ok(b'E') => "the server could not start a session",
        Ok(_) => "what answers there is not PostgreSQL",
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            "the server closed the connection"
        }
        Err(error) => return Err(lost(error)),
    };
    Err(Error::new(ErrorKind::Connection, fault))
}

fn tune(stream: &TcpStream, tcp: Tcp) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(tcp.user_timeout)?;
    if tcp.no_keepalives {
        return Ok(());
    }
    let mut keepalive = TcpKeepalive::new();
    if let Some(idle) = tcp.idle {
        keepalive = keepalive.with_time(idle);
    }
    #[cfg(not(any(target_os = "openbsd", target_os = "solaris")))]
    {
        if let Some(interval) = tcp.interval {
            keepalive = keepalive.with_interval(interval);
        }
        if let Some(count) = tcp.count {
            keepalive = keepalive.with_retries(count);
        }
    }
    socket.set_tcp_keepalive(&keepalive)
}

pub(crate) fn lost(error: io::Error) -> Error {
    Error::from_source(ErrorKind::Connection, error)
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Endpoint::Unix(path) => path.display().fmt(f),
            Endpoint::Tcp(address) if self.name.parse() == Ok(address.ip()) => address.fmt(f),
            Endpoint::Tcp(address) => write!(f, "{} ({address})", self.name),
        }
    }
}
