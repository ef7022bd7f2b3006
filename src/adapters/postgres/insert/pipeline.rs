//! Batches on their way to the server, each by the fastest statements that give the same result
//! as one insert for each record. What is unanswered is bounded in number and in size.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures_util::future::join3;
use futures_util::{FutureExt, TryFutureExt};
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::batch::{Batch, MOST_BYTES};
use super::copy::{Copy, lines};
use super::local_times::LocalTimes;
use crate::adapter::{BoxFuture, ReplyWriter};
use crate::adapters::postgres::Connection;
use crate::{Error, ErrorKind, Result};

const MOST_UNANSWERED: usize = 64;

/// How many records an upsert from arrays takes. It is planned each time, so a few go one by one.
const IN_ARRAYS: Range<usize> = 8..1000;

/// From this many records on, a `COPY` saves more than the round trips that ask whether it will do.
const WORTH_ASKING: usize = 1000;

pub(super) struct Pipeline<'a> {
    connection: &'a Connection,
    reply: &'a ReplyWriter,
    /// Each statement's answer with its size, in the order sent.
    unanswered: VecDeque<(BoxFuture<'a, Result<u64>>, usize)>,
    bytes: usize,
    rows: u64,
    upserting: Option<Upserting>,
}

/// A batch with a key that the server works on, under a savepoint, while the next is converted.
struct Upserting {
    batch: Arc<Batch>,
    /// The rows affected before it.
    rows: u64,
    /// Nothing can be sent behind a `COPY`, so its savepoint is still to be released.
    is_copy: bool,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(connection: &'a Connection, reply: &'a ReplyWriter) -> Self {
        Self {
            connection,
            reply,
            unanswered: VecDeque::new(),
            bytes: 0,
            rows: 0,
            upserting: None,
        }
    }

    /// Takes the first way that fits:
    ///
    /// | the batch | goes as |
    /// | --- | --- |
    /// | is short of a full insert, or its table could tell one statement from many | an insert for each record |
    /// | has integer keys in a range where the table has none | one `COPY`, under a savepoint |
    /// | has a key | upserts from arrays, or for other types full ones, under a savepoint |
    /// | could come out differently by `COPY` (see `Layouts::can_copy`) | full inserts |
    /// | any other | one `COPY` |
    pub(super) async fn send(&mut self, batch: Batch) -> Result<()> {
        self.settle().await?;
        if let Some(times) = LocalTimes::of(self.connection, &batch) {
            self.drain().await?;
            times.check(self.connection).await?;
        }
        let (layout, batch) = (batch.layout.clone(), Arc::new(batch));
        match &layout.copy {
            _ if layout.capacity == 1 || batch.records < layout.capacity => {
                self.insert_each(&batch, batch.all()).await
            }
            _ if layout.key.is_some() => self.upsert(batch).await,
            Some(copy) => self.copy(copy, batch).await,
            None => self.insert_runs(&batch).await,
        }
    }

    async fn copy(&mut self, copy: &Arc<Copy>, batch: Arc<Batch>) -> Result<()> {
        let lines = lines(&batch);
        self.drain().await?;
        let (connection, copy) = (self.connection, copy.clone());
        let answer = copy.start(connection, lines).await?;
        let answer = answer.map_err(move |error| copy.failure(connection, &batch, error));
        // It takes all the room, so nothing is sent behind it.
        self.start(answer.boxed(), MOST_BYTES).await?;
        // The driver's task may not get a turn while this one converts the next batch.
        connection.link.catch_up();
        Ok(())
    }

    async fn upsert(&mut self, batch: Arc<Batch>) -> Result<()> {
        let rows = self.drain().await?;
        let mut is_copy = false;
        let started = async {
            self.command("SAVEPOINT tollgate_put").await?;
            if let Some(copy) = &batch.layout.copy
                && self.has_only_new_keys(&batch).await?
            {
                is_copy = true;
                return self.copy(copy, batch.clone()).await;
            }
            self.insert_runs(&batch).await?;
            self.command("RELEASE tollgate_put").await
        };
        let started = started.await;
        let upserting = Upserting {
            batch,
            rows,
            is_copy,
        };
        match started {
            Ok(()) => self.upserting = Some(upserting),
            Err(error) => return self.one_by_one(upserting, error).await,
        }
        self.connection.link.catch_up();
        Ok(())
    }

    /// An upsert of new keys takes the server more than twice as long as their `COPY`.
    async fn has_only_new_keys(&mut self, batch: &Batch) -> Result<bool> {
        let Some(probe) = batch
            .layout
            .probe
            .as_ref()
            .filter(|_| batch.records >= WORTH_ASKING)
        else {
            return Ok(false);
        };
        let Some([lowest, highest]) = batch.distinct_integers(probe.field) else {
            return Ok(false);
        };
        let connection = self.connection;
        let range = [(&lowest as _, Type::INT8), (&highest as _, Type::INT8)];
        let (saved, tried, found) = join3(
            self.drain(),
            connection.batch_execute(&probe.trial),
            connection.execute_typed(&probe.look_up, &range),
        )
        .await;
        saved?;
        Ok(tried
            .and(found)
            .map_err(|error| connection.failure(error))?
            == 0)
    }

