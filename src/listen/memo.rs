//! What the listener remembers of its databases, so that a client need not wait for a connection to be told.

use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::settings::{Settings, digest};
use crate::postgres::relay::{Digest, Reports};

const MOST_WELCOMES: usize = 1024;
const MOST_STATEMENTS: usize = 16_384;

pub(super) struct Memo {
    /// What the server has reported under some start-up settings, and when.
    welcomes: Mutex<LruCache<Digest, (Reports, Instant)>>,
    /// The texts that it has accepted.
    statements: Mutex<LruCache<Digest, ()>>,
}

/// Clients that differ only in their `application_name` get the same welcome, but for that.
fn welcome_key(database: u64, settings: &Settings) -> Digest {
    let values = settings.values.iter().flat_map(|(name, value)| {
        [
            name.as_bytes(),
            if name == "application_name" {
                &[]
            } else {
                value
            },
        ]
    });
    digest(values.chain([&database.to_be_bytes()[..]]))
}

impl Memo {
    pub(super) fn new() -> Self {
        Self {
            welcomes: Mutex::new(LruCache::new(MOST_WELCOMES)),
            statements: Mutex::new(LruCache::new(MOST_STATEMENTS)),
        }
    }

    /// With its age.
    pub(super) fn welcome(
        &self,
        database: u64,
        settings: &Settings,
    ) -> Option<(Reports, Duration)> {
        let (mut reports, at) = self
            .welcomes
            .lock()
            .get(&welcome_key(database, settings))?
            .clone();
        if let Some(name) = settings.get("application_name") {
            const LEAD: &[u8] = b"application_name\0";
            let shown = name.iter().take(63).map(|byte| {
                if matches!(byte, b' '..=b'~') {
                    *byte
                } else {
                    b'?'
                }
            });
            let report = Vec::from_iter(LEAD.iter().copied().chain(shown).chain([0]));
            if let Some(nth) = reports
                .iter()
                .position(|old| old.starts_with(LEAD) && *old != report)
            {
                Reports::make_mut(&mut reports)[nth] = report;
            }
        }
        Some((reports, at.elapsed()))
    }

    pub(super) fn note_welcome(&self, database: u64, settings: &Settings, reports: Reports) {
        let key = welcome_key(database, settings);
        self.welcomes.lock().insert(key, (reports, Instant::now()));
    }

    pub(super) fn has_accepted(&self, database: u64, sql: &[u8]) -> bool {
        let key = digest([&database.to_be_bytes(), sql]);
        self.statements.lock().get(&key).is_some()
    }

    pub(super) fn note_accepted(&self, database: u64, sql: &[u8]) {
        let key = digest([&database.to_be_bytes(), sql]);
        self.statements.lock().insert(key, ());
    }
}
