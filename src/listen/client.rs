//! A client between its transactions: waiting for its next request, and then for a connection.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use tokio::time::Instant;

use super::Shared;
use super::access::{Admission, Database, Terms};
use super::channels::Channels;
use super::clients::Seat;
use super::login::SignedIn;
use super::message::{End, Frame, Message, Refusal, UNNAMED};
use super::pace::Pace;
use super::session::Session;
use super::settings::Asks;
use super::socket::Socket;
use super::statements::Statement;
use super::text::opens_transaction;
use super::turn;
use crate::postgres::Postgres;
use crate::postgres::relay::{WINDOW, put, split_name};
use crate::{Error, ErrorKind, Lease, Priority};

/// For how long a welcome serves other clients without a look at the server.
const WELCOME_LIFE: Duration = Duration::from_secs(10);

/// How long a client waits for a connection to renew an older one.
const RENEWAL_WAIT: Duration = Duration::from_millis(50);

pub(super) struct Client {
    pub(super) socket: Socket,
    pub(super) session: Session,
    pub(super) seat: Seat,
    pub(super) database: Arc<dyn Database>,
    pub(super) terms: Terms,
    pub(super) shared: Arc<Shared>,
    label: String,
    pub(super) pace: Pace,
    /// The request that it is sending has been refused.
    is_skipping: bool,
}

pub(super) fn stopping() -> End {
    Refusal::new(
        "stopping",
        "57P01",
        "terminating connection because the listener is shutting down",
    )
    .into()
}

pub(super) fn unserved(database: &dyn Database, error: &Error) -> Refusal {
    let (reason, code, message) = match error.kind() {
        ErrorKind::Timeout => (
            "timeout",
            "53300",
            "no connection to the server came free in time",
        ),
        ErrorKind::Overloaded => (
            "overloaded",
            "53300",
            "too many clients are waiting for a connection to the server",
        ),
        _ => ("unavailable", "57P03", "the server is not available"),
    };
    Refusal::new(reason, code, message).with_detail(database.explain(error))
}

async fn lease(
    database: &dyn Database,
    asks: Asks,
    label: String,
    limit: Option<Duration>,
) -> Result<(Lease<Postgres>, Admission), Refusal> {
    let admission = database.admit().await?;
    let mut lease = database.pool().lease().priority(asks.priority).label(label);
    if let Some(time) = limit.or(admission.time_left) {
        lease = lease.timeout(time);
    }
    let leased = match asks.only_reads {
        true => Box::pin(lease.read_only()).await,
        false => lease.await,
    };
    Ok((
        leased.map_err(|error| unserved(database, &error))?,
        admission,
    ))
}

impl Client {
    pub(super) fn new(socket: Socket, signed_in: SignedIn, shared: Arc<Shared>) -> Box<Self> {
        let SignedIn {
            seat,
            database,
            settings,
            label,
        } = signed_in;
        Box::new(Self {
            socket,
            session: Session::new(std::array::from_fn(|nth| seat.key[nth]), Arc::new(settings)),
            seat,
            database,
            terms: Terms::default(),
            shared,
            label,
            pace: Pace::default(),
            is_skipping: false,
        })
    }

    /// Gives up its seat and its channels.
    pub(super) fn leave(self) -> (Socket, Arc<Shared>) {
        (self.socket, self.shared)
    }

    /// Fails if the user may no longer use the database, or not as the session asks to.
    pub(super) fn renew_terms(&mut self) -> Result<(), End> {
        self.terms = self.database.terms()?;
        if self.session.settings.asks.priority == Priority::High && !self.terms.allows_high_priority
        {
            let message = "high priority is for the database's owner and for admins";
            return Err(Refusal::new("forbidden", "42501", message).into());
        }
        Ok(())
    }

    /// Has the server judge its start-up settings, unless it has lately judged the same.
    pub(super) async fn welcome(&mut self) -> Result<(), End> {
        self.renew_terms()?;
        let (settings, shared) = (self.session.settings.clone(), self.shared.clone());
        let reports = match shared.memo.welcome(self.terms.id, &settings) {
            Some((reports, age)) if age < WELCOME_LIFE => reports,
            older => {
                let (database, limit) =
                    (self.database.clone(), older.as_ref().map(|_| RENEWAL_WAIT));
                let leased = lease(&*database, settings.asks, self.label.clone(), limit);
                let reports = match self.unless_gone(leased).await? {
                    Ok(leased) => turn::reports(self, leased).await?,
                    Err(refusal) => older.ok_or(refusal)?.0,
                };
                shared
                    .memo
                    .note_welcome(self.terms.id, &settings, reports.clone());
                reports
            }
        };
        self.session.report(&reports, &mut self.socket.output);
        self.session.login = self.session.reported("session_authorization").into();
        put(&mut self.socket.output, b'K', &[&self.seat.key]);
        put(&mut self.socket.output, b'Z', &[b"I"]);
        Ok(())
    }

