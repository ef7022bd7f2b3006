//! Running prepared statements without the driver, which saves its channels, copies and wakes.

use std::io;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, Error, NoTls};

use super::frame::{self, HEADER, field, split_name};
use super::{IN_DOUBT, Link, WOKEN};
use crate::adapter::Condition;
use crate::adapters::lock;
use crate::adapters::postgres::failure::describe;
use crate::adapters::postgres::value::Argument;

/// Until this is dropped, the driver can neither read nor write. Answers that are then still to
/// come are thrown away.
pub(crate) struct Direct<'a> {
    link: &'a Link,
    /// These three are of the oldest request.
    is_accepted: bool,
    rows_affected: u64,
    error: Option<Error>,
    is_lost: bool,
    /// The server has said that it ends the session, and so has run nothing after that. A pooler's
    /// own farewell has another code, and proves nothing.
    was_ended: bool,
}

/// What the server says to the oldest request. The last two end it.
pub(crate) enum Event<R> {
    Row(R),
    Done { rows_affected: u64 },
    Failed { error: Error, was_accepted: bool },
}

/// The session's counts before a request.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    executions: u64,
    request: u64,
}

impl Link {
    /// `None` while the driver has a request under way.
    pub(crate) fn direct(&self) -> Option<Direct<'_>> {
        let may_have_work = self.driver_waker.flags.load(Acquire) & (WOKEN | IN_DOUBT) != 0;
        if may_have_work && self.catch_up() == Condition::Broken {
            return None;
        }
        lock(&self.pump.wire).shut_driver_out().then(|| Direct {
            link: self,
            is_accepted: false,
            rows_affected: 0,
            error: None,
            is_lost: false,
            was_ended: false,
        })
    }

    /// The driver's name for the statement that it has last run.
    pub(crate) fn last_statement(&self) -> Box<[u8]> {
        lock(&self.pump.wire).last_bound[..].into()
    }
}

impl Direct<'_> {
    /// Queues a statement, which goes out at the next poll. Its rows will be binary.
    pub(crate) fn send(&mut self, statement: &[u8], arguments: &[Argument<'_>]) -> Sent {
        let wire = &mut *lock(&self.link.pump.wire);
        let sent = Sent {
            executions: wire.session.executions,
            request: wire.session.requests(),
        };
        let count = (arguments.len() as u16).to_be_bytes();
        let mut bind = std::mem::take(&mut wire.scratch);
        for part in [b"\0", statement, b"\0", &count] {
            bind.extend_from_slice(part);
        }
        let format = |one: &Argument<'_>| [0, matches!(one, Argument::Binary(_)).into()];
        bind.extend(arguments.iter().flat_map(format).chain(count));
        for bytes in arguments.iter().map(Argument::bytes) {
            bind.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            bind.extend_from_slice(bytes.unwrap_or_default());
        }
        bind.extend([0, 1, 0, 1]);
        wire.put_direct(&[(b'B', &bind), (b'E', &[0; 5]), (b'S', &[])]);
        bind.clear();
        bind.shrink_to(1024);
        wire.scratch = bind;
        sent
    }

    /// Queues a query without arguments, whose rows will be text.
    pub(crate) fn send_simple(&mut self, sql: &str) {
        let body = [sql.as_bytes(), b"\0"].concat();
        lock(&self.link.pump.wire).put_direct(&[(b'Q', &body)]);
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Whether a request that has failed may have been run.
    pub(crate) fn may_have_run(&self, sent: Sent) -> bool {
        let wire = lock(&self.link.pump.wire);
        let is_too_late = self.was_ended && sent.request > wire.session.answered;
        wire.has_sent_since(sent.executions) && !is_too_late
    }

    /// Only while a request is unanswered. `decode` is given the body of a DataRow.
    pub(crate) fn poll<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut decode: impl FnMut(&[u8]) -> R,
    ) -> Poll<Event<R>> {
        if !self.is_lost {
            let link = self.link;
            let take = |message: &[u8]| match (message[0], &message[HEADER..]) {
                (b'D', row) => Some(Some(Event::Row(decode(row)))),
                (b'Z', _) => Some(Some(self.end())),
                (tag, body) => {
                    self.note(message);
                    (tag == b'E' && frame::is_fatal(body)).then_some(None)
                }
            };
            let polled = lock(&link.pump.wire).poll_direct(cx, take);
            let cause = match ready!(polled) {
                Ok(Some(event)) => return Poll::Ready(event),
                Ok(None) => self.error.as_ref().map(describe),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
                Err(error) => Some(format!("error communicating with the server: {error}")),
            };
            self.is_lost = true;
            link.pump.end(cause);
        }
        self.error.get_or_insert_with(|| driver_error(&[]));
        Poll::Ready(self.end())
    }

    fn note(&mut self, message: &[u8]) {
        let body = &message[HEADER..];
        let text = |name| String::from_utf8_lossy(field(body, name).unwrap_or_default());
        match message[0] {
            b'2' => self.is_accepted = true,
            b'C' => {
                let count = split_name(body).0.rsplit(|byte| *byte == b' ').next();
                let count = count.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
                self.rows_affected = count.unwrap_or(0);
            }
            b'E' => {
                self.was_ended = frame::is_fatal(body) && field(body, b'C') == Some(b"57P01");
                self.error = Some(driver_error(message));
            }
            b'N' => tollgate_actors::log!(debug, severity = &*text(b'S'), "{}", text(b'M')),
            _ => {}
        }
    }

    fn end<R>(&mut self) -> Event<R> {
        let was_accepted = std::mem::take(&mut self.is_accepted);
        let rows_affected = std::mem::take(&mut self.rows_affected);
        match self.error.take() {
            Some(error) => Event::Failed {
                error,
                was_accepted,
            },
            None => Event::Done { rows_affected },
        }
    }
}

impl Drop for Direct<'_> {
    fn drop(&mut self) {
        lock(&self.link.pump.wire).is_driver_out = false;
        // It watches the socket again.
        self.link.catch_up();
    }
}

/// The driver's error for an ErrorResponse, or for no bytes that of a closed connection. Users get
/// it as a source, and only the driver can make one: it does when a server greets it so.
#[cold]
fn driver_error(message: &[u8]) -> Error {
    let mut config = Config::new();
    config.user("unsent").ssl_mode(SslMode::Disable);
    let login = config.connect_raw(tokio::io::join(message, Vec::new()), NoTls);
    let outcome = tokio::task::unconstrained(login).now_or_never();
    (outcome.and_then(Result::err)).expect("no login succeeds or waits on these bytes")
}
