//! What a connection's thread and its holder share: cancelling, waiting for locks, and whether
//! the connection is clean.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{InterruptHandle, ffi};

use super::confinement;
use super::renewal::COUNTERS;
use crate::adapter::Condition;
use crate::adapters::lock;
use crate::adapters::sql::{is_among, refused};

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

#[derive(Default)]
pub(super) struct Control {
    state: Mutex<State>,
    /// Calls are numbered from 1. All have ended when these two are equal.
    queued: AtomicU64,
    ended: AtomicU64,
    /// Whether the running call is cancelled. An interrupt alone is lost between statements.
    cancelled: AtomicBool,
    /// Whether its lease is past its deadline.
    is_cut: AtomicBool,
    /// Whether the latest call left a transaction or a statement open.
    open: AtomicBool,
    /// Whether the connection's state has changed since it was marked clean.
    changed: AtomicBool,
    /// Whether, since then, something has happened that the authorizer does not show.
    used: AtomicBool,
    /// Whether the counters have moved for this holder.
    counted: AtomicBool,
}

/// Whose changes `last_insert_rowid()`, `changes()` and `total_changes()` tell of.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Counters {
    /// Only the holder's, and those of `on_connect`.
    #[default]
    Own,
    /// An earlier holder's too.
    Inherited,
    /// The same, and a statement that reads one fails.
    Hidden,
    /// The same, and the holder may read them, so the database must be opened again.
    Needed,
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
    interrupt: Option<InterruptHandle>,
    /// Lives as long as our authorizer, which a hook or a holder can replace.
    authorizer: Weak<()>,
    /// The setting, from the end of `on_connect`.
    confined: Option<bool>,
    scoped: Scoped,
    running: Option<u64>,
    /// `last_insert_rowid()`, `changes()` and `total_changes()` after the latest call.
    counts: (i64, u64, u64),
    counters: Counters,
    /// Whether a statement has tried to read one since `on_connect`.
    counter_read: bool,
    /// Whether the running call has prepared a statement that changes the connection's state.
    changing: bool,
    /// How long the running call waits for a lock, if not for the whole busy timeout.
    patience: Option<Duration>,
    /// Set by `PRAGMA busy_timeout`, which also puts SQLite's busy handler in the place of ours.
    own_timeout: Option<Duration>,
}

fn counts(driver: &rusqlite::Connection) -> (i64, u64, u64) {
    (
        driver.last_insert_rowid(),
        driver.changes(),
        driver.total_changes(),
    )
}

