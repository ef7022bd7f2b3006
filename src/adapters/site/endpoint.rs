//! A server's name, and where its socket is opened.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use tokio::net::TcpStream;
use url::Host;

use super::options::{Options, option};
use crate::adapter::ParameterKind::{Integer, Text};
use crate::adapter::{Parameter, Place, Role, Server};
use crate::adapters::bad_setting;
use crate::{Error, ErrorKind, Result};

pub(crate) const USER: Parameter = Parameter::new("user", Place::User, Text);
pub(crate) const PASSWORD: Parameter = Parameter::new("password", Place::Password, Text).secret();
pub(crate) const PORT: Parameter =
    Parameter::new("port", Place::Port, Integer).about("The server's port.");
pub(crate) const HOST: Parameter =
    Parameter::new("host", Place::Host, Text).about("The server's name or address.");
pub(crate) const CONNECT_TO: Parameter = option("connect_to", Text).role(Role::Redirects).about(
    "The IP address and port of a tunnel to the server, which must still prove the URL's name.",
);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    /// A name in lower case, or an IP address at its shortest and without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tunnel: Option<SocketAddr>,
}

impl Endpoint {
    /// Names a folder there, which may lie in the user's home.
    #[cfg(any(feature = "ftp", feature = "sftp"))]
    pub(crate) fn location(&self, login: &super::Login, root: &str) -> String {
        format!("{}@{}:{}/{root}", login.with(None).0, self.host, self.port)
    }

    pub(crate) fn new(host: &str, port: Option<u16>, options: &mut Options) -> Result<Self> {
        Ok(Self {
            host: canonical_host(host)?,
            port: port.ok_or_else(|| bad_setting("the URL needs a port from 1 to 65535"))?,
            tunnel: (options.text(CONNECT_TO.name)?.as_deref().map(tunnel)).transpose()?,
        })
    }

    /// `host` is [canonical](canonical_host) already.
    pub(crate) fn direct(host: String, port: u16) -> Self {
        let tunnel = None;
        Self { host, port, tunnel }
    }

    /// For [`Adapter::servers`](crate::Adapter::servers).
    pub(crate) fn servers(&self) -> Vec<Server> {
        vec![match self.tunnel {
            Some(tunnel) => Server::Tcp(tunnel.ip().to_string(), tunnel.port()),
            None => Server::Tcp(self.host.clone(), self.port),
        }]
    }

    /// Connects with `TCP_NODELAY`.
    pub(crate) async fn connect(&self) -> Result<TcpStream> {
        let socket = match self.tunnel {
            Some(tunnel) => TcpStream::connect(tunnel).await,
            None => TcpStream::connect((&*self.host, self.port)).await,
        };
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        socket.map_err(|error| self.unreachable(error))
    }

    pub(crate) fn unreachable(&self, error: std::io::Error) -> Error {
        Error::new(ErrorKind::Connection, format!("{self}: {error}")).with_source(error)
    }
}

/// One spelling for each host: names in lower-case ASCII, addresses at their shortest.
pub(crate) fn canonical_host(text: &str) -> Result<String> {
    let address = text.parse::<Ipv6Addr>().map(Host::Ipv6);
    match address.or_else(|_| Host::parse(text)) {
        Ok(Host::Ipv6(address)) => Ok(address.to_string()),
        Ok(host) => Ok(host.to_string()),
        Err(error) => Err(bad_setting(format!("the host is malformed: {error}"))),
    }
}

/// The value of [`CONNECT_TO`].
fn tunnel(text: &str) -> Result<SocketAddr> {
    text.parse().map_err(|_| {
        bad_setting("`connect_to` must be an IP address and a port, as in 127.0.0.1:9000")
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.host, self.port)?;
        (self.tunnel).map_or(Ok(()), |tunnel| write!(f, ", through {tunnel}"))
    }
}
