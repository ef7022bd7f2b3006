//! What a flow moves.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::Unset;
use super::id::Id;
use super::refused;
use super::replay::{Seen, Stamp};
use crate::{Record, Result};

pub(super) type Meta = BTreeMap<String, String>;

/// The metadata that names the file which a parcel came from.
pub(super) const FILE_NAME: &str = "file_name";

/// The metadata that gives the media type of bytes.
pub(super) const CONTENT_TYPE: &str = "content_type";

/// One record, or the bytes of one file or message, with its metadata and its origin.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub(super) data: Data,
    pub(super) id: Id,
    pub(super) label: Arc<Label>,
    /// In its file, from 1; otherwise 0.
    pub(super) line: u64,
    /// The first stage that it has still to pass. Only a replay begins past the step.
    pub(super) stage: Stage,
    /// For a row of CSV that is as it was read.
    pub(super) unset: Unset,
    pub(super) stamp: Stamp,
    /// The row that it would overwrite, as that was when it failed.
    pub(super) seen: Option<Arc<Seen>>,
}

impl PartialEq for Parcel {
    fn eq(&self, other: &Self) -> bool {
        (&self.data, &self.label, self.line) == (&other.data, &other.label, other.line)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Data {
    /// Shared with a put under way, which copies one record at a time.
    Record(Arc<Record>),
    Bytes(Vec<u8>),
}

/// What the parcels of one file or message share.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Label {
    pub(super) origin: String,
    pub(super) meta: Meta,
}

impl Label {
    pub(super) fn new(origin: String, meta: Meta) -> Arc<Self> {
        Arc::new(Self { origin, meta })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Read,
    Step,
    Through,
    To,
}

impl Parcel {
    /// A parcel without an origin, for testing a step.
    pub fn new(record: Record) -> Self {
        let label = Label::new(String::new(), Meta::new());
        Self::of(Data::Record(record.into()), &label, 0)
    }

    pub(super) fn of(data: Data, label: &Arc<Label>, line: u64) -> Self {
        Self {
            data,
            id: Id::default(),
            label: label.clone(),
            line,
            stage: Stage::Step,
            unset: Unset::default(),
            stamp: Stamp::next(),
            seen: None,
        }
    }

    pub(super) fn with_id(self, id: Id) -> Self {
        Self { id, ..self }
    }

    /// Makes it the `nth` of what `whole` has become, counting from 0.
    pub(super) fn part_of(self, whole: &Self, nth: usize) -> Self {
        self.in_place_of(whole).with_id(whole.id.part(nth))
    }

    pub(super) fn in_place_of(self, other: &Self) -> Self {
        Self {
            id: other.id,
            stamp: other.stamp,
            seen: other.seen.clone(),
            ..self
        }
    }

    /// Stands for a file that is too large to hold.
    pub(super) fn unread(label: &Arc<Label>, id: Id) -> Self {
        Self::of(Data::Bytes(Vec::new()), label, 0).with_id(id)
    }

    /// Its record, unless it holds bytes.
    pub fn record(&self) -> Option<&Record> {
        match &self.data {
            Data::Record(record) => Some(record),
            Data::Bytes(_) => None,
        }
    }

    /// Its bytes, unless it holds a record.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.data {
            Data::Record(_) => None,
            Data::Bytes(bytes) => Some(bytes),
        }
    }

    /// A message's properties and headers, a file's `file_name`, or a stream entry's `entry_id`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.label.meta
    }

    /// Where it came from, such as `inbox/may.csv, line 7`.
    pub fn origin(&self) -> String {
        match self.line {
            0 => self.label.origin.clone(),
            line => format!("{}, line {line}", self.label.origin),
        }
    }

    /// The same parcel, holding this record.
    #[must_use]
    pub fn with_record(mut self, record: Record) -> Self {
        (self.data, self.unset) = (Data::Record(record.into()), Unset::default());
        self
    }

    /// The same parcel, with its record changed. One that holds bytes stays as it is.
    #[must_use]
    pub fn map_record(mut self, change: impl FnOnce(Record) -> Record) -> Self {
        match &mut self.data {
            Data::Record(record) => {
                let changed = change(std::mem::take(Arc::make_mut(record)));
                self.with_record(changed)
            }
            Data::Bytes(_) => self,
        }
    }

    /// The same parcel, holding these bytes.
    #[must_use]
    pub fn with_bytes(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.data = Data::Bytes(bytes.into());
        self
    }

    /// The same parcel with this metadata as well.
    #[must_use]
    pub fn with_meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        (Arc::make_mut(&mut self.label).meta).insert(name.into(), value.into());
        self
    }

    /// About how many bytes of memory its data takes.
    pub(super) fn size(&self) -> usize {
        match &self.data {
            Data::Record(record) => record.size(),
            Data::Bytes(bytes) => bytes.len(),
        }
    }

    pub(super) fn need_record(&self) -> Result<&Arc<Record>> {
        let cause = "these are bytes, where records are needed; give the source a `format`";
        match &self.data {
            Data::Record(record) => Ok(record),
            Data::Bytes(_) => Err(refused(cause)),
        }
    }
}
