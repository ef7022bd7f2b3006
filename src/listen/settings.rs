//! The settings that follow a client from one connection to the next.

use std::collections::BTreeMap;

use sha2::{Digest as _, Sha256};

use crate::Priority;
use crate::postgres::relay::Digest;

/// Begins the names of the settings that a client makes for the listener.
pub(super) const OWN_PREFIX: &str = "tollgate.";

/// They decide what a statement means when it is parsed, and the server does not notice their change.
pub(super) const READING: [&str; 11] = [
    "array_nulls",
    "backslash_quote",
    "client_encoding",
    "datestyle",
    "intervalstyle",
    "lc_monetary",
    "standard_conforming_strings",
    "timezone",
    "timezone_abbreviations",
    "transform_null_equals",
    "xmloption",
];

/// By their names in lower case. A value is in the server's encoding.
pub(super) type Values = BTreeMap<String, Vec<u8>>;

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part.len().to_le_bytes());
        hasher.update(part);
    }
    let whole = hasher.finalize();
    std::array::from_fn(|nth| whole[nth])
}

pub(super) struct Settings {
    /// In an order in which they can be made.
    pub(super) values: Box<[(String, Vec<u8>)]>,
    /// `None` for no settings.
    pub(super) digest: Option<Digest>,
    /// Of those under which clients can share a prepared statement.
    pub(super) reading: Digest,
    pub(super) asks: Asks,
}

/// What the client asks of the listener.
#[derive(Clone, Copy, Default)]
pub(super) struct Asks {
    pub(super) keeps_connection: bool,
    pub(super) priority: Priority,
    pub(super) only_reads: bool,
}

impl Settings {
    /// Fails for a setting of the listener's that is unknown or has a wrong value.
    pub(super) fn new(values: Values) -> Result<Self, String> {
        let mut values = Box::<[_]>::from_iter(values);
        // A role may lack the right to make the others, and a session's user resets it.
        values.sort_by_key(|(name, _)| (name == "role", name == "session_authorization"));
        let digest_of = |wanted: fn(&str) -> bool| {
            let chosen = values.iter().filter(|(name, _)| wanted(name));
            digest(chosen.flat_map(|(name, value)| [name.as_bytes(), value]))
        };
        Ok(Self {
            digest: (!values.is_empty()).then(|| digest_of(|_| true)),
            reading: digest_of(|name| name == "search_path" || READING.contains(&name)),
            asks: Asks::of(&values)?,
            values,
        })
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        let found = self.values.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| &**value)
    }
}

impl Asks {
    fn of(values: &[(String, Vec<u8>)]) -> Result<Self, String> {
        let mut asks = Self::default();
        for (name, value) in values {
            let Some(key) = name.strip_prefix(OWN_PREFIX) else {
                continue;
            };
            match (key, &*value.to_ascii_lowercase()) {
                (_, b"") | ("pool_mode", b"transaction") | ("priority", b"normal") => {}
                ("read_only", b"off" | b"false") => {}
                ("pool_mode", b"session") => asks.keeps_connection = true,
                ("priority", b"high") => asks.priority = Priority::High,
                ("priority", b"low") => asks.priority = Priority::Low,
                ("read_only", b"on" | b"true") => asks.only_reads = true,
                _ => {
                    return Err(format!(
                        "invalid setting {name}: the listener takes tollgate.pool_mode (transaction or \
                         session), tollgate.priority (high, normal or low) and tollgate.read_only (on or off)"
                    ));
                }
            }
        }
        Ok(asks)
    }
}
