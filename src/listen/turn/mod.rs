//! A client's time with one connection, and when that ends.

mod pump;
mod settling;

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::{Instant, timeout};
use tollgate_actors::internal::{distrust, is_wanted};

use self::pump::{Halt, Timers};
use super::access::Admission;
use super::client::{Client, unserved};
use super::exchange::Exchange;
use super::message::End;
use super::pace::SHORT_PAUSE;
use super::session::Session;
use super::survey::Pin;
use crate::Lease;
use crate::postgres::Postgres;
use crate::postgres::relay::{Relay, Reports};

/// After this long, a client gives its connection back at the end of a transaction, however soon the next follows.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// The same where others wait, and its requests overlap.
const LONGEST_PIPELINE: Duration = Duration::from_millis(100);

/// How often the server is asked about a pinned client that never pauses.
const LONGEST_PIN: Duration = Duration::from_millis(100);

/// How long the server gets to tidy up after a client that has left.
const TIDYING: Duration = Duration::from_secs(1);

/// How often a client that has a connection is checked for its right to it.
const TERMS_LIFE: Duration = Duration::from_secs(1);

/// How long the server gets to take a request to cancel.
const CANCELLING: Duration = Duration::from_secs(5);

/// The channels that a client is to listen on, and the end of its answer, which it gets once it does.
pub(super) type Handover = (BTreeSet<String>, BytesMut);

struct Turn<'a> {
    client: &'a mut Client,
    lease: &'a mut Lease<Postgres>,
    admission: Admission,
    exchange: Exchange,
    timers: Timers,
    /// When it began, or last found that the client must keep the connection.
    since: Instant,
    terms_renewed: Instant,
    pin: Option<Pin>,
    /// The channels that only this connection listens on for the client.
    own_channels: BTreeSet<String>,
    /// The connection is not to serve anybody else.
    is_spoilt: bool,
}

/// Serves the client until it can do without the connection.
pub(super) async fn run(
    client: &mut Client,
    leased: (Lease<Postgres>, Admission),
) -> Result<Option<Handover>, End> {
    with_turn(client, leased, async |turn| turn.run().await).await
}

/// What the server reports under the client's settings.
pub(super) async fn reports(
    client: &mut Client,
    leased: (Lease<Postgres>, Admission),
) -> Result<Reports, End> {
    with_turn(client, leased, async |turn| {
        turn.rest().await?;
        Ok(turn.lease.relay().reports().clone())
    })
    .await
}

async fn with_turn<T>(
    client: &mut Client,
    (mut lease, admission): (Lease<Postgres>, Admission),
    work: impl AsyncFnOnce(&mut Turn<'_>) -> Result<T, End>,
) -> Result<T, End> {
    distrust(&mut lease);
    let has_settings = lease.admit_client(client.session.settings.digest).await;
    let has_settings = has_settings.map_err(|error| unserved(&*client.database, &error))?;
    let mut exchange = Exchange::new(&client.session);
    exchange.claim_statements(client.terms.password, &mut lease.relay());
    exchange.restore(has_settings, &client.session, &mut lease.relay());
    let now = Instant::now();
    let mut turn = Turn {
        client,
        lease: &mut lease,
        admission,
        exchange,
        timers: Timers::default(),
        since: now,
        terms_renewed: now,
        pin: None,
        own_channels: BTreeSet::new(),
        is_spoilt: false,
    };
    let mut outcome = work(&mut turn).await;
    let (is_in_row, is_proven) = {
        let mut relay = turn.lease.relay();
        (relay.is_in_row(), relay.is_proven())
    };
    if is_in_row {
        // An error would be read as more of that row.
        outcome = Err(End::Silent);
    } else if !turn.exchange.is_tidy() && turn.exchange.can_rest() && !turn.is_spoilt {
        let tidy = turn.own(|exchange, _, relay| exchange.tidy(false, relay));
        turn.is_spoilt |= !matches!(Box::pin(timeout(TIDYING, tidy)).await, Ok(Ok(true)));
    }
    let is_fit = turn.is_fit();
    drop(turn);
    match (is_fit, outcome.is_ok() || is_proven) {
        (false, _) => lease.discard(),
        // Nobody has asked what it has left, which may be a lock.
        (true, false) => lease.mark_dirty(),
        (true, true) => {}
    }
    outcome
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.exchange.has_changed_reading {
            self.lease.relay().statements().clear();
        }
        self.lease.dismiss_client(self.is_fit());
        self.client.shared.meters.repin(self.pin, None);
    }
}

