//! What lies under the driver's client: its I/O half, the task that polls that, and the socket.
//!
//! A request waits in the driver's queue, where nothing shows it, until that half is polled. But
//! queueing it wakes that half, and the waker is ours. So while no wake is outstanding the last
//! verdict stands, and otherwise whoever needs one polls the driver on the spot.

pub(super) mod binding;
pub(super) mod cancel;
mod direct;
pub(super) mod frame;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
#[cfg(feature = "sqlx-postgres")]
mod guest;
pub(super) mod login;
mod notifications;
mod pooler;
#[cfg(feature = "cli")]
pub(super) mod relay;
pub(super) mod scram;
pub(super) mod session;
pub(super) mod socket;
mod wire;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use tokio::io::{self, AsyncWriteExt};
use tokio::task::AbortHandle;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls};

use self::cancel::{Backend, Canceller};
pub(super) use self::direct::{Direct, Event, Sent};
use self::pooler::Unnamer;
use self::session::Session;
pub(super) use self::session::TransactionEnd;
use self::socket::{Encryption, Route, Socket};
use self::wire::{DriverEnd, Wire};
use super::cache::Generation;
use super::clean::{Cleaner, SetUp};
use super::failure::describe;
use crate::adapter::{Condition, TransactionCounter};
use crate::adapters::lock;

/// Bounds how long one poll of the driver keeps its lock, however fast the server sends.
const READS_PER_POLL: usize = 32;

/// The driver has been woken since its last poll began.
const WOKEN: u8 = 1;
/// The driver is being polled, or its last poll did not leave the connection clean.
const IN_DOUBT: u8 = 2;
/// Its last poll left the connection [`Used`](Condition::Used). Written only under the wire's lock.
const USED: u8 = 4;

/// How often a session that is owed a reset is looked at, and so about the longest that an idle one
/// keeps a lock.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Link {
    driver_waker: Arc<DriverWaker>,
    pump: Arc<Pump>,
    task: AbortHandle,
    pub(super) canceller: Canceller,
}

/// The driver's waker. It is apart from the [`Pump`], since the driver keeps it.
struct DriverWaker {
    flags: AtomicU8,
    /// The task is to look at the cleaner after a [`TICK`]. Written only under the wire's lock.
    ticks: AtomicBool,
    task: AtomicWaker,
}

impl Wake for DriverWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.flags.fetch_or(WOKEN, Release);
        self.task.wake();
    }
}

struct Pump {
    /// Locked before `wire`.
    driver: Mutex<Driver>,
    wire: Arc<Mutex<Wire>>,
    driver_waker: Arc<DriverWaker>,
    waker: Waker,
}

enum Driver {
    Running(Box<tokio_postgres::Connection<DriverEnd, NoTlsStream>>),
    /// With the cause, which the driver does not pass on to its requests.
    Ended(Option<String>),
}

impl Pump {
    /// Polls the driver, and gives the condition that this leaves; `None` once it has ended.
    fn turn(&self) -> Option<Condition> {
        let mut driver = lock(&self.driver);
        self.driver_waker.flags.swap(IN_DOUBT, AcqRel);
        let Driver::Running(connection) = &mut *driver else {
            return None;
        };
        lock(&self.wire).reads_left = READS_PER_POLL;
        while let Poll::Ready(message) =
            connection.poll_message(&mut Context::from_waker(&self.waker))
        {
            match message {
                Some(Ok(AsyncMessage::Notice(notice))) => {
                    tollgate_actors::log!(
                        debug,
                        severity = notice.severity(),
                        "{}",
                        notice.message()
                    );
                }
                Some(Ok(AsyncMessage::Notification(message))) => {
                    lock(&self.wire).notifications.add(&message);
                }
                Some(Ok(_)) => {}
                end => {
                    *driver = Driver::Ended(end.and_then(Result::err).as_ref().map(describe));
                    lock(&self.wire).end();
                    return None;
                }
            }
        }
        let wire = &mut *lock(&self.wire);
        #[cfg(feature = "sqlx-postgres")]
        if let Some(mut guest) = wire.guest.take() {
            if let Err(error) = guest.turn(wire, &mut Context::from_waker(&self.waker)) {
                *driver = Driver::Ended(Some(error.to_string()));
                return None;
            }
            wire.guest = Some(guest);
        }
        let condition = wire.condition();
        match condition {
            Condition::Clean => self.driver_waker.flags.fetch_xor(IN_DOUBT, Release),
            Condition::Used => self.driver_waker.flags.fetch_xor(IN_DOUBT | USED, Release),
            _ => 0,
        };
        Some(condition)
    }

    /// Keeps `timer` running for as long as the cleaner has a reset to send, which the next turn does.
    fn tick(&self, timer: &mut Option<Pin<Box<Sleep>>>, cx: &mut Context<'_>) {
        while self.driver_waker.ticks.load(Relaxed) {
            let running = timer.get_or_insert_with(|| Box::pin(sleep(TICK)));
            if running.as_mut().poll(cx).is_pending() {
                return;
            }
            *timer = None;
            let wire = &mut *lock(&self.wire);
            let goes_on = wire.cleaner.as_mut().is_some_and(|cleaner| {
                cleaner.tick(&wire.session, &mut wire.unsent);
                cleaner.awaits_tick()
            });
            self.driver_waker.ticks.store(goes_on, Relaxed);
        }
    }

