//! What a connection's thread and its holder share: cancelling, waiting for locks, and whether
//! the connection is clean.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{InterruptHandle, ffi};

use super::confinement;
use crate::adapter::Condition;
use crate::adapters::sql::refused;

/// Below the default `request_timeout`, so that the error can name the lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// How many of SQLite's instructions run between two looks at `cancelled`.
const STEPS: i32 = 1000;

/// The pragmas whose argument says what to look at, and sets nothing.
const INQUIRIES: &[&str] = &[
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
];

pub(super) struct Control {
    interrupt: InterruptHandle,
    state: Mutex<State>,
    /// Calls are numbered from 1. All have ended when these two are equal.
    queued: AtomicU64,
    ended: AtomicU64,
    /// Whether the running call is cancelled. An interrupt alone is lost between statements.
    cancelled: AtomicBool,
    /// Whether the latest call left a transaction or a statement open.
    open: AtomicBool,
    /// Whether the connection's state has changed since it was marked clean.
    changed: AtomicBool,
    /// Whether, since then, something has happened that the authorizer does not show.
    used: AtomicBool,
    /// The setting, from the end of `on_connect`.
    confined: OnceLock<bool>,
    /// Lives as long as our authorizer, which a hook or a holder can replace.
    authorizer: Weak<()>,
}

/// Whether the connection is in a scope's transaction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Scoped {
    #[default]
    No,
    Open {
        marked: bool,
    },
    /// It has been rolled back, and the scope does not know yet.
    Lost,
}

#[derive(Default)]
struct State {
    scoped: Scoped,
    running: Option<u64>,
    /// `last_insert_rowid()`, `changes()` and `total_changes()` after the latest call.
    counters: (i64, u64, u64),
    /// Whether the running call has prepared a statement that changes the connection's state.
    changing: bool,
    /// How long the running call waits for a lock, if not for the whole busy timeout.
    patience: Option<Duration>,
    /// Set by `PRAGMA busy_timeout`, which also puts SQLite's busy handler in the place of ours.
    own_timeout: Option<Duration>,
}

