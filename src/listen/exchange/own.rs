//! The listener's own statements: giving a client its session, and asking what it has left.

use super::{Exchange, Exposed, Name, Step};
use crate::listen::message::{UNNAMED, bind};
use crate::listen::session::Session;
use crate::postgres::relay::{Digest, Quoted, Relay};

/// The value is passed as bytes, as a start-up message passes it. A session that has had a temporary table
/// cannot change the memory for those.
const SET: &str = "SELECT pg_catalog.set_config($1, \
    pg_catalog.convert_from($2, pg_catalog.getdatabaseencoding()), false) IS NULL \
    WHERE $1 <> 'temp_buffers' OR pg_catalog.pg_my_temp_schema() = 0";

const QUESTION: &str = include_str!("question.sql");

/// What a connection keeps the question under, among the clients' statements.
const QUESTION_KEY: Digest = [0; 16];

impl Exchange {
    /// Gives the session the client's channels, and its settings unless it `has_settings`. That needs no
    /// round trip: if it fails, the server skips the client's request.
    pub(crate) fn restore(&mut self, has_settings: bool, session: &Session, relay: &mut Relay<'_>) {
        let channels = session.channels.iter().flat_map(|all| &all.names);
        let values = if has_settings {
            &[][..]
        } else {
            &session.settings.values
        };
        if values.is_empty() && session.channels.is_none() {
            return;
        }
        self.run(relay, "BEGIN ISOLATION LEVEL READ COMMITTED", || Step::Own);
        for name in channels {
            // Not as a statement of the listener's own: a reset must follow it.
            relay.put(b'P', format!("\0LISTEN {}\0\0\0", Quoted(name)).as_bytes());
            self.steps.push_back(Step::Own);
            self.execute(relay, UNNAMED, &[], || Step::Own);
        }
        self.set(relay, values);
        self.run(relay, "COMMIT", || Step::Own);
    }

    /// Closes the statements of another user's clients, whose texts this one could otherwise list.
    pub(crate) fn claim_statements(&mut self, user: i64, relay: &mut Relay<'_>) {
        if std::mem::replace(&mut relay.statements().user, user) != user {
            relay.statements().clear();
            for name in std::mem::take(&mut relay.statements().unwanted) {
                self.send(relay, b'C', &[b"S", &*name].concat(), Step::Own);
            }
        }
    }

    /// Makes the start-up settings after a `DISCARD ALL`, and says whether that needs a request.
    pub(crate) fn restore_defaults(&mut self, session: &Session, relay: &mut Relay<'_>) -> bool {
        let is_needed = self.status != b'E' && std::mem::take(&mut self.has_discarded);
        if is_needed {
            self.set(relay, &session.defaults.values);
            self.sync(relay);
        }
        is_needed
    }

    /// Opens the failed transaction that the client has been told of.
    pub(crate) fn doom(&mut self, relay: &mut Relay<'_>) {
        self.run(relay, "BEGIN", || Step::Own);
        self.run(
            relay,
            "SHOW \"the transaction began without a connection\"",
            || Step::Own,
        );
        self.sync(relay);
    }

    /// Asks what the client has left. The [`rows`](Self::rows) are those of a
    /// [`Survey`](crate::listen::survey::Survey).
    pub(crate) fn ask(&mut self, session: &Session, relay: &mut Relay<'_>) {
        let name = match relay.statements().name(&QUESTION_KEY) {
            Some(name) => Name::from(name),
            None => {
                let name = relay.new_name();
                self.send(
                    relay,
                    b'P',
                    &[&name, QUESTION.as_bytes(), b"\0\0\0"].concat(),
                    Step::Own,
                );
                relay.statements().insert(QUESTION_KEY, name.clone());
                name
            }
        };
        let settings = session.settings.values.iter().map(|(name, _)| name);
        let customs = settings
            .filter(|name| name.contains('.'))
            .chain(&session.customs);
        let customs = Vec::from_iter(customs.map(String::as_str)).join(" ");
        self.execute(relay, &name, &[customs.as_bytes()], || Step::Own);
        self.sync(relay);
    }

    /// Takes a statement that SQL has prepared to be on the server under that name.
    pub(crate) fn note_exposed(&mut self, name: &[u8]) {
        self.exposed.insert(name.into(), Exposed::Whole);
    }

    /// How many of the client's own names may be on the server.
    pub(crate) fn exposed(&self) -> usize {
        self.exposed.len()
    }

    /// Takes the client's names and channels off the server, and says whether that needs a request.
    pub(crate) fn tidy(&mut self, has_channels: bool, relay: &mut Relay<'_>) -> bool {
        for name in std::mem::take(&mut self.exposed).into_keys() {
            self.send(relay, b'C', &[b"S", &*name].concat(), Step::Own);
        }
        if has_channels {
            self.run(relay, "UNLISTEN *", || Step::Own);
        }
        self.rest(relay)
    }

    /// Ends the open batch, and says whether there is one.
    pub(crate) fn rest(&mut self, relay: &mut Relay<'_>) -> bool {
        let is_needed = self.is_open || !self.has_begun;
        if is_needed {
            self.sync(relay);
        }
        is_needed
    }

    fn sync(&mut self, relay: &mut Relay<'_>) {
        relay.put_own(b'S', &[]);
        self.steps.push_back(Step::OwnRequest);
        self.close_batch();
        (self.has_begun, self.failure) = (true, None);
    }

    fn set(&mut self, relay: &mut Relay<'_>, values: &[(String, Vec<u8>)]) {
        self.parse_unnamed(relay, SET, || Step::Own);
        for (name, value) in values {
            self.execute(relay, UNNAMED, &[name.as_bytes(), value], || Step::Own);
        }
    }

    /// Runs a statement as the unnamed one. `step` says whose each of its messages is.
    pub(super) fn run(&mut self, relay: &mut Relay<'_>, sql: &str, step: fn() -> Step) {
        self.parse_unnamed(relay, sql, step);
        self.execute(relay, UNNAMED, &[], step);
    }

    fn parse_unnamed(&mut self, relay: &mut Relay<'_>, sql: &str, step: fn() -> Step) {
        self.has_unnamed = false;
        let body = [UNNAMED, sql.as_bytes(), b"\0\0\0"].concat();
        self.send(relay, b'P', &body, step());
    }

    fn execute(
        &mut self,
        relay: &mut Relay<'_>,
        name: &[u8],
        arguments: &[&[u8]],
        step: fn() -> Step,
    ) {
        self.send(relay, b'B', &bind(name, arguments), step());
        self.send(relay, b'E', &[0; 5], step());
    }
}
