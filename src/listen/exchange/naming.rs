//! The names that a client's prepared statements have on the server.
//!
//! Clients share a connection's statements, under names of the listener's. A statement gets the client's
//! own name as well only where SQL uses that, and loses it before the connection goes back.

use super::{Exchange, Name, Step};
use crate::listen::message::{End, UNNAMED};
use crate::listen::session::Session;
use crate::listen::statements::Statement;
use crate::listen::text::{Effect, Text};
use crate::postgres::relay::Relay;

/// An empty statement without parameters.
const NOTHING: &[u8] = b"\0\0\0";

/// What the server has under a name of the client's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exposed {
    /// Something or nothing.
    Perhaps,
    /// An empty statement, which cannot fail to be parsed.
    Name,
    Whole,
}

impl Exchange {
    /// Every Parse reaches the server, so that its errors and its description are today's.
    pub(super) fn parse(
        &mut self,
        name: &[u8],
        definition: &[u8],
        session: &mut Session,
        relay: &mut Relay<'_>,
    ) -> Result<(), End> {
        if session.statements.get(name).is_some() || self.exposed.get(name) == Some(&Exposed::Whole)
        {
            // The server is to say that the name is taken.
            self.expose_one(name, Exposed::Name, session, relay);
            self.send(relay, b'P', &[name, definition].concat(), Step::Passed);
            return Ok(());
        }
        let mut statement = Statement::new(definition, &session.reports);
        self.expose(statement.text.as_deref(), session, relay);
        self.hide(name, relay);
        if statement.lists_statements() {
            self.send(
                relay,
                b'P',
                &[name, definition].concat(),
                Step::Parse(name.into()),
            );
            self.exposed.insert(name.into(), Exposed::Whole);
            return Ok(session.statements.insert(name, statement)?);
        }
        let shared = relay.new_name();
        statement.fresh = Some(shared.clone());
        session.statements.insert(name, statement)?;
        self.prepare(name, shared, definition, Step::Parse(name.into()), relay);
        Ok(())
    }

    fn prepare(
        &mut self,
        name: &[u8],
        shared: Name,
        definition: &[u8],
        step: Step,
        relay: &mut Relay<'_>,
    ) {
        self.close_unwanted(relay);
        self.send(relay, b'P', &[&shared, definition].concat(), step);
        let describe = [b"S", &*shared].concat();
        self.send(
            relay,
            b'D',
            &describe,
            Step::Describe {
                name: name.into(),
                shared,
            },
        );
    }

    pub(super) fn close_unwanted(&mut self, relay: &mut Relay<'_>) {
        for name in std::mem::take(&mut relay.statements().unwanted) {
            self.send(
                relay,
                b'C',
                &[b"S", &*name].concat(),
                Step::CloseUnwanted(name),
            );
        }
    }

    pub(super) fn close(&mut self, name: &[u8], session: &mut Session, relay: &mut Relay<'_>) {
        if name == UNNAMED {
            let step = self.change_unnamed(None, session);
            return self.send(relay, b'C', b"S\0", step);
        }
        self.hide(name, relay);
        let closed = session.statements.remove(name).map(Box::new);
        // The server answers as for any other, and the shared statement stays for the next client.
        self.send(
            relay,
            b'C',
            b"Sno statement\0",
            Step::Close(name.into(), closed),
        );
    }

    /// `None` if the message that needs it must wait. A statement that the connection lacks is prepared
    /// first, and runs only if its columns are still those that the client knows.
    pub(super) fn name_on_server(
        &mut self,
        name: &[u8],
        session: &Session,
        relay: &mut Relay<'_>,
    ) -> Option<Name> {
        if name == UNNAMED && !std::mem::replace(&mut self.has_unnamed, true) {
            match &session.statements.unnamed {
                Some(one) => self.send(
                    relay,
                    b'P',
                    &[UNNAMED, &one.definition].concat(),
                    Step::ReparseUnnamed,
                ),
                None => self.send(relay, b'C', b"S\0", Step::ReparseUnnamed),
            }
        }
        // One that lists the others is exposed with them. SQL may have prepared an unknown one, and
        // otherwise the server says that there is none.
        let Some(statement) = session
            .statements
            .get(name)
            .filter(|one| !one.lists_statements())
        else {
            return Some(name.into());
        };
        let key = statement.key(&self.reading);
        let kept = || relay.statements().name(&key?).map(Name::from);
        if let Some(shared) = statement.fresh.clone().or_else(kept) {
            return Some(shared);
        }
        if self.outdated.take().is_some_and(|one| *one == *name)
            || !statement.reads_the_same(&session.reports)
        {
            self.send(
                relay,
                b'P',
                b"outdated\0outdated statement\0\0\0",
                Step::Outdated,
            );
        } else {
            self.prepare(
                name,
                relay.new_name(),
                &statement.definition,
                Step::Helper,
                relay,
            );
        }
        self.hold(relay);
        None
    }

    /// Gives the server the client's names for the statements that SQL is about to use.
    pub(super) fn expose(&mut self, text: Option<&Text>, session: &Session, relay: &mut Relay<'_>) {
        let Some(text) = text else { return };
        if text.lists_statements {
            self.resets.extend(relay.forget_resets_statements());
            for name in std::mem::take(&mut self.resets) {
                self.send(
                    relay,
                    b'C',
                    &[b"S", &*name].concat(),
                    Step::CloseResets(name),
                );
                // Until the reset has been answered, each request asks for one of them.
                self.is_held = true;
            }
            relay.statements().clear();
            self.close_unwanted(relay);
            (session.statements.names())
                .for_each(|name| self.expose_one(name, Exposed::Whole, session, relay));
        }
        (text.statements.iter())
            .for_each(|name| self.expose_one(name, Exposed::Whole, session, relay));
        for effect in &text.effects {
            if let Effect::Deallocate(name) | Effect::Prepare(name) = effect {
                self.expose_one(name, Exposed::Name, session, relay);
            }
        }
    }

    fn expose_one(
        &mut self,
        name: &[u8],
        wanted: Exposed,
        session: &Session,
        relay: &mut Relay<'_>,
    ) {
        let is_there = self.exposed.get(name).is_some_and(|one| *one >= wanted);
        let Some(statement) = session.statements.get(name).filter(|_| !is_there) else {
            return;
        };
        self.hide(name, relay);
        let definition = if wanted == Exposed::Whole {
            &statement.definition
        } else {
            NOTHING
        };
        self.send(
            relay,
            b'P',
            &[name, definition].concat(),
            Step::Expose(name.into(), Exposed::Perhaps),
        );
        self.exposed.insert(name.into(), wanted);
    }

    fn hide(&mut self, name: &[u8], relay: &mut Relay<'_>) {
        if let Some(exposed) = self.exposed.get_mut(name) {
            let step = Step::Expose(name.into(), std::mem::replace(exposed, Exposed::Perhaps));
            self.send(relay, b'C', &[b"S", name].concat(), step);
        }
    }
}
