//! Where a server is and how to connect to it, in libpq's terms.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config as driver;

use super::environment::UsualFiles;
use super::link::login::Methods;
use crate::Result;
use crate::adapter::Server;
use crate::adapters::bad_setting;
use crate::adapters::tls::{Identity, Tls, Verify};

pub(super) const DEFAULT_PORT: u16 = 5432;

/// Where packages and a build from source put the server's socket.
pub(super) const DEFAULT_HOSTS: &[&str] = match cfg!(unix) {
    true => &["/var/run/postgresql", "/tmp"],
    false => &["localhost"],
};

/// The parameters of a PostgreSQL URL, for
/// [`Resource::from_params`](crate::Resource::from_params).
///
/// They convert from the driver's [`Config`]. Its `SslMode::Require` becomes `verify-full`,
/// since that is what the driver's usual TLS connectors do with it, and its default, `Prefer`,
/// leaves `sslmode` unset. The `PG*` variables and libpq's files do not count for them.
///
/// ```
/// use tollgate::Resource;
/// use tollgate::postgres::{Params, Postgres, tokio_postgres::Config};
///
/// let config: Config = "host=db.internal user=app sslmode=require".parse()?;
/// let params = Params::from(config).with("sslrootcert", "/etc/orders/ca.pem")?;
/// let orders = Resource::from_params::<Postgres>(params);
/// # Ok::<(), tollgate::BoxError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    /// An empty one stands for the default.
    pub(super) hosts: Vec<String>,
    pub(super) addresses: Vec<Option<IpAddr>>,
    pub(super) ports: Vec<u16>,
    /// Where the connects to each host go in its place.
    pub(super) tunnels: Vec<SocketAddr>,
    pub(super) user: Option<String>,
    pub(super) password: Option<Vec<u8>>,
    pub(super) passfile: Option<PathBuf>,
    pub(super) methods: Methods,
    pub(super) dbname: Option<String>,
    pub(super) options: Option<String>,
    pub(super) application_name: Option<String>,
    /// `None` leaves it to the server's address.
    pub(super) sslmode: Option<SslMode>,
    pub(super) sslrootcert: Option<PathBuf>,
    /// `sslrootcert=system`.
    pub(super) system_roots: bool,
    pub(super) sslcert: Option<PathBuf>,
    pub(super) sslkey: Option<PathBuf>,
    /// `sslcertmode=disable`.
    pub(super) withholds_certificate: bool,
    pub(super) usual: UsualFiles,
    pub(super) direct_tls: bool,
    pub(super) sni: bool,
    pub(super) channel_binding: Binding,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) tcp: Tcp,
    pub(super) wanted: Wanted,
    pub(super) shuffle: bool,
    /// `None` leaves it to what the server turns out to be.
    pub(super) pooler: Option<Pooling>,
    pub(super) statement_cache: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Binding {
    Disable,
    Prefer,
    Require,
}

/// For how long a server's session belongs to one connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pooling {
    Session,
    Transaction,
}

/// The `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// `None` leaves the system's default.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tcp {
    pub(super) no_keepalives: bool,
    pub(super) idle: Option<Duration>,
    pub(super) interval: Option<Duration>,
    pub(super) count: Option<u32>,
    pub(super) user_timeout: Option<Duration>,
}

/// One of the servers to try.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    /// A name, an IP address or the folder of a Unix socket. Empty only beside an `address`.
    pub(super) name: &'a str,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
    pub(super) tunnel: Option<SocketAddr>,
}

impl Host<'_> {
    pub(super) fn server(self) -> Server {
        match (self.tunnel, self.address) {
            (Some(tunnel), _) => Server::Tcp(tunnel.ip().to_string(), tunnel.port()),
            (None, Some(address)) => Server::Tcp(address.to_string(), self.port),
            (None, None) if self.name.starts_with('/') => Server::Socket,
            (None, None) => Server::Tcp(self.name.into(), self.port),
        }
    }
}

impl Params {
    pub(super) fn new() -> Self {
        Self {
            hosts: Vec::new(),
            addresses: Vec::new(),
            ports: Vec::new(),
            tunnels: Vec::new(),
            user: None,
            password: None,
            passfile: None,
            methods: Methods::default(),
            dbname: None,
            options: None,
            application_name: None,
            sslmode: None,
            sslrootcert: None,
            system_roots: false,
            sslcert: None,
            sslkey: None,
            withholds_certificate: false,
            usual: UsualFiles::default(),
            direct_tls: false,
            sni: true,
            channel_binding: Binding::Prefer,
            connect_timeout: None,
            tcp: Tcp::default(),
            wanted: Wanted::Any,
            shuffle: false,
            pooler: None,
            statement_cache: 256,
        }
    }

