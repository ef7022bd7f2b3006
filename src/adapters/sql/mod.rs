//! What the SQL adapters share.

pub(crate) mod convert;
mod fields;
pub(crate) mod rewind;
mod standard;

use std::collections::HashSet;

pub(crate) use self::fields::{Asked, NULL_IN_KEY, Options, find_column};
pub(crate) use self::standard::*;
use crate::adapter::BoxFuture;
use crate::{BoxError, Cause, Error, ErrorKind, Result};

/// What the methods of a get, a put, a transaction and a catalog return.
pub(crate) type Step<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

/// Checks that the fields of record `number`, counted from 1, can name columns, each once, and
/// that they include the whole key.
pub(crate) fn check_fields(number: u64, fields: &[String], key: &[String]) -> Result<()> {
    let wrong = |name: &str, fault: &str| Err(refused(fault).with_record(number).with_column(name));
    let mut seen = HashSet::with_capacity(fields.len());
    for field in fields {
        if field.is_empty() || field.contains('\0') {
            return wrong(field, "that cannot be the name of a column");
        }
        if !seen.insert(field) {
            return wrong(field, "it is given twice");
        }
    }
    match key.iter().find(|column| !seen.contains(column)) {
        Some(column) => wrong(column, "it is part of the key, but the record lacks it"),
        None => Ok(()),
    }
}

/// Whether `word` is one of `all`, in any letter case.
pub(crate) fn is_among(word: &str, all: &[&str]) -> bool {
    all.iter().any(|one| one.eq_ignore_ascii_case(word))
}

/// Whether a statement of these words, without what is quoted, may delete or update rows.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(crate) fn takes_rows<'a>(mut words: impl Iterator<Item = &'a str>) -> bool {
    let changes = |word| is_among(word, &["delete", "update", "merge"]);
    let mut last = words.next().unwrap_or_default();
    if !is_among(last, &["with", "explain", "analyze"]) {
        return changes(last) || is_among(last, &["truncate", "call", "do", "execute"]);
    }
    // These go before the `update` of a lock or an upsert.
    words.any(|word| {
        !is_among(std::mem::replace(&mut last, word), &["for", "key", "do"]) && changes(word)
    })
}

/// Metadata would be dropped without a word.
pub(crate) fn refuse_metadata(request: &crate::Request) -> Result<()> {
    match request.metadata().is_empty() {
        true => Ok(()),
        false => Err(refused("a SQL request takes no metadata")),
    }
}

/// An error that is the request's own fault.
pub(crate) fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Request, message)
}

/// An error that the statement would meet with any arguments.
pub(crate) fn wrong_statement(message: impl Into<String>) -> Error {
    refused(message).with_cause(Cause::EveryRecord)
}
