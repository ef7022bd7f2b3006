//! The names, who may change each, and whose turn it is.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Mutex as Turn, OwnedMutexGuard, watch};
use tokio::time::{Instant, timeout};
use tollgate_actors::internal::Admin;

use super::entry::{Access, Entry, Phase};
use super::file::SettingsFile;
use super::store::Store;
use crate::adapter::UrlSyntax;
use crate::config::Reader;
use crate::names::{NAME_RULE, is_name};
use crate::{Broker, BudgetStats, Error, ErrorKind, PoolStats, Result};

pub(super) const MOST_RESOURCES: usize = 10_000;

/// What the adapters' callbacks, and then the broker, get once a shutdown's deadline has passed.
const LAST_STEP: Duration = Duration::from_millis(100);

/// Who asks.
#[derive(Clone, Debug)]
pub(crate) struct Principal {
    pub(crate) user: Arc<str>,
    pub(crate) admin: bool,
}

impl Principal {
    /// The program that embeds the registry. No user can have this name.
    pub(crate) fn program() -> Self {
        let (user, admin) = ("(program)".into(), true);
        Self { user, admin }
    }
}

/// Why a change was not made.
pub(crate) enum Fault {
    /// Also for a resource that the principal may not know of.
    Unknown(String),
    Forbidden(String),
    /// It does not suit the present state.
    Conflict(String),
    /// It was meant for an earlier state.
    Stale(String),
    Failed(Error),
}

pub(crate) type Outcome<T> = std::result::Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unknown(message) => Self::new(ErrorKind::UnknownTarget, message),
            Fault::Forbidden(message) | Fault::Conflict(message) | Fault::Stale(message) => {
                wrong(message)
            }
            Fault::Failed(error) => error,
        }
    }
}

pub(super) fn wrong(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Settings, message)
}

pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the registry has been shut down")
}

pub(crate) struct Core {
    pub(crate) admin: Admin,
    pub(crate) store: Store,
    pub(super) reader: Reader,
    pub(super) file: Turn<SettingsFile>,
    /// Those of the settings file.
    pub(super) budgets: watch::Sender<BTreeMap<String, usize>>,
    pub(crate) types: Arc<[UrlSyntax]>,
    pub(super) entries: RwLock<BTreeMap<String, Arc<Entry>>>,
    /// A change holds the turn of each name that it touches, so a slow server delays no other name.
    turns: Mutex<BTreeMap<String, Weak<Turn<()>>>>,
    closing: watch::Sender<bool>,
}

impl Core {
    pub(super) fn new(broker: Broker, reader: Reader, store: Store, file: SettingsFile) -> Self {
        Self {
            types: broker.url_syntaxes().into(),
            admin: Admin(broker),
            store,
            reader,
            budgets: watch::Sender::new(file.tables.budgets.clone()),
            file: Turn::new(file),
            entries: RwLock::default(),
            turns: Mutex::default(),
            closing: watch::Sender::new(false),
        }
    }

    pub(crate) fn broker(&self) -> &Broker {
        &self.admin.0
    }

    /// Those of a resource that serves. Asking refreshes its health for the next look.
    pub(crate) fn stats(&self, name: &str) -> Option<PoolStats> {
        self.admin.stats(name)
    }

    pub(crate) fn budget_stats(&self) -> Vec<BudgetStats> {
        self.admin.budgets()
    }

    /// Why the broker takes no callers, once it does not.
    pub(crate) fn stop_cause(&self) -> Option<&Error> {
        self.admin.stop_cause()
    }

    /// Waits for a [`stop_cause`](Self::stop_cause).
    pub(crate) async fn stopped(&self) -> Error {
        self.admin.stopped().await
    }

