//! A broker over the fake, and the means to watch and hurt it.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use ractor::ActorCell;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::fake::{Fake, Link};
use crate::{Broker, BrokerBuilder, Lease, Pool, PoolStats, Resource, Result};

pub(super) const NO_TIME: Duration = Duration::ZERO;
pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_secs(60);

/// How far below the broker each kind of actor is.
pub(super) const SUPERVISORS: usize = 1;
pub(super) const POOLS: usize = 2;
pub(super) const CONNECTIONS: usize = 3;

/// A broker with the one resource `db`.
pub(super) struct Rig {
    pub(super) server: Fake,
    pub(super) broker: Broker,
    pub(super) pool: Pool<Fake>,
}

pub(super) fn db() -> Resource {
    Resource::new("fake://db")
}

pub(super) fn builder(server: &Fake) -> BrokerBuilder {
    capture_logs();
    Broker::builder().adapter(server.clone())
}

impl Rig {
    pub(super) async fn start(resource: Resource) -> Self {
        Self::on(Fake::default(), resource).await
    }

    pub(super) async fn on(server: Fake, resource: Resource) -> Self {
        let builder = builder(&server).resource("db", resource);
        let broker = builder.start().await.unwrap();
        let pool = broker.pool("db").await.unwrap();
        Self {
            server,
            broker,
            pool,
        }
    }

    pub(super) fn stats(&self) -> PoolStats {
        self.pool.stats()
    }

    pub(super) async fn lease(&self) -> Lease<Fake> {
        self.pool.lease().await.unwrap()
    }

    /// Holds `count` leases at once.
    pub(super) async fn leases(&self, count: usize) -> Vec<Lease<Fake>> {
        let mut leases = Vec::new();
        for _ in 0..count {
            leases.push(self.lease().await);
        }
        leases
    }

    /// A caller in a task of its own, which has asked for its lease when this returns.
    pub(super) async fn waiter(&self) -> JoinHandle<Result<Lease<Fake>>> {
        let pool = self.pool.clone();
        let task = tokio::spawn(async move { pool.lease().await });
        settle().await;
        task
    }

    /// Shuts down, and checks the server's books.
    pub(super) async fn finish(self) {
        self.broker.shutdown(MINUTE).await.unwrap();
        self.server.assert_wound_up();
    }
}

/// Callers who lease from a pool over and over, until this is dropped.
pub(super) struct Demand {
    served: Arc<AtomicUsize>,
    failed: Arc<AtomicUsize>,
    _callers: JoinSet<()>,
}

impl Demand {
    pub(super) fn on(pool: &Pool<Fake>, callers: usize, hold: Duration) -> Self {
        let (served, failed) = <(Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
        let caller = |_| {
            let (pool, served, failed) = (pool.clone(), served.clone(), failed.clone());
            async move {
                loop {
                    let lease = pool.lease().await;
                    sleep(hold).await;
                    if lease.is_ok() { &served } else { &failed }.fetch_add(1, Relaxed);
                }
            }
        };
        let _callers = (0..callers).map(caller).collect();
        Self {
            served,
            failed,
            _callers,
        }
    }

    /// The leases since the last call. None may have failed.
    #[track_caller]
    pub(super) fn take_served(&self) -> usize {
        assert_eq!(self.failed.load(Relaxed), 0, "leases failed");
        self.served.swap(0, Relaxed)
    }
}

/// Lets every task run until it waits. A paused clock moves only then.
pub(super) async fn settle() {
    sleep(MS).await;
}

/// The outcome of `work`, and the virtual time that it took.
pub(super) async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// The actors at this depth below the broker's, oldest first.
pub(super) fn actors(broker: &Broker, depth: usize) -> Vec<ActorCell> {
    let mut level = vec![broker.0.actor.get_cell()];
    for _ in 0..depth {
        level = level.iter().flat_map(ActorCell::get_children).collect();
    }
    level.sort_by_key(ActorCell::get_id);
    level
}

/// Changes server-side state where the adapter cannot see it.
pub(super) fn soil(link: &mut Link) {
    link.soiled = true;
}

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

thread_local!(pub(super) static LOG_PANICS: Cell<bool> = const { Cell::new(false) });

/// What was logged on this thread, and so by this test's runtime.
pub(super) fn log() -> String {
    LOG.with_borrow(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// One subscriber serves all tests, because `tracing` caches for the whole process whether an
/// event has any.
fn capture_logs() {
    struct Sink;
    impl io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if LOG_PANICS.get() {
                std::panic::resume_unwind(Box::new("scripted"));
            }
            LOG.with_borrow_mut(|log| log.write(bytes))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(|| Sink);
        subscriber.with_max_level(tracing::Level::DEBUG).init();
    });
}