impl Turn<'_> {
    fn is_fit(&self) -> bool {
        self.exchange.is_tidy() && !self.is_spoilt && !self.exchange.is_lasting
    }

    async fn run(&mut self) -> Result<Option<Handover>, End> {
        if std::mem::take(&mut self.client.session.is_doomed) {
            self.rest().await?;
            self.own(|exchange, _, relay| {
                exchange.doom(relay);
                true
            })
            .await?;
        }
        loop {
            match poll_fn(|cx| self.poll(cx, true)).await? {
                Halt::Cancel(_senders) => {
                    // A request that is still on its way could hit the next holder.
                    let cancelled = timeout(CANCELLING, Box::pin(self.lease.cancel())).await;
                    self.is_spoilt |= !matches!(cancelled, Ok(Ok(())));
                    continue;
                }
                Halt::Lost(end) => {
                    let has_lost_nothing = self.exchange.is_at_rest()
                        && self.exchange.status == b'I'
                        && self.lease.relay().is_proven();
                    return if has_lost_nothing { Ok(None) } else { Err(end) };
                }
                Halt::Quiet if self.pin.is_none() && self.lingers(Instant::now()) => continue,
                Halt::Quiet => self.rest().await?,
                Halt::Answered => {
                    self.must(Exchange::restore_defaults).await?;
                    let is_idle = self.exchange.status == b'I';
                    self.client
                        .shared
                        .meters
                        .transactions
                        .increment(is_idle.into());
                    if is_idle && std::mem::take(&mut self.exchange.listens) {
                        match Box::pin(self.hand_over()).await? {
                            None => continue,
                            handover => return Ok(handover),
                        }
                    }
                    let Client {
                        session, socket, ..
                    } = &mut *self.client;
                    self.exchange
                        .ready(session, &self.lease.relay(), &mut socket.output);
                    if !is_idle {
                        continue;
                    }
                    let now = Instant::now();
                    self.client.pace.end(now);
                    if self.lingers(now) {
                        continue;
                    }
                }
            }
            if self.settle(false).await?.is_some() {
                return Ok(None);
            }
        }
    }

    /// Between transactions: whether the client keeps the connection for another moment, unasked.
    fn lingers(&mut self, now: Instant) -> bool {
        let Self { client, lease, .. } = self;
        let is_free = || {
            client.pace.is_expected(now)
                && !(client.terms.is_capped || client.seat.is_stopping() || is_wanted(lease))
                && !lease.relay().has_refused_write()
        };
        let longest = if self.pin.is_some() {
            LONGEST_PIN
        } else {
            LONGEST_TURN
        };
        let lingers = now < self.since + longest
            && !self.exchange.ends_turn
            && (self.pin.is_some() || is_free());
        self.timers.quiet_at = lingers.then_some(now + SHORT_PAUSE);
        lingers
    }

    async fn rest(&mut self) -> Result<(), End> {
        self.must(|exchange, _, relay| exchange.rest(relay)).await
    }

    /// Runs a request of the listener's own, if `send` makes one, and says whether it has not failed.
    async fn own(
        &mut self,
        send: impl FnOnce(&mut Exchange, &Session, &mut Relay<'_>) -> bool,
    ) -> Result<bool, End> {
        self.exchange.rows.clear();
        if !send(
            &mut self.exchange,
            &self.client.session,
            &mut self.lease.relay(),
        ) {
            return Ok(true);
        }
        match poll_fn(|cx| self.poll(cx, false)).await? {
            Halt::Lost(end) => Err(end),
            _ => Ok(self.exchange.failure.is_none()),
        }
    }

    /// The same for one without which the session would not be the client's.
    async fn must(
        &mut self,
        send: impl FnOnce(&mut Exchange, &Session, &mut Relay<'_>) -> bool,
    ) -> Result<(), End> {
        match self.own(send).await? {
            true => Ok(()),
            false => Err(End::Failed(
                self.exchange.failure.take().unwrap_or_default(),
            )),
        }
    }
}
