//! Moving a sequence past the numbers that records have brought for its column.

use std::collections::BTreeMap;

use tokio_postgres::types::Type;

use super::batch::Batch;
use super::layout::Layout;
use crate::Result;
use crate::adapters::postgres::Connection;

/// The lowest and the highest number given in place of each sequence's.
#[derive(Default)]
pub(super) struct Given(BTreeMap<u32, (i64, i64)>);

impl Given {
    pub(super) fn note(&mut self, batch: &Batch) {
        for (field, sent) in batch.layout.sent.iter().enumerate() {
            let Some(sequence) = sent.sequence else {
                continue;
            };
            for number in batch.integers(field) {
                let (lowest, highest) = self.0.entry(sequence).or_insert((number, number));
                (*lowest, *highest) = (number.min(*lowest), number.max(*highest));
            }
        }
    }

    /// Whether such records would draw from a sequence that has not moved yet.
    pub(super) fn is_drawn_by(&self, layout: &Layout) -> bool {
        let is_sent = |sequence| layout.sent.iter().any(|one| one.sequence == Some(sequence));
        !self.0.keys().copied().all(is_sent)
    }

    pub(super) async fn move_sequences(self, connection: &Connection) -> Result<()> {
        for (sequence, (lowest, highest)) in self.0 {
            let arguments = [
                (&sequence as _, Type::OID),
                (&lowest as _, Type::INT8),
                (&highest as _, Type::INT8),
            ];
            let moved = connection.execute_typed(include_str!("sequences.sql"), &arguments);
            moved.await.map_err(|error| connection.failure(error))?;
        }
        Ok(())
    }
}
