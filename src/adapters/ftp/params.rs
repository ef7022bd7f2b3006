//! Where to connect, as whom, and to which folder.

use crate::Result;
use crate::adapter::ParameterKind::Text;
use crate::adapter::{Address, Parameter, Place};
use crate::adapters::files::{self, Rules};
use crate::adapters::site::{self, Endpoint, Login, Site};
use crate::adapters::tls::Tls;
use crate::adapters::{bad_setting, dial};

pub(super) const PARAMETERS: &[Parameter] = &[
    site::USER.default("anonymous").about("Who logs in."),
    site::PASSWORD.about("The user's password."),
    site::HOST,
    site::PORT.about("By default 21, and 990 for `ftps://`."),
    Parameter::new("root", Place::Path, Text).about(
        "The folder that no path leaves: from the login's own, or after a second slash from the top.",
    ),
    dial::CACERT,
    dial::CERT,
    dial::KEY,
    dial::INSECURE,
    files::OVERWRITE,
    files::AFTER,
    files::MOVE_TO,
    files::LINGER,
];

/// A parsed FTP URL with the resource's rules for files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) endpoint: Endpoint,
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
        let mut site = Site::new(address.parsed_url(), "")?;
        let path = site.path()?;
        if path.contains(['\r', '\n']) {
            return Err(bad_setting("the URL's path holds a line break"));
        }
        let (implicit, secured) = (site.url.scheme() == "ftps", site.url.scheme() != "ftp");
        let root = match path.trim_end_matches('/') {
            "" if !path.is_empty() => "/",
            root => root,
        };
        Ok(Self {
            tls: dial::security(&mut site.options, secured)?,
            endpoint: site.endpoint(Some(if implicit { 990 } else { 21 }))?,
            root: root.to_owned(),
            rules: Rules::parse(address)?,
            login: site.login()?,
            implicit,
        })
    }
}
