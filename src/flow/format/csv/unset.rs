//! Options that are set only after a row has failed for want of them.

use super::Options;
use super::convention::by_options;
use crate::flow::format::Row;
use crate::{Record, Value};

/// The options for cells that a row was read without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unset {
    /// False too if the row has a number in plain digits, which `decimal` could misread.
    pub(super) decimal: bool,
    date_format: bool,
}

impl Unset {
    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [("decimal", self.decimal), ("date_format", self.date_format)];
        all.into_iter()
            .filter_map(|(name, is_unset)| is_unset.then_some(name))
    }

    pub(crate) fn of_names(has: impl Fn(&str) -> bool) -> Self {
        Self {
            decimal: has("decimal"),
            date_format: has("date_format"),
        }
    }
}

impl Options {
    pub(crate) fn unset(&self) -> Unset {
        Unset {
            decimal: self.decimal.is_none(),
            date_format: self.date_format.is_none(),
        }
    }

    /// Applies those that are set now and were not `then`.
    pub(crate) fn read_again(&self, record: &Record, then: Unset) -> Option<Row> {
        let since = Self {
            decimal: self.decimal.filter(|_| then.decimal),
            date_format: self.date_format.clone().filter(|_| then.date_format),
            ..Self::default()
        };
        if since == Self::default() {
            return None;
        }
        let again = |(name, value): (&str, &Value)| {
            let read = match value {
                Value::Text(text) => by_options(self.types.of_field(name), text, &since).ok()?,
                _ => None,
            };
            Some(read.unwrap_or_else(|| value.clone()))
        };
        let values = record.iter().map(again).collect::<Option<_>>()?;
        Some(Row {
            unset: Unset {
                decimal: then.decimal && self.decimal.is_none(),
                date_format: then.date_format && self.date_format.is_none(),
            },
            ..Row::new(Record::from_columns(record.columns().clone(), values), 0, 0)
        })
    }
}
