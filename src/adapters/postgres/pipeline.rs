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
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::time::Instant;

use super::cache::Prepared;
use super::clean::{Provers, Query};
use super::failure::{self, is_refusal};
use super::link::{Direct, Event, Sent};
use super::rows::{Shape, interrupted};
use super::{Connection, LARGEST_MESSAGE, Postgres, statement};
use crate::adapter::{Answer, Pipeline, Share, ShareContext, Sharing, WholeReply};
use crate::{ErrorKind, Record, Request, Value};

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

    fn capacity(&self, connection: &Connection, request: &Request) -> usize {
        shareable(connection, request).map_or(0, |_| usize::MAX)
    }

    fn pipeline<'a>(&'a self, connection: &'a mut Connection) -> Box<dyn Pipeline + 'a> {
        connection.link.limit_messages(LARGEST_MESSAGE);
        Box::new(Pipelined {
            connection,
            direct: connection.link.direct(),
            limits: Limits::Unsent,
            running: VecDeque::new(),
            oldest: Progress::default(),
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
    limits: Limits,
    /// Oldest first.
    running: VecDeque<(Arc<Prepared>, Sent)>,
    oldest: Progress,
}

/// Those of `pipeline.sql`. The reset that follows the pipeline undoes them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Limits {
    Unsent,
    Sent,
    Set,
    Failed,
}

/// What has come of one statement's reply.
#[derive(Default)]
struct Progress {
    reply: WholeReply,
    size: usize,
    /// Since when its answer has been the next to come.
    awaited_since: Option<Instant>,
}

impl Progress {
    /// A statement that only reads can run again, and so need not be kept whatever its size.
    fn is_given_up(&self, query: &Query) -> bool {
        self.size > LARGEST_REPLY && !query.writes()
    }
}

impl Pipeline for Pipelined<'_> {
    fn send(&mut self, request: &Request) -> bool {
        let mut send = || {
            let (direct, prepared) = (self.direct.as_mut()?, shareable(self.connection, request)?);
            let arguments = statement::arguments(&prepared, request).ok()?;
            let (_, _, name) = known(&prepared)?;
            if self.limits == Limits::Unsent {
                direct.send_simple(include_str!("pipeline.sql"));
                self.limits = Limits::Sent;
            }
            let sent = direct.send(name, &arguments);
            self.running.push_back((prepared, sent));
            Some(())
        };
        send().is_some()
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let answer = self.poll_oldest(cx);
        match answer {
            Poll::Ready(_) => drop((self.running.pop_front(), take(&mut self.oldest))),
            Poll::Pending => _ = self.oldest.awaited_since.get_or_insert_with(Instant::now),
        }
        answer
    }

    fn capacity(&self) -> usize {
        match self.direct.as_ref().is_some_and(|one| !one.is_lost())
            && self.limits != Limits::Failed
        {
            true => usize::MAX,
            false => 0,
        }
    }
}

impl Pipelined<'_> {
    fn poll_oldest(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let (connection, oldest) = (self.connection, &mut self.oldest);
        let (Some(direct), Some(prover), Some((prepared, sent))) =
            (&mut self.direct, &connection.prover, self.running.front())
        else {
            return Poll::Pending;
        };
        while self.limits == Limits::Sent {
            match ready!(direct.poll(cx, |_| ())) {
                Event::Row(()) => {}
                Event::Done { .. } => self.limits = Limits::Set,
                Event::Failed { error, .. } => {
                    self.limits = Limits::Failed;
                    if is_refusal(&error) {
                        let sqlstate = failure::code(&error);
                        tollgate_actors::log!(
                            warn,
                            sqlstate,
                            "a shared connection could not be given its limits"
                        );
                        prover.revoke();
                    }
                }
            }
        }
        let (shape, query, _) = known(prepared).expect("as when it was sent");
        let columns = prepared.statement.columns();
        loop {
            let is_wanted = !oldest.is_given_up(query) && oldest.reply.omission.is_none();
            match ready!(direct.poll(cx, |row| is_wanted.then(|| shape.decode(columns, row)))) {
                Event::Row(None) => {}
                Event::Row(Some(Ok(record))) => {
                    oldest.size += record.size();
                    oldest.reply.items.push(record.into());
                }
                Event::Row(Some(Err(error))) => {
                    connection.clear_statement_caches();
                    oldest.reply.omission = Some(error);
                }
                Event::Done { rows_affected } => {
                    let waited = oldest.awaited_since.map(|since| since.elapsed());
                    match oldest.size > LARGEST_REPLY {
                        true => query.bounce(),
                        false => query
                            .observe(prover.beyond_known_round_trip(waited.unwrap_or_default())),
                    }
                    oldest.reply.rows_affected = Some(rows_affected);
                    return Poll::Ready(match oldest.is_given_up(query) {
                        true => Answer::Alone,
                        false => Answer::Reply(take(&mut oldest.reply)),
                    });
                }
                Event::Failed {
                    error,
                    was_accepted,
                } => {
                    let may_have_run = direct.may_have_run(*sent);
                    return Poll::Ready(failed(
                        connection,
                        query,
                        error,
                        was_accepted,
                        may_have_run,
                    ));
                }
            }
        }
    }
}

impl Drop for Pipelined<'_> {
    fn drop(&mut self) {
        self.connection.link.limit_messages(usize::MAX);
    }
}

fn failed(
    connection: &Connection,
    query: &Query,
    error: tokio_postgres::Error,
    was_accepted: bool,
    may_have_run: bool,
) -> Answer {
    let error = match failure::code(&error).filter(|_| is_refusal(&error)) {
        // The two limits.
        Some("57014" | "55P03") => {
            query.bounce();
            return Answer::Alone;
        }
        // Only a caller that is alone can ask the server why it is read-only.
        Some("25006") => return Answer::Alone,
        // If it is, the next connection to refuse it prepares it anew.
        Some(_) if !was_accepted && failure::may_be_stale(&error) => return Answer::Alone,
        // It is proven to have had no effect.
        None if !query.writes() => connection.lost(ErrorKind::Connection, error),
        _ if was_accepted => interrupted(connection, error, ""),
        _ => statement::not_started(connection, error, may_have_run),
    };
    if connection.link.take_oversized_message().is_some() {
        query.bounce();
    }
    Answer::Failed(error.into())
}