    /// Waits for the last batch with a key.
    async fn settle(&mut self) -> Result<()> {
        let Some(upserting) = self.upserting.take() else {
            return Ok(());
        };
        let stored = async {
            if upserting.is_copy {
                self.command("RELEASE tollgate_put").await?;
            }
            self.drain().await
        };
        match stored.await {
            Ok(_) => Ok(()),
            Err(error) => self.one_by_one(upserting, error).await,
        }
    }

    /// Only the server knows that `A` and `a` are one key, or that another client has just added
    /// one, and says so by refusing the statement. After any refusal the records go one by one,
    /// which also finds the one that is at fault.
    async fn one_by_one(&mut self, refused: Upserting, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Request {
            return Err(error);
        }
        self.unanswered.clear();
        (self.bytes, self.rows) = (0, refused.rows);
        let undo = "ROLLBACK TO tollgate_put; RELEASE tollgate_put";
        self.connection.run(undo).await?;
        self.insert_each(&refused.batch, refused.batch.all()).await
    }

    async fn command(&mut self, sql: &'static str) -> Result<()> {
        let connection = self.connection;
        let answer = connection.execute_typed(sql, &[]);
        (self.start(answer.map_err(|error| connection.failure(error)).boxed(), 0)).await
    }

    /// A run that is not full goes record by record, so a layout needs only two inserts.
    async fn insert_runs(&mut self, batch: &Arc<Batch>) -> Result<()> {
        let (capacity, has_arrays) = (batch.layout.capacity, batch.layout.from_arrays.is_some());
        let most = if has_arrays { IN_ARRAYS.end } else { capacity };
        let mut run = batch.run_from(0, most);
        while !run.is_empty() {
            match run.len() {
                count if has_arrays && count >= IN_ARRAYS.start => {
                    self.insert_arrays(batch, run.clone()).await?;
                }
                count if count == capacity => self.insert(batch, run.clone()).await?,
                _ => self.insert_each(batch, run.clone()).await?,
            }
            run = batch.run_from(run.end, most);
        }
        Ok(())
    }

    /// The server sets up each row of a `VALUES` list anew, and the rows of arrays once.
    async fn insert_arrays(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<()> {
        let (connection, batch) = (self.connection, batch.clone());
        let bytes = batch.size(&records);
        let answer = async move {
            let Some((sql, types)) = &batch.layout.from_arrays else {
                return Ok(0);
            };
            let arrays =
                Vec::from_iter((0..types.len()).map(|at| batch.array(at, records.clone())));
            let arguments = arrays.iter().map(|one| one as &(dyn ToSql + Sync));
            let arguments: Vec<_> = arguments.zip(types.iter().cloned()).collect();
            let outcome = connection.execute_typed(sql, &arguments).await;
            outcome.map_err(|error| batch.blame(connection, records, None, error))
        };
        self.start(answer.boxed(), bytes).await
    }

    async fn insert_each(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<()> {
        for record in records {
            self.insert(batch, record..record + 1).await?;
        }
        Ok(())
    }

    async fn insert(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<()> {
        let (connection, batch) = (self.connection, batch.clone());
        let statement = self.prepared(&batch, &records).await?;
        let bytes = batch.size(&records);
        let answer = async move {
            let arguments = batch.arguments(&records);
            let outcome = match statement {
                Some(statement) => connection.execute_raw(&statement, arguments).await,
                None => {
                    let (sql, types) = batch.layout.statement(records.len());
                    let arguments = arguments.iter().map(|one| one as &(dyn ToSql + Sync));
                    let arguments: Vec<_> = arguments.zip(types).collect();
                    connection.execute_typed(&sql, &arguments).await
                }
            };
            outcome.map_err(|error| batch.failure(connection, &records, error))
        };
        self.start(answer.boxed(), bytes).await
    }

    /// The insert of that many records, if the connection has it or the put needs it a second time.
    /// It is cached by its parameters' present types and has no result, so it cannot be out of date.
    async fn prepared(
        &mut self,
        batch: &Batch,
        records: &Range<usize>,
    ) -> Result<Option<Statement>> {
        let connection = self.connection;
        let insert = &batch.layout.inserts[usize::from(records.len() > 1)];
        if let Some(statement) = insert.prepared.get() {
            return Ok(Some(statement.clone()));
        }
        let (sql, types) = batch.layout.statement(records.len());
        let prepared = match connection.cache.find(connection, &sql, &types) {
            Some(prepared) => prepared,
            None if !insert.used.swap(true, Relaxed) => return Ok(None),
            None => {
                // The driver hands answers out in order, and an earlier failure is the one to report.
                self.drain().await?;
                let prepared = connection.cache.prepare(connection, &sql, &types).await;
                prepared.map_err(|error| batch.failure(connection, records, error))?
            }
        };
        let statement = insert.prepared.get_or_init(|| prepared.statement.clone());
        Ok(Some(statement.clone()))
    }

    async fn start(&mut self, mut answer: BoxFuture<'a, Result<u64>>, bytes: usize) -> Result<()> {
        while self.unanswered.len() >= MOST_UNANSWERED || self.bytes >= MOST_BYTES {
            self.take_answer().await?;
        }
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

    /// Waits until all that was sent is stored. Gives the number of rows affected so far.
    pub(super) async fn finish(&mut self) -> Result<u64> {
        self.settle().await?;
        self.drain().await
    }

    /// Waits for every answer.
    async fn drain(&mut self) -> Result<u64> {
        while !self.unanswered.is_empty() {
            self.take_answer().await?;
        }
        Ok(self.rows)
    }
}
