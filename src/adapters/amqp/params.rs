//! URLs as RabbitMQ's clients write them. No error quotes any part of one, since a stray
//! delimiter can move a piece of the password anywhere.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use crate::adapter::ParameterKind::{Choice, Integer, LocalPath, Text};
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::tls::{Identity, Tls, Verify};
use crate::{Error, ErrorKind, Result};

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("user", Place::User, Text)
        .default("guest")
        .about("The user to log in as."),
    Parameter::new("password", Place::Password, Text)
        .secret()
        .about("The user's password; `guest` if the URL has no user either."),
    Parameter::new("host", Place::Host, Text)
        .default("localhost")
        .about("The server's name or address."),
    Parameter::new("port", Place::Port, Integer)
        .default("5672")
        .about("The server's port; with `amqps://` the default is 5671."),
    Parameter::new("vhost", Place::Path, Text)
        .default("/")
        .about("The virtual host."),
    Parameter::new("heartbeat", Place::Query, Integer)
        .about("The heartbeat timeout in seconds, if it is to be shorter than the server's."),
    Parameter::new("frame_max", Place::Query, Integer)
        .about("The largest frame in bytes, if it is to be smaller than the server's."),
    Parameter::new("channel_max", Place::Query, Integer)
        .about("The most channels on a connection, if they are to be fewer than the server's."),
    Parameter::new(
        "auth_mechanism",
        Place::Query,
        Choice(&["plain", "external"]),
    )
    .default("plain")
    .about("Whether to log in with the password or with the client certificate."),
    Parameter::new("connection_name", Place::Query, Text)
        .default("tollgate")
        .about("What the server's list of connections calls these."),
    Parameter::new("cacertfile", Place::Query, LocalPath)
        .about("A PEM file of the authorities to trust in place of the system's."),
    Parameter::new("certfile", Place::Query, LocalPath)
        .about("A PEM file with the client certificate."),
    Parameter::new("keyfile", Place::Query, LocalPath)
        .about("A PEM file with the client certificate's key, unless `certfile` holds it."),
    Parameter::new(
        "verify",
        Place::Query,
        Choice(&["verify_peer", "verify_none"]),
    )
    .default("verify_peer")
    .about("Whether the server's certificate is checked."),
    Parameter::new("server_name_indication", Place::Query, Text)
        .about("The name that the server's certificate must have, if it is not the host."),
    Parameter::new("buffer_mib", Place::Setting, Integer)
        .default("64")
        .about("The most MiB that one put, or all the puts of a scope, may hold."),
];

/// A parsed AMQP URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) vhost: String,
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) by_certificate: bool,
    pub(super) tls: Option<Tls>,
    pub(super) tls_name: String,
    pub(super) heartbeat: Option<u16>,
    pub(super) frame_max: Option<u32>,
    pub(super) channel_max: Option<u16>,
    pub(super) connection_name: String,
    pub(super) buffer_mib: u16,
}

#[derive(Clone)]
pub(super) struct Password(pub(super) SecretString);

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose_secret() == other.0.expose_secret()
    }
}

impl Eq for Password {}

impl Hash for Password {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.expose_secret().hash(state);
    }
}

