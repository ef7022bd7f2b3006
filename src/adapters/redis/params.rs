//! Where to connect, and as whom.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::path::PathBuf;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo};

use crate::adapters::bad_setting;
use crate::adapters::site::{self, Endpoint, Login};
use crate::adapters::tls::{Tls, Verify};
use crate::{Error, Result};

/// A parsed Redis URL, or the driver's own configuration.
///
/// ```
/// use redis::IntoConnectionInfo;
/// use tollgate::Resource;
/// use tollgate::redis::{Params, Redis};
///
/// let info = ("cache.internal", 6379).into_connection_info()?;
/// let cache = Resource::from_params::<Redis>(Params::try_from(info)?);
/// # Ok::<(), tollgate::BoxError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) server: Server,
    /// With the name that is asked for, and that the certificate must have. Empty for each server's own.
    pub(super) tls: Option<(Tls, String)>,
    pub(super) credentials: Credentials,
    pub(super) database: u32,
    pub(super) resp3: bool,
    pub(super) client_name: Option<String>,
    /// Whether to follow a cluster. `None` leaves it to the server.
    pub(super) cluster: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Server {
    Tcp(Endpoint, Tuning),
    Unix(PathBuf),
    Watched(Sentinels),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sentinels {
    pub(super) endpoints: Vec<Endpoint>,
    /// What they call the primary.
    pub(super) name: String,
    pub(super) login: Login,
}

impl Params {
    pub(super) fn host(&self) -> Option<&str> {
        match &self.server {
            Server::Tcp(endpoint, _) => Some(&endpoint.host),
            _ => None,
        }
    }

    /// For a server that another has named. One that it names by its IP address must prove the name
    /// in the URL, as the nodes of a hosted cluster do.
    pub(super) fn at(&self, endpoint: Endpoint) -> Self {
        let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
        let mut params = self.clone();
        if let Some((_, name)) = &mut params.tls {
            let is_the_urls = self.host() == Some(name);
            if name.is_empty() || (is_the_urls && (is_address(name) || !is_address(&endpoint.host)))
            {
                name.clone_from(&endpoint.host);
            }
        }
        params.server = match &self.server {
            Server::Tcp(_, tuning) => Server::Tcp(endpoint, tuning.clone()),
            _ => Server::Tcp(endpoint, Tuning::default()),
        };
        params
    }

    pub(super) fn of_sentinel(&self, sentinels: &Sentinels, nth: usize) -> Self {
        let (user, password) = sentinels.login.with(None);
        Self {
            credentials: Credentials::new(user, password),
            database: 0,
            resp3: false,
            ..self.at(sentinels.endpoints[nth].clone())
        }
    }
}

/// The driver's socket options. They offer no comparison but their `Debug` form.
#[derive(Clone, Debug, Default)]
pub(super) struct Tuning(pub(super) TcpSettings);

impl PartialEq for Tuning {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl Eq for Tuning {}

impl Hash for Tuning {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// An empty user is the default user, and an empty password is none.
#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) login: Login,
    /// The password stood alone before the `@`. That matters only beside a resource's own
    /// password, and a resource shares its pool with nobody, so it is not compared.
    pub(super) lone: bool,
}

impl Credentials {
    pub(super) fn new(user: &str, password: &str) -> Self {
        Self {
            login: Login::new(if user == "default" { "" } else { user }, password),
            lone: false,
        }
    }

    /// From `redis://word@host`, where `redis-cli` reads a password and most libraries a user.
    pub(super) fn lone(word: &str) -> Self {
        Self {
            lone: true,
            ..Self::new("", word)
        }
    }

    /// With a password from elsewhere, beside which a lone word can only be the user.
    pub(super) fn with_password(&self, password: &str) -> Self {
        let (user, word) = self.login.with(None);
        Self::new(if self.lone { word } else { user }, password)
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.login == other.login
    }
}

impl Eq for Credentials {}

impl Hash for Credentials {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.login.hash(state);
    }
}

/// Takes the address, user, password, database, protocol, TCP keepalive and TCP user timeout.
///
/// It fails on certificates that the driver has loaded, since it does not give them back. Name
/// their files in a URL instead.
impl TryFrom<ConnectionInfo> for Params {
    type Error = Error;

    fn try_from(info: ConnectionInfo) -> Result<Self> {
        let tcp = |host: String, port| {
            let tuning = Tuning(info.tcp_settings().clone());
            Server::Tcp(Endpoint::direct(host, port), tuning)
        };
        let (server, tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (tcp(site::canonical_host(host)?, *port), None),
            ConnectionAddr::TcpTls {
                host,
                port,
                insecure,
                tls_params: None,
            } => {
                let (host, mut tls) = (site::canonical_host(host)?, Tls::default());
                if *insecure {
                    tls.verify = Verify::None;
                }
                (tcp(host.clone(), *port), Some((tls, host)))
            }
            ConnectionAddr::Unix(path) => (Server::Unix(path.clone()), None),
            _ => {
                return Err(bad_setting(
                    "the driver does not disclose its TLS parameters; use a `rediss://` URL with \
                     `cacert`, `cert` and `key`",
                ));
            }
        };
        let login = info.redis_settings();
        Ok(Self {
            server,
            tls,
            credentials: Credentials::new(
                login.username().unwrap_or(""),
                login.password().unwrap_or(""),
            ),
            database: super::url::database(&login.db().to_string())?,
            resp3: login.protocol().supports_resp3(),
            client_name: None,
            cluster: None,
        })
    }
}

/// Shows no credentials.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("server", &self.server)
            .field("tls", &self.tls)
            .field("database", &self.database)
            .finish_non_exhaustive()
    }
}
