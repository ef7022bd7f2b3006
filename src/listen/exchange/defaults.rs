//! Having a `RESET` go back to the client's start-up value, which the server does not know to be one.
//!
//! A statement that makes it again comes right behind the `RESET`, so both commit or neither does.

use super::{Exchange, Step};
use crate::listen::message::{UNNAMED, bind};
use crate::listen::session::Session;
use crate::listen::text::{Effect, Text};
use crate::postgres::relay::Relay;

/// It reads the same in every encoding.
fn literal(bytes: &[u8]) -> String {
    let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    format!(
        "pg_catalog.convert_from(pg_catalog.decode('{hex}', 'hex'), pg_catalog.getdatabaseencoding())"
    )
}

/// What is to follow a `RESET` of this setting, or of all, if anything.
pub(super) fn statement(reset: &Option<String>, session: &Session) -> Option<String> {
    let is_lost = |name: &str| match reset {
        Some(one) => one == name,
        None => !matches!(name, "role" | "session_authorization"),
    };
    let lost = session
        .defaults
        .values
        .iter()
        .filter(|(name, _)| is_lost(name));
    let calls = Vec::from_iter(lost.map(|(name, value)| {
        format!(
            "pg_catalog.set_config({}, {}, false) IS NULL",
            literal(name.as_bytes()),
            literal(value)
        )
    }));
    (!calls.is_empty()).then(|| format!("SELECT {}", calls.join(", ")))
}

/// The body of a Query with those statements in it, if it needs any. It stays as it is unless the server
/// is sure to find its statements where they were found here.
pub(super) fn insert(body: &[u8], text: &Text, session: &Session) -> Option<Vec<u8>> {
    let (mut longer, mut copied) = (Vec::new(), 0);
    for effect in &text.effects {
        if let Effect::Reset(name, end) = effect
            && let Some(sql) = statement(name, session)
        {
            longer.extend([&body[copied..*end], b";", sql.as_bytes()].concat());
            copied = *end;
        }
    }
    let reads_plainly = || {
        session.reported("standard_conforming_strings") == b"on"
            && session.reported("client_encoding") == b"UTF8"
    };
    let is_sure = copied > 0 && (!body[..copied].contains(&b'\\') || reads_plainly());
    is_sure.then(|| [&longer, &body[copied..]].concat())
}

impl Exchange {
    /// The same behind an Execute.
    pub(super) fn follow_resets(&mut self, text: &Text, session: &Session, relay: &mut Relay<'_>) {
        if let [Effect::Reset(name, _)] = &text.effects[..]
            && let Some(sql) = statement(name, session)
        {
            self.has_unnamed = false;
            self.send(
                relay,
                b'P',
                &[UNNAMED, sql.as_bytes(), b"\0\0\0"].concat(),
                Step::Helper,
            );
            self.send(relay, b'B', &bind(UNNAMED, &[]), Step::Helper);
            self.send(relay, b'E', &[0; 5], Step::Helper);
        }
    }
}
