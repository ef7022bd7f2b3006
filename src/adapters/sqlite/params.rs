//! Which database a URL means, and how it is opened.

use std::path::{Component, Path, PathBuf};

use crate::Result;
use crate::adapter::ParameterKind::{Boolean, Choice, LocalPath};
use crate::adapter::{Parameter, Place, Role, Url};
use crate::adapters::{bad_setting, local_path};

const MEMORY: &str = ":memory:";

pub(super) const PARAMETERS: &[Parameter] = &[
    Parameter::new("path", Place::Path, LocalPath).about("The database file, or `:memory:`."),
    Parameter::new("mode", Place::Query, Choice(&["ro", "rw", "rwc", "memory"]))
        .default("rw")
        .about("Whether to only read, to write too, to create a missing file, or to use no file."),
    Parameter::new("cache", Place::Query, Choice(&["shared", "private"]))
        .about("Changes nothing: a pool's connections always share a database in memory."),
    Parameter::new("confined", Place::Setting, Boolean)
        .default("false")
        .role(Role::Confines)
        .about("Whether SQL is kept from other files, and from the path of its own."),
];

/// A database and the way to open it. Use it in place of a URL for a path that the program
/// computes, which then needs no escaping.
///
/// ```
/// use tollgate::{Resource, sqlite::{Params, Sqlite}};
///
/// let path = std::env::temp_dir().join("100% #1?.db");
/// let cache = Resource::from_params::<Sqlite>(Params::file(path).create());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Params {
    /// Absolute for a file. For a database in memory it only tells one pool from another.
    pub(super) path: PathBuf,
    pub(super) mode: Mode,
    pub(super) confined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    ReadOnly,
    ReadWrite,
    Create,
    Memory,
}

impl Params {
    /// A file that exists, to read and write. A relative path starts from the working directory
    /// as it is now.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self {
            path: anchored(path.as_ref()),
            mode: Mode::ReadWrite,
            confined: false,
        }
    }

    /// Creates the file if it is missing, as `?mode=rwc` does.
    pub fn create(self) -> Self {
        self.with_mode(Mode::Create)
    }

    /// Refuses writes, as `?mode=ro` does.
    pub fn read_only(self) -> Self {
        self.with_mode(Mode::ReadOnly)
    }

    fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Applies the setting `confined`.
    pub(super) fn confined(self, setting: Option<&str>) -> Result<Self> {
        let confined = setting.map_or(Ok(false), str::parse);
        let confined = confined.map_err(|_| {
            bad_setting("`confined` must be true or false").with_settings(["confined"])
        })?;
        Ok(Self { confined, ..self })
    }

    pub(super) fn parse(url: &Url) -> Result<Self> {
        if url.fragment().is_some() {
            return Err(bad_setting(
                "a SQLite URL has no fragment; write `#` as %23",
            ));
        }
        // Errors show the path, so nothing that may be a password must become part of it.
        let (before_at, _) = url.path().as_written().rsplit_once('@').unwrap_or_default();
        if url.login().0.is_some() || before_at.contains(':') {
            return Err(bad_setting(
                "a SQLite URL has no user, password or host; write `sqlite:relative.db` or \
                 `sqlite:///absolute.db`, and an `@` in the path as %40",
            ));
        }
        let path = path(url)?;
        let memory = |name: &str| Self {
            path: name.into(),
            mode: Mode::Memory,
            confined: false,
        };
        match (path.trim_start_matches('/'), mode(url)?) {
            (MEMORY, Some(Mode::ReadOnly)) => Err(bad_setting(
                "a database in memory starts empty, so it cannot be read-only",
            )),
            (MEMORY, _) => Ok(memory("")),
            (name, Some(Mode::Memory)) => Ok(memory(name)),
            ("", _) => Err(bad_setting(
                "the URL names no file; write `sqlite:data.db`, or `sqlite::memory:`",
            )),
            (_, mode) => Ok(Self::file(local_path(&path, cfg!(windows)))
                .with_mode(mode.unwrap_or(Mode::ReadWrite))),
        }
    }
}

/// To SQLAlchemy, the third slash ends the host, and only a fourth makes a path absolute. Without a
/// driver in the scheme, only a path that goes on with `./` or `../` is read so, and not if it
/// names a file from the root, as it may in a stored URL.
fn path(url: &Url) -> Result<String> {
    let path = url.host_list().text()? + &url.path().text()?;
    if !url.has_authority() || !url.host_list().is_empty() || url.is_jdbc() {
        return Ok(path);
    }
    let relative = url.path().without_slash().text()?;
    if url.has_driver() && path.is_empty() {
        return Ok(MEMORY.into());
    } else if url.has_driver() {
        return Ok(relative);
    }
    if !relative.starts_with("./") && !relative.starts_with("../") {
        return Ok(path);
    }
    let found = |path: &str| std::fs::canonicalize(path).ok();
    match (found(&path), found(&relative)) {
        (Some(at_root), Some(here)) if at_root != here => Err(bad_setting(
            "the URL is ambiguous, since both the root folder and the working directory have such \
             a file; write `sqlite:relative.db` or `sqlite:///absolute.db`",
        )),
        (Some(_), _) => Ok(path),
        (None, _) => Ok(relative),
    }
}

/// No error quotes the query, where a URL meant for another type may have its password.
fn mode(url: &Url) -> Result<Option<Mode>> {
    let mut found = None;
    for pair in url.query() {
        let pair = format!("{}={}", pair.key(), pair.value().text()?).to_lowercase();
        let mode = match pair.split_once('=') {
            Some(("mode", "ro")) => Mode::ReadOnly,
            Some(("mode", "rw")) => Mode::ReadWrite,
            Some(("mode", "rwc")) => Mode::Create,
            Some(("mode", "memory")) => Mode::Memory,
            Some(("mode", _)) => return Err(bad_setting("`mode` must be ro, rw, rwc or memory")),
            // Other pools need it to share a database in memory, which ours always does.
            Some(("cache", "shared" | "private")) => continue,
            _ => {
                return Err(bad_setting(
                    "a SQLite URL takes no parameter but `mode`; set pragmas with `on_connect`, \
                     and write a `?` in the path as %3F",
                ));
            }
        };
        if found.replace(mode).is_some_and(|earlier| earlier != mode) {
            return Err(bad_setting("the URL gives two different values for `mode`"));
        }
    }
    Ok(found)
}

/// One spelling of a path, found without touching the disk. Only a leading `..` is resolved: the
/// working directory holds no symbolic link, but any later folder may be one.
fn anchored(path: &Path) -> PathBuf {
    let mut parts = path.components().peekable();
    // Even the fallback keeps SQLite from reading a name such as `file:a` as a URI.
    let mut whole = PathBuf::from(".");
    if path.is_relative()
        && let Ok(here) = std::env::current_dir()
    {
        whole = here;
        parts.next_if_eq(&Component::CurDir);
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            whole.pop();
        }
    }
    whole.extend(parts);
    whole
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::parameters::{assert_parsed, url};
    use crate::adapters::sqlite::Sqlite;

    #[test]
    fn the_parameters_are_those_that_a_url_takes() {
        assert_parsed(
            PARAMETERS,
            include_str!("params.rs"),
            |name, value| match name {
                "confined" => Params::parse(&url::<Sqlite>("sqlite:a.db")?)?.confined(Some(value)),
                _ => Params::parse(&url::<Sqlite>(&format!("sqlite:a.db?{name}={value}"))?),
            },
        );
    }
}