/// Shows no credentials.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Params")
            .field("host", &self.host)
            .field("port", &self.port)
            .field("vhost", &self.vhost)
            .finish_non_exhaustive()
    }
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let url = Url::parse(address.url());
        let url = url.map_err(|error| bad(format!("the URL is malformed: {error}")))?;
        if !url.has_authority() {
            return Err(bad(format!("the URL must begin `{}://`", url.scheme())));
        }
        if url.fragment().is_some() {
            return Err(bad("the URL holds a `#`; write it as %23"));
        }
        let host = match url.host() {
            None => "localhost".to_owned(),
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string().to_ascii_lowercase(),
        };
        if host.contains([',', ';']) {
            return Err(bad("the URL must name one server, not a list"));
        }
        // The specification reads a lone `/` as the empty name, which RabbitMQ's users never mean.
        let vhost = match url.path().strip_prefix('/') {
            None | Some("") => "/".to_owned(),
            Some(name) => decode(name)?,
        };
        if vhost.len() > 255 {
            return Err(bad("the virtual host's name is longer than 255 bytes"));
        }
        let (user, password) = match (url.username(), url.password()) {
            ("", password) => ("guest", password.unwrap_or("guest")),
            (user, password) => (user, password.unwrap_or_default()),
        };

        let mut options = Options::parse(url.query().unwrap_or_default())?;
        let secure = url.scheme() == "amqps";
        let tls = secure.then(|| options.tls()).transpose()?;
        let tls_name = secure.then(|| options.0.remove("server_name_indication"));
        let by_certificate = options.is_second("auth_mechanism", ["plain", "external"])?;
        if by_certificate && tls.as_ref().is_none_or(|tls| tls.identity.is_none()) {
            return Err(bad(
                "`auth_mechanism=external` needs `amqps://` and a `certfile`",
            ));
        }
        let buffer_mib = address.option("buffer_mib").unwrap_or("64").parse();
        let params = Self {
            tls_name: tls_name.flatten().unwrap_or_else(|| host.clone()),
            host,
            port: url.port().unwrap_or(if secure { 5671 } else { 5672 }),
            vhost,
            user: decode(user)?,
            password: Password(decode(password)?.into()),
            by_certificate,
            tls,
            heartbeat: options.number("heartbeat", u16::MAX)?,
            frame_max: options.number("frame_max", u32::MAX)?,
            channel_max: options.number("channel_max", u16::MAX)?,
            connection_name: (options.0.remove("connection_name")).unwrap_or("tollgate".into()),
            buffer_mib: (buffer_mib.ok().filter(|mib| *mib > 0))
                .ok_or_else(|| bad("`buffer_mib` must be a whole number from 1 to 65535"))?,
        };
        match options.0.keys().next() {
            Some(name) => Err(bad(format!(
                "`{name}` is for TLS, which this URL does not use; begin it with `amqps://`"
            ))),
            None => Ok(params),
        }
    }
}

/// What the URL's query says and nothing has used yet.
struct Options(BTreeMap<&'static str, String>);

impl Options {
    fn parse(query: &str) -> Result<Self> {
        let mut options = BTreeMap::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let known = option_names().find(|known| known.eq_ignore_ascii_case(name));
            let name = known.ok_or_else(|| unknown_option(name))?;
            if options.insert(name, decode(value)?).is_some() {
                return Err(bad(format!("the URL gives `{name}` twice")));
            }
        }
        Ok(Self(options))
    }

    fn number<T: FromStr + fmt::Display>(&mut self, name: &str, most: T) -> Result<Option<T>> {
        let number = self.0.remove(name).map(|text| text.parse()).transpose();
        number.map_err(|_| bad(format!("`{name}` must be a whole number from 0 to {most}")))
    }

    fn is_second(&mut self, name: &str, [first, second]: [&str; 2]) -> Result<bool> {
        match self.0.remove(name).map(|word| word.to_ascii_lowercase()) {
            Some(word) if word == second => Ok(true),
            Some(word) if word != first => {
                Err(bad(format!("`{name}` must be `{first}` or `{second}`")))
            }
            _ => Ok(false),
        }
    }

    fn tls(&mut self) -> Result<Tls> {
        let identity = match (self.0.remove("certfile"), self.0.remove("keyfile")) {
            (None, None) => None,
            (None, Some(_)) => return Err(bad("the URL has a `keyfile` but no `certfile`")),
            (Some(certificate), key) => Some(Identity {
                key: key.as_ref().unwrap_or(&certificate).into(),
                certificate: certificate.into(),
            }),
        };
        Ok(Tls {
            verify: match self.is_second("verify", ["verify_peer", "verify_none"])? {
                true => Verify::None,
                false => Verify::ChainAndName,
            },
            ca_file: self.0.remove("cacertfile").map(Into::into),
            identity,
        })
    }
}

fn option_names() -> impl Iterator<Item = &'static str> {
    let options = PARAMETERS.iter().filter(|one| one.place == Place::Query);
    options.map(|one| one.name)
}

fn unknown_option(name: &str) -> Error {
    let distance = |known: &&str| strsim::damerau_levenshtein(name, known);
    let nearest = option_names().min_by_key(distance);
    let hint = match nearest.filter(|known| distance(known) <= 2) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if name.contains("timeout") => "timeouts are settings of the resource".to_owned(),
        None => {
            let names: Vec<_> = option_names().collect();
            format!("the options are {}", names.join(", "))
        }
    };
    bad(format!("the URL has an unknown option; {hint}"))
}

/// Strict, or passwords that differ only in invalid bytes would be equal.
fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().map(Into::into);
    decoded.map_err(|_| bad("a `%` escape in the URL is not UTF-8; write a plain `%` as %25"))
}

fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}
