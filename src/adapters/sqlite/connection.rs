//! A connection is a thread that owns the driver and runs calls in order.
//!
//! It is not one of Tokio's blocking threads. A reply that nobody reads or a wait for a lock would
//! keep such a thread from the rest of the program, and keep the runtime from ending.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Duration;

use rusqlite::ffi;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::{Instant, timeout};

use super::control::{Control, Scoped};
use super::database::{self, Database};
use super::error::{LOCKED, convert};
use super::params::Params;
use super::renewal::Renewal;
use crate::adapters::lock;
use crate::{Error, ErrorKind, Reset, Result};

type Job = Box<dyn FnOnce(&mut Option<Opened>) + Send>;

/// What the thread owns, until a reset fails.
struct Opened {
    driver: rusqlite::Connection,
    control: Arc<Control>,
}

impl Opened {
    fn new(renewal: &Renewal) -> Result<Self> {
        let mut driver = renewal.database.open(&renewal.params)?;
        let control = Arc::<Control>::default();
        control.attach(&mut driver).map_err(convert)?;
        Ok(Self { driver, control })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        Control::detach(&mut self.driver);
    }
}

/// What a lease of a SQLite pool derefs to.
pub struct Connection {
    jobs: mpsc::Sender<Job>,
    /// Its sender is dropped once the database is closed.
    closed: oneshot::Receiver<()>,
    pub(super) control: Arc<Control>,
    /// Held from the beginning of a scope's transaction to its end.
    pub(super) scope_turn: Option<WriteTurn>,
    pub(super) renewal: Arc<Renewal>,
    pub(super) reset: Reset,
}

