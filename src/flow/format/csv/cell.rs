//! What a cell's text stands for.
//!
//! A cell is text, which the destination converts by its column's type. Only `decimal` and
//! `date_format` rewrite one, and only if all of it is such a number or date.
//!
//! Text that would be taken for something else, by a spreadsheet or by those options, is written
//! after an apostrophe. Reading drops that apostrophe and no other, so the two are inverses.

use std::borrow::Cow;

use super::number;
use super::options::Options;
use crate::Value;

const GUARD: char = '\'';

pub(super) fn is_null(text: &str, options: &Options) -> bool {
    text.is_empty() || options.null.as_deref() == Some(text)
}

pub(super) fn read(text: Cow<'_, str>, options: &Options) -> Result<Value, String> {
    Ok(match text.strip_prefix(GUARD) {
        Some(guarded) if needs_guard(guarded, options) => guarded.into(),
        _ => rewritten(&text, options)?.unwrap_or_else(|| Value::Text(text.into_owned())),
    })
}

pub(super) fn write<'a>(text: &'a str, options: &Options) -> Cow<'a, str> {
    match needs_guard(text, options) {
        true => format!("{GUARD}{text}").into(),
        false => text.into(),
    }
}

pub(super) fn read_name(text: &str) -> &str {
    let guarded = text.strip_prefix(GUARD);
    (guarded.filter(|name| needs_guard(name, &Options::default()))).unwrap_or(text)
}

pub(super) fn write_name(name: &str) -> Cow<'_, str> {
    write(name, &Options::default())
}

fn rewritten(text: &str, options: &Options) -> Result<Option<Value>, String> {
    if let Some(format) = &options.date_format
        && let Some(time) = format.read(text, options.spelling)?
    {
        return Ok(Some(Value::Time(time)));
    }
    let digits = options.decimal.and_then(|mark| number::read(text, mark));
    Ok(digits.map(Value::Decimal))
}

fn needs_guard(text: &str, options: &Options) -> bool {
    let text = text.trim_start_matches(GUARD);
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !number::is_plain(text);
    is_formula
        || match rewritten(text, options) {
            Ok(value) => value.is_some_and(|value| value.as_str() != Some(text)),
            Err(_) => true,
        }
}
