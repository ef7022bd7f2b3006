//! The rows of a stream of bytes, one at a time.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};

use crate::flow::batch::{Batch, LARGEST_PARCEL};
use crate::flow::format::{Fault, Format, Row, Rows};
use crate::flow::id::Id;
use crate::flow::parcel::Label;
use crate::flow::refused;
use crate::{Item, Result};

pub(super) struct Feed {
    format: Format,
    label: Arc<Label>,
    rows: Rows,
    ahead: std::vec::IntoIter<Result<Row, Fault>>,
}

impl Feed {
    pub(super) fn new(
        format: Format,
        label: Arc<Label>,
        items: impl Stream<Item = Result<Item>> + Send + 'static,
    ) -> Self {
        Self {
            rows: format.read(items.map(|item| item?.into_bytes())),
            format,
            label,
            ahead: Vec::new().into_iter(),
        }
    }

    /// A row that needs no waiting.
    pub(super) fn next(&mut self) -> Option<Result<Row, Fault>> {
        self.ahead.next()
    }

    /// The row that [`next`](Self::next) would give.
    pub(super) fn peek(&self) -> Option<&Result<Row, Fault>> {
        self.ahead.as_slice().first()
    }

    /// Fills the batch with the rows that need no waiting, each with the id that `identify` gives.
    pub(super) fn pour(
        &mut self,
        batch: &mut Batch<'_>,
        mut identify: impl FnMut(&Result<Row, Fault>) -> Id,
    ) -> Result<()> {
        while !batch.is_full()
            && let Some(row) = self.next()
        {
            let id = identify(&row);
            batch.add_row(row, &self.label, &self.format, id)?;
        }
        Ok(())
    }

    /// Waits until there is a next row, and gives false at the end. Cancel safe.
    pub(super) async fn refill(&mut self) -> Result<bool> {
        while self.ahead.len() == 0 {
            match self.rows.next().await? {
                // An empty file is a day without data, and must not hold up the files after it.
                Some(rows) if matches!(&rows[..], [Err(fault)] if fault.is_blank) => {}
                Some(rows) => self.ahead = rows.into_iter(),
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// All the bytes, for a flow that moves them as they are.
pub(super) async fn whole(
    mut items: impl Stream<Item = Result<Item>> + Unpin,
    origin: &str,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(item) = items.next().await {
        bytes.extend(item?.into_bytes()?);
        if bytes.len() > LARGEST_PARCEL {
            return Err(refused(format!(
                "{origin} is over {} MiB, the most that this flow can hold as bytes; give it a \
                 `format`, or move it to a folder or over HTTP without a step",
                LARGEST_PARCEL >> 20
            )));
        }
    }
    Ok(bytes)
}
