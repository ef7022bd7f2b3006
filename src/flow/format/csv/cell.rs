//! What a cell's text stands for.
//!
//! A cell is text, which the destination converts by its column's type. It is rewritten only if
//! all of it is a number or a date, and its column is not known to hold anything else.
//!
//! Text that would be taken for something else, by a spreadsheet or by an option, is written
//! after an apostrophe. Reading drops that apostrophe and no other, so the two are inverses.

use std::borrow::Cow;

use super::convention::by_options;
use super::number;
use super::options::Options;
use crate::flow::format::column_types::Kind;

const GUARD: char = '\'';

pub(super) fn is_null(text: &str, options: &Options) -> bool {
    text.is_empty() || options.null.as_deref() == Some(text)
}

/// The text after an apostrophe that guards it.
pub(super) fn unguarded<'a>(text: &'a str, options: &Options) -> Option<&'a str> {
    (text.strip_prefix(GUARD)).filter(|guarded| needs_guard(guarded, options))
}

pub(super) fn write<'a>(text: &'a str, options: &Options) -> Cow<'a, str> {
    match needs_guard(text, options) {
        true => format!("{GUARD}{text}").into(),
        false => text.into(),
    }
}

pub(super) fn read_name(text: &str) -> &str {
    unguarded(text, &Options::default()).unwrap_or(text)
}

pub(super) fn write_name(name: &str) -> Cow<'_, str> {
    write(name, &Options::default())
}

fn needs_guard(text: &str, options: &Options) -> bool {
    let text = text.trim_start_matches(GUARD);
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !number::is_plain(text);
    is_formula
        || match by_options(Kind::Unknown, text, options) {
            Ok(value) => value.is_some_and(|value| value.as_str() != Some(text)),
            Err(_) => true,
        }
}
