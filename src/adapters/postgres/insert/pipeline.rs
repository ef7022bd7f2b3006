//! Inserts on their way to the server, bounded in number and in size.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures_util::FutureExt;
use tokio_postgres::types::ToSql;

use super::layout::Layout;
use crate::adapter::{BoxFuture, ReplyWriter};
use crate::adapters::postgres::Connection;
use crate::adapters::postgres::failure::{self, is_refusal, worded};
use crate::adapters::postgres::value::Argument;
use crate::adapters::sql::refused;
use crate::{Error, ErrorKind, Record, Result};

/// The most statements that are unanswered, and about the most bytes in them or in one batch.
const MOST_UNANSWERED: usize = 64;
const MOST_BYTES: usize = 1 << 20;

/// Consecutive records of one layout.
pub(super) struct Batch {
    pub(super) layout: Arc<Layout>,
    /// The number of the first, counted from 1.
    first: u64,
    pub(super) records: usize,
    pub(super) arguments: Vec<Argument<'static>>,
    bytes: usize,
}

impl Batch {
    pub(super) fn new(layout: Arc<Layout>, first: u64) -> Self {
        Self {
            layout,
            first,
            records: 0,
            arguments: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.records == self.layout.capacity || self.bytes >= MOST_BYTES
    }

    pub(super) fn push(&mut self, number: u64, record: Record) -> Result<()> {
        let Layout {
            sent, names, types, ..
        } = &*self.layout;
        let values = record.into_values().into_iter().zip(sent);
        let values = values.filter_map(|(value, sent)| sent.then_some(value));
        for ((name, value), ty) in names.iter().zip(values).zip(types) {
            let argument = Argument::of_field(value, ty);
            let argument =
                argument.map_err(|fault| refused(format!("{}{fault}", at(number, name))))?;
            self.bytes += argument.size();
            self.arguments.push(argument);
        }
        self.records += 1;
        Ok(())
    }

    /// Runs the whole batch as one statement.
    async fn execute(self, connection: &Connection) -> Result<u64> {
        let outcome = match self.layout.inserts[usize::from(self.records > 1)]
            .prepared
            .get()
        {
            Some(statement) => connection.execute_raw(statement, &self.arguments).await,
            None => {
                let (sql, types) = self.layout.statement(self.records);
                let arguments = self.arguments.iter().map(|one| one as &(dyn ToSql + Sync));
                let arguments: Vec<_> = arguments.zip(types).collect();
                connection.execute_typed(&sql, &arguments).await
            }
        };
        outcome.map_err(|error| self.failure(connection, error))
    }

    pub(super) fn failure(&self, connection: &Connection, error: tokio_postgres::Error) -> Error {
        if !is_refusal(&error) {
            return connection.failure(error);
        }
        let (names, first) = (&self.layout.names, self.first);
        let place = match failure::parameter(&error).filter(|index| *index < self.arguments.len()) {
            Some(index) => at(
                first + (index / names.len()) as u64,
                &names[index % names.len()],
            ),
            None if self.records == 1 => format!("record {first}: "),
            None => format!(
                "one of records {first} to {}: ",
                first + self.records as u64 - 1
            ),
        };
        worded(ErrorKind::Request, &place, error)
    }
}

fn at(number: u64, field: &str) -> String {
    format!("record {number}, column `{}`: ", field.escape_debug())
}

pub(super) struct Pipeline<'a> {
    connection: &'a Connection,
    reply: &'a ReplyWriter,
    /// Each statement's answer with its size, in the order sent.
    unanswered: VecDeque<(BoxFuture<'a, Result<u64>>, usize)>,
    bytes: usize,
    rows: u64,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(connection: &'a Connection, reply: &'a ReplyWriter) -> Self {
        Self {
            connection,
            reply,
            unanswered: VecDeque::new(),
            bytes: 0,
            rows: 0,
        }
    }

    /// A batch that is not full goes record by record, so a layout needs only two statements.
    pub(super) async fn send(&mut self, batch: Batch) -> Result<()> {
        if batch.records == batch.layout.capacity {
            return self.start(batch).await;
        }
        let mut arguments = batch.arguments.into_iter();
        for first in (batch.first..).take(batch.records) {
            let arguments: Vec<_> = arguments.by_ref().take(batch.layout.types.len()).collect();
            let single = Batch {
                records: 1,
                bytes: arguments.iter().map(Argument::size).sum(),
                arguments,
                ..Batch::new(batch.layout.clone(), first)
            };
            self.start(single).await?;
        }
        Ok(())
    }

    async fn start(&mut self, batch: Batch) -> Result<()> {
        let connection = self.connection;
        let insert = &batch.layout.inserts[usize::from(batch.records > 1)];
        if insert.used.swap(true, Relaxed) && insert.prepared.get().is_none() {
            // The driver hands answers out in order, and an earlier failure is the one to report.
            self.drain().await?;
            let (sql, types) = batch.layout.statement(batch.records);
            let statement = connection.prepare_typed(&sql, &types).await;
            let statement = statement.map_err(|error| batch.failure(connection, error))?;
            insert.prepared.get_or_init(|| statement);
        }
        while self.unanswered.len() >= MOST_UNANSWERED || self.bytes >= MOST_BYTES {
            self.take_answer().await?;
        }
        let bytes = batch.bytes;
        let mut answer = batch.execute(connection).boxed();
        // The first poll is what sends it.
        if let Poll::Ready(early) = poll_fn(|cx| Poll::Ready(answer.poll_unpin(cx))).await {
            answer = std::future::ready(early).boxed();
        }
        self.unanswered.push_back((answer, bytes));
        self.bytes += bytes;
        Ok(())
    }

    async fn take_answer(&mut self) -> Result<()> {
        if let Some((answer, bytes)) = self.unanswered.pop_front() {
            self.rows += answer.await?;
            self.bytes -= bytes;
            self.reply.progress();
        }
        Ok(())
    }

    /// Waits for every answer. Gives the number of rows affected so far.
    pub(super) async fn drain(&mut self) -> Result<u64> {
        while !self.unanswered.is_empty() {
            self.take_answer().await?;
        }
        Ok(self.rows)
    }
}
