//! What a resource's settings say, and a request's metadata says in their place.

use std::time::Duration;

use super::FilePath;
use crate::adapter::{Address, Parameter, ParameterKind, Place};
use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Request, Result};

pub(crate) const OVERWRITE: Parameter =
    Parameter::new("overwrite", Place::Setting, ParameterKind::Boolean).about(
        "Whether a file of the same name is replaced. Unset, a put does so and a flow keeps both.",
    );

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

pub(crate) const LINGER: Parameter =
    Parameter::new("linger", Place::Setting, ParameterKind::Duration)
        .default("1h")
        .about("How long a consumed file is watched for a writer that cannot be seen.");

/// A put's metadata: a file of the same name is compared, and stays unless `overwrite` is set.
const KEEP_BOTH: &str = "keep_both";

/// A get's metadata: the name of the flow that reads.
const FLOW: &str = "flow";

/// The metadata of a flow's listing: it is to have the files that the flow has consumed too. The
/// value is the flow's `move_to`, or empty.
const SWEEP: &str = "sweep";

/// The values of those settings, as part of an adapter's params.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    overwrite: Option<bool>,
    linger: Duration,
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

/// What a put does if its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Namesake {
    Replace,
    Refuse,
    RefuseUnlessEqual,
    KeepBothUnlessEqual,
}

/// Who has consumed a file, and so is to get what is added to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reader(pub(super) u32);

impl Reader {
    /// Anyone but a flow.
    pub(super) const PLAIN: Self = Self(0);

    fn of_flow(name: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32 | 1)
    }
}

/// The rules of one get.
pub(super) struct Reading {
    pub(super) after: After,
    pub(super) linger: Duration,
    pub(super) reader: Reader,
    /// The value of [`SWEEP`].
    pub(super) sweep: Option<Option<FilePath>>,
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
            overwrite: overwrite.map_err(naming(OVERWRITE.name))?,
            linger: linger(address.option(LINGER.name).unwrap_or("1h"))
                .map_err(naming(LINGER.name))?,
            after: after(word, move_to.as_ref()).map_err(naming(AFTER.name))?,
            move_to,
        })
    }

    pub(super) fn for_put(&self, put: &Request) -> Result<Namesake> {
        check(put, "put", &[OVERWRITE.name, KEEP_BOTH], &[])?;
        let given = |name| flag(name, put.metadata().get(name).map(String::as_str));
        let overwrite = given(OVERWRITE.name)?.or(self.overwrite);
        Ok(match (overwrite, given(KEEP_BOTH)? == Some(true)) {
            (Some(true), _) | (None, false) => Namesake::Replace,
            (Some(false), false) => Namesake::Refuse,
            (Some(false), true) => Namesake::RefuseUnlessEqual,
            (None, true) => Namesake::KeepBothUnlessEqual,
        })
    }

    pub(super) fn for_get(&self, get: &Request, in_scope: bool) -> Result<Reading> {
        check(
            get,
            "get",
            &[AFTER.name, MOVE_TO.name, LINGER.name],
            &[FLOW, SWEEP],
        )?;
        let meta = |name| get.metadata().get(name).map(String::as_str);
        let moves = |to: &str| (!to.is_empty()).then(|| folder(to)).transpose();
        Ok(Reading {
            after: self.after(get, in_scope)?,
            linger: meta(LINGER.name).map_or(Ok(self.linger), linger)?,
            reader: meta(FLOW).map_or(Reader::PLAIN, Reader::of_flow),
            sweep: meta(SWEEP).map(moves).transpose()?,
        })
    }

    /// What becomes of the file that this get reads.
    fn after(&self, get: &Request, in_scope: bool) -> Result<After> {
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
            After::Delete | After::Move(_) if meta(AFTER.name).is_some() || move_to.is_some() => {
                Err(bad_request(
                    "`after` is applied when a scope commits; outside one, a get consumes nothing",
                ))
            }
            _ => Ok(After::Keep),
        }
    }
}

fn check(request: &Request, op: &str, known: &[&str], of_flows: &[&str]) -> Result<()> {
    if !request.arguments().is_empty() || !request.key_columns().is_empty() {
        let message = format!("a {op} of a file takes a path, and no arguments or key");
        return Err(bad_request(message));
    }
    let mut keys = request.metadata().keys().map(String::as_str);
    match keys.find(|key| !known.contains(key) && !of_flows.contains(key)) {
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

fn linger(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map_err(|_| bad_request("`linger` must be a time, such as 1h"))
}

fn flag(name: &str, word: Option<&str>) -> Result<Option<bool>> {
    let flag = word.map(|word| word.to_ascii_lowercase().parse());
    (flag.transpose()).map_err(|_| bad_request(format!("`{name}` must be true or false")))
}
