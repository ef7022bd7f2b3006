//! Where to connect, and as whom.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo};
use secrecy::{ExposeSecret, SecretString};

use crate::adapters::tls::{Tls, Verify};
use crate::adapters::{bad_setting, site};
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
    pub(super) credentials: Credentials,
    pub(super) database: u32,
    pub(super) resp3: bool,
    pub(super) client_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Server {
    Tcp {
        host: String,
        port: u16,
        tls: Option<Secured>,
        tuning: Tuning,
    },
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Secured {
    pub(super) tls: Tls,
    /// The name that is asked for, and that the certificate must have.
    pub(super) name: String,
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
    user: String,
    password: SecretString,
    /// The password stood alone before the `@`. That matters only beside a resource's own
    /// password, and a resource shares its pool with nobody, so it is not compared.
    lone: bool,
}

impl Credentials {
    pub(super) fn new(user: &str, password: &str) -> Self {
        Self {
            user: if user == "default" { "" } else { user }.to_owned(),
            password: password.into(),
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
        match self.lone {
            true => Self::new(self.password.expose_secret(), password),
            false => Self::new(&self.user, password),
        }
    }

    pub(super) fn is_lone(&self) -> bool {
        self.lone
    }

    pub(super) fn user_and_password(&self) -> (&str, &str) {
        (&self.user, self.password.expose_secret())
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.user_and_password() == other.user_and_password()
    }
}

impl Eq for Credentials {}

impl Hash for Credentials {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.user_and_password().hash(state);
    }
}

/// Takes the address, user, password, database, protocol, TCP keepalive and TCP user timeout.
///
/// It fails on certificates that the driver has loaded, since it does not give them back. Name
/// their files in a URL instead.
impl TryFrom<ConnectionInfo> for Params {
    type Error = Error;

    fn try_from(info: ConnectionInfo) -> Result<Self> {
        let tcp = |host: &str, port: u16, verify: Option<Verify>| {
            let host = site::canonical_host(host)?;
            let tls = verify.map(|verify| Secured {
                tls: Tls {
                    verify,
                    ..Tls::default()
                },
                name: host.clone(),
            });
            Ok::<_, Error>(Server::Tcp {
                host,
                port,
                tls,
                tuning: Tuning(info.tcp_settings().clone()),
            })
        };
        let server = match info.addr() {
            ConnectionAddr::Tcp(host, port) => tcp(host, *port, None)?,
            ConnectionAddr::TcpTls {
                host,
                port,
                insecure,
                tls_params: None,
            } => match insecure {
                true => tcp(host, *port, Some(Verify::None))?,
                false => tcp(host, *port, Some(Verify::ChainAndName))?,
            },
            ConnectionAddr::Unix(path) => Server::Unix(path.clone()),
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
            credentials: Credentials::new(
                login.username().unwrap_or(""),
                login.password().unwrap_or(""),
            ),
            database: super::url::database(&login.db().to_string())?,
            resp3: login.protocol().supports_resp3(),
            client_name: None,
        })
    }
}

/// Shows no credentials.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("server", &self.server)
            .field("database", &self.database)
            .finish_non_exhaustive()
    }
}
