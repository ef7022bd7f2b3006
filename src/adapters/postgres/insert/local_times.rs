//! Times without an offset, bound for a column with a zone. The server would move one that its
//! clocks skip when summer time begins.

use tokio_postgres::types::Type;

use super::batch::Batch;
use crate::Result;
use crate::adapters::postgres::Connection;
use crate::adapters::sql::refused;

const FIRST_SKIPPED: &str = "SELECT place FROM pg_catalog.unnest($1) WITH ORDINALITY _ (one, place) \
    WHERE one::timestamptz::timestamp <> one::timestamp ORDER BY place LIMIT 1";

const SKIPPED: &str = "the server's time zone has no such time, since its clocks go forward \
    there; give the time its offset";

pub(super) struct LocalTimes<'a> {
    batch: &'a Batch,
    /// The record and the field of each of `times`.
    cells: Vec<(usize, usize)>,
    times: Vec<&'a str>,
}

impl<'a> LocalTimes<'a> {
    /// `None` if none can be skipped.
    pub(super) fn of(connection: &Connection, batch: &'a Batch) -> Option<Self> {
        let (mut cells, mut times) = (Vec::new(), Vec::new());
        for (field, sent) in batch.layout.sent.iter().enumerate() {
            if !sent.target.is_instant() || connection.link.is_in_utc() {
                continue;
            }
            for (record, text) in batch.texts(field, batch.all()).enumerate() {
                let text = text.and_then(|text| str::from_utf8(text).ok());
                if let Some(time) = text.filter(|text| is_local(text)) {
                    cells.push((record, field));
                    times.push(time);
                }
            }
        }
        (!times.is_empty()).then_some(Self {
            batch,
            cells,
            times,
        })
    }

    pub(super) async fn check(&self, connection: &Connection) -> Result<()> {
        let times = [(&self.times as _, Type::TEXT_ARRAY)];
        let found = connection.query_typed(FIRST_SKIPPED, &times).await;
        let found = found.map_err(|error| connection.failure(error))?;
        let place = found.first().and_then(|row| row.try_get::<_, i64>(0).ok());
        match place.and_then(|place| self.cells.get(place as usize - 1)) {
            None => Ok(()),
            Some(&(record, field)) => Err(refused(SKIPPED)
                .with_record(self.batch.first + record as u64)
                .with_column(&self.batch.layout.names[field])),
        }
    }
}

/// A date alone means the start of its day, whenever that is. The server refuses other years itself.
fn is_local(time: &str) -> bool {
    time.split_once('T')
        .is_some_and(|(date, clock)| date.len() == 10 && !clock.contains(['Z', '+', '-', 'B']))
}
