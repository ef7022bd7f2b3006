//! Moving messages between a client and its connection, under back-pressure in both directions.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Buf;
use tokio::time::{Instant, Sleep, sleep_until};
use tollgate_actors::internal::is_wanted;

use super::{LONGEST_PIPELINE, SHORT_PAUSE, TERMS_LIFE, Turn};
use crate::listen::client::Client;
use crate::listen::clients::Cancels;
use crate::listen::exchange::Answered;
use crate::listen::message::{End, Frame, Refusal};
use crate::postgres::relay::WINDOW;
use crate::{Error, ErrorKind};

/// Why the moving has stopped.
pub(super) enum Halt {
    /// Every request is. The last ReadyForQuery has not been passed on.
    Answered,
    /// The client has sent nothing for a while after a transaction, or the listener is stopping.
    Quiet,
    Cancel(Cancels),
    /// The connection to the server is.
    Lost(End),
}

#[derive(Default)]
pub(super) struct Timers {
    pub(super) quiet_at: Option<Instant>,
    quiet: Alarm,
    terms: Alarm,
    /// When a client that keeps the connection waiting is to be cut off.
    stalled_at: Option<Instant>,
    stalled: Alarm,
}

/// For a time that only ever moves on, and mostly before it comes. The runtime hears of that only when an
/// earlier one has come.
#[derive(Default)]
struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    fn has_come(&mut self, at: Instant, cx: &mut Context<'_>) -> bool {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(at)));
        while sleep.as_mut().poll(cx).is_ready() {
            if sleep.deadline() >= at {
                return true;
            }
            sleep.as_mut().reset(at);
        }
        false
    }
}

