//! The ids of records that are at the destination, and that their source may give again.
//!
//! They are kept in rows that never change. A row is *open* until its source has been told of its
//! records. It is then deleted, or *closed* if the user has named the ids: a sender may repeat
//! those, so the latest are remembered.

use std::collections::{BTreeMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::flow::checkpoint::Change;
use crate::flow::id::Id;

/// What the names of rows begin with. Then come the version that wrote them, and a number.
pub(super) const CLOSED: char = 'c';
pub(super) const OPEN: char = 'o';

/// So that a row fits any server's `text`.
const IDS_OF_A_ROW: usize = 2000;

const MOST_CLOSED_IDS: usize = 100_000;
const MOST_CLOSED_ROWS: usize = 10_000;

/// A crash just after an acknowledgement leaves rows open for good. They go after this many commits.
const OPEN_FOR: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct DeliveredIds {
    open: BTreeMap<String, Vec<Id>>,
    closed: BTreeMap<String, Vec<Id>>,
    all: HashSet<Id>,
    /// Those of the open rows that the source has been told of.
    acknowledged: HashSet<Id>,
    remembers: bool,
}

impl DeliveredIds {
    pub(super) fn new(remembers: bool) -> Self {
        Self {
            remembers,
            ..Self::default()
        }
    }

    pub(super) fn remembers(&self) -> bool {
        self.remembers
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn contains(&self, id: Id) -> bool {
        // An outbox may use the key of a deleted row again.
        self.all.contains(&id) && (self.remembers || !self.acknowledged.contains(&id))
    }

    pub(super) fn acknowledge(&mut self, ids: &[Id]) {
        if !self.open.is_empty() {
            let known = ids.iter().filter(|id| self.all.contains(id));
            self.acknowledged.extend(known);
        }
    }

    pub(super) fn acknowledge_all(&mut self) {
        self.acknowledged.extend(self.open.values().flatten());
    }

    /// For when the changes are committed, or the source has gone back.
    pub(super) fn forget_acknowledgements(&mut self) {
        self.acknowledged.clear();
    }

    /// No row that this process lacks has a name up to this one.
    pub(super) fn known_up_to(&self) -> String {
        (self.closed.keys().next_back().cloned()).unwrap_or_else(|| CLOSED.to_string())
    }

    /// Deletions, and then the new rows, for a commit that delivers `added`.
    pub(super) fn changes(&self, version: u64, added: &[Id]) -> Vec<Change> {
        let name = |state: char, version: u64| format!("{state}{version:020}");
        let oldest = name(OPEN, version.saturating_sub(OPEN_FOR));
        let (mut changes, mut open, mut closed) = (Vec::new(), added.to_vec(), Vec::new());
        for (name, ids) in &self.open {
            let is_over = |id: &Id| *name < oldest || self.acknowledged.contains(id);
            if ids.iter().any(is_over) {
                changes.push((name.clone(), None));
                open.extend(ids.iter().filter(|id| !is_over(id)));
                closed.extend(ids.iter().filter(|id| self.remembers && is_over(id)));
            }
        }
        let mut rows = self.closed.len();
        let mut ids = self
            .all
            .len()
            .saturating_sub(self.open.values().map(Vec::len).sum());
        for (name, row) in &self.closed {
            ids = ids.saturating_sub(row.len());
            if rows <= MOST_CLOSED_ROWS && ids < MOST_CLOSED_IDS {
                break;
            }
            rows -= 1;
            changes.push((name.clone(), None));
        }
        for (state, ids) in [(OPEN, open), (CLOSED, closed)] {
            for (number, row) in ids.chunks(IDS_OF_A_ROW).enumerate() {
                let bytes = Vec::from_iter(row.iter().flat_map(|id: &Id| id.0.to_be_bytes()));
                let name = format!("{}{number:06}", name(state, version));
                changes.push((name, Some(BASE64_STANDARD.encode(bytes))));
            }
        }
        changes
    }

    /// Takes a change that is committed. `None` if the row holds no ids.
    pub(super) fn apply(&mut self, name: &str, value: Option<&str>) -> Option<()> {
        let rows = match name.starts_with(OPEN) {
            true => &mut self.open,
            false => &mut self.closed,
        };
        for id in rows.remove(name).into_iter().flatten() {
            self.all.remove(&id);
        }
        if let Some(value) = value {
            let bytes = BASE64_STANDARD.decode(value).ok()?;
            let ids = (bytes.as_chunks().0.iter()).map(|one| Id(u128::from_be_bytes(*one)));
            self.all.extend(ids.clone());
            rows.insert(name.to_owned(), ids.collect());
        }
        Some(())
    }

    /// Makes room for the open rows as they are now.
    pub(super) fn clear_open(&mut self) {
        for id in std::mem::take(&mut self.open).into_values().flatten() {
            self.all.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(numbers: std::ops::Range<u128>) -> Vec<Id> {
        numbers.map(Id).collect()
    }

    fn commit(delivered: &mut DeliveredIds, version: u64, added: &[Id]) {
        for (name, value) in delivered.changes(version, added) {
            delivered.apply(&name, value.as_deref()).unwrap();
        }
        delivered.forget_acknowledgements();
    }

    #[test]
    fn an_id_is_kept_until_its_source_is_told_or_it_is_very_old() {
        let mut delivered = DeliveredIds::new(false);
        commit(&mut delivered, 1, &ids(0..5000));
        delivered.acknowledge(&ids(0..4999));
        assert!(!delivered.contains(Id(0)));
        commit(&mut delivered, 2, &ids(0..1));
        assert_eq!(delivered.all, HashSet::from([Id(0), Id(4999)]));
        commit(&mut delivered, OPEN_FOR + 3, &[]);
        assert!(delivered.is_empty());
    }

    #[test]
    fn named_ids_are_remembered_up_to_a_bound_which_spares_the_unacknowledged() {
        let mut delivered = DeliveredIds::new(true);
        commit(&mut delivered, 1, &[Id(u128::MAX)]);
        for batch in 0..40 {
            let batch_ids = ids(batch * 5000..(batch + 1) * 5000);
            commit(&mut delivered, batch as u64 + 2, &batch_ids);
            delivered.acknowledge(&batch_ids);
        }
        assert!(delivered.contains(Id(u128::MAX)) && delivered.contains(Id(100_000)));
        assert!(delivered.all.len() < MOST_CLOSED_IDS + 15_000);
    }
}
