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
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::{FutureExt, StreamExt};

use super::cache::Prepared;
use super::clean::{Provers, Query};
use super::failure::{self, is_refusal};
use super::link::Driving;
use super::statement::{self, NotStarted, Shape};
use super::{Connection, LARGEST_MESSAGE, Postgres};
use crate::adapter::{Answer, BoxFuture, Pipeline, Share, ShareContext, Sharing, WholeReply};
use crate::{Request, Value};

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
            Value::List(_) | Value::Record(_) => {
                crate::Record::new().with("", value.clone()).size()
            }
            other => other.as_str().map_or(8, str::len),
        };
        !request.has_body()
            && request.metadata().is_empty()
            && request.key_columns().is_empty()
            && request.arguments().iter().map(size).sum::<usize>() <= LARGEST_ARGUMENTS
            && pool.any_factory(|all: Arc<Provers>| all.may_share(request.what()))
    }

    fn can_begin(&self, connection: &Connection, request: &Request) -> bool {
        shareable(connection, request).is_some()
    }

    fn pipeline<'a>(&'a self, connection: &'a mut Connection) -> Box<dyn Pipeline + 'a> {
        let (connection, link) = (&*connection, &connection.link);
        link.limit_messages(LARGEST_MESSAGE);
        let driving = link.drive();
        link.catch_up();
        let first = link.session(|session| Place {
            executions: session.executions,
            request: session.requests(),
        });
        // The first poll is what sends it. The reset that follows the pipeline undoes it.
        let _ = connection
            .batch_execute(include_str!("pipeline.sql"))
            .now_or_never();
        Box::new(Pipelined {
            connection,
            driving,
            last: first,
            running: VecDeque::new(),
        })
    }
}

/// The statement, if this connection has it and may share it.
fn shareable(connection: &Connection, request: &Request) -> Option<Arc<Prepared>> {
    let prepared = connection.cache.find(connection, request.what(), &[])?;
    let query = prepared.shape.get()?.query.as_ref()?;
    if statement::may_lose(&prepared, request) {
        query.bounce();
        return None;
    }
    connection
        .prover
        .as_ref()?
        .can_share(query)
        .then_some(prepared)
}

struct Pipelined<'a> {
    connection: &'a Connection,
    driving: Driving,
    /// That of the last request.
    last: Place,
    /// The driver hands answers out in order, so only the first needs polling.
    running: VecDeque<BoxFuture<'a, Answer>>,
}

/// The session's counts before a request, or lower ones.
#[derive(Clone, Copy)]
struct Place {
    executions: u64,
    request: u64,
}

impl Pipeline for Pipelined<'_> {
    fn send(&mut self, request: &Request) -> bool {
        let Some(prepared) = shareable(self.connection, request) else {
            return false;
        };
        let place = Place {
            executions: self.last.executions + 1,
            request: self.last.request + 1,
        };
        let mut answer = run(
            self.connection,
            prepared,
            request.arguments().to_vec(),
            place,
        )
        .boxed();
        self.driving.stay_awake();
        // One that ends at its first poll has not been sent.
        if answer
            .poll_unpin(&mut Context::from_waker(Waker::noop()))
            .is_ready()
        {
            return false;
        }
        self.last = place;
        self.running.push_back(answer);
        true
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(oldest) = self.running.front_mut() else {
            return Poll::Pending;
        };
        let answer = self.driving.poll(cx, |cx| oldest.poll_unpin(cx));
        self.running.pop_front_if(|_| answer.is_ready());
        answer
    }
}

impl Drop for Pipelined<'_> {
    fn drop(&mut self) {
        self.connection.link.limit_messages(usize::MAX);
    }
}

async fn run(
    connection: &Connection,
    prepared: Arc<Prepared>,
    arguments: Vec<Value>,
    place: Place,
) -> Answer {
    let Some(
        shape @ Shape {
            query: Some(query), ..
        },
    ) = prepared.shape.get()
    else {
        return Answer::Alone;
    };
    let rows = match statement::start(connection, &prepared, &arguments, None).await {
        Ok(rows) => rows,
        Err(NotStarted::Unfit(_)) => return Answer::Alone,
        Err(NotStarted::Driver(error)) if failure::may_be_stale(&error) => {
            // If it is, the next connection to refuse it prepares it anew.
            return Answer::Alone;
        }
        Err(NotStarted::Driver(error)) if is_for_sharing(connection, query, &error) => {
            return Answer::Alone;
        }
        Err(NotStarted::Driver(error)) => {
            // A server that has said farewell has run nothing after that.
            let is_too_late = |session: &mut super::link::session::Session| {
                session.is_over && place.request > session.answered
            };
            let link = &connection.link;
            let is_sent = link.has_sent_since(place.executions) && !link.session(is_too_late);
            return Answer::Failed(statement::not_started(connection, error, is_sent).into());
        }
    };
    let (mut rows, mut reply, mut size) = (pin!(rows), WholeReply::default(), 0);
    while let Some(row) = rows.next().await {
        let record = match row {
            Ok(row) => shape.decode(&row),
            Err(error) if is_for_sharing(connection, query, &error) => return Answer::Alone,
            Err(error) => {
                return Answer::Failed(statement::interrupted(connection, error, "").into());
            }
        };
        size += record.as_ref().map_or(usize::MAX / 2, crate::Record::size);
        match record {
            _ if size > LARGEST_REPLY && !query.writes() => {
                query.bounce();
                return Answer::Alone;
            }
            Ok(record) => reply.items.push(record.into()),
            Err(error) => return Answer::Failed(error.into()),
        }
    }
    query.pass();
    reply.rows_affected = Some(rows.rows_affected().unwrap_or(0));
    Answer::Reply(reply)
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
