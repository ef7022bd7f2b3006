//! URLs of the form `scheme://user:password@host:port/path?options`, with curl's names for the TLS
//! options. No error quotes a part of one, since a stray delimiter can move a password anywhere.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use super::tls::{Identity, Tls, Verify};
use crate::adapter::{Parameter, ParameterKind, Place};
use crate::{Error, ErrorKind, Result};

pub(crate) const CACERT: Parameter =
    Parameter::new("cacert", Place::Query, ParameterKind::LocalPath)
        .about("A PEM file of the authorities to trust in place of the system's.");
pub(crate) const CERT: Parameter = Parameter::new("cert", Place::Query, ParameterKind::LocalPath)
    .about("A PEM file with a client certificate.");
pub(crate) const KEY: Parameter = Parameter::new("key", Place::Query, ParameterKind::LocalPath)
    .about("The client certificate's unencrypted key, if that is in a file of its own.");
pub(crate) const INSECURE: Parameter =
    Parameter::new("insecure", Place::Query, ParameterKind::Boolean)
        .default("false")
        .about("Accepts any certificate from the server.");

/// A URL's parts, decoded.
pub(crate) struct Site {
    pub(crate) scheme: String,
    pub(crate) login: Login,
    /// In lower case, and an IPv6 address without its brackets.
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    /// Without the slash that ends the host.
    pub(crate) path: String,
    options: BTreeMap<&'static str, String>,
}

impl Site {
    /// Takes the query keys among `parameters`, and checks the values of those that are choices.
    pub(crate) fn parse(text: &str, parameters: &[Parameter]) -> Result<Self> {
        // The parser would drop some of these without a word.
        if text.contains(char::is_control) {
            return Err(wrong("the URL holds a control character"));
        }
        let url =
            Url::parse(text).map_err(|cause| wrong(format!("the URL is malformed: {cause}")))?;
        if url.fragment().is_some() {
            return Err(wrong("the URL holds a `#`; write it as %23"));
        }
        let scheme = url.scheme().to_owned();
        let host = match url.host_str().map(Host::parse) {
            Some(Ok(Host::Ipv6(address))) => address.to_string(),
            Some(Ok(host)) if !host.to_string().contains(',') => host.to_string(),
            _ => {
                return Err(wrong(format!(
                    "the URL must name one host, as in `{scheme}://example.com`"
                )));
            }
        };
        let mut options = BTreeMap::new();
        for (key, value) in url.query_pairs() {
            let parameter = find(&key, parameters)?;
            if options
                .insert(parameter.name, check(parameter, &value)?)
                .is_some()
            {
                return Err(wrong(format!("the URL gives `{}` twice", parameter.name)));
            }
        }
        Ok(Self {
            login: Login {
                user: decode(url.username())?,
                password: decode(url.password().unwrap_or(""))?.into(),
            },
            path: decode(url.path().strip_prefix('/').unwrap_or(""))?,
            port: url.port(),
            scheme,
            host,
            options,
        })
    }

    /// An option's value. A choice or a boolean is in lower case.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// What the TLS options say if the link is `secured`. Otherwise there must be none.
    pub(crate) fn tls(&self, secured: bool) -> Result<Option<Tls>> {
        let mut given = [CACERT, CERT, KEY, INSECURE]
            .into_iter()
            .map(|one| one.name);
        if !secured {
            return match given.find(|name| self.option(name).is_some()) {
                Some(name) => Err(wrong(format!(
                    "`{name}` is for TLS, which this URL does not use"
                ))),
                None => Ok(None),
            };
        }
        let identity = match (self.option("cert"), self.option("key")) {
            (None, None) => None,
            (None, Some(_)) => return Err(wrong("`key` in the URL needs a `cert`")),
            (Some(certificate), key) => Some(Identity {
                certificate: certificate.into(),
                key: key.unwrap_or(certificate).into(),
            }),
        };
        Ok(Some(Tls {
            verify: match self.option("insecure") {
                Some("true") => Verify::None,
                _ => Verify::ChainAndName,
            },
            ca_file: self.option("cacert").map(Into::into),
            identity,
        }))
    }
}

fn find<'a>(key: &str, parameters: &'a [Parameter]) -> Result<&'a Parameter> {
    let key = key.to_ascii_lowercase();
    let at = |place| parameters.iter().filter(move |one| one.place == place);
    if let Some(found) = at(Place::Query).find(|one| one.name == key) {
        return Ok(found);
    }
    if let Some(setting) = at(Place::Setting).find(|one| one.name == key) {
        let name = setting.name;
        return Err(wrong(format!(
            "`{name}` is a setting of the resource, not an option of its URL"
        )));
    }
    let likeness = at(Place::Query).map(|one| (strsim::jaro_winkler(&key, one.name), one.name));
    let hint = match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.8.., nearest)) => format!("did you mean `{nearest}`?"),
        _ => {
            let names: Vec<_> = at(Place::Query).map(|one| one.name).collect();
            format!("the options are {}", names.join(", "))
        }
    };
    Err(wrong(format!("the URL has an unknown option; {hint}")))
}

fn check(parameter: &Parameter, value: &str) -> Result<String> {
    let (name, word) = (parameter.name, value.to_ascii_lowercase());
    let choices = match parameter.kind {
        ParameterKind::Boolean if word.is_empty() => return Ok("true".to_owned()),
        ParameterKind::Boolean => &["true", "false"],
        ParameterKind::Choice(choices) => choices,
        _ if value.is_empty() => return Err(wrong(format!("`{name}` in the URL is empty"))),
        _ => return Ok(value.to_owned()),
    };
    match choices.contains(&word.as_str()) {
        true => Ok(word),
        false => Err(wrong(format!(
            "`{name}` in the URL must be one of {}",
            choices.join(", ")
        ))),
    }
}

fn decode(part: &str) -> Result<String> {
    match percent_decode_str(part).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(wrong("a percent escape in the URL is not UTF-8")),
    }
}

pub(crate) fn wrong(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}

/// The start of somebody else's text, fit for one line of a terminal.
pub(crate) fn printable(text: &str) -> String {
    let shown = text.chars().take(500);
    shown
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

/// A user and a password, each empty where the URL has none.
#[derive(Clone)]
pub(crate) struct Login {
    user: String,
    password: SecretString,
}

impl Login {
    /// The user and the password, which the resource's `own` outranks.
    pub(crate) fn with<'a>(&'a self, own: Option<&'a str>) -> (&'a str, &'a str) {
        (&self.user, own.unwrap_or(self.password.expose_secret()))
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.with(None) == other.with(None)
    }
}

impl Eq for Login {}

impl Hash for Login {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with(None).hash(state);
    }
}

/// Shows neither part: some services take a token as the user.
impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