impl Control {
    /// Takes charge of a driver that has just been opened.
    pub(super) fn attach(
        self: &Arc<Self>,
        driver: &mut rusqlite::Connection,
    ) -> rusqlite::Result<()> {
        let installed = Arc::new(());
        {
            let mut state = self.state();
            state.interrupt = Some(driver.get_interrupt_handle());
            state.authorizer = Arc::downgrade(&installed);
            (state.confined, state.own_timeout) = (None, None);
        }
        let [progress, commit, rollback, watcher] = [(); 4].map(|()| self.clone());
        driver.progress_handler(STEPS, Some(move || progress.cancelled.load(SeqCst)))?;
        driver.commit_hook(Some(move || commit.refuses_commit()))?;
        driver.rollback_hook(Some(move || rollback.lose_scope()))?;
        driver.authorizer(Some(move |context: AuthContext<'_>| {
            let _owned = &installed;
            watcher.authorize(&context)
        }))?;
        self.handle_busy(driver)
    }

    /// Must come before a close, which frees the hook's closure before it rolls back and calls it.
    pub(super) fn detach(driver: &mut rusqlite::Connection) {
        let _ = driver.rollback_hook(None::<fn()>);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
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
            state.interrupt.iter().for_each(InterruptHandle::interrupt);
        }
    }

    /// Cancels the running call, and has the holder's later ones fail.
    pub(super) fn cut(&self) {
        self.is_cut.store(true, SeqCst);
        let running = self.state().running;
        running.inspect(|call| self.cancel(*call));
    }

    pub(super) fn is_cut(&self) -> bool {
        self.is_cut.load(SeqCst)
    }

    /// Holds until the running call ends.
    pub(super) fn refuse_commits(&self) {
        self.cancelled.store(true, SeqCst);
    }

    pub(super) fn end(&self, driver: &rusqlite::Connection, panicked: bool) {
        let counts = counts(driver);
        let changing = {
            let mut state = self.state();
            if std::mem::replace(&mut state.counts, counts) != counts {
                self.counted.store(true, SeqCst);
            }
            (state.running, state.patience) = (None, None);
            std::mem::take(&mut state.changing)
        };
        if changing || panicked {
            self.note_change();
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
    pub(super) fn admit(&self, request: &crate::Request) -> crate::Result<()> {
        if self.state().authorizer.strong_count() == 0 {
            self.note_use();
        }
        if request.is_in_scope() {
            self.need_counters();
        }
        self.check_scope()
    }

    pub(super) fn note_use(&self) {
        self.used.store(true, SeqCst);
    }

    pub(super) fn note_change(&self) {
        self.changed.store(true, SeqCst);
    }

    /// `on_connect` has run, and alone may do what a confined connection may not.
    pub(super) fn mark_clean(&self, confined: bool) {
        let mut state = self.state();
        (state.confined, state.counter_read) = (Some(confined), false);
        for flag in [&self.changed, &self.used, &self.counted] {
            flag.store(false, SeqCst);
        }
    }

    /// `on_connect` has run on a new driver, within the running call.
    pub(super) fn mark_renewed(&self, driver: &rusqlite::Connection, confined: bool) {
        let counts = counts(driver);
        let mut state = self.state();
        (state.counts, state.counters) = (counts, Counters::Own);
        (state.confined, state.counter_read, state.changing) = (Some(confined), false, false);
    }

    pub(super) fn counters(&self) -> Counters {
        self.state().counters
    }

    pub(super) fn mark_hidden(&self) {
        self.state().counters = Counters::Hidden;
    }

    /// Has the next [`Renewal::prepare`](super::renewal::Renewal::prepare) leave them readable.
    pub(super) fn need_counters(&self) {
        if let counters @ (Counters::Inherited | Counters::Hidden) = &mut self.state().counters {
            *counters = Counters::Needed;
        }
    }

    pub(super) fn note_counter_read(&self) {
        self.state().counter_read = true;
    }

    /// Whether a statement failed for reading a hidden counter. If so, it can run after another
    /// [`Renewal::prepare`](super::renewal::Renewal::prepare).
    pub(super) fn missed_counters(&self) -> bool {
        let mut state = self.state();
        let missed = state.counters == Counters::Hidden && state.counter_read;
        if missed {
            state.counters = Counters::Needed;
        }
        missed
    }

    /// Counts the connection as clean if its holder has left nothing but the counters. Where
    /// statements read them, putting the reset off would gain nothing.
    pub(super) fn put_off_reset(&self) -> bool {
        let mut state = self.state();
        if state.counter_read || self.used.load(SeqCst) || self.condition() != Condition::Used {
            return false;
        }
        if state.counters == Counters::Own {
            state.counters = Counters::Inherited;
        }
        self.counted.store(false, SeqCst);
        true
    }

    #[inline]
    pub(super) fn condition(&self) -> Condition {
        let unfinished = self.ended.load(SeqCst) != self.queued.load(SeqCst);
        if unfinished || self.open.load(SeqCst) || self.changed.load(SeqCst) {
            Condition::Dirty
        } else if self.used.load(SeqCst) || self.counted.load(SeqCst) {
            Condition::Used
        } else {
            Condition::Clean
        }
    }

    /// Sees each part of each statement as SQLite prepares it.
    fn authorize(&self, context: &AuthContext<'_>) -> Authorization {
        let mut state = self.state();
        let forbids = |confined| confinement::forbids(&context.action, confined);
        if state.confined.is_some_and(forbids) {
            return Authorization::Deny;
        }
        let database = match context.action {
            AuthAction::AlterTable { database_name, .. } => Some(database_name),
            _ => context.database_name,
        };
        let changes = match context.action {
            AuthAction::Read { .. } => false,
            AuthAction::Pragma {
                pragma_name: name,
                pragma_value: Some(value),
            } => {
                if name.eq_ignore_ascii_case("busy_timeout") {
                    let millis = value.parse::<i32>().map_or(0, |millis| millis.max(0));
                    state.own_timeout = Some(Duration::from_millis(millis as u64));
                }
                !is_among(name, INQUIRIES)
            }
            AuthAction::Attach { .. } | AuthAction::Detach { .. } => true,
            // The same, with a name that is not a literal.
            AuthAction::Unknown { code, .. } => {
                matches!(code, ffi::SQLITE_ATTACH | ffi::SQLITE_DETACH)
            }
            AuthAction::CreateTempTrigger { .. } => true,
            AuthAction::Function { function_name } => {
                if is_among(function_name, &COUNTERS) {
                    state.counter_read = true;
                    if state.counters == Counters::Hidden {
                        return Authorization::Deny;
                    }
                }
                function_name.eq_ignore_ascii_case(confinement::SET_TOKENIZER)
            }
            _ => {
                // What `on_connect` has attached may be private to this connection.
                if state.confined.is_some() && database.is_some_and(|name| name != "main") {
                    self.note_use();
                }
                database == Some("temp")
            }
        };
        state.changing |= changes;
        Authorization::Allow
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