impl Turn<'_> {
    /// Unless it `serves` the client, it only awaits a request of the listener's own.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, serves: bool) -> Poll<Result<Halt, End>> {
        loop {
            let mut has_moved = match self.client.socket.flush(cx) {
                Ok(has_moved) if serves => {
                    has_moved | self.client.socket.fill(cx)? | self.offer()?
                }
                Err(end) if serves => return Poll::Ready(Err(end)),
                // The connection is worth the rest of that request, though the client has left.
                _ => false,
            };
            match self.exchange_with_server(cx, serves) {
                Ok(Some(Answered::All)) => {
                    self.timers.stalled_at = None;
                    return Poll::Ready(Ok(Halt::Answered));
                }
                Ok(answered) => has_moved |= answered.is_some(),
                Err(end) => {
                    self.is_spoilt = true;
                    return Poll::Ready(Ok(Halt::Lost(end)));
                }
            }
            if serves {
                let cancels = self.client.seat.cancels(cx);
                if !cancels.is_empty() && self.exchange.is_running() {
                    return Poll::Ready(Ok(Halt::Cancel(cancels)));
                }
            }
            let is_idle = serves && self.exchange.is_idle();
            if is_idle {
                let before = self.client.socket.output.len();
                self.client.poll_channels(cx)?;
                has_moved |= self.client.socket.output.len() > before;
            }
            match (has_moved, serves) {
                (true, _) => {}
                (false, true) => return self.poll_limits(cx, is_idle),
                (false, false) => return Poll::Pending,
            }
            self.timers.stalled_at = None;
        }
    }

    /// Says whether any of the client's messages has been taken.
    fn offer(&mut self) -> Result<bool, End> {
        if self.client.socket.input.is_empty() {
            return Ok(false);
        }
        let now = Instant::now();
        self.check_terms(now)?;
        let Client {
            socket,
            session,
            pace,
            ..
        } = &mut *self.client;
        let (mut relay, before) = (self.lease.relay(), socket.input.len());
        while relay.has_room()
            && let Some(frame) = Frame::first(&socket.input, socket.largest)?
            && self.exchange.offer(frame, session, &mut relay)?
        {
            socket.input.advance(frame.size());
        }
        let has_taken = socket.input.len() < before;
        // A Flush, or the rest of a copy that has failed, begins no request whose end would set the timer again.
        if has_taken && !self.exchange.is_at_rest() {
            pace.begin(now);
            self.timers.quiet_at = None;
        }
        Ok(has_taken)
    }

    fn check_terms(&mut self, now: Instant) -> Result<(), End> {
        if now >= self.terms_renewed + TERMS_LIFE {
            self.terms_renewed = now;
            self.client.renew_terms()?;
        }
        Ok(())
    }

    /// `None` if nothing has moved.
    fn exchange_with_server(
        &mut self,
        cx: &mut Context<'_>,
        serves: bool,
    ) -> Result<Option<Answered>, End> {
        let Client {
            socket,
            session,
            database,
            shared,
            terms,
            ..
        } = &mut *self.client;
        let lost = |error: io::Error| {
            let detail = database.explain(&Error::from_source(ErrorKind::Connection, error));
            Refusal::new("lost", "08006", "the connection to the server has failed")
                .with_detail(detail)
        };
        let (mut relay, before) = (self.lease.relay(), socket.output.len());
        let mut answered = None;
        while answered != Some(Answered::All) && !(serves && socket.output.len() >= WINDOW) {
            let rows = self.exchange.passes_rows().then_some(&mut socket.output);
            let Poll::Ready(Some(message)) = relay.poll_answer(cx, rows).map_err(lost)? else {
                break;
            };
            answered =
                Some(
                    self.exchange
                        .answer(&message, session, &mut relay, &mut socket.output)?,
                );
            if message[0] == b'Z' && answered == Some(Answered::InPart) {
                // A client whose requests overlap is never between two of them by itself.
                self.exchange.is_overdue =
                    self.since.elapsed() > LONGEST_PIPELINE && is_wanted(self.lease);
            }
        }
        for sql in self.exchange.accepted.drain(..) {
            shared.memo.note_accepted(terms.id, &sql);
        }
        let had_room = relay.has_room();
        let _ = relay.poll_flush(cx).map_err(lost)?;
        let has_moved = socket.output.len() > before || (!had_room && relay.has_room());
        Ok(answered.or(has_moved.then_some(Answered::InPart)))
    }

    fn poll_limits(&mut self, cx: &mut Context<'_>, is_idle: bool) -> Poll<Result<Halt, End>> {
        // A pinned client may hold a lock for as long as it likes, but not once its token is revoked.
        while self.pin.is_some()
            && self
                .timers
                .terms
                .has_come(self.terms_renewed + TERMS_LIFE, cx)
        {
            self.check_terms(Instant::now())?;
        }
        let Self { client, timers, .. } = self;
        if is_idle && !self.exchange.is_at_rest() {
            timers
                .quiet_at
                .get_or_insert_with(|| Instant::now() + SHORT_PAUSE);
        }
        if (self.admission.ended.as_mut()).is_some_and(|ended| ended.as_mut().poll(cx).is_ready()) {
            let message = "terminating connection due to administrator command";
            return Poll::Ready(Err(Refusal::new("ended", "57P01", message).into()));
        }
        if is_idle
            && (client.seat.is_stopping()
                || timers
                    .quiet_at
                    .is_some_and(|at| timers.quiet.has_come(at, cx)))
        {
            return Poll::Ready(Ok(Halt::Quiet));
        }
        if !client.socket.is_behind() && (is_idle || !self.exchange.awaits_client()) {
            return Poll::Pending;
        }
        let Some(limit) = client.shared.site.read().limits.idle_transaction_timeout else {
            return Poll::Pending;
        };
        let at = *timers
            .stalled_at
            .get_or_insert_with(|| Instant::now() + limit);
        if !timers.stalled.has_come(at, cx) {
            return Poll::Pending;
        }
        let message = "terminating connection due to idle-in-transaction timeout";
        let detail = format!(
            "The listener's `idle_transaction_timeout` is {}.",
            humantime::format_duration(limit)
        );
        Poll::Ready(Err(Refusal::new("idle_transaction", "25P03", message)
            .with_detail(detail)
            .into()))
    }
}
