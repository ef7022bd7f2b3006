//! What a URL says.

use std::fmt;

use crate::adapter::ParameterKind::{Boolean, Choice, Integer, LocalPath, Text};
use crate::adapter::{Parameter, Place, Role};
use crate::adapters::prisma;
use crate::adapters::site::{self, option};
use crate::adapters::tls::Tls;

/// A parsed `mysql://` or `mariadb://` URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
    pub(super) user: String,
    pub(super) password: Option<String>,
    pub(super) database: Option<String>,
    pub(super) encryption: Encryption,
    pub(super) tls: Tls,
    pub(super) server_name: Option<String>,
    pub(super) cleartext_plugin: bool,
    pub(super) statement_cache: usize,
    pub(super) hosts_sqlx: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Endpoint {
    Tcp(site::Endpoint),
    Socket(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Encryption {
    Never,
    IfOffered,
    Always,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(endpoint) => endpoint.fmt(f),
            Self::Socket(path) => f.write_str(path),
        }
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("endpoint", &self.endpoint)
            .field("user", &self.user)
            .field("database", &self.database)
            .field("encryption", &self.encryption)
            .finish_non_exhaustive()
    }
}

pub(super) const SSL_MODES: &[&str] = &[
    "DISABLED",
    "PREFERRED",
    "REQUIRED",
    "VERIFY_CA",
    "VERIFY_IDENTITY",
];

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("user", Place::User, Text).about("The account to log in as."),
    Parameter::new("password", Place::Password, Text)
        .secret()
        .about("The account's password."),
    Parameter::new("host", Place::Host, Text)
        .default("localhost")
        .about("The server's name or address."),
    Parameter::new("port", Place::Port, Integer)
        .default("3306")
        .about("The server's port."),
    Parameter::new("database", Place::Path, Text)
        .about("The database that names without one are looked up in."),
    option("socket", LocalPath)
        .role(Role::Redirects)
        .about("A Unix socket to connect to in place of the host."),
    site::CONNECT_TO,
    option("ssl-mode", Choice(SSL_MODES)).about(
        "Whether to encrypt and verify; left out, TLS is used where it is offered, and verified.",
    ),
    option("ssl-ca", LocalPath)
        .about("A PEM file of the authorities to trust in place of the system's."),
    option("ssl-cert", LocalPath).about("A client certificate, in PEM."),
    option("ssl-key", LocalPath).about("The client certificate's unencrypted key, in PEM."),
    option("ssl-server-name", Text)
        .about("The name that the server's certificate must have, if that is not the host."),
    option("enable-cleartext-plugin", Boolean)
        .default("false")
        .about("Lets the server ask for the password as it is, as PAM and token logins do."),
    option("charset", Choice(&["utf8mb4"]))
        .default("utf8mb4")
        .about("The connection's character set, which is always this one."),
    option("unix_socket", LocalPath).about("PyMySQL's way to say `socket`."),
    option("ssl", Boolean).about("Stands for `ssl-mode=VERIFY_IDENTITY`, or `DISABLED`."),
    option("useSSL", Boolean).about("JDBC's way to say `ssl-mode=REQUIRED`, or `DISABLED`."),
    option("requireSSL", Boolean).about("JDBC's other way to say `ssl-mode=REQUIRED`."),
    option("verifyServerCertificate", Boolean)
        .about("JDBC's way to have the certificate verified."),
    option("allowPublicKeyRetrieval", Choice(&["true"]))
        .about("Changes nothing: `ssl-mode` decides."),
    option("characterEncoding", Choice(&["UTF-8"])).about("Changes nothing: text is UTF-8."),
    option("useUnicode", Choice(&["true"])).about("Changes nothing: text is UTF-8."),
    option("serverTimezone", Choice(&["UTC"])).about("Changes nothing: times are read as UTC."),
    option("statement-cache-capacity", Integer).about("sqlx's way to say `statement_cache`."),
    prisma::CONNECTION_LIMIT,
    prisma::POOL_TIMEOUT,
    Parameter::new("statement_cache", Place::Setting, Integer)
        .default("64")
        .about("How many prepared statements a connection keeps for its holder."),
    Parameter::new("sqlx", Place::Setting, Boolean)
        .default("false")
        .about("Lets a program run sqlx's queries on its connections."),
];
