//! An argument or a value of metadata, in which `{name}` stands for a field.

use super::shape::field;
use crate::flow::id::Id;
use crate::flow::{Parcel, refused};
use crate::{Notation, Result, Value};

/// The name that stands for the id by which a receiver recognises a repeat.
pub(super) const ID: &str = "tollgate.id";

pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Field(String),
}

impl Template {
    /// Braces around anything but a plain name stand for themselves, and so does `{{name}}` for
    /// `{name}`.
    pub(super) fn parse(mut text: &str) -> Self {
        let mut parts = Vec::new();
        while let Some((before, after)) = text.split_once('{') {
            let doubled = (after.strip_prefix('{')).and_then(|rest| name_before(rest, "}}"));
            let (part, rest) = match (doubled, name_before(after, "}")) {
                (Some((name, rest)), _) => (Part::Text(format!("{{{name}}}")), rest),
                (_, Some((name, rest))) => (Part::Field(name.to_owned()), rest),
                _ => (Part::Text("{".to_owned()), after),
            };
            parts.extend((!before.is_empty()).then(|| Part::Text(before.to_owned())));
            parts.push(part);
            text = rest;
        }
        parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
        Self(parts)
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Field(name) => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// A field that stands alone keeps its type.
    pub(super) fn value(&self, parcel: &Parcel, id: Id) -> Result<Value> {
        match &self.0[..] {
            [Part::Field(name)] => find(name, parcel, id),
            _ => self.text(parcel, id).map(Value::Text),
        }
    }

    /// Whether it is a field alone that holds a database's own text.
    pub(super) fn is_verbatim(&self, parcel: &Parcel) -> bool {
        let ([Part::Field(name)], Some(record)) = (&self.0[..], parcel.record()) else {
            return false;
        };
        let columns = record.columns();
        field(columns, name).is_some_and(|at| columns.notation(at) == Notation::Verbatim)
    }

    pub(super) fn text(&self, parcel: &Parcel, id: Id) -> Result<String> {
        let text = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Field(name) => Ok(as_text(&find(name, parcel, id)?)),
        };
        self.0.iter().map(text).collect()
    }
}

/// The plain name that `text` begins with, and what follows the `close` after it.
fn name_before<'a>(text: &'a str, close: &str) -> Option<(&'a str, &'a str)> {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.".contains(c);
    let (name, rest) = text.split_at(text.find(|c| !is_plain(c)).filter(|end| *end > 0)?);
    Some((name, rest.strip_prefix(close)?))
}

fn find(name: &str, parcel: &Parcel, id: Id) -> Result<Value> {
    let own = parcel
        .record()
        .and_then(|record| Some(record.values()[field(record.columns(), name)?].clone()));
    (own.or_else(|| parcel.metadata().get(name).map(Value::from)))
        .or_else(|| (name == ID).then(|| id.to_string().into()))
        .ok_or_else(|| refused(format!("it has no field or metadata `{name}`")))
}

/// Text as it is, null as nothing, and anything else as JSON has it.
pub(in crate::flow) fn as_text(value: &Value) -> String {
    match (value, value.as_str()) {
        (_, Some(text)) => text.to_owned(),
        (Value::Null, _) => String::new(),
        (Value::Bytes(_), _) => serde_json::to_string(value)
            .unwrap_or_default()
            .replace('"', ""),
        _ => serde_json::to_string(value).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    #[test]
    fn only_a_plain_name_in_single_braces_is_filled_in_and_what_fills_it_stays_text() {
        let record = Record::new().with("Id", 7).with("name", "{id}");
        let parcel = Parcel::new(record).with_meta("file_name", "a.csv");
        let filled = |text| Template::parse(text).value(&parcel, Id(1)).unwrap();
        assert_eq!(filled("{id}"), Value::Int(7));
        for (text, wanted) in [
            ("user:{id}/{name}", "user:7/{id}"),
            ("{file_name}", "a.csv"),
            ("{{id}}:{id}", "{id}:7"),
            (r#"{"id": {id}} {} {"#, r#"{"id": 7} {} {"#),
            ("", ""),
        ] {
            assert_eq!(filled(text), Value::from(wanted));
        }
        let error = Template::parse("{nope}").value(&parcel, Id(1)).unwrap_err();
        assert_eq!(error.to_string(), "it has no field or metadata `nope`");
    }

    #[test]
    fn a_million_open_braces_stand_for_themselves() {
        let text = "{".repeat(1_000_000);
        let filled = Template::parse(&text).text(&Parcel::new(Record::new()), Id(1));
        assert!(filled.unwrap() == text);
    }
}
