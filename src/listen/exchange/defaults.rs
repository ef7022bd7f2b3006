//! Having a `RESET` go back to the client's start-up value, which the server does not know to be one.
//!
//! A statement that makes it again comes right behind the `RESET`, so both commit or neither does.

use super::{Exchange, Step};
use crate::listen::message::{End, Refusal};
use crate::listen::session::Session;
use crate::listen::text::{Effect, Reset, Text};
use crate::postgres::relay::Relay;

/// The most that one Query may grow by.
const MOST_INSERTED: usize = 16 << 20;

/// It reads the same in every encoding.
fn literal(bytes: &[u8]) -> String {
    let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    format!(
        "pg_catalog.convert_from(pg_catalog.decode('{hex}', 'hex'), pg_catalog.getdatabaseencoding())"
    )
}

type Setting = (String, Vec<u8>);

/// The start-up settings that `reset` takes away.
pub(super) fn lost<'a>(
    reset: &'a Reset,
    session: &'a Session,
) -> impl Iterator<Item = &'a Setting> {
    session
        .defaults
        .values
        .iter()
        .filter(|(name, _)| match &reset.name {
            Some(one) => one == name,
            None => !matches!(&**name, "role" | "session_authorization"),
        })
}

/// One that makes these settings, if there are any.
fn statement<'a>(settings: impl Iterator<Item = &'a Setting>, is_local: bool) -> Option<String> {
    let calls = Vec::from_iter(settings.map(|(name, value)| {
        let [name, value] = [name.as_bytes(), value].map(literal);
        format!("pg_catalog.set_config({name}, {value}, {is_local}) IS NULL")
    }));
    (!calls.is_empty()).then(|| format!("SELECT {}", calls.join(", ")))
}

/// The body of a Query with those statements in it, if it needs any. It stays as it is unless the server
/// is sure to find its statements where they were found here.
pub(super) fn insert(body: &[u8], text: &Text, session: &Session) -> Result<Option<Vec<u8>>, End> {
    let (mut longer, mut copied) = (Vec::new(), 0);
    for effect in &text.effects {
        if let Effect::Reset(reset) = effect
            && let Some(sql) = statement(lost(reset, session), reset.is_local)
        {
            longer.extend([&body[copied..reset.end], b";", sql.as_bytes()].concat());
            copied = reset.end;
        }
        if longer.len() > copied + MOST_INSERTED {
            let message = "this query resets its start-up settings too often for the listener";
            return Err(Refusal::new("message_size", "54000", message).into());
        }
    }
    let reads_plainly = || {
        session.reported("standard_conforming_strings") == b"on"
            && session.reported("client_encoding") == b"UTF8"
    };
    let is_sure = copied > 0 && (!body[..copied].contains(&b'\\') || reads_plainly());
    Ok(is_sure.then(|| [&longer, &body[copied..]].concat()))
}

impl Exchange {
    /// The same behind an Execute.
    pub(super) fn follow_resets(&mut self, text: &Text, session: &Session, relay: &mut Relay<'_>) {
        if let [Effect::Reset(reset)] = &text.effects[..]
            && let Some(sql) = statement(lost(reset, session), reset.is_local)
        {
            self.run(relay, &sql, || Step::Helper);
        } else if text.discards
            && let Some(sql) = statement(session.defaults.values.iter(), false)
        {
            // That has committed by itself.
            for sql in ["BEGIN ISOLATION LEVEL READ COMMITTED", &sql, "COMMIT"] {
                self.run(relay, sql, || Step::Helper);
            }
        }
    }
}
