//! Where a flow reads and where it writes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::format::Format;

/// What becomes of a file, or of an outbox's row, once it is delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum After {
    /// It is deleted.
    Delete,
    /// A file is moved to this folder under the resource's root.
    Move(String),
    /// A file stays, and is remembered in the flow's [data folder](super::Flow::data).
    Keep,
}

/// How a source's bytes are taken.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Reading {
    /// As records if the flow needs records, and otherwise as they are.
    #[default]
    AsNeeded,
    Bytes,
    Records(Format),
}

impl Reading {
    pub(super) fn format(&self) -> Option<&Format> {
        match self {
            Self::Records(format) => Some(format),
            Self::AsNeeded | Self::Bytes => None,
        }
    }
}

/// Where a flow reads. Which settings apply depends on the resource's type, and one that does not
/// is refused when the flow starts.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Source {
    pub(super) resource: String,
    pub(super) what: String,
    pub(super) args: Vec<String>,
    pub(super) meta: BTreeMap<String, String>,
    pub(super) reading: Reading,
    pub(super) after: Option<After>,
    pub(super) settle: Option<Duration>,
    pub(super) cursor: Vec<String>,
    pub(super) window: Option<usize>,
    pub(super) key: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) consumer: Option<String>,
    pub(super) id: Option<String>,
}

impl Source {
    /// `what` is a queue, a Redis key, a folder or a pattern of files, a table, or any get.
    pub fn new(resource: impl Into<String>, what: impl Into<String>) -> Self {
        Self {
            resource: resource.into(),
            what: what.into(),
            args: Vec::new(),
            meta: BTreeMap::new(),
            reading: Reading::AsNeeded,
            after: None,
            settle: None,
            cursor: Vec::new(),
            window: None,
            key: Vec::new(),
            group: None,
            consumer: None,
            id: None,
        }
    }

    /// Reads files and messages as records. Without it they move as bytes, unless the destination
    /// needs records: a file is then read by its extension, and a message as JSON.
    pub fn format(mut self, format: Format) -> Self {
        self.reading = Reading::Records(format);
        self
    }

    /// Gives the step files and messages as bytes, even where the destination needs records.
    pub fn bytes(mut self) -> Self {
        self.reading = Reading::Bytes;
        self
    }

    /// What becomes of a delivered file. [`After::Delete`] also makes a table an outbox.
    pub fn after(mut self, after: After) -> Self {
        self.after = Some(after);
        self
    }

    /// How long a file must stay unchanged before it is taken. Default 1 s.
    pub fn settle(mut self, time: Duration) -> Self {
        self.settle = Some(time);
        self
    }

    /// Reads a table or a query in the order of these columns, and stores how far it has come. A
    /// row that is committed after one with a higher value is found in the [window](Self::window).
    pub fn cursor(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cursor = texts(columns);
        self
    }

    /// Says that no row comes later than after this many with a higher cursor, unless its
    /// transaction was open by then. Without it a cursor watches 10,000 rows, stops if it counts a
    /// new row below those, and takes only numbers and times.
    pub fn window(mut self, rows: usize) -> Self {
        self.window = Some(rows);
        self
    }

    /// The unique column by which an outbox's rows are ordered and deleted. Default `id`. More
    /// than one is refused.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = texts(columns);
        self
    }

    /// The consumer group of a Redis stream. Default: the flow's name.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// The name under which Redis holds what this flow has taken. Default: the flow's name.
    pub fn consumer(mut self, name: impl Into<String>) -> Self {
        self.consumer = Some(name.into());
        self
    }

    /// The metadata, or else the field, that tells a queue's messages apart, such as `message_id`.
    /// With it they reach a table exactly once.
    pub fn id(mut self, name: impl Into<String>) -> Self {
        self.id = Some(name.into());
        self
    }

    /// The arguments of a get that keeps no checkpoint.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = texts(args);
        self
    }

    /// Metadata of a get that keeps no checkpoint, such as a header.
    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }
}

/// Where a flow writes: its destination, the service that it goes through, or its failure store.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Destination {
    pub(super) resource: String,
    pub(super) what: String,
    pub(super) args: Vec<String>,
    pub(super) meta: BTreeMap<String, String>,
    pub(super) format: Option<Format>,
    pub(super) key: Vec<String>,
    pub(super) fields: Option<Vec<String>>,
    pub(super) rename: Vec<(String, String)>,
    pub(super) merge: bool,
}

impl Destination {
    /// `what` is that of a put, or a folder.
    pub fn new(resource: impl Into<String>, what: impl Into<String>) -> Self {
        Self {
            resource: resource.into(),
            what: what.into(),
            args: Vec::new(),
            meta: BTreeMap::new(),
            format: None,
            key: Vec::new(),
            fields: None,
            rename: Vec::new(),
            merge: false,
        }
    }

    /// The columns that identify a table's row, so that a repeat changes nothing.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = texts(columns);
        self
    }

    /// How records are written as files or messages. Default: JSON Lines and JSON.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// Sends only these fields, in this order. A record that lacks one is refused, unless the name
    /// is given with `?` after it.
    pub fn fields(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fields = Some(texts(names));
        self
    }

    /// Sends a field under another name.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.rename.push((old.into(), new.into()));
        self
    }

    /// The arguments of each put. `{name}` in one stands for that field, or else that metadata.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = texts(args);
        self
    }

    /// Metadata of each put, with `{name}` as in [`args`](Self::args).
    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }

    /// For [`through`](super::Flow::through): adds the reply's fields to the record, which the
    /// reply would otherwise replace.
    pub fn merge(mut self) -> Self {
        self.merge = true;
        self
    }

    pub(super) fn is_shaped(&self) -> bool {
        self.fields.is_some() || !self.rename.is_empty()
    }
}

fn texts(all: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    all.into_iter().map(Into::into).collect()
}

/// Shows no `what`, `args` or `meta`, which may hold secrets.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Source").field("resource", &self.resource)).finish_non_exhaustive()
    }
}

/// Shows no `what`, `args` or `meta`, which may hold secrets.
impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Destination")
            .field("resource", &self.resource))
        .finish_non_exhaustive()
    }
}
