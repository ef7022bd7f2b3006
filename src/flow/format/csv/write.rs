//! Records as CSV that a spreadsheet opens safely and that the reader takes back.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::header::check_names;
use super::options::{Names, Options};
use super::split::{MOST_CELLS, needs_quotes};
use super::{cell, number};
use crate::{Columns, Record, Value, exact_json};

pub(crate) fn write<'a>(
    options: &Options,
    records: impl Iterator<Item = &'a Record> + Clone,
) -> Result<String, String> {
    let (delimiter, mut csv) = (options.written_delimiter(), String::new());
    let layout = Layout::of(records.clone(), options)?;
    if matches!(options.names, Names::Found | Names::OnLine(_)) && !layout.names.is_empty() {
        csv = header(&layout.names, delimiter) + "\n";
    }
    let (mut fields, mut places) = (None::<&Columns>, Vec::new());
    let mut row = vec![&Value::Null; layout.names.len()];
    for record in records {
        if fields.replace(record.columns()) != Some(record.columns()) {
            places = record.iter().map(|(name, _)| layout.places[name]).collect();
            row.fill(&Value::Null);
        }
        for (&place, value) in places.iter().zip(record.values()) {
            row[place] = value;
        }
        for (index, value) in row.iter().enumerate() {
            csv.extend((index > 0).then_some(char::from(delimiter)));
            push_value(&mut csv, value, delimiter, options)?;
        }
        csv.push('\n');
    }
    Ok(csv)
}

/// Without a line end.
pub(super) fn header(names: &[impl AsRef<str>], delimiter: u8) -> String {
    let mut row = String::new();
    for (index, name) in names.iter().enumerate() {
        row.extend((index > 0).then_some(char::from(delimiter)));
        let name = cell::write_name(name.as_ref().trim());
        push(&mut row, &name, needs_quotes(&name, delimiter));
    }
    row
}

/// The names that `header` gives, or else all that the records have, in the order they are met.
#[derive(Default)]
struct Layout<'a> {
    names: Vec<&'a str>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Layout<'a> {
    fn of<'r: 'a>(
        records: impl Iterator<Item = &'r Record>,
        options: &'a Options,
    ) -> Result<Self, String> {
        let (mut layout, mut last) = (Self::default(), None);
        if let Names::Given(names) = &options.names {
            layout.add(names);
        }
        let given = layout.names.len();
        for fields in records.map(Record::columns) {
            if last.replace(fields) != Some(fields) {
                check_names(fields.names().iter().map(String::as_str))?;
                layout.add(fields);
            }
        }
        if let Some(name) = layout.names.get(given).filter(|_| given > 0) {
            let name = name.escape_debug();
            return Err(format!(
                "the field `{name}` is not among the names in `header`"
            ));
        }
        // Every row has a cell for each, however few of them its record fills.
        if layout.names.len() > MOST_CELLS {
            return Err(format!(
                "the file would have more than {MOST_CELLS} columns"
            ));
        }
        if layout.names.iter().any(|name| name.trim().is_empty()) {
            return Err("a field without a name cannot be a column of CSV".to_owned());
        }
        check_names(layout.names.iter().map(|name| name.trim()))?;
        Ok(layout)
    }

    fn add(&mut self, fields: &'a Columns) {
        for name in fields.names() {
            self.places.entry(name).or_insert_with(|| {
                self.names.push(name);
                self.names.len() - 1
            });
        }
    }
}

fn push_value(
    csv: &mut String,
    value: &Value,
    delimiter: u8,
    options: &Options,
) -> Result<(), String> {
    let plain: Cow<'_, str> = match value {
        Value::Null => {
            csv.push_str(options.null.as_deref().unwrap_or_default());
            return Ok(());
        }
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => text.into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        other => {
            let json = exact_json::json(other).map_err(|error| error.to_string())?;
            // JSON has NaN and the infinities as strings.
            json.trim_matches('"').to_owned().into()
        }
    };
    let (text, quoted) = match value {
        Value::Decimal(_) | Value::Float(_)
            if options.decimal == Some(',') && number::is_plain(&plain) =>
        {
            let text = plain.replace('.', ",");
            let quoted = text.contains(char::from(delimiter));
            (text.into(), quoted)
        }
        _ => {
            let dates = (options.date_format.as_ref()).filter(|_| matches!(value, Value::Time(_)));
            let date = dates.and_then(|format| format.write(&plain));
            let text = date.map_or_else(|| cell::write(&plain, options), Cow::Owned);
            let quoted = needs_quotes(&text, delimiter);
            (text, quoted)
        }
    };
    let is_misread = cell::is_null(&text, options)
        || (options.doubts_points(delimiter) && number::reads_two_ways(&text));
    push(csv, &text, quoted || is_misread);
    Ok(())
}

pub(super) fn push(csv: &mut String, text: &str, quoted: bool) {
    match quoted {
        true => csv.extend(["\"", &text.replace('"', "\"\""), "\""]),
        false => csv.push_str(text),
    }
}
