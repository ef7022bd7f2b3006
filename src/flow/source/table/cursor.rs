//! A table or query that is read from a stored position on, and left as it is.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Ordered, Row};
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::{Access, Checkpoint};
use crate::flow::source::{
    Base, FirstRecords, Identity, OpenSource, Remaining, gather, need_data_folder,
};
use crate::flow::{refused, wrong};
use crate::{Result, Value};

const NAME: &str = "cursor";

/// Rows with one position go into one batch, since a cursor cannot stand between them.
const MOST_TIES: usize = 100_000;

pub(super) struct Cursor {
    base: Base,
    ordered: Ordered,
    checkpoint: Checkpoint,
    /// That of the batch's last row.
    reached: Option<Vec<Stored>>,
}

/// A value with its type, which plain JSON would lose.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stored {
    Int(i64),
    /// As text, which also has the infinities.
    Float(String),
    Decimal(String),
    Text(String),
    Time(String),
    Bytes(Vec<u8>),
}

impl Stored {
    fn of(value: Value) -> Result<Self> {
        Ok(match value {
            Value::Int(number) => Self::Int(number),
            Value::Float(number) => Self::Float(number.to_string()),
            Value::Decimal(text) => Self::Decimal(text),
            Value::Text(text) => Self::Text(text),
            Value::Time(text) => Self::Time(text),
            Value::Bytes(bytes) => Self::Bytes(bytes),
            _ => return Err(wrong("a `cursor` must hold numbers, times, text or bytes")),
        })
    }

    fn value(&self) -> Value {
        match self.clone() {
            Self::Int(number) => Value::Int(number),
            Self::Float(text) => text.parse().map_or(Value::Text(text), Value::Float),
            Self::Decimal(text) => Value::Decimal(text),
            Self::Text(text) => Value::Text(text),
            Self::Time(text) => Value::Time(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

impl Cursor {
    pub(super) async fn open(base: Base, dialect: Dialect, access: &Access) -> Result<Self> {
        base.takes_only("read by a cursor", &["cursor"])?;
        need_data_folder(access, "`cursor`")?;
        let from = &base.from;
        // Under other settings the position would mean something else, so they begin anew.
        let source = format!(
            "cursor {} {} {}",
            from.resource,
            from.cursor.join(","),
            from.what
        );
        Ok(Self {
            ordered: Ordered::new(&base, dialect, from.cursor.clone()),
            checkpoint: Checkpoint::open(access, source).await?,
            reached: None,
            base,
        })
    }

    /// Up to `most` rows, and whether they were cut short at `ceiling` bytes.
    async fn read(
        &self,
        comparison: &str,
        at: Option<&[Value]>,
        most: usize,
        ceiling: usize,
    ) -> Result<(Vec<Row>, bool)> {
        let request = self
            .ordered
            .select(comparison, at, &format!("limit {most}"));
        let mut reply = self
            .base
            .broker
            .get(&self.base.from.resource, request)
            .await?;
        let FirstRecords { records, is_cut } = gather(&mut reply, ceiling).await?;
        Ok((self.ordered.rows(records), is_cut))
    }

    /// About as many rows as the batch has room for, which end where the position changes.
    async fn page(&self, after: Option<&[Value]>, batch: &Batch<'_>) -> Result<Vec<Row>> {
        let (room, ceiling) = (batch.room(), batch.ceiling());
        let (mut rows, is_cut) = self.read(">", after, room + 1, ceiling).await?;
        let wanted = if is_cut { rows.len() - 1 } else { room };
        let Some(beyond) = rows.get(wanted).map(|row| row.position.clone()) else {
            return Ok(rows);
        };
        // Text may be equal to the server and not to us, as `a` and `A` are in MySQL.
        let is_text = beyond
            .iter()
            .any(|one| matches!(one, Value::Text(_) | Value::Decimal(_)));
        rows.truncate(wanted);
        let Some(last) = rows.last().map(|row| row.position.clone()) else {
            return Ok(rows);
        };
        if last != beyond && !is_text {
            return Ok(rows);
        }
        while rows.pop_if(|row| row.position == last).is_some() {}
        let (ties, is_cut) = self.read("=", Some(&last), MOST_TIES + 1, ceiling).await?;
        if is_cut {
            return Err(refused(format!(
                "the rows with {} take more than {} MiB; add a unique column to `cursor`, or raise \
                 `batch_bytes`",
                self.ordered.describe(&last),
                ceiling >> 20
            )));
        }
        if ties.len() > MOST_TIES {
            return Err(refused(format!(
                "over {MOST_TIES} rows have {}; add a unique column to `cursor`",
                self.ordered.describe(&last)
            )));
        }
        while rows
            .pop_if(|row| ties.iter().any(|tie| tie.position == row.position))
            .is_some()
        {}
        rows.extend(ties);
        Ok(rows)
    }
}

#[async_trait]
impl OpenSource for Cursor {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let stored: Option<Vec<Stored>> = self.checkpoint.get(NAME)?;
        let after = self.reached.as_ref().or(stored.as_ref());
        let after = after.map(|position| Vec::from_iter(position.iter().map(Stored::value)));
        let mut last = None;
        for row in self.page(after.as_deref(), batch).await? {
            last = Some(self.ordered.add(row, batch)?);
        }
        let Some(last) = last else {
            return Ok(Remaining::Empty);
        };
        if after.as_ref() == Some(&last) {
            return Err(wrong(format!(
                "the `cursor` does not get past {}, since the server finds that above itself; \
                 use a column of whole numbers or times",
                self.ordered.describe(&last)
            )));
        }
        self.reached = Some(last.into_iter().map(Stored::of).collect::<Result<_>>()?);
        Ok(Remaining::More)
    }

    fn checkpoint(&mut self) -> Option<&mut Checkpoint> {
        Some(&mut self.checkpoint)
    }

    fn stage(&mut self) -> Result<()> {
        match &self.reached {
            Some(position) => self.checkpoint.stage(NAME, position),
            None => Ok(()),
        }
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.reached = None;
        Ok(())
    }

    async fn identity(&mut self) -> Result<Identity> {
        Ok(Identity::Local)
    }

    async fn give_back(&mut self) {
        self.reached = None;
    }

    fn holds_connection(&self) -> bool {
        false
    }
}
