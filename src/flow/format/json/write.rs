//! Records as JSON. A decimal is a number with all its digits, as it was if it came from JSON.

use crate::Record;
use crate::exact_json::push_record;

pub(crate) fn write_object(record: &Record) -> Result<String, String> {
    let mut json = String::new();
    push(&mut json, record).map(|()| json)
}

pub(crate) fn write_lines<'a>(records: impl Iterator<Item = &'a Record>) -> Result<String, String> {
    let mut json = String::new();
    for record in records {
        push(&mut json, record)?;
        json.push('\n');
    }
    Ok(json)
}

/// A record a line, so that a line's number names one.
pub(crate) fn write_array<'a>(records: impl Iterator<Item = &'a Record>) -> Result<String, String> {
    let mut json = String::from("[");
    for (index, record) in records.enumerate() {
        json.push_str(if index > 0 { ",\n" } else { "\n" });
        push(&mut json, record)?;
    }
    Ok(json + "\n]\n")
}

fn push(json: &mut String, record: &Record) -> Result<(), String> {
    push_record(json, record, 0).map_err(|error| error.to_string())
}