impl Control {
    pub(super) fn attach(driver: &mut rusqlite::Connection) -> rusqlite::Result<Arc<Self>> {
        let installed = Arc::new(());
        let control = Arc::new(Self {
            interrupt: driver.get_interrupt_handle(),
            state: Mutex::default(),
            queued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            cancelled: AtomicBool::new(false),
            open: AtomicBool::new(false),
            changed: AtomicBool::new(false),
            used: AtomicBool::new(false),
            confined: OnceLock::new(),
            authorizer: Arc::downgrade(&installed),
        });
        let [progress, commit, rollback, watcher] = [(); 4].map(|()| control.clone());
        driver.progress_handler(STEPS, Some(move || progress.cancelled.load(SeqCst)))?;
        driver.commit_hook(Some(move || commit.refuses_commit()))?;
        driver.rollback_hook(Some(move || rollback.lose_scope()))?;
        driver.authorizer(Some(move |context: AuthContext<'_>| {
            let _owned = &installed;
            let forbids = |confined: &bool| confinement::forbids(&context.action, *confined);
            if watcher.confined.get().is_some_and(forbids) {
                return Authorization::Deny;
            }
            watcher.watch(&context);
            Authorization::Allow
        }))?;
        control.handle_busy(driver)?;
        Ok(control)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn queued(&self) -> u64 {
        self.queued.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn begin(&self, call: u64) {
        self.state().running = Some(call);
    }

    pub(super) fn cancel(&self, call: u64) {
        let state = self.state();
        if state.running == Some(call) {
            self.cancelled.store(true, SeqCst);
            self.interrupt.interrupt();
        }
    }

    /// Holds until the running call ends.
    pub(super) fn refuse_commits(&self) {
        self.cancelled.store(true, SeqCst);
    }

    pub(super) fn end(&self, driver: &rusqlite::Connection, panicked: bool) {
        let counters = (
            driver.last_insert_rowid(),
            driver.changes(),
            driver.total_changes(),
        );
        let changing = {
            let mut state = self.state();
            // SQLite has no call that takes all of these back.
            if std::mem::replace(&mut state.counters, counters) != counters {
                self.note_use();
            }
            (state.running, state.patience) = (None, None);
            std::mem::take(&mut state.changing)
        };
        if changing || panicked {
            self.changed.store(true, SeqCst);
            // The authorizer would not see a cached statement run again.
            driver.flush_prepared_statement_cache();
        }
        if driver.is_autocommit() {
            self.lose_scope();
        }
        let open = !driver.is_autocommit() || driver.is_busy();
        self.open.store(open, SeqCst);
        self.cancelled.store(false, SeqCst);
        self.ended.fetch_add(1, SeqCst);
    }

    /// In a scope, only the scope commits. So its work is whole or gone, whatever a borrower runs.
    fn refuses_commit(&self) -> bool {
        self.cancelled.load(SeqCst) || self.scoped() != Scoped::No
    }

    pub(super) fn scoped(&self) -> Scoped {
        self.state().scoped
    }

    pub(super) fn set_scoped(&self, scoped: Scoped) {
        self.state().scoped = scoped;
    }

    fn lose_scope(&self) {
        if let scoped @ Scoped::Open { .. } = &mut self.state().scoped {
            *scoped = Scoped::Lost;
        }
    }

    /// Fails if a scope's transaction is over.
    pub(super) fn check_scope(&self) -> crate::Result<()> {
        match self.scoped() {
            Scoped::Lost => Err(refused(
                "SQLite has rolled the transaction back, as it does after some errors (`OR \
                 ROLLBACK`, a full disk, an interrupt), and at a `COMMIT` or `ROLLBACK` through \
                 `Scope::connection`",
            )),
            _ => Ok(()),
        }
    }

    /// Admits a get or put.
    pub(super) fn admit(&self) -> crate::Result<()> {
        if self.authorizer.strong_count() == 0 {
            self.note_use();
        }
        self.check_scope()
    }

    pub(super) fn note_use(&self) {
        self.used.store(true, SeqCst);
    }

    pub(super) fn mark_clean(&self, confined: bool) {
        let _ = self.confined.set(confined);
        self.changed.store(false, SeqCst);
        self.used.store(false, SeqCst);
    }

    #[inline]
    pub(super) fn condition(&self) -> Condition {
        let unfinished = self.ended.load(SeqCst) != self.queued.load(SeqCst);
        if unfinished || self.open.load(SeqCst) || self.changed.load(SeqCst) {
            Condition::Dirty
        } else if self.used.load(SeqCst) {
            Condition::Used
        } else {
            Condition::Clean
        }
    }

    /// Sees each part of each statement as SQLite prepares it.
    fn watch(&self, context: &AuthContext<'_>) {
        let changes = match context.action {
            AuthAction::Read { .. } => false,
            AuthAction::Pragma {
                pragma_name: name,
                pragma_value: Some(value),
            } => {
                if name.eq_ignore_ascii_case("busy_timeout") {
                    let millis = value.parse::<i32>().map_or(0, |millis| millis.max(0));
                    self.state().own_timeout = Some(Duration::from_millis(millis as u64));
                }
                !INQUIRIES.iter().any(|one| one.eq_ignore_ascii_case(name))
            }
            AuthAction::Attach { .. } | AuthAction::Detach { .. } => true,
            // The same, with a name that is not a literal.
            AuthAction::Unknown { code, .. } => {
                matches!(code, ffi::SQLITE_ATTACH | ffi::SQLITE_DETACH)
            }
            AuthAction::CreateTempTrigger { .. } => true,
            AuthAction::Function { function_name } => {
                function_name.eq_ignore_ascii_case(confinement::SET_TOKENIZER)
            }
            _ => context.database_name == Some("temp"),
        };
        if changes {
            self.state().changing = true;
        }
    }

    pub(super) fn busy_timeout(&self) -> Duration {
        self.state().own_timeout.unwrap_or(BUSY_TIMEOUT)
    }

    /// Holds until the running call ends.
    pub(super) fn set_patience(&self, patience: Duration) {
        self.state().patience = Some(patience);
    }

    /// Runs `work` under our busy handler, which alone heeds [`set_patience`](Self::set_patience).
    pub(super) fn with_our_handler<T>(
        self: &Arc<Self>,
        driver: &mut rusqlite::Connection,
        work: impl FnOnce(&mut rusqlite::Connection) -> T,
    ) -> rusqlite::Result<T> {
        let Some(own_timeout) = self.state().own_timeout else {
            return Ok(work(driver));
        };
        self.handle_busy(driver)?;
        let outcome = work(driver);
        driver.busy_timeout(own_timeout)?;
        Ok(outcome)
    }

    /// Unlike SQLite's handler, this one gives up when its call is cancelled.
    fn handle_busy(self: &Arc<Self>, driver: &mut rusqlite::Connection) -> rusqlite::Result<()> {
        let (control, mut since) = (self.clone(), Instant::now());
        driver.busy_handler(Some(move |tries: i32| {
            if tries == 0 {
                since = Instant::now();
            }
            control.pause(since, tries)
        }))
    }

    /// Sleeps before another try for a lock, or says that there is to be none.
    pub(super) fn pause(&self, since: Instant, tries: i32) -> bool {
        let patience = self.state().patience;
        let patience = patience.unwrap_or_else(|| self.busy_timeout());
        let again = !self.cancelled.load(SeqCst) && since.elapsed() < patience;
        if again {
            std::thread::sleep(Duration::from_micros(50 << tries.clamp(0, 6)));
        }
        again
    }
}
