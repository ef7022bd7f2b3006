//! Statements of many callers on one connection, each in its own transaction.
//!
//! A statement shares if it has been [short](super::clean::Query::observe), and the catalog
//! [proves](super::clean) that it reaches no user's code and nothing of the session. So no reset is
//! needed between two of them, and one that is rolled back has left no trace but a gap in a sequence.
//!
//! That lets the server bound what waits behind it: it cancels a statement that waits for a lock or
//! runs long, which then runs again alone, under its caller's own limits. Unlike a cancel request,
//! that cannot hit the wrong statement, and it frees a lock's holder who has queued behind its waiter.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::cache::Prepared;
use super::clean::{Provers, Query};
use super::failure::{self, is_refusal};
use super::link::{Direct, Event, Sent};
use super::rows::{Shape, interrupted};
use super::{Connection, LARGEST_MESSAGE, Postgres, statement};
use crate::adapter::{Answer, Pipeline, Share, ShareContext, Sharing, WholeReply};
use crate::{Record, Request, Value};

/// The most bytes of a statement's arguments, and of the rows of one that only reads.
const LARGEST_ARGUMENTS: usize = 32 * 1024;
const LARGEST_REPLY: usize = 256 * 1024;

impl Share<Connection> for Postgres {
    fn sharing(&self) -> Sharing {
        Sharing::WhenFull
    }

    fn may_share(&self, request: &Request, pool: &ShareContext<'_>) -> bool {
        let size = |value: &Value| match value {
            Value::Bytes(bytes) => bytes.len(),
            Value::List(_) | Value::Record(_) => Record::new().with("", value.clone()).size(),
            other => other.as_str().map_or(8, str::len),
        };
        !request.has_body()
            && request.metadata().is_empty()
            && request.key_columns().is_empty()
            && request.arguments().iter().map(size).sum::<usize>() <= LARGEST_ARGUMENTS
            && pool.any_factory(request.what(), |all: Arc<Provers>| {
                all.may_share(request.what())
            })
    }

    fn can_begin(&self, connection: &Connection, request: &Request) -> bool {
        shareable(connection, request).is_some()
    }

    fn pipeline<'a>(&'a self, connection: &'a mut Connection) -> Box<dyn Pipeline + 'a> {
        connection.link.limit_messages(LARGEST_MESSAGE);
        let mut direct = connection.link.direct();
        // The reset that follows the pipeline undoes it.
        (direct.iter_mut()).for_each(|direct| direct.send_simple(include_str!("pipeline.sql")));
        Box::new(Pipelined {
            connection,
            direct,
            has_limits: None,
            running: VecDeque::new(),
            reply: WholeReply::default(),
            size: 0,
            spoilt: None,
        })
    }
}

/// The statement, if this connection has run it and may share it.
fn shareable(connection: &Connection, request: &Request) -> Option<Arc<Prepared>> {
    let prepared = connection.cache.find(connection, request.what(), &[])?;
    let (_, query, _) = known(&prepared)?;
    if statement::may_lose(&prepared, request) {
        query.bounce();
        return None;
    }
    (connection.prover.as_ref()?.can_share(query)).then_some(prepared)
}

fn known(prepared: &Prepared) -> Option<(&Shape, &Query, &[u8])> {
    let shape = prepared.shape.get()?;
    Some((shape, shape.query.as_ref()?, shape.name.get()?))
}

struct Pipelined<'a> {
    connection: &'a Connection,
    /// `None` if the driver had work left, and so no request shares.
    direct: Option<Direct<'a>>,
    /// Whether the server has set the limits, once it has said.
    has_limits: Option<bool>,
    /// Oldest first.
    running: VecDeque<(Arc<Prepared>, Sent)>,
    /// These three are of the oldest.
    reply: WholeReply,
    size: usize,
    /// What it comes to in place of its rows, unless it fails.
    spoilt: Option<Answer>,
}

impl Pipeline for Pipelined<'_> {
    fn send(&mut self, request: &Request) -> bool {
        let mut send = || {
            let prepared = shareable(self.connection, request)?;
            let arguments = statement::arguments(&prepared, request.arguments()).ok()?;
            let sent = self.direct.as_mut()?.send(known(&prepared)?.2, &arguments);
            self.running.push_back((prepared, sent));
            Some(())
        };
        send().is_some()
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let answer = ready!(self.poll_oldest(cx));
        self.running.pop_front();
        (self.reply, self.size, self.spoilt) = Default::default();
        Poll::Ready(answer)
    }

    fn is_open(&self) -> bool {
        self.direct.is_some() && self.has_limits != Some(false)
    }
}

impl Pipelined<'_> {
    fn poll_oldest(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let (connection, oldest) = (self.connection, self.running.front());
        let (Some(direct), Some((prepared, sent))) = (&mut self.direct, oldest) else {
            return Poll::Pending;
        };
        let (shape, query, _) = known(prepared).expect("as when it was sent");
        while self.has_limits.is_none() {
            self.has_limits = match ready!(direct.poll(cx, |_| ())) {
                Event::Row(()) => None,
                Event::Done { .. } => Some(true),
                Event::Failed { .. } => Some(false),
            };
        }
        let columns = prepared.statement.columns();
        let (error, was_accepted) = loop {
            let decode = |row: &[u8]| self.spoilt.is_none().then(|| shape.decode(columns, row));
            match ready!(direct.poll(cx, decode)) {
                Event::Row(None) => {}
                Event::Row(Some(record)) => {
                    self.size += record.as_ref().map_or(LARGEST_REPLY + 1, Record::size);
                    match record {
                        _ if self.size > LARGEST_REPLY && !query.writes() => {
                            query.bounce();
                            self.spoilt = Some(Answer::Alone);
                        }
                        Ok(record) => self.reply.items.push(record.into()),
                        Err(error) => {
                            connection.clear_statement_caches();
                            self.spoilt = Some(Answer::Failed(error.into()));
                        }
                    }
                }
                Event::Done { rows_affected } => {
                    query.pass();
                    self.reply.rows_affected = Some(rows_affected);
                    let reply = || Answer::Reply(std::mem::take(&mut self.reply));
                    return Poll::Ready(self.spoilt.take().unwrap_or_else(reply));
                }
                Event::Failed {
                    error,
                    was_accepted,
                } => break (error, was_accepted),
            }
        };
        // If it is stale, the next connection to refuse it prepares it anew.
        if (!was_accepted && failure::may_be_stale(&error))
            || is_for_sharing(connection, query, &error)
        {
            return Poll::Ready(Answer::Alone);
        }
        let error = match was_accepted {
            true => interrupted(connection, error, ""),
            false => statement::not_started(connection, error, direct.may_have_run(*sent)),
        };
        Poll::Ready(Answer::Failed(error.into()))
    }
}

impl Drop for Pipelined<'_> {
    fn drop(&mut self) {
        self.connection.link.limit_messages(usize::MAX);
    }
}

/// Whether a statement has failed without effect, and might not have on a connection of its own.
fn is_for_sharing(connection: &Connection, query: &Query, error: &tokio_postgres::Error) -> bool {
    match failure::code(error).filter(|_| is_refusal(error)) {
        // The two timeouts.
        Some("57014" | "55P03") => {
            query.bounce();
            true
        }
        // Only a caller that is alone can ask the server why it is read-only.
        Some(code) => code == "25006",
        None => !query.writes() && connection.link.oversized_message().is_some(),
    }
}
