//! Options that are set only after a row has failed for want of them.

use super::Options;

/// The options for cells that a row was read without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unset {
    decimal: bool,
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

    /// Those that are set now and were not then, for reading plain CSV with a header.
    pub(crate) fn set_since(&self, then: Unset) -> Option<Self> {
        let decimal = self.decimal.filter(|_| then.decimal);
        let date_format = self.date_format.clone().filter(|_| then.date_format);
        (decimal.is_some() || date_format.is_some()).then(|| Self {
            delimiter: Some(b','),
            decimal,
            date_format,
            ..Self::default()
        })
    }
}
