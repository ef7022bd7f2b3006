//! Reading rows so that a page ends where the position changes.

use crate::flow::source::table::ordered::{Ordered, Range, Row};
use crate::flow::source::{FirstRecords, gather};
use crate::flow::{refused, wrong};
use crate::{Request, Result, Value};

/// Rows with one position are read together, since a cursor cannot stand between them.
const MOST_TIES: usize = 100_000;

pub(super) struct Page {
    pub(super) rows: Vec<Row>,
    /// Whether it has all the rows that were asked for.
    pub(super) is_whole: bool,
}

impl Page {
    /// The reply's rows, up to about `ceiling` bytes.
    pub(super) async fn of(ordered: &Ordered, request: Request, ceiling: usize) -> Result<Self> {
        let mut reply = ordered.broker.get(&ordered.resource, request).await?;
        let FirstRecords { records, is_cut } = gather(&mut reply, ceiling).await?;
        Ok(Self {
            rows: ordered.rows(records),
            is_whole: !is_cut,
        })
    }

    /// The first `most` rows of the ranges, and those that tie with the last.
    pub(super) async fn read(
        ordered: &Ordered,
        ranges: &[Range],
        most: usize,
        ceiling: usize,
    ) -> Result<Self> {
        let request = ordered.select(ranges, &format!("limit {}", most + 1));
        let Self { mut rows, is_whole } = Self::of(ordered, request, ceiling).await?;
        let wanted = if is_whole { most } else { rows.len() - 1 };
        let beyond = rows.get(wanted).map(|row| row.position.clone());
        rows.truncate(wanted);
        let is_whole = beyond.is_none();
        let Some(last) = rows.last().map(|row| row.position.clone()) else {
            return Ok(Self { rows, is_whole });
        };
        if last.iter().any(|one| matches!(one, Value::Float(_)))
            && !ordered.has(vec![("=", last.clone())]).await?
        {
            return Err(inexact(ordered, &last));
        }
        // Text may be equal to the server and not to us, as `a` and `A` are in MySQL.
        let is_text = |one: &Value| matches!(one, Value::Text(_) | Value::Decimal(_));
        if beyond.is_some_and(|beyond| beyond == last || beyond.iter().any(is_text)) {
            let ties = ties(ordered, &last, ceiling).await?;
            while (rows.pop_if(|row| !ties.is_empty() && row.position == last)).is_some() {}
            let is_tie = |row: &mut Row| ties.iter().any(|tie| tie.position == row.position);
            while rows.pop_if(is_tie).is_some() {}
            rows.extend(ties);
        }
        Ok(Self { rows, is_whole })
    }
}

async fn ties(ordered: &Ordered, position: &[Value], ceiling: usize) -> Result<Vec<Row>> {
    let equal = vec![("=", position.to_vec())];
    let request = ordered.select(&[equal], &format!("limit {}", MOST_TIES + 1));
    let Page { rows, is_whole } = Page::of(ordered, request, ceiling).await?;
    if !is_whole {
        return Err(refused(format!(
            "the rows with {} take more than {} MiB; add a unique column to `cursor`, or raise \
             `batch_bytes`",
            ordered.describe(position),
            ceiling >> 20
        )));
    }
    if rows.len() > MOST_TIES {
        return Err(refused(format!(
            "over {MOST_TIES} rows have {}; add a unique column to `cursor`",
            ordered.describe(position)
        )));
    }
    Ok(rows)
}

pub(super) fn inexact(ordered: &Ordered, position: &[Value]) -> crate::Error {
    wrong(format!(
        "the `cursor` cannot stand at {}, since the server finds that unequal to itself; use a \
         column of whole numbers or times",
        ordered.describe(position)
    ))
}