impl Connection {
    /// Runs `work` with the driver's own connection, on a thread where it may block.
    ///
    /// [`transaction`](rusqlite::Connection::transaction) takes the write lock at once, waiting
    /// for it if need be, so transactions that read and then write take turns.
    ///
    /// Whatever `work` sets up on the connection lasts until the lease is dropped. Tollgate cancels
    /// calls and guards a scope through the commit and rollback hooks and the busy and progress
    /// handlers, so one that `work` replaces no longer does that for this lease.
    ///
    /// # Panics
    ///
    /// A panic in `work` goes on in the caller, and makes the connection dirty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future interrupts the running statement and refuses any further commit by
    /// `work`. SQLite may then roll back a transaction that an earlier call began.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> rusqlite::Result<T> {
        self.control.note_use();
        self.submit_renewed(|driver, _| work(driver)).await
    }

    pub(super) async fn open(
        params: Params,
        database: Arc<Database>,
        reset: Reset,
    ) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, opened) = oneshot::channel();
        let (alive, closed) = oneshot::channel();
        let renewal = Arc::new(Renewal {
            params,
            database,
            on_connect: Mutex::default(),
        });
        let shared = renewal.clone();
        let serve = move || {
            match Opened::new(&shared) {
                Ok(opened) => {
                    let _ = report.send(Ok(opened.control.clone()));
                    let mut opened = Some(opened);
                    queue.iter().for_each(|job| job(&mut opened));
                }
                Err(error) => drop(report.send(Err(error))),
            }
            drop((shared, alive));
        };
        let no_thread = |cause: &dyn fmt::Display| {
            let message = format!("cannot start the connection's thread: {cause}");
            Error::new(ErrorKind::Connection, message)
        };
        let builder = thread::Builder::new().name("tollgate-sqlite".into());
        builder.spawn(serve).map_err(|error| no_thread(&error))?;
        Ok(Self {
            control: opened.await.map_err(|error| no_thread(&error))??,
            jobs,
            closed,
            scope_turn: None,
            renewal,
            reset,
        })
    }

    /// Waits for a cancelled call to end, and for SQLite to roll back and let go of its locks.
    pub(super) async fn close(self) {
        drop(self.jobs);
        let _ = self.closed.await;
    }

    /// See [`Adapter::interrupt`](crate::Adapter::interrupt).
    pub(super) fn interrupt(&self) -> impl Future<Output = ()> + use<> {
        let (control, jobs) = (self.control.clone(), self.jobs.clone());
        async move {
            control.cut();
            let roll_back = |opened: &mut Option<Opened>| {
                let _ = opened
                    .as_ref()
                    .map(|opened| opened.driver.execute_batch("ROLLBACK"));
            };
            let _ = jobs.send(Box::new(roll_back));
        }
    }

    /// SQLite has no statement that clears a connection's state.
    pub(super) async fn reopen(&mut self) -> Result<()> {
        let (report, reopened) = oneshot::channel();
        let renewal = self.renewal.clone();
        let _ = self.jobs.send(Box::new(move |opened| {
            // The last connection to close would write the log back and delete it.
            let old = opened.take().filter(|old| database::has_log(&old.driver));
            let control = Opened::new(&renewal);
            let control = control.map(|new| opened.insert(new).control.clone());
            drop(old);
            let _ = report.send(control);
        }));
        let ended = |_| Error::new(ErrorKind::Connection, "the connection's thread has ended");
        self.control = reopened.await.map_err(ended)??;
        self.scope_turn = None;
        lock(&self.renewal.on_connect).clear();
        Ok(())
    }

    /// Queues `work` at once.
    pub(super) fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection, &Arc<Control>) -> T + Send + 'static,
    ) -> Call<'_, T> {
        let (answer, outcome) = oneshot::channel();
        let number = self.control.queued();
        let _ = self.jobs.send(Box::new(move |opened| {
            let Some(Opened { driver, control }) = opened else {
                return;
            };
            control.begin(number);
            let wanted = !answer.is_closed();
            let outcome = wanted.then(|| catch_unwind(AssertUnwindSafe(|| work(driver, control))));
            // Before the answer, so that a lease dropped straight after it is judged rightly.
            control.end(driver, matches!(outcome, Some(Err(_))));
            if let Some(outcome) = outcome {
                let _ = answer.send(outcome);
            }
        }));
        Call {
            control: &self.control,
            number: Some(number),
            outcome,
        }
    }

    /// As [`submit`](Self::submit), for work that may read the counters and cannot be repeated.
    pub(super) fn submit_renewed<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection, &Arc<Control>) -> rusqlite::Result<T>
        + Send
        + 'static,
    ) -> Call<'_, rusqlite::Result<T>> {
        let renewal = self.renewal.clone();
        self.submit(move |driver, control| {
            if control.is_cut() {
                let (code, cause) = (
                    ffi::Error::new(ffi::SQLITE_INTERRUPT),
                    "its lease is past its deadline",
                );
                return Err(rusqlite::Error::SqliteFailure(code, Some(cause.into())));
            }
            control.need_counters();
            renewal.prepare(driver, control).map_err(|error| {
                let code = ffi::Error::new(ffi::SQLITE_CANTOPEN);
                rusqlite::Error::SqliteFailure(code, Some(error.to_string()))
            })?;
            work(driver, control)
        })
    }

    /// Waits for the pool's earlier puts and scopes, unless this is a scope's put.
    pub(super) async fn turn(&self) -> Result<WriteTurn> {
        let (began, limit) = (Instant::now(), self.control.busy_timeout());
        if self.control.scoped() != Scoped::No {
            return Ok(WriteTurn {
                _guard: None,
                patience: limit,
            });
        }
        match timeout(limit, self.renewal.database.writing.clone().lock_owned()).await {
            Ok(guard) => Ok(WriteTurn {
                _guard: Some(guard),
                patience: limit.saturating_sub(began.elapsed()),
            }),
            Err(_) => Err(Error::new(ErrorKind::Timeout, LOCKED)),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection")
            .field(&self.renewal.params)
            .finish()
    }
}

/// The right to be the pool's one running put or open scope.
pub(super) struct WriteTurn {
    _guard: Option<OwnedMutexGuard<()>>,
    /// What the wait for it has left of the busy timeout.
    pub(super) patience: Duration,
}

/// The outcome of submitted work. Dropping it early cancels the work.
pub(super) struct Call<'a, T> {
    control: &'a Control,
    /// `None` once the outcome has come.
    number: Option<u64>,
    outcome: oneshot::Receiver<thread::Result<T>>,
}

impl<T> Future for Call<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(cx));
        self.number = None;
        let outcome = outcome.expect("only a panic ends the thread of an open connection");
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for Call<'_, T> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            // In this order: work that begins too late to be cancelled sees that it is unwanted.
            self.outcome.close();
            self.control.cancel(number);
        }
    }
}
