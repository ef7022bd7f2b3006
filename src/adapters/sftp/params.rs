//! URLs as `curl` writes them.

use std::fmt;
use std::path::PathBuf;

use russh::keys::ssh_key::Fingerprint;

use crate::Result;
use crate::adapter::ParameterKind::{LocalPath, Text};
use crate::adapter::{Address, Parameter, Place, Role};
use crate::adapters::bad_setting;
use crate::adapters::files::{AFTER, LINGER, MOVE_TO, OVERWRITE, Rules};
use crate::adapters::site::{self, Endpoint, Login, Site, option};

pub(super) const PARAMETERS: &[Parameter] = &[
    site::USER.about("The account to log in to."),
    site::PASSWORD
        .about("The account's password or, for an encrypted `key` alone, its passphrase."),
    site::HOST,
    site::PORT.default("22"),
    Parameter::new("root", Place::Path, Text)
        .default("/~")
        .about("The folder that no path leaves; `/~/` begins one under the login folder."),
    option("key", LocalPath).about("A private key to log in with."),
    option("passphrase", Text)
        .secret()
        .about("What unlocks the `key`."),
    option("known_hosts", LocalPath)
        .about("The file with the server's key, in place of the user's and the system's."),
    option("fingerprint", Text)
        .role(Role::RequiredOfUsers)
        .about("The SHA256 fingerprints, between commas, of which the server's key must have one."),
    site::CONNECT_TO,
    OVERWRITE,
    AFTER,
    MOVE_TO,
    LINGER,
];

/// A parsed `sftp://` URL, with the resource's settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
    pub(super) login: Login,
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
        let mut site = Site::new(address.parsed_url(), "")?;
        if site.url.user().is_empty() {
            return Err(bad_setting(
                "the URL needs a user, as in `sftp://user@host`",
            ));
        }
        let options = &mut site.options;
        let (key, passphrase) = (options.text("key")?, options.text("passphrase")?);
        if passphrase.is_some() && key.is_none() {
            return Err(bad_setting("the URL has a `passphrase` but no `key`"));
        }
        let trust = match (options.text("known_hosts")?, options.text("fingerprint")?) {
            (None, None) => Trust::UsualFiles,
            (Some(file), None) => Trust::File(local(&file)),
            (None, Some(list)) => {
                Trust::Fingerprints(list.split(',').map(pin).collect::<Result<_>>()?)
            }
            _ => return Err(bad_setting("give `known_hosts` or `fingerprint`, not both")),
        };
        Ok(Self {
            endpoint: site.endpoint(Some(22))?,
            login: site.login()?,
            key: key.as_deref().map(local),
            passphrase,
            trust,
            root: root(&site.path()?, site.url.path().is_empty()),
            rules: Rules::parse(address)?,
        })
    }
}

/// Shows no credentials.
impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Params").field("endpoint", &self.endpoint))
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

fn pin(text: &str) -> Result<String> {
    let digest = text.trim().trim_end_matches('=').split_once(':');
    let text = digest.map(|(hash, digest)| format!("{}:{digest}", hash.to_uppercase()));
    match text.map(|text| text.parse::<Fingerprint>()) {
        Some(Ok(fingerprint)) if fingerprint.is_sha256() => Ok(fingerprint.to_string()),
        _ => Err(bad_setting(
            "a `fingerprint` is `SHA256:` and 43 characters, as `ssh-keygen -l` prints it",
        )),
    }
}

fn root(path: &str, is_left_out: bool) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    match &*names {
        [] if is_left_out => ".".to_owned(),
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
