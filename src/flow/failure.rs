//! A record that did not get through, and the entry that keeps it in the failure store.

use std::fmt;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::format::{Format, Unset};
use super::id::Id;
use super::notation;
use super::parcel::{Data, Label, Meta, Stage};
use super::replay::{Seen, Stamp};
use super::sink::unique_name;
use super::{Parcel, refused};
use crate::{Error, Outcome, Record, Result, Value};

/// Version 1 lacks `record_id`, `read_at`, `key` and `row`.
const VERSION: i64 = 2;

const STAGES: [(Stage, &str); 4] = [
    (Stage::Read, "read"),
    (Stage::Step, "step"),
    (Stage::Through, "through"),
    (Stage::To, "to"),
];

/// The column of a table of failures that holds the whole entry.
const ENTRY: &str = "entry";

pub(super) struct Failure {
    /// As it came to the stage at which it failed.
    pub(super) parcel: Parcel,
    pub(super) reason: String,
    /// That of the bytes which could not be read.
    pub(super) format: Option<&'static str>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.parcel.origin(), self.reason)
    }
}

impl Failure {
    pub(super) fn new(parcel: Parcel, stage: Stage, reason: impl Into<String>) -> Self {
        Self {
            parcel: Parcel { stage, ..parcel },
            reason: reason.into(),
            format: None,
        }
    }

    pub(super) fn entry(&self, flow: &str) -> Record {
        let Parcel { data, stage, .. } = &self.parcel;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let stage = STAGES.iter().find(|one| one.0 == *stage).map(|one| one.1);
        let mut entry = Record::new()
            .with("version", VERSION)
            .with("flow", flow)
            .with("record_id", self.parcel.id.to_string())
            .with("time", Value::Time(time))
            .with("origin", self.parcel.origin())
            .with("stage", stage)
            .with("reason", &self.reason);
        if let Some(format) = self.format {
            entry = entry.with("format", format);
        }
        let unset = Vec::from_iter(self.parcel.unset.names().map(Value::from));
        if !unset.is_empty() {
            entry = entry.with("unset", unset);
        }
        entry = match data {
            Data::Record(record) => notation::kept(entry, record),
            Data::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => entry.with("text", text),
                Err(_) => entry.with("base64", BASE64_STANDARD.encode(bytes)),
            },
        };
        entry = entry.with("meta", Record::from_iter(self.parcel.metadata()));
        if self.parcel.stamp.is_known() {
            entry = entry.with("read_at", self.parcel.stamp.to_string());
        }
        match &self.parcel.seen {
            Some(seen) => seen.add_to(entry),
            None => entry,
        }
    }

    /// The entry for a table, whose columns are all text.
    pub(super) fn row(&self, flow: &str) -> Result<Record> {
        // PostgreSQL keeps no NUL in text.
        let plain = |text: &str| text.replace('\0', "\u{fffd}");
        Ok(Record::new()
            .with("id", unique_name())
            .with("flow", flow)
            .with("origin", plain(&self.parcel.origin()))
            .with("reason", plain(&self.reason))
            .with(ENTRY, self.entry(flow).to_json()?))
    }
}

/// Leaves out what a put says of the record's place in it and of its own rollback. The origin and
/// the stage say more.
pub(super) fn reason(error: &Error) -> String {
    let column = error.column_label();
    let parts = [error.resource(), column.as_deref(), Some(error.reason())];
    let mut reason = Vec::from_iter(parts.into_iter().flatten()).join(": ");
    for (name, outcome) in error.outcomes() {
        if *outcome != Outcome::RolledBack {
            reason += &format!("\n  {name}: {outcome}");
        }
    }
    reason
}

/// Of an entry, or of the row that holds it.
pub(super) fn origin_and_reason(entry: &Record) -> (String, String) {
    let text = |name| {
        entry
            .get(name)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned()
    };
    (text("origin"), text("reason"))
}

/// An entry, read back.
pub(super) struct Entry {
    pub(super) flow: String,
    pub(super) parcel: Parcel,
    pub(super) format: Option<Format>,
}

impl Entry {
    /// `id` is for an entry that has none.
    pub(super) fn read(entry: &Record, id: Id) -> Result<Self> {
        let text = |name| entry.get(name).and_then(Value::as_str);
        if let Some(Ok(Value::Record(inner))) = text(ENTRY).map(Value::from_json) {
            return Self::read(&inner, id);
        }
        let lacks = |name| refused(format!("this is no entry of a failure: it lacks `{name}`"));
        match entry.get("version").and_then(Value::as_i64) {
            Some(1..=VERSION) => {}
            Some(other) => {
                return Err(refused(format!(
                    "this entry is version {other}, and this Tollgate reads up to {VERSION}"
                )));
            }
            None => return Err(lacks("version")),
        }
        let stage = STAGES.iter().find(|one| Some(one.1) == text("stage"));
        let data = match (entry.get("record"), text("text"), text("base64")) {
            (Some(Value::Record(record)), ..) => {
                Data::Record(notation::restored(entry, record).into())
            }
            (_, Some(text), _) => Data::Bytes(text.into()),
            (.., Some(encoded)) => Data::Bytes(
                (BASE64_STANDARD.decode(encoded))
                    .map_err(|error| refused(format!("`base64` is not valid: {error}")))?,
            ),
            _ => return Err(lacks("record")),
        };
        let mut meta = Meta::new();
        if let Some(Value::Record(pairs)) = entry.get("meta") {
            let pairs = pairs
                .iter()
                .filter_map(|(name, one)| Some((name, one.as_str()?)));
            meta.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        let label = Label::new(text("origin").ok_or_else(|| lacks("origin"))?.into(), meta);
        Ok(Self {
            flow: text("flow").ok_or_else(|| lacks("flow"))?.to_owned(),
            parcel: Parcel {
                id: text("record_id").and_then(Id::parse).unwrap_or(id),
                stamp: text("read_at").and_then(Stamp::parse).unwrap_or_default(),
                seen: Seen::of_entry(entry).map(Into::into),
                stage: stage.ok_or_else(|| lacks("stage"))?.0,
                unset: Unset::of_names(
                    |name| matches!(entry.get("unset"), Some(Value::List(all)) if all.contains(&name.into())),
                ),
                ..Parcel::of(data, &label, 0)
            },
            format: text("format").and_then(Format::named),
        })
    }
}

#[test]
fn a_reason_has_no_place_in_a_batch() {
    let error = refused("record 2: no").with_record(12).with_column("id");
    let error = error.with_resource("orders");
    assert_eq!(reason(&error), "orders: column `id`: record 2: no");
}
