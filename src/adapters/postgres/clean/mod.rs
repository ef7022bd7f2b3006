//! Keeping one caller's session from the next, at no round trip.
//!
//! | part | says |
//! | --- | --- |
//! | [`usage`] | what the present holder has run, as the driver's messages show |
//! | [`reach`] | from a statement's text, which names it could reach anything through |
//! | [`proof`] | from the server's catalog, whether those names are harmless |
//! | [`query`] | what a pool knows of one statement |
//! | [`script`] | the messages of a reset |
//! | [`cleaner`] | when they go among the driver's, and what becomes of their answers |
//!
//! None of this does I/O: the link passes each message through the [`Cleaner`].

mod cleaner;
mod proof;
mod query;
mod reach;
mod script;
mod usage;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(super) use self::cleaner::Cleaner;
pub(crate) use self::cleaner::Digest;
pub(super) use self::proof::Prover;
pub(super) use self::query::Query;
#[cfg(feature = "_fuzz")]
pub(super) use self::reach::Reach;
pub(super) use self::script::{AWAITED_RESET, SetUp};
pub(super) use self::usage::Namespace;
use crate::adapters::lock;

/// A pool's provers, one for each address, since two servers need not have one schema.
#[derive(Default)]
pub(super) struct Provers(Mutex<HashMap<String, Arc<Prover>>>);

impl Provers {
    pub(super) fn of(&self, address: String) -> Arc<Prover> {
        let mut all = lock(&self.0);
        all.retain(|known, prover| *known == address || Arc::strong_count(prover) > 1);
        all.entry(address).or_default().clone()
    }

    /// Hears that a caller with this statement has to wait, and says whether it could share.
    pub(super) fn may_share(&self, sql: &str) -> bool {
        let all = lock(&self.0);
        let willing = all.values().filter(|prover| prover.wants_to_share(sql));
        willing.count() > 0 || all.is_empty()
    }
}
