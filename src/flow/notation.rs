//! A record in a failure's entry, with what its text stands for. JSON has only one kind of string.

use crate::{Notation, Record, Value};

const FIELD: &str = "notation";

/// Text that is not listed is a literal.
const NAMES: [(Notation, &str); 4] = [
    (Notation::Verbatim, "text"),
    (Notation::Document, "document"),
    (Notation::JsonInput, "json"),
    (Notation::JsonString, "string"),
];

/// The entry with the record in it.
pub(super) fn kept(entry: Record, record: &Record) -> Record {
    let fields = record.iter().zip(record.columns().notations());
    let listed = Record::from_iter(fields.filter_map(|((field, value), notation)| {
        let (_, name) = NAMES.iter().find(|one| one.0 == notation)?;
        matches!(value, Value::Text(_)).then_some((field, *name))
    }));
    let entry = entry.with("record", with_notations(record, []));
    match listed.values().is_empty() {
        true => entry,
        false => entry.with(FIELD, listed),
    }
}

/// The record of an entry, as it was before it was kept.
pub(super) fn restored(entry: &Record, record: &Record) -> Record {
    let notation = |field: &String| {
        let Value::Record(listed) = entry.get(FIELD)? else {
            return None;
        };
        let name = listed.get(field)?.as_str()?;
        Some(NAMES.iter().find(|one| one.1 == name)?.0)
    };
    let fields = record.columns().names().iter();
    with_notations(
        record,
        fields.map(|field| notation(field).unwrap_or_default()),
    )
}

fn with_notations(record: &Record, notations: impl IntoIterator<Item = Notation>) -> Record {
    let columns = record.columns().clone().with_notations(notations);
    Record::from_columns(columns, record.values().to_vec())
}
