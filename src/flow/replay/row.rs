//! The row of the destination that a record would overwrite.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::adapter::Model;
use crate::flow::id::Id;
use crate::flow::sink::{Sink, as_text};
use crate::flow::{Parcel, refused};
use crate::{Broker, Record, Request, Result, Value};

/// A digest of each column's value, by its [folded](fold) name. Empty if there is no such row.
pub(super) type Digests = BTreeMap<String, String>;

/// A row as it was when a record for it failed.
#[derive(Debug)]
pub(in crate::flow) struct Seen {
    pub(super) key: Id,
    pub(super) row: Digests,
}

impl Seen {
    pub(in crate::flow) fn add_to(&self, entry: Record) -> Record {
        (entry.with("key", self.key.to_string())).with("row", Record::from_iter(&self.row))
    }

    pub(in crate::flow) fn of_entry(entry: &Record) -> Option<Self> {
        let Value::Record(row) = entry.get("row")? else {
            return None;
        };
        let pair = |(name, digest): (&str, &Value)| (name.to_owned(), as_text(digest));
        Some(Self {
            key: Id::parse(entry.get("key")?.as_str()?)?,
            row: row.iter().map(pair).collect(),
        })
    }
}

/// A record as its table gets it. For another destination, only its key is known.
pub(super) struct Keyed {
    /// Of its table and its key's values.
    pub(super) key: Id,
    values: Vec<Value>,
    record: Record,
}

impl Keyed {
    /// `None` if it has no whole key.
    pub(super) fn of(parcel: &Parcel, to: &Sink) -> Option<Self> {
        if !to.is_table() {
            let (key, values, record) = (to.place(parcel)?, Vec::new(), Record::new());
            return Some(Self {
                key,
                values,
                record,
            });
        }
        let record = to.shape(parcel.record()?).ok()?;
        let value = |name: &String| {
            let alike = || record.iter().find(|one| fold(one.0) == fold(name));
            let value = record.get(name).or_else(|| Some(alike()?.1))?;
            (!value.is_null()).then(|| value.clone())
        };
        let values: Vec<_> = to.end.key.iter().map(value).collect::<Option<_>>()?;
        let table = Id::of(&to.end.resource).and(&to.end.what);
        let table = to.end.key.iter().fold(table, |id, name| id.and(name));
        Some(Self {
            key: values.iter().fold(table, Id::and_value),
            values,
            record,
        })
    }

    pub(super) fn columns(&self) -> Vec<String> {
        self.record.columns().names().to_vec()
    }

    pub(super) async fn row(&self, broker: &Broker, to: &Sink) -> Result<Digests> {
        let (Model::Tables(dialect), true) = (to.model, to.is_table()) else {
            return Err(refused("`to` is no table"));
        };
        let equals = |(name, number): (&String, _)| {
            format!(
                "t.{} = {}",
                dialect.quoted(name),
                dialect.placeholder(number)
            )
        };
        let condition = Vec::from_iter(to.end.key.iter().zip(1..).map(equals)).join(" and ");
        let query = format!(
            "select * from {} as t where {condition} limit 1",
            to.end.what
        );
        let request = Request::new(query).args(self.values.clone());
        let rows = broker
            .get(&to.end.resource, request)
            .await?
            .records()
            .await?;
        let mut digests = Digests::new();
        for (name, value) in rows.iter().flat_map(Record::iter) {
            // Two names may fold into one.
            (digests.entry(fold(name)).or_default()).push_str(&digest(value));
        }
        Ok(digests)
    }

    /// Whether the row was there, and had the same values in the columns that this record sets.
    pub(super) fn finds_unchanged(&self, before: &Digests, now: &Digests) -> bool {
        let is_same = |name: String| {
            before
                .get(&name)
                .zip(now.get(&name))
                .is_none_or(|(a, b)| a == b)
        };
        !before.is_empty() && self.record.iter().map(|(name, _)| fold(name)).all(is_same)
    }
}

/// The same for the ways to spell a column's name that a put accepts.
fn fold(name: &str) -> String {
    let letters = name.chars().filter(|one| one.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// It is stored, and stays the same when the column is given a wider type.
fn digest(value: &Value) -> String {
    let text = as_text(value);
    let plain = match value {
        Value::Null => return "null".to_owned(),
        Value::Float(_) | Value::Decimal(_) if text.contains('.') && !text.contains('e') => {
            text.trim_end_matches('0').trim_end_matches('.')
        }
        Value::Time(_) => text.trim_end_matches('Z').trim_end_matches("T00:00:00"),
        _ => text.trim_end_matches(' '),
    };
    format!("{:016x}", xxh3_64(plain.as_bytes()))
}