    /// Sets one parameter as a URL's query would, such as `sslrootcert` or `pooler`.
    ///
    /// # Errors
    ///
    /// [`Settings`](crate::ErrorKind::Settings) for an unknown name or a wrong value.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        match self.set(name, value)? {
            true => Ok(self),
            false => Err(super::url::unknown(name, true)),
        }
    }

    /// The servers, in order.
    pub(super) fn hosts(&self) -> Result<Vec<Host<'_>>> {
        let (names, addresses) = (self.hosts.len(), self.addresses.len());
        let (count, ports) = (names.max(addresses).max(1), self.ports.len());
        if names > 0 && addresses > 0 && names != addresses {
            let message = format!("there are {addresses} of `hostaddr` for {names} hosts");
            return Err(bad_setting(message));
        }
        if ports > 1 && ports != count {
            return Err(bad_setting(format!(
                "there are {ports} ports for {count} hosts"
            )));
        }
        if let tunnels @ 1.. = self.tunnels.len()
            && tunnels != count
        {
            let message = format!("there are {tunnels} of `connect_to` for {count} hosts");
            return Err(bad_setting(message));
        }
        let mut hosts = Vec::new();
        for index in 0..count {
            let port = self.ports.get(index).or(self.ports.first());
            let host = Host {
                name: self.hosts.get(index).map_or("", String::as_str),
                address: self.addresses.get(index).copied().flatten(),
                port: port.copied().unwrap_or(DEFAULT_PORT),
                tunnel: self.tunnels.get(index).copied(),
            };
            let is_default = host.name.is_empty() && host.address.is_none();
            if is_default && host.tunnel.is_some() {
                return Err(bad_setting("`connect_to` needs a host to stand in for"));
            }
            match is_default {
                true => hosts.extend(DEFAULT_HOSTS.iter().map(|name| Host { name, ..host })),
                false => hosts.push(host),
            }
        }
        Ok(hosts)
    }

    /// Whether to use TLS, and how.
    pub(super) fn security(&self) -> Result<(Option<SslMode>, Tls)> {
        let (system, ca_file) = (self.system_roots, &self.sslrootcert);
        let mode = self.sslmode.or(system.then_some(SslMode::VerifyFull));
        let verify = match (mode, ca_file) {
            (Some(SslMode::VerifyFull), _) => Verify::ChainAndName,
            // Anyone can get a certificate that the system's roots vouch for.
            _ if system => {
                return Err(bad_setting(
                    "`sslrootcert=system` needs `sslmode=verify-full`",
                ));
            }
            (_, Some(_)) => Verify::Chain,
            (Some(SslMode::VerifyCa), None) => {
                return Err(bad_setting(
                    "`sslmode=verify-ca` needs a CA file in `sslrootcert`",
                ));
            }
            (_, None) => Verify::None,
        };
        if self.direct_tls && mode < Some(SslMode::Require) {
            let message = "`sslnegotiation=direct` needs `sslmode=require` or stronger";
            return Err(bad_setting(message));
        }
        let identity = match (&self.sslcert, &self.sslkey) {
            _ if self.withholds_certificate => None,
            (None, None) => None,
            (None, Some(_)) if self.usual.certificate.is_some() => None,
            (None, Some(_)) => {
                return Err(bad_setting("`sslkey` needs its certificate in `sslcert`"));
            }
            (Some(certificate), key) => Some(Identity {
                certificate: certificate.into(),
                key: key.as_ref().unwrap_or(certificate).into(),
            }),
        };
        let tls = Tls {
            verify,
            ca_file: ca_file.clone(),
            identity,
        };
        Ok((mode, tls))
    }
}

impl From<Config> for Params {
    fn from(config: Config) -> Self {
        let host = |host: &driver::Host| match host {
            driver::Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            driver::Host::Unix(folder) => {
                let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
                folder.to_string_lossy().into_owned()
            }
        };
        Self {
            hosts: config.get_hosts().iter().map(host).collect(),
            addresses: config.get_hostaddrs().iter().copied().map(Some).collect(),
            ports: config.get_ports().to_vec(),
            user: config.get_user().map(Into::into),
            password: config.get_password().map(Into::into),
            dbname: config.get_dbname().map(Into::into),
            options: config.get_options().map(Into::into),
            application_name: config.get_application_name().map(Into::into),
            sslmode: match config.get_ssl_mode() {
                driver::SslMode::Disable => Some(SslMode::Disable),
                driver::SslMode::Prefer => None,
                _ => Some(SslMode::VerifyFull),
            },
            direct_tls: config.get_ssl_negotiation() == driver::SslNegotiation::Direct,
            channel_binding: match config.get_channel_binding() {
                driver::ChannelBinding::Disable => Binding::Disable,
                driver::ChannelBinding::Prefer => Binding::Prefer,
                _ => Binding::Require,
            },
            connect_timeout: config.get_connect_timeout().copied(),
            tcp: Tcp {
                no_keepalives: !config.get_keepalives(),
                idle: Some(config.get_keepalives_idle()),
                interval: config.get_keepalives_interval(),
                count: config.get_keepalives_retries(),
                user_timeout: config.get_tcp_user_timeout().copied(),
            },
            wanted: match config.get_target_session_attrs() {
                driver::TargetSessionAttrs::ReadWrite => Wanted::ReadWrite,
                driver::TargetSessionAttrs::ReadOnly => Wanted::ReadOnly,
                _ => Wanted::Any,
            },
            shuffle: config.get_load_balance_hosts() == driver::LoadBalanceHosts::Random,
            ..Self::new()
        }
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("hosts", &self.hosts)
            .field("ports", &self.ports)
            .field("user", &self.user)
            .field("dbname", &self.dbname)
            .finish_non_exhaustive()
    }
}
