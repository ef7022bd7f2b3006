//! Finding out whether a client can do without its connection, and taking over what follows it.

use std::collections::BTreeSet;

use bytes::BytesMut;
use tokio::time::Instant;

use super::{Handover, Turn};
use crate::listen::channels::Channels;
use crate::listen::client::{Client, stopping, unserved};
use crate::listen::exchange::SinceListen;
use crate::listen::message::End;
use crate::listen::statements::Statement;
use crate::listen::survey::{Pin, Survey};

impl Turn<'_> {
    /// Ends a transaction that may have changed the channels. The client hears of that only once it
    /// misses nothing on the new ones.
    pub(super) async fn hand_over(&mut self) -> Result<Option<Handover>, End> {
        let mut ready = BytesMut::new();
        self.exchange
            .ready(&mut self.client.session, &self.lease.relay(), &mut ready);
        let channels = self.settle(true).await?;
        if channels.is_none() {
            self.client.socket.output.extend_from_slice(&ready);
        }
        Ok(channels.map(|channels| (channels, ready)))
    }

    /// Finds out whether the client can do without the connection, and if so, which channels it is to have.
    /// It gets new ones only if it `awaits` them.
    pub(super) async fn settle(&mut self, awaits: bool) -> Result<Option<BTreeSet<String>>, End> {
        self.client.renew_terms()?;
        (self.exchange.is_overdue, self.timers.quiet_at) = (false, None);
        let may_have_asked = std::mem::take(&mut self.exchange.ends_turn) || awaits;
        let is_known =
            self.lease.relay().is_proven() || (self.keeps_connection() && !may_have_asked);
        let (pin, channels) = match is_known {
            true => (None, BTreeSet::new()),
            false => Box::pin(self.survey(awaits)).await?,
        };
        let pin = self.keeps_connection().then_some(Pin::Session).or(pin);
        self.client
            .shared
            .meters
            .repin(std::mem::replace(&mut self.pin, pin), pin);
        if pin.is_some() {
            self.since = Instant::now();
            return if self.client.seat.is_stopping() {
                Err(stopping())
            } else {
                Ok(None)
            };
        }
        let has_channels = !channels.is_empty();
        self.is_spoilt |= !self
            .own(|exchange, _, relay| exchange.tidy(has_channels, relay))
            .await?;
        Ok(Some(channels))
    }

    fn keeps_connection(&self) -> bool {
        self.client.terms.keeps_connections || self.client.session.settings.asks.keeps_connection
    }

    /// Asks the server what the client has left, and takes over what can follow it. Gives what cannot, and
    /// the channels that the pool's listening connection is to serve.
    async fn survey(&mut self, awaits: bool) -> Result<(Option<Pin>, BTreeSet<String>), End> {
        self.client.shared.meters.surveys.increment(1);
        let is_answered = self.own(|exchange, session, relay| {
            exchange.ask(session, relay);
            true
        });
        if !is_answered.await? {
            self.lease.relay().statements().clear();
            return Ok((Some(Pin::Other), BTreeSet::new()));
        }
        let session = &mut self.client.session;
        let survey = Survey::of(&self.exchange.rows);
        {
            let mut relay = self.lease.relay();
            let missing = relay.prepared().saturating_sub(survey.prepared);
            if missing > 0 {
                relay.statements().clear();
            }
            // A function has deallocated some that are not the client's.
            self.is_spoilt |= missing > self.exchange.exposed();
        }
        let mut pin = survey
            .pin
            .or(self.exchange.is_lasting.then_some(Pin::Other));
        for (name, definition) in survey.statements {
            self.exchange.note_exposed(&name);
            match definition {
                Some(definition) => session
                    .statements
                    .insert(&name, Statement::new(&definition, &session.reports))?,
                None => pin = pin.or(Some(Pin::Other)),
            }
        }
        if survey.pin.is_none() && !session.adopt(survey.settings, &survey.privileged)? {
            pin = pin.or(Some(Pin::Other));
        }
        let is_pinned = pin.is_some() || self.keeps_connection();
        let since_listen =
            std::mem::replace(&mut self.exchange.since_listen, SinceListen::NoListen);
        let may_move = awaits && !is_pinned && since_listen != SinceListen::StatementAfterCommit;
        let channels = self.sort_channels(survey.channels, may_move);
        let pin = pin.or((!self.own_channels.is_empty()).then_some(Pin::Listen));
        if is_pinned || pin.is_some() || !awaits {
            let Client {
                session, database, ..
            } = &mut *self.client;
            let listening =
                Channels::set(&mut session.channels, database.pool(), channels.clone()).await;
            listening.map_err(|error| unserved(&**database, &error))?;
        }
        Ok((pin, channels))
    }

    /// Gives those of `all` that the pool's listening connection is to serve. One that is in force on this
    /// connection stays here, since no move could be sure to neither lose nor repeat a notification.
    fn sort_channels(&mut self, mut all: BTreeSet<String>, may_move: bool) -> BTreeSet<String> {
        let Client {
            session, database, ..
        } = &*self.client;
        self.own_channels.retain(|name| all.contains(name));
        let can_move = may_move
            && self.own_channels.is_empty()
            && session.reads_utf8()
            && !all.is_empty()
            && database.pool().stats().max > 1;
        if !can_move {
            let is_new = |name: &String| {
                !session
                    .channels
                    .iter()
                    .any(|known| known.names.contains(name))
            };
            self.own_channels = all.extract_if(.., is_new).collect();
        }
        all
    }
}
