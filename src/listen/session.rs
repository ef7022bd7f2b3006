//! All that a client's session is while it has no connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BytesMut;

use super::channels::Channels;
use super::message::Refusal;
use super::settings::{READING, Settings, Values};
use super::statements::Statements;
use crate::postgres::relay::{Reports, put, split_name};

/// Each one costs every question about the session some time.
const MOST_CUSTOMS: usize = 1024;

pub(super) struct Session {
    /// The process id in its cancel key.
    pub(super) id: [u8; 4],
    /// Those of its start-up message, which a `RESET` goes back to.
    pub(super) defaults: Arc<Settings>,
    pub(super) settings: Arc<Settings>,
    /// The settings that its statements have named, of those that the server does not list.
    pub(super) customs: BTreeSet<String>,
    /// What it has been told of the settings.
    pub(super) reports: Reports,
    /// The user that its first connection has logged in as.
    pub(super) login: Box<[u8]>,
    pub(super) statements: Statements,
    pub(super) channels: Option<Box<Channels>>,
    /// It has been told that its transaction has failed, which no server has seen begin.
    pub(super) is_doomed: bool,
}

impl Session {
    pub(super) fn new(id: [u8; 4], defaults: Arc<Settings>) -> Self {
        Self {
            id,
            settings: defaults.clone(),
            defaults,
            customs: BTreeSet::new(),
            reports: Reports::default(),
            login: Box::default(),
            statements: Statements::default(),
            channels: None,
            is_doomed: false,
        }
    }

    /// Says whether it has had room for them.
    pub(super) fn add_customs(&mut self, names: impl IntoIterator<Item = String>) -> bool {
        let mut names = names.into_iter();
        names.all(|name| {
            self.customs.contains(&name)
                || (self.customs.len() < MOST_CUSTOMS && self.customs.insert(name))
        })
    }

    /// Takes the settings that the server has listed, and says whether another connection could be given
    /// them. The `privileged` ones may have needed the session's role, which is restored after them.
    pub(super) fn adopt(
        &mut self,
        mut values: Values,
        privileged: &[String],
    ) -> Result<bool, Refusal> {
        let was_named =
            |name: &str| self.customs.contains(name) || self.settings.get(name).is_some();
        values.retain(|name, value| match (&**name, &**value) {
            ("role", b"none") => was_named(name),
            ("session_authorization", user) => user != &*self.login || was_named(name),
            // A function has reset it.
            (_, b"") if name.contains('.') && self.defaults.get(name).is_some() => {
                self.customs.contains(name)
            }
            _ => true,
        });
        self.customs.retain(|name| values.contains_key(name));
        let is_its_own =
            |name: &str| values.contains_key(name) && self.defaults.get(name).is_none();
        let has_role = values.get("role").is_some_and(|role| role != b"none");
        let is_stuck = is_its_own("temp_buffers")
            || (has_role
                && privileged
                    .iter()
                    .any(|name| is_its_own(name) && self.settings.get(name).is_none()));
        if is_stuck {
            return Ok(false);
        }
        for (name, default) in &self.defaults.values {
            values
                .entry(name.clone())
                .or_insert_with(|| default.clone());
        }
        let settings =
            Settings::new(values).map_err(|cause| Refusal::new("settings", "22023", cause))?;
        if settings.digest != self.settings.digest {
            self.settings = Arc::new(settings);
        }
        Ok(true)
    }

    /// The value that it has last been told.
    pub(super) fn reported(&self, name: &str) -> &[u8] {
        let mut all = self.reports.iter().map(|report| split_name(report));
        all.find(|(known, _)| *known == name.as_bytes())
            .map_or(&[], |(_, value)| split_name(value).0)
    }

    /// Whether text as the pool's own driver gets it is what the client expects.
    pub(super) fn reads_utf8(&self) -> bool {
        matches!(self.reported("client_encoding"), b"UTF8" | b"SQL_ASCII")
    }

    /// Tells it what differs in `reports`, and says whether any of that bears on how statements are read.
    pub(super) fn report(&mut self, reports: &Reports, out: &mut BytesMut) -> bool {
        if Arc::ptr_eq(&self.reports, reports) {
            return false;
        }
        let (old, mut changes_reading) =
            (std::mem::replace(&mut self.reports, reports.clone()), false);
        for (nth, report) in reports.iter().enumerate() {
            if old.get(nth) != Some(report) && !old.contains(report) {
                put(out, b'S', &[report]);
                let name = split_name(report).0;
                changes_reading |= READING
                    .iter()
                    .any(|one| one.as_bytes().eq_ignore_ascii_case(name));
            }
        }
        changes_reading
    }
}
