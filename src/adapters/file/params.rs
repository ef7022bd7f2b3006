//! Which folder a URL means.

use std::path::PathBuf;

use crate::adapter::{Address, Parameter, ParameterKind, Place, Url};
use crate::adapters::files::{AFTER, LINGER, MOVE_TO, OVERWRITE, Rules};
use crate::adapters::{bad_setting, local_path};
use crate::{Error, ErrorKind, Result};

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("root", Place::Path, ParameterKind::LocalPath)
        .about("The folder that holds the files. No path leaves it."),
    OVERWRITE,
    AFTER,
    MOVE_TO,
    LINGER,
    Parameter::new("sync", Place::Setting, ParameterKind::Boolean)
        .default("true")
        .about("Whether a put waits until its file and its name are on the disk."),
];

/// A parsed `file:` URL, with the resource's settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(super) root: PathBuf,
    pub(super) sync: bool,
    pub(super) rules: Rules,
}

impl Params {
    pub(super) fn parse(address: &Address<'_>) -> Result<Self> {
        let sync = address.option("sync").unwrap_or("true").to_lowercase();
        Ok(Self {
            root: root(address.parsed_url())?,
            sync: (sync.parse())
                .map_err(|_| bad_setting("`sync` must be true or false").with_settings(["sync"]))?,
            rules: Rules::parse(address)?,
        })
    }
}

fn root(url: &Url) -> Result<PathBuf> {
    if url.query().next().is_some() || url.fragment().is_some() {
        return Err(bad_setting(
            "a `file:` URL has no options; give them as settings, and write `?` and `#` in the \
             path as %3F and %23",
        ));
    }
    let (host, path) = (url.host_list().as_written(), url.path().as_written());
    // Errors show the path, so nothing that may be a password must become part of it.
    let has_password = (path
        .split('/')
        .next()
        .and_then(|first| first.rsplit_once('@')))
    .is_some_and(|(before, _)| before.contains(':'));
    let is_local = host.is_empty() || host.eq_ignore_ascii_case("localhost");
    if has_password || url.login().0.is_some() || !is_local {
        return Err(bad_setting(
            "a `file:` URL has no host, user or password; write `file:relative` or \
             `file:///absolute`",
        ));
    }
    let path = url.path().text()?;
    if path.is_empty() {
        return Err(bad_setting(
            "the URL names no folder; write `file:.` for the working directory",
        ));
    }
    std::path::absolute(local_path(&path, cfg!(windows)))
        .map_err(|error| Error::from_source(ErrorKind::Settings, error))
}
