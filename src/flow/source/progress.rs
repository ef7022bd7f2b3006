//! How many of a file's rows are delivered, with a digest that tells whether a file still begins
//! with them. It is stored, so the digest must never change.

use serde::{Deserialize, Serialize};

use super::feed::Feed;
use crate::flow::format::{Fault, Row, values_as_read};
use crate::flow::id::Id;
use crate::{Result, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    rows: u64,
    digest: u64,
}

impl Progress {
    pub(super) fn add(&mut self, row: &Result<Row, Fault>) {
        match (values_as_read(row), row) {
            (None, Err(fault)) => self.add_bytes(fault.text.as_deref().unwrap_or("").as_bytes()),
            (values, _) => self.add_values(values.unwrap_or_default()),
        }
    }

    pub(super) fn add_values(&mut self, values: &[Value]) {
        self.rows += 1;
        values.iter().for_each(|one| self.mix_value(one));
    }

    pub(super) fn add_bytes(&mut self, bytes: &[u8]) {
        self.rows += 1;
        self.mix(bytes);
    }

    pub(super) fn rows(self) -> u64 {
        self.rows
    }

    /// That of the last row, in the reply with the id `whole`.
    pub(super) fn id(self, whole: Id) -> Id {
        Id(whole.0 ^ (u128::from(self.digest) << 64 | u128::from(self.rows)))
    }

    /// Adds a row of the file with the id `file`, and gives its id. That depends on no other row,
    /// since one may be mended in place.
    pub(super) fn identify(&mut self, row: &Result<Row, Fault>, file: Id) -> Id {
        let mut alone = Self { digest: 0, ..*self };
        alone.add(row);
        self.add(row);
        alone.id(file)
    }

    fn mix_value(&mut self, value: &Value) {
        match value.as_str() {
            Some(text) => self.mix(text.as_bytes()),
            None if value.is_null() => self.mix(&[0xff]),
            None => self.mix(&serde_json::to_vec(value).unwrap_or_default()),
        }
    }

    fn mix(&mut self, bytes: &[u8]) {
        self.digest = xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.digest);
    }

    /// Reads as many rows as are delivered, and gives where it stands if they are the same. If only
    /// the last differs, that was half a row, and it stands before it.
    pub(super) async fn pass_over(
        self,
        before_last: Option<Self>,
        feed: &mut Feed,
    ) -> Result<Option<Self>> {
        let mut found = Self::default();
        while found.rows < self.rows && feed.refill().await? {
            let before = found;
            if let Some(row) = feed.peek() {
                found.add(row);
            }
            if found != self && Some(before) == before_last {
                return Ok(before_last);
            }
            drop(feed.next());
        }
        Ok((found == self).then_some(found))
    }
}
