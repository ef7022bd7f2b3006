//! Where to connect, as whom, and to which folder.

use crate::Result;
use crate::adapter::ParameterKind::{Integer, Text};
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::files::{self, Rules};
use crate::adapters::site::{self, Login, Site, wrong};
use crate::adapters::tls::Tls;

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("user", Place::User, Text).default("anonymous").about("Who logs in."),
    Parameter::new("password", Place::Password, Text).secret().about("The user's password."),
    Parameter::new("host", Place::Host, Text).about("The server."),
    Parameter::new("port", Place::Port, Integer).about("By default 21, and 990 for `ftps://`."),
    Parameter::new("root", Place::Path, Text).about(
        "The folder that no path leaves: from the login's own, or after a second slash from the top.",
    ),
    site::CACERT,
    site::CERT,
    site::KEY,
    site::INSECURE,
    files::OVERWRITE,
    files::AFTER,
    files::MOVE_TO,
];

/// A parsed FTP URL with the resource's rules for files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) tls: Option<Tls>,
    /// TLS begins before the greeting.
    pub(super) implicit: bool,
    pub(super) login: Login,
    /// Empty for the login's own folder.
    pub(super) root: String,
    pub(super) rules: Rules,
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let site = Site::parse(address.url(), PARAMETERS)?;
        if site.path.contains(['\r', '\n', '\0']) {
            return Err(wrong("the URL's path holds a line break or a NUL"));
        }
        let implicit = site.scheme == "ftps";
        let root = match site.path.trim_end_matches('/') {
            "" if !site.path.is_empty() => "/",
            root => root,
        };
        Ok(Self {
            tls: site.tls(site.scheme != "ftp")?,
            port: site.port.unwrap_or(if implicit { 990 } else { 21 }),
            root: root.to_owned(),
            rules: Rules::parse(address)?,
            host: site.host,
            login: site.login,
            implicit,
        })
    }
}
