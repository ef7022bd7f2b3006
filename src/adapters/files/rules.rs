//! What a resource's settings say, and a request's metadata says in their place.

use super::FilePath;
use crate::adapter::{Address, Parameter, ParameterKind, Place};
use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Request, Result};

pub(crate) const OVERWRITE: Parameter =
    Parameter::new("overwrite", Place::Setting, ParameterKind::Boolean)
        .default("true")
        .about("Whether a put replaces a file of the same name, or is refused.");

pub(crate) const AFTER: Parameter = Parameter::new(
    "after",
    Place::Setting,
    ParameterKind::Choice(&["keep", "delete", "move"]),
)
.default("keep")
.about("What a scope's commit does with the files that it has read.");

pub(crate) const MOVE_TO: Parameter =
    Parameter::new("move_to", Place::Setting, ParameterKind::Text)
        .about("The folder under the root to which `after = \"move\"` moves files.");

/// The values of [`OVERWRITE`], [`AFTER`] and [`MOVE_TO`], as part of an adapter's params.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    overwrite: bool,
    after: After,
    move_to: Option<FilePath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum After {
    Keep,
    Delete,
    /// To this folder.
    Move(FilePath),
}

impl Rules {
    pub(crate) fn parse(address: &Address<'_>) -> Result<Self> {
        let naming = |name: &'static str| {
            move |error: Error| {
                Error::new(ErrorKind::Settings, error.reason()).with_settings([name])
            }
        };
        let move_to = address.option(MOVE_TO.name).map(folder).transpose();
        let move_to = move_to.map_err(naming(MOVE_TO.name))?;
        let overwrite = flag(OVERWRITE.name, address.option(OVERWRITE.name));
        let word = address.option(AFTER.name).unwrap_or("keep");
        Ok(Self {
            overwrite: overwrite.map_err(naming(OVERWRITE.name))?.unwrap_or(true),
            after: after(word, move_to.as_ref()).map_err(naming(AFTER.name))?,
            move_to,
        })
    }

    /// Whether this put may replace a file.
    pub(super) fn for_put(&self, put: &Request) -> Result<bool> {
        check(put, "put", &[OVERWRITE.name])?;
        let word = put.metadata().get(OVERWRITE.name).map(String::as_str);
        Ok(flag(OVERWRITE.name, word)?.unwrap_or(self.overwrite))
    }

    /// What becomes of the file that this get reads.
    pub(super) fn for_get(&self, get: &Request, in_scope: bool) -> Result<After> {
        check(get, "get", &[AFTER.name, MOVE_TO.name])?;
        let meta = |name| get.metadata().get(name).map(String::as_str);
        let move_to = meta(MOVE_TO.name).map(folder).transpose()?;
        let chosen = match (meta(AFTER.name), &self.after, &move_to) {
            (Some(word), ..) => after(word, move_to.as_ref().or(self.move_to.as_ref()))?,
            (None, After::Move(_), Some(folder)) => After::Move(folder.clone()),
            (None, setting, _) => setting.clone(),
        };
        match chosen {
            After::Keep | After::Delete if move_to.is_some() => {
                Err(bad_request("`move_to` needs `after` to be `move`"))
            }
            _ if in_scope => Ok(chosen),
            After::Delete | After::Move(_) if !get.metadata().is_empty() => Err(bad_request(
                "`after` is applied when a scope commits; outside one, a get consumes nothing",
            )),
            _ => Ok(After::Keep),
        }
    }
}

fn check(request: &Request, op: &str, known: &[&str]) -> Result<()> {
    if !request.arguments().is_empty() || !request.key_columns().is_empty() {
        let message = format!("a {op} of a file takes a path, and no arguments or key");
        return Err(bad_request(message));
    }
    match (request.metadata().keys()).find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(bad_request(format!(
            "a {op} of a file has no metadata `{}`; it takes `{}`",
            key.escape_debug(),
            known.join("` and `")
        ))),
        None => Ok(()),
    }
}

fn folder(text: &str) -> Result<FilePath> {
    FilePath::parse(text).map_err(|error| bad_request(format!("`move_to`: {error}")))
}

fn after(word: &str, move_to: Option<&FilePath>) -> Result<After> {
    match (word.to_ascii_lowercase().as_str(), move_to) {
        ("keep", _) => Ok(After::Keep),
        ("delete", _) => Ok(After::Delete),
        ("move", Some(folder)) => Ok(After::Move(folder.clone())),
        ("move", None) => Err(bad_request("`after` is `move`, but there is no `move_to`")),
        _ => Err(bad_request("`after` must be keep, delete or move")),
    }
}

fn flag(name: &str, word: Option<&str>) -> Result<Option<bool>> {
    let flag = word.map(|word| word.to_ascii_lowercase().parse());
    (flag.transpose()).map_err(|_| bad_request(format!("`{name}` must be true or false")))
}
