//! URLs as `curl` writes them. No error quotes any part of one, since a stray delimiter can move a
//! piece of the password anywhere.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use russh::keys::ssh_key::Fingerprint;
use url::{Host, Url};

use super::wrong;
use crate::Result;
use crate::adapter::ParameterKind::{Integer, LocalPath, Text};
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::files::{AFTER, MOVE_TO, OVERWRITE, Rules};

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("user", Place::User, Text).about("The account to log in to."),
    Parameter::new("password", Place::Password, Text)
        .secret()
        .about("The account's password or, for an encrypted `key` alone, its passphrase."),
    Parameter::new("host", Place::Host, Text).about("The server's name or address."),
    Parameter::new("port", Place::Port, Integer)
        .default("22")
        .about("The server's port."),
    Parameter::new("root", Place::Path, Text)
        .default("/~")
        .about("The folder that no path leaves; `/~/` begins one under the login folder."),
    Parameter::new("key", Place::Query, LocalPath).about("A private key to log in with."),
    Parameter::new("passphrase", Place::Query, Text)
        .secret()
        .about("What unlocks the `key`."),
    Parameter::new("known_hosts", Place::Query, LocalPath)
        .about("The file with the server's key, in place of the user's and the system's."),
    Parameter::new("fingerprint", Place::Query, Text)
        .about("The SHA256 fingerprints, between commas, of which the server's key must have one."),
    OVERWRITE,
    AFTER,
    MOVE_TO,
];

/// A parsed `sftp://` URL, with the resource's settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    /// In lower case, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: Option<String>,
    pub(super) key: Option<PathBuf>,
    pub(super) passphrase: Option<String>,
    pub(super) trust: Trust,
    /// As the server takes it: absolute, or from the login folder.
    pub(super) root: String,
    pub(super) rules: Rules,
}

/// What vouches for the server's key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Trust {
    UsualFiles,
    File(PathBuf),
    /// As `ssh-keygen -l` prints them.
    Fingerprints(Vec<String>),
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let url = Url::parse(address.url());
        let url = url.map_err(|error| wrong(format!("the URL is malformed: {error}")))?;
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => decode(&host.to_string())?.to_lowercase(),
            None => return Err(wrong("the URL must begin `sftp://user@host`")),
        };
        if url.username().is_empty() {
            return Err(wrong("the URL needs a user, as in `sftp://user@host`"));
        }
        if url.fragment().is_some() {
            return Err(wrong("an SFTP URL has no fragment; write `#` as %23"));
        }
        let [key, passphrase, known_hosts, fingerprint] = options(url.query().unwrap_or(""))?;
        if passphrase.is_some() && key.is_none() {
            return Err(wrong("the URL has a `passphrase` but no `key`"));
        }
        let trust = match (known_hosts, fingerprint) {
            (None, None) => Trust::UsualFiles,
            (Some(file), None) => Trust::File(local(&file)),
            (None, Some(list)) => {
                Trust::Fingerprints(list.split(',').map(pin).collect::<Result<_>>()?)
            }
            _ => return Err(wrong("give `known_hosts` or `fingerprint`, not both")),
        };
        let password = decode(url.password().unwrap_or(""))?;
        Ok(Self {
            host,
            port: url.port().unwrap_or(22),
            user: decode(url.username())?,
            password: Some(password).filter(|password| !password.is_empty()),
            key: key.as_deref().map(local),
            passphrase,
            trust,
            root: root(&decode(url.path())?),
            rules: Rules::parse(address)?,
        })
    }
}

/// Shows no credentials.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Params").field("host", &self.host))
            .field("port", &self.port)
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// A `+` stands for itself: fingerprints have them.
fn options(query: &str) -> Result<[Option<String>; 4]> {
    const NAMES: [&str; 4] = ["key", "passphrase", "known_hosts", "fingerprint"];
    let mut values = [const { None }; 4];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = name.to_lowercase();
        let Some(index) = NAMES.iter().position(|known| *known == name) else {
            let is_near = |known: &&str| strsim::damerau_levenshtein(&name, known) <= 2;
            let hint = match NAMES.into_iter().find(is_near) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!("the options are {}", NAMES.join(", ")),
            };
            return Err(wrong(format!("the URL has an unknown option; {hint}")));
        };
        if value.is_empty() || values[index].replace(decode(value)?).is_some() {
            return Err(wrong(format!("the URL must give `{name}` one value")));
        }
    }
    Ok(values)
}

fn pin(text: &str) -> Result<String> {
    let digest = text.trim().trim_end_matches('=').split_once(':');
    let text = digest.map(|(hash, digest)| format!("{}:{digest}", hash.to_uppercase()));
    match text.map(|text| text.parse::<Fingerprint>()) {
        Some(Ok(fingerprint)) if fingerprint.is_sha256() => Ok(fingerprint.to_string()),
        _ => Err(wrong(
            "a `fingerprint` is `SHA256:` and 43 characters, as `ssh-keygen -l` prints it",
        )),
    }
}

fn root(path: &str) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    match &*names {
        [] if path.is_empty() => ".".to_owned(),
        ["~"] => ".".to_owned(),
        ["~", rest @ ..] => format!("./{}", rest.join("/")),
        names => format!("/{}", names.join("/")),
    }
}

/// No shell sees a `~` inside a URL.
fn local(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

fn decode(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok();
    let text = text.filter(|text| !text.contains('\0')).map(Into::into);
    text.ok_or_else(|| wrong("the URL must be UTF-8 without NUL; write a plain `%` as %25"))
}
