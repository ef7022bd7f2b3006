//! The types of the destination's columns, which say how the cells of CSV and workbooks are read.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::format::{ColumnTypes, Format};
use super::sink::Sink;
use crate::{Broker, Result};

#[derive(Default)]
pub(super) struct DestinationTypes {
    known: Mutex<ColumnTypes>,
    /// Whether something was read by them since they were last looked up.
    were_used: AtomicBool,
}

impl DestinationTypes {
    pub(super) fn bind(&self, format: Format) -> Format {
        if format.has_cells() {
            self.were_used.store(true, Ordering::Relaxed);
        }
        format.bound_for(self.known.lock().clone())
    }

    pub(super) fn were_used(&self) -> bool {
        self.were_used.load(Ordering::Relaxed)
    }

    /// Gives whether they have changed.
    pub(super) async fn look_up(&self, broker: &Broker, to: &Sink) -> Result<bool> {
        let types = match to.is_table() {
            true => ColumnTypes::of_table(broker, &to.end.resource, &to.end.what).await?,
            false => ColumnTypes::default(),
        };
        let types = types.before(&to.end.rename);
        self.were_used.store(false, Ordering::Relaxed);
        Ok(std::mem::replace(&mut *self.known.lock(), types.clone()) != types)
    }
}
