//! A batch as one `COPY`, in the text format, whose values the server reads as it does arguments.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::{CopyInSink, Error};

use super::batch::Batch;
use crate::Result;
use crate::adapter::BoxFuture;
use crate::adapters::postgres::Connection;
use crate::adapters::postgres::failure::is_refusal;
use crate::adapters::postgres::value::Argument;
use crate::adapters::sql::{Table, quoted_list};

/// The `COPY` of one layout.
pub(super) struct Copy {
    sql: String,
    /// The names by which the server's errors know the table and the columns.
    table: String,
    columns: Vec<String>,
}

impl Copy {
    pub(super) fn new(table: &Table, columns: Vec<String>) -> Self {
        Self {
            sql: format!("COPY {table} ({}) FROM STDIN", quoted_list(&columns)),
            table: table.name.clone(),
            columns,
        }
    }

    /// Hands the [`lines`] to the driver, and gives the answer to come. No other request may be
    /// unanswered until that has.
    pub(super) async fn start<'a>(
        &self,
        connection: &'a Connection,
        lines: Bytes,
    ) -> Result<BoxFuture<'a, Result<u64, Error>>> {
        let cache = &connection.cache;
        let prepared = match cache.find(connection, &self.sql, &[]) {
            Some(prepared) => Ok(prepared),
            None => cache.prepare(connection, &self.sql, &[]).await,
        };
        let prepared = prepared.map_err(|error| connection.failure(error))?;
        let sink: CopyInSink<Bytes> = match connection.copy_in(&prepared.statement).await {
            Ok(sink) => sink,
            Err(error) => return Err(connection.failure(settle(connection, error).await)),
        };
        let answer = async move {
            let mut sink = pin!(sink);
            sink.feed(lines).await?;
            match sink.finish().await {
                Ok(rows) => Ok(rows),
                Err(error) => Err(settle(connection, error).await),
            }
        };
        Ok(answer.boxed())
    }

    pub(super) fn failure(
        &self,
        connection: &Connection,
        batch: &Batch,
        error: Error,
    ) -> crate::Error {
        match self.place(&error).filter(|(line, _)| *line < batch.records) {
            Some((line, field)) => batch.blame(connection, line..line + 1, field, error),
            None => batch.blame(connection, batch.all(), None, error),
        }
    }

    /// The line, from 0, and the column in a context such as `COPY item, line 7, column id: "x"`,
    /// whose words are in the server's language. A foreign key is checked later, and has none.
    fn place(&self, error: &Error) -> Option<(usize, Option<usize>)> {
        let context = error.as_db_error()?.where_()?;
        let (_, rest) = context.split_once(&format!("COPY {}, ", self.table))?;
        let (_word, rest) = rest.split_once(' ')?;
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let line: usize = rest[..rest.len() - after.len()].parse().ok()?;
        let column = (after.strip_prefix(", ")).and_then(|words| {
            let (_word, rest) = words.split_once(' ')?;
            let ends_name = |rest: &str| rest.trim_start().starts_with(':');
            (self.columns.iter()).position(|name| rest.strip_prefix(name).is_some_and(ends_name))
        });
        Some((line.checked_sub(1)?, column))
    }
}

/// If the server refuses a `COPY` before it reads any data, the driver gets one answer too many
/// and gives each later request that of the one before. Such a connection is ended here. It shows
/// in a query that the failed transaction does not seem to refuse.
async fn settle(connection: &Connection, error: Error) -> Error {
    if is_refusal(&error) {
        let probe = connection.batch_execute("SELECT").await.err();
        if probe.as_ref().and_then(Error::code) != Some(&SqlState::IN_FAILED_SQL_TRANSACTION) {
            connection.link.end();
        }
    }
    error
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')
}

pub(super) fn lines(batch: &Batch) -> Bytes {
    let mut out = Vec::with_capacity(batch.size(&batch.all()));
    // Unlike `any`, this looks at many bytes at once.
    let is_plain = (batch.data.iter()).fold(true, |is_plain, byte| is_plain & !is_special(byte));
    let width = batch.layout.types.len();
    for record in batch.all() {
        for cell in record * width..(record + 1) * width {
            match batch.argument(cell) {
                Argument::Null => out.extend(b"\\N"),
                Argument::Short(text) => out.extend_from_slice(text.as_bytes()),
                Argument::Text(text) if is_plain => out.extend_from_slice(&text),
                Argument::Text(text) => push_escaped(&mut out, &text),
                Argument::Binary(bytes) => {
                    let digit = |half: u8| b"0123456789abcdef"[usize::from(half)];
                    out.extend(b"\\\\x");
                    out.extend((bytes.iter()).flat_map(|byte| [byte >> 4, byte & 15].map(digit)));
                }
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out.into()
}

fn push_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(is_special) {
        out.extend(&text[..at]);
        out.extend(match text[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        text = &text[at + 1..];
    }
    out.extend(text);
}