    fn end(&self, cause: Option<String>) {
        let mut driver = lock(&self.driver);
        self.driver_waker.flags.store(IN_DOUBT, Release);
        if let Driver::Running(_) = *driver {
            *driver = Driver::Ended(cause);
        }
        lock(&self.wire).end();
    }

    /// Stops what is running, and waits until the server has closed its end. The driver would
    /// wait for every answer first, and not for the close.
    async fn close(&self, backend: &Backend) {
        let (stream, running, backlog) = {
            let mut wire = lock(&self.wire);
            (wire.stream.take(), wire.session.is_running(), wire.backlog)
        };
        let Some(mut stream) = stream else { return };
        // A pooler forgets how to cancel for a client that has left.
        let cancels = running && backend.cancel().await.is_ok();
        let closed = async {
            // After half a message, Terminate would be read as more of it.
            if !backlog {
                stream.write_all(b"X\0\0\0\x04").await?;
            }
            stream.shutdown().await?;
            io::copy(&mut stream, &mut io::sink()).await
        };
        match cancels {
            true => drop(backend.cancel_until(closed).await),
            false => drop(closed.await),
        }
    }
}

/// The task's share of the pump. However the task ends, requests must fail and not wait for it.
struct PumpGuard(Arc<Pump>);

impl Drop for PumpGuard {
    fn drop(&mut self) {
        self.0.end(None);
    }
}

impl Link {
    /// Ends the start-up after a login over `socket`. Gives the server's version and encoding too.
    pub(super) async fn start(
        route: &Route,
        socket: Socket,
        generation: Arc<Generation>,
        counter: TransactionCounter,
    ) -> Result<(Client, Self, [Option<String>; 2]), tokio_postgres::Error> {
        let wire = Wire::new(
            socket.stream,
            Session::new(generation, counter),
            socket.unread,
        );
        let wire = Arc::new(Mutex::new(wire));
        let driver_end = DriverEnd { wire: wire.clone() };
        let mut config = Config::new();
        // Without a user, the driver would ask the system for one.
        config.user("unsent").ssl_mode(SslMode::Disable);
        let (client, connection) = config.connect_raw(driver_end, NoTls).await?;
        let first_word =
            |name: &str| Some(connection.parameter(name)?.split(' ').next()?.to_owned());
        let reported = ["server_version", "server_encoding"].map(first_word);

        let key = lock(&wire).session.key;
        let canceller = Canceller::new(Backend {
            route: route.clone(),
            encryption: match socket.encrypted {
                true => Encryption::Required,
                false => Encryption::Off,
            },
            key,
        });
        let driver_waker = Arc::new(DriverWaker {
            flags: AtomicU8::new(IN_DOUBT),
            ticks: AtomicBool::new(false),
            task: AtomicWaker::new(),
        });
        let pump = Arc::new(Pump {
            driver: Mutex::new(Driver::Running(Box::new(connection))),
            wire,
            driver_waker: driver_waker.clone(),
            waker: driver_waker.clone().into(),
        });
        let (guard, mut timer) = (PumpGuard(pump.clone()), None);
        let task = tokio::spawn(poll_fn(move |cx| {
            let PumpGuard(pump) = &guard;
            pump.driver_waker.task.register(cx.waker());
            pump.tick(&mut timer, cx);
            pump.turn().map_or(Poll::Ready(()), |_| Poll::Pending)
        }));
        let link = Self {
            driver_waker,
            pump,
            task: task.abort_handle(),
            canceller,
        };
        Ok((client, link, reported))
    }

    /// From now on, expects nothing to outlive a transaction on the server.
    pub(super) fn share_session(&self) {
        let stream = &mut lock(&self.pump.wire).stream;
        *stream = (stream.take()).map(|stream| Box::new(Unnamer::new(stream)) as _);
    }

    pub(super) fn own_session(&self, cleaner: Cleaner) {
        lock(&self.pump.wire).cleaner = Some(cleaner);
    }

    #[inline]
    pub(super) fn condition(&self) -> Condition {
        let condition = match self.driver_waker.flags.load(Acquire) {
            0 => Condition::Clean,
            USED => Condition::Used,
            _ => self.catch_up(),
        };
        match condition {
            Condition::Clean if self.canceller.has_tokens() => Condition::Used,
            condition => condition,
        }
    }

    /// See [`Adapter::reset_ahead`](crate::Adapter::reset_ahead).
    pub(super) fn reset_ahead(&self) -> bool {
        if !self.canceller.try_revoke() {
            return false;
        }
        let wakes = {
            let wire = &mut *lock(&self.pump.wire);
            let Some(cleaner) = &mut wire.cleaner else {
                return true;
            };
            if !cleaner.release(&wire.session, &mut wire.unsent) {
                return false;
            }
            self.driver_waker.flags.fetch_and(!USED, Release);
            let starts = cleaner.awaits_tick() && !self.driver_waker.ticks.load(Relaxed);
            if starts {
                self.driver_waker.ticks.store(true, Relaxed);
            }
            starts || !wire.unsent.is_empty()
        };
        if wakes {
            self.driver_waker.task.wake();
        }
        true
    }