    pub(crate) fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.read().values().cloned().collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.entries.read().get(name).cloned()
    }

    /// A resource that `who` may at least use.
    pub(crate) fn visible(&self, who: &Principal, name: &str) -> Outcome<(Arc<Entry>, Access)> {
        let found = self
            .get(name)
            .and_then(|entry| Some((entry.access(who)?, entry)));
        let (access, entry) = found.ok_or_else(|| {
            Fault::Unknown(match is_name(name) {
                true => format!("no resource is named `{name}`"),
                // Not quoted: it may be a URL.
                false => format!("a target is the name of a resource, which is {NAME_RULE}"),
            })
        })?;
        Ok((entry, access))
    }

    pub(super) fn check_vacant(&self, name: &str) -> Outcome<()> {
        check_name(name)?;
        match self.get(name) {
            Some(_) => Err(Fault::Conflict(format!(
                "a resource is already named `{name}`"
            ))),
            None => Ok(()),
        }
    }

    /// Makes `entry` the one of its name. The caller has that name's turn.
    pub(super) fn publish(&self, entry: Entry) -> Arc<Entry> {
        let entry = Arc::new(entry);
        self.admin.explain(&entry.name, entry.refusal());
        self.entries
            .write()
            .insert(entry.name.clone(), entry.clone());
        entry
    }

    pub(super) fn forget(&self, name: &str) {
        self.admin.explain(name, None);
        self.entries.write().remove(name);
    }

    /// Waits for these names' turns, always in one order.
    pub(crate) async fn turns(&self, mut names: Vec<String>) -> Vec<OwnedMutexGuard<()>> {
        names.sort_unstable();
        names.dedup();
        let mut held = Vec::new();
        for name in names {
            let turn = {
                let mut turns = self.turns.lock();
                if turns.len() > 2 * MOST_RESOURCES {
                    turns.retain(|_, turn| turn.strong_count() > 0);
                }
                let known = turns.entry(name).or_default();
                let turn = known.upgrade().unwrap_or_default();
                *known = Arc::downgrade(&turn);
                turn
            };
            held.push(turn.lock_owned().await);
        }
        held
    }

    /// Does not wait for the connect of a resource that is starting.
    pub(super) async fn turns_to_change(&self, names: Vec<String>) -> Vec<OwnedMutexGuard<()>> {
        for entry in names.iter().filter_map(|name| self.get(name)) {
            if let Phase::Starting { make_way, .. } = &entry.phase {
                make_way.notify_waiters();
            }
        }
        self.turns(names).await
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if *self.closing.borrow() {
            Err(stopped())
        } else {
            Ok(())
        }
    }

    /// Takes an entry through the steps of enabling, unless a shutdown comes first or, for one
    /// that is starting, a change.
    pub(super) async fn enable(&self, entry: &Entry) -> Result<Phase> {
        let closed = async {
            let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
            stopped()
        };
        let give_up = async {
            let Phase::Starting { make_way, .. } = &entry.phase else {
                return closed.await;
            };
            match select(pin!(closed), pin!(make_way.notified())).await {
                Either::Left((error, _)) => error,
                Either::Right(_) => Error::new(
                    ErrorKind::Connection,
                    "a change came before its server answered",
                ),
            }
        };
        let level = self.admin.enable(&entry.name, entry.resource()?, give_up);
        level.await.map(Phase::Serving)
    }

    pub(super) async fn shutdown(&self, deadline: Duration) -> Result<()> {
        self.closing.send_replace(true);
        let began = Instant::now();
        let left = || deadline.saturating_sub(began.elapsed());
        let drain = async |entry: Arc<Entry>| {
            if let Ok(_turn) = timeout(left(), self.turns(vec![entry.name.clone()])).await
                && let Some(entry) = self.get(&entry.name)
            {
                self.drain(&entry, left()).await;
            }
        };
        let drained = join_all(self.all().into_iter().map(drain));
        let _ = timeout(deadline.saturating_add(LAST_STEP), drained).await;
        let outcome = self.admin.shutdown(deadline, left().max(LAST_STEP)).await;
        self.store.close().await;
        outcome
    }
}

/// A path in a URL could not hold a name of dots alone.
pub(super) fn check_name(name: &str) -> Result<()> {
    match is_name(name) && !matches!(name, "." | "..") {
        true => Ok(()),
        false => Err(wrong(format!(
            "the name of a resource must be {NAME_RULE}, and not dots alone"
        ))),
    }
}
