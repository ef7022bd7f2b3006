//! How far a flow has come in a source that is read by position.
//!
//! It is kept in a [file](file). A flow that delivers [exactly once](super::once) keeps it at its
//! destination as well, and the file is then a copy, which may lag.

mod file;

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::file::Access;
use self::file::File;
use super::id::Id;
use super::wrong;
use crate::{Error, ErrorKind, Result};

/// A name, and its new value in JSON, or `None` to remove it.
pub(super) type Change = (String, Option<String>);

/// The name under which the file says which of a destination's checkpoints it is a copy of.
const ORIGINAL: &str = "original";

/// The one under which it says which source the flow has last read.
const LATEST: &str = "latest";

/// A checkpoint at a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Original {
    pub(super) key: Id,
    /// Of the data folder and the destination's table, so that a copy of the file gets its own.
    pub(super) setting: Id,
    /// Of that table alone.
    pub(super) table: Id,
}

impl Original {
    fn parse(text: &str) -> Option<Self> {
        let mut ids = text.split(' ').map_while(Id::parse);
        Some(Self {
            key: ids.next()?,
            setting: ids.next()?,
            table: ids.next()?,
        })
    }
}

/// Named values of one source. Without a file or a destination they last as long as the run.
pub(super) struct Checkpoint {
    /// Tells apart what one flow has read under different settings.
    source: String,
    values: HashMap<String, String>,
    /// What holds once the batch is delivered.
    staged: Vec<Change>,
    /// The destination's checkpoint that this one is a copy of.
    original: Option<Original>,
    /// The names whose values that one lacks.
    unsent: HashSet<String>,
    file: Option<File>,
}

impl Checkpoint {
    pub(super) async fn open(access: &Access, source: String) -> Result<Self> {
        let (file, read) = File::open(access, [source.clone(), notes(&source)]).await?;
        Ok(Self::of(source, read, file))
    }

    fn of(
        source: String,
        [values, mut notes]: [HashMap<String, String>; 2],
        file: Option<File>,
    ) -> Self {
        Self {
            source,
            values,
            staged: Vec::new(),
            original: notes.remove(ORIGINAL).as_deref().and_then(Original::parse),
            unsent: HashSet::new(),
            file,
        }
    }

    /// The one that was last [in use](Self::note_use), if that is another. A file of version 1 does not
    /// say, so there it is the one that has a `position`.
    pub(super) async fn previous(&self, position: &'static str) -> Result<Option<Self>> {
        let Some(file) = &self.file else {
            return Ok(None);
        };
        let mut latest = file.read(notes("the flow")).await?.remove(LATEST);
        if latest.is_none() && self.values.is_empty() {
            let mut sources = file.sources_with(position).await?;
            latest = sources.pop();
            if !sources.is_empty() {
                return Err(wrong(
                    "it has places under several earlier settings; run it once as it last was, or \
                     with `--start-over`",
                ));
            }
        }
        let Some(source) = latest.filter(|source| *source != self.source) else {
            return Ok(None);
        };
        let read = [
            file.read(source.clone()).await?,
            file.read(notes(&source)).await?,
        ];
        Ok(Some(Self::of(source, read, Some(file.clone()))))
    }

    pub(super) async fn note_use(&self) -> Result<()> {
        let note = (LATEST.to_owned(), Some(self.source.clone()));
        self.write(notes("the flow"), vec![note]).await
    }

    /// Becomes what `previous` was, which is left empty.
    pub(super) async fn take_over(&mut self, mut previous: Self) -> Result<()> {
        self.set_original(previous.original).await?;
        self.replace(previous.values.clone()).await?;
        self.note_use().await?;
        previous.retain(|_| false).await?;
        previous.set_original(None).await
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.values.get(name).map(|json| serde_json::from_str(json));
        value.transpose().map_err(|cause| {
            let message = format!("its checkpoint for `{name}` is damaged: {cause}");
            Error::new(ErrorKind::Internal, message)
        })
    }

    /// Sets a value that holds whatever becomes of the batch.
    pub(super) async fn set(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.apply(vec![change(name, value)?]).await
    }

    /// Sets a value that holds once the batch is delivered.
    pub(super) fn stage(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.staged.push(change(name, value)?);
        Ok(())
    }

    pub(super) fn stage_removal(&mut self, name: &str) {
        if self.values.contains_key(name) {
            self.staged.push((name.to_owned(), None));
        }
    }

    pub(super) async fn remove(&mut self, name: &str) -> Result<()> {
        self.apply(vec![(name.to_owned(), None)]).await
    }

    /// Forgets the names that `keep` turns down.
    pub(super) async fn retain(&mut self, keep: impl Fn(&str) -> bool) -> Result<()> {
        let gone = self.values.keys().filter(|name| !keep(name));
        let changes = gone.map(|name| (name.clone(), None)).collect();
        self.apply(changes).await
    }

    pub(super) fn unstage(&mut self) {
        self.staged.clear();
    }

    /// Makes what is staged hold.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let staged = std::mem::take(&mut self.staged);
        self.apply(staged).await
    }

    async fn apply(&mut self, changes: Vec<Change>) -> Result<()> {
        for (name, value) in &changes {
            match value {
                Some(value) => self.values.insert(name.clone(), value.clone()),
                None => self.values.remove(name),
            };
            if self.original.is_some() {
                self.unsent.insert(name.clone());
            }
        }
        self.write(self.source.clone(), changes).await
    }

    async fn write(&self, source: String, changes: Vec<Change>) -> Result<()> {
        match &self.file {
            Some(file) if !changes.is_empty() => file.write(source, changes).await,
            _ => Ok(()),
        }
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    pub(super) fn values(&self) -> &HashMap<String, String> {
        &self.values
    }

    pub(super) fn original(&self) -> Option<Original> {
        self.original
    }

    /// Says which checkpoint at the destination this one is a copy of from now on, if any.
    pub(super) async fn set_original(&mut self, original: Option<Original>) -> Result<()> {
        if std::mem::replace(&mut self.original, original) == original {
            return Ok(());
        }
        let note = (
            ORIGINAL.to_owned(),
            original.map(|one| format!("{} {} {}", one.key, one.setting, one.table)),
        );
        self.write(notes(&self.source), vec![note]).await
    }

    /// Takes the original's values.
    pub(super) async fn replace(&mut self, values: HashMap<String, String>) -> Result<()> {
        self.retain(|name| values.contains_key(name)).await?;
        let changed = (values.into_iter()).filter(|(name, new)| self.values.get(name) != Some(new));
        let changes = changed.map(|(name, value)| (name, Some(value))).collect();
        self.apply(changes).await?;
        self.mark_sent();
        Ok(())
    }

    /// What the original may lack; with `staged`, as it will be once the batch is delivered.
    pub(super) fn unsent(&self, staged: bool) -> HashMap<&str, Option<&str>> {
        let value = |name: &str| self.values.get(name).map(String::as_str);
        let unsent = self.unsent.iter().map(|name| (&**name, value(name)));
        let staged = self.staged.iter().filter(|_| staged);
        (unsent.chain(staged.map(|(name, value)| (&**name, value.as_deref())))).collect()
    }

    pub(super) fn mark_sent(&mut self) {
        self.unsent.clear();
    }
}

fn notes(source: &str) -> String {
    format!("notes on {source}")
}

fn change(name: &str, value: &impl Serialize) -> Result<Change> {
    let json = serde_json::to_string(value).map_err(|error| wrong(error.to_string()))?;
    Ok((name.to_owned(), Some(json)))
}