    pub(super) fn mark_clean(&self, set_up: Option<SetUp>) {
        self.canceller.try_revoke();
        let wire = &mut *lock(&self.pump.wire);
        (wire.session.refused_write, wire.largest_message) = (false, usize::MAX);
        if let Some(cleaner) = &mut wire.cleaner {
            cleaner.mark_clean(set_up, &wire.names, &wire.session);
        }
        self.driver_waker.flags.fetch_and(!USED, Release);
    }

    /// Reads from the cleaner, if the session is the connection's own.
    pub(super) fn cleaner<T>(&self, read: impl FnOnce(&Cleaner) -> T) -> Option<T> {
        lock(&self.pump.wire).cleaner.as_ref().map(read)
    }

    /// A larger message from the server ends the connection.
    pub(super) fn limit_messages(&self, size: usize) {
        lock(&self.pump.wire).largest_message = size;
    }

    /// The size of a message that has done so.
    pub(super) fn oversized_message(&self) -> Option<usize> {
        lock(&self.pump.wire).oversized
    }

    /// Forgets that, so that the requests behind it are not blamed.
    pub(super) fn take_oversized_message(&self) -> Option<usize> {
        lock(&self.pump.wire).oversized.take()
    }

    pub(super) fn session<T>(&self, look: impl FnOnce(&mut Session) -> T) -> T {
        look(&mut lock(&self.pump.wire).session)
    }

    pub(super) fn has_broken_session(&self) -> bool {
        lock(&self.pump.wire).session.broken
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(*lock(&self.pump.driver), Driver::Ended(_))
    }

    /// Polls the driver now. The caller's task may have spent its budget, which would pass for a full socket.
    #[inline(never)]
    pub(super) fn catch_up(&self) -> Condition {
        let turn = unconstrained(async { self.pump.turn() }).now_or_never();
        turn.flatten().unwrap_or(Condition::Broken)
    }

    /// Whether the server may be at work on a request, or has one still to come.
    pub(super) fn is_running(&self) -> bool {
        self.catch_up();
        let wire = lock(&self.pump.wire);
        wire.session.is_running() || wire.backlog
    }

    pub(super) fn in_transaction(&self) -> bool {
        lock(&self.pump.wire).session.in_transaction
    }

    /// See [`Session::count`].
    pub(super) fn count(&self, counts: bool) {
        lock(&self.pump.wire).session.count(counts);
    }

    /// Both as the server has last reported, and as a reset that is on its way would leave it.
    pub(super) fn is_in_utc(&self) -> bool {
        let wire = lock(&self.pump.wire);
        let given = wire.cleaner.as_ref().and_then(Cleaner::given_dates);
        (given.into_iter().chain([&wire.session.dates])).all(|dates| session::is_utc(&dates[0]))
    }

    /// Whether [`transaction_end`](Self::transaction_end) takes in every request so far.
    pub(super) fn is_settled(&self) -> bool {
        self.catch_up();
        let wire = lock(&self.pump.wire);
        wire.session.is_settled() && !wire.backlog
    }

    /// Takes the transaction to be open now.
    pub(super) fn watch_transaction(&self) {
        lock(&self.pump.wire).session.transaction_end = TransactionEnd::Open;
    }

    pub(super) fn transaction_end(&self) -> TransactionEnd {
        lock(&self.pump.wire).session.transaction_end
    }

    /// The process that the server named at the start-up.
    pub(super) fn process(&self) -> i32 {
        self.canceller.backend.key.0
    }

    /// How many requests that can take effect the driver has made.
    pub(super) fn executions(&self) -> u64 {
        lock(&self.pump.wire).session.executions
    }

    /// See [`Wire::has_sent_since`].
    pub(super) fn has_sent_since(&self, executions: u64) -> bool {
        lock(&self.pump.wire).has_sent_since(executions)
    }

    /// Fails every request from now on.
    pub(super) fn end(&self) {
        self.pump.end(None);
    }

    /// Why the driver ended, if it has.
    pub(super) fn cause_of_end(&self) -> Option<String> {
        match &*lock(&self.pump.driver) {
            Driver::Running(_) => None,
            Driver::Ended(cause) => cause.clone(),
        }
    }

    pub(super) async fn close(self) {
        self.pump.end(None);
        self.pump.close(&self.canceller.backend).await;
    }

    /// See [`Adapter::interrupt`](crate::Adapter::interrupt).
    pub(super) fn interrupt(&self) -> impl Future<Output = ()> + use<> {
        let (pump, backend) = (self.pump.clone(), self.canceller.backend.clone());
        async move {
            pump.end(Some("its lease is past its deadline".into()));
            Box::pin(pump.close(&backend)).await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