    /// Waits for `wanted`, while the client stays and does not cancel.
    async fn unless_gone<T>(
        &mut self,
        wanted: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<Result<T, Refusal>, End> {
        let mut wanted = pin!(wanted);
        poll_fn(|cx| {
            if !self.seat.cancels(cx).is_empty() {
                let message = "canceling statement due to user request";
                return Poll::Ready(Ok(Err(Refusal::new("cancelled", "57014", message))));
            }
            if let Poll::Ready(outcome) = wanted.as_mut().poll(cx) {
                return Poll::Ready(Ok(outcome));
            }
            while self.socket.fill(cx)? {}
            self.socket.flush(cx)?;
            Poll::Pending
        })
        .await
    }

    pub(super) async fn run(&mut self) -> End {
        loop {
            // Boxed, so that an idle client has no room for it.
            let served = match poll_fn(|cx| self.poll_request(cx)).await {
                Ok(()) => Box::pin(self.serve()).await,
                Err(end) => Err(end),
            };
            if let Err(end) = served {
                return end;
            }
        }
    }

    /// Ready when the next message needs a connection.
    fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        loop {
            let mut has_moved = self.socket.fill(cx)?;
            if self.socket.output.len() < WINDOW && self.answer_alone()? {
                return Poll::Ready(if self.seat.is_stopping() {
                    Err(stopping())
                } else {
                    Ok(())
                });
            }
            drop(self.seat.cancels(cx));
            if self.seat.is_stopping() {
                return Poll::Ready(Err(stopping()));
            }
            self.poll_channels(cx)?;
            has_moved |= self.socket.flush(cx)?;
            if !has_moved {
                self.socket.shrink();
                return Poll::Pending;
            }
        }
    }

    pub(super) fn poll_channels(&mut self, cx: &mut Context<'_>) -> Result<(), Refusal> {
        let reads_utf8 = self.session.channels.is_some() && self.session.reads_utf8();
        let Some(channels) = &mut self.session.channels else {
            return Ok(());
        };
        let may_hear = || match reads_utf8 {
            true => self.database.terms().map(drop),
            false => Err(Refusal::new(
                "notifications",
                "0A000",
                "set client_encoding before LISTEN, and not after it",
            )),
        };
        channels.poll(cx, self.database.pool(), &mut self.socket.output, may_hear)
    }

    /// Deals with the messages that need no server, and says whether one that does is next.
    fn answer_alone(&mut self) -> Result<bool, End> {
        let Self {
            socket, session, ..
        } = self;
        while let Some(frame) = Frame::first(&socket.input, socket.largest)? {
            let sql = match frame.message {
                Message::Query { sql } => sql,
                Message::Parse {
                    definition,
                    name: UNNAMED,
                } => split_name(definition).0,
                Message::Bind { name, .. } => {
                    session.statements.get(name).map_or(&[][..], Statement::sql)
                }
                _ => &[],
            };
            let is_alone = |sql: &[u8]| {
                !sql.trim_ascii_end()
                    .split_last()
                    .is_some_and(|(_, rest)| rest.contains(&b';'))
            };
            match frame.message {
                Message::Terminate => return Err(End::Silent),
                // What follows a refused `BEGIN` must not run as if there were no transaction.
                _ if self.is_skipping => {
                    session.is_doomed = opens_transaction(sql).unwrap_or(session.is_doomed)
                }
                Message::Query { .. }
                    if session.is_doomed
                        && is_alone(sql)
                        && opens_transaction(sql) == Some(false) =>
                {
                    session.is_doomed = false;
                    put(&mut socket.output, b'C', &[b"ROLLBACK\0"]);
                }
                Message::Sync | Message::Flush | Message::CopyData | Message::CopyEnd => {}
                _ => return Ok(true),
            }
            if frame.message.ends_request() {
                self.is_skipping = false;
                put(
                    &mut socket.output,
                    b'Z',
                    &[if session.is_doomed { b"E" } else { b"I" }],
                );
            }
            socket.input.advance(frame.size());
        }
        Ok(false)
    }

    /// Answers a request that only closes a statement, or prepares one that the server has accepted before.
    /// A program that waits for that answer may be keeping every connection in a transaction meanwhile.
    fn prepare_alone(&mut self) -> Result<bool, End> {
        let Self {
            socket, session, ..
        } = self;
        let Some(frame) = Frame::first(&socket.input, socket.largest)? else {
            return Ok(false);
        };
        if session.is_doomed || !socket.input[frame.size()..].starts_with(b"S\0\0\0\x04") {
            return Ok(false);
        }
        let answer = match frame.message {
            Message::Parse { name: UNNAMED, .. } | Message::CloseStatement { name: UNNAMED } => {
                return Ok(false);
            }
            Message::CloseStatement { name } => {
                session.statements.remove(name);
                b'3'
            }
            Message::Parse { name, definition }
                if session.statements.get(name).is_none()
                    && self
                        .shared
                        .memo
                        .has_accepted(self.terms.id, split_name(definition).0) =>
            {
                (session.statements).insert(name, Statement::new(definition, &session.reports))?;
                b'1'
            }
            _ => return Ok(false),
        };
        put(&mut socket.output, answer, &[]);
        socket.input.advance(frame.size());
        Ok(true)
    }

    /// Runs its requests until it has no more need of a connection.
    async fn serve(&mut self) -> Result<(), End> {
        self.renew_terms()?;
        self.pace.begin(Instant::now());
        let database = self.database.clone();
        let mut leased = pin!(lease(
            &*database,
            self.session.settings.asks,
            self.label.clone(),
            None
        ));
        let leased = match poll_fn(|cx| Poll::Ready(leased.as_mut().poll(cx))).await {
            Poll::Ready(leased) => leased,
            Poll::Pending if self.prepare_alone()? => return Ok(()),
            Poll::Pending => self.unless_gone(leased).await?,
        };
        match leased {
            Ok(leased) => {
                if let Some((names, ready)) = turn::run(self, leased).await? {
                    let listening = Box::pin(Channels::set(
                        &mut self.session.channels,
                        database.pool(),
                        names,
                    ));
                    listening
                        .await
                        .map_err(|error| unserved(&*database, &error))?;
                    self.socket.output.extend_from_slice(&ready);
                }
            }
            Err(refusal) => {
                self.shared.meters.refused(&refusal);
                refusal.write("ERROR", &mut self.socket.output);
                self.is_skipping = true;
            }
        }
        Ok(())
    }
}
