//! A real PostgreSQL that restarts, and one whose password and address change.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};
use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::NoTls;
use tollgate::{Broker, Resource};
use tollgate_test_support::Relay;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, USER, url_at};

use crate::server::{MS, SECOND, WAIT_TIMEOUT};
use crate::{Row, Target, common};

const SIZE: usize = 16;

#[derive(Clone)]
enum Pool {
    Tollgate(tollgate::Pool<Postgres>),
    Deadpool(deadpool_postgres::Pool),
}

async fn broker(url: &str) -> (Broker, Pool) {
    let builder = Broker::builder().adapter(Postgres::default());
    let broker = builder
        .resource("db", Resource::new(url).max(SIZE))
        .start()
        .await
        .unwrap();
    let pool = Pool::Tollgate(broker.pool("db").await.unwrap());
    (broker, pool)
}

impl Pool {
    fn deadpool(url: &str) -> Self {
        let manager = deadpool_postgres::Manager::new(url.parse().unwrap(), NoTls);
        let builder = deadpool_postgres::Pool::builder(manager).max_size(SIZE);
        let builder = builder
            .runtime(deadpool::Runtime::Tokio1)
            .wait_timeout(Some(WAIT_TIMEOUT));
        Self::Deadpool(builder.build().unwrap())
    }

    async fn run(&self, statement: &str) -> Option<()> {
        match self {
            Self::Tollgate(pool) => pool.lease().await.ok()?.batch_execute(statement).await.ok(),
            Self::Deadpool(pool) => pool.get().await.ok()?.batch_execute(statement).await.ok(),
        }
    }
}

/// When each request ended, and whether it worked.
type Log = Arc<Mutex<Vec<(Instant, bool)>>>;

/// Callers who each pause for 100 ms between requests.
struct Callers(JoinSet<()>, Arc<AtomicBool>);

impl Callers {
    /// Lets each finish its request, so that one which is stuck is logged when it fails.
    async fn stop(self) {
        self.1.store(true, Relaxed);
        self.0.join_all().await;
    }
}

fn callers(pool: &Pool, count: usize) -> (Callers, Log) {
    let (log, stop) = <(Log, Arc<AtomicBool>)>::default();
    let caller = |_| {
        let (pool, log, stop) = (pool.clone(), log.clone(), stop.clone());
        async move {
            while !stop.load(Relaxed) {
                sleep(fastrand::u32(50..150) * MS).await;
                let worked = pool.run("select 1").await.is_some();
                log.lock().unwrap().push((Instant::now(), worked));
            }
        }
    };
    (Callers((0..count).map(caller).collect(), stop), log)
}

fn failures(log: &Log) -> f64 {
    log.lock()
        .unwrap()
        .iter()
        .filter(|(_, worked)| !worked)
        .count() as f64
}

/// The ms until it serves again, the connects tried meanwhile, the failed requests, and the
/// connections that are missing afterwards.
async fn outage(name: &str, length: Duration) -> [f64; 4] {
    let mut server = PostgresServer::start();
    let relay = Relay::start(server.port()).await;
    let pool = match name {
        "tollgate" => broker(&url_at(relay.port())).await.1,
        _ => Pool::deadpool(&url_at(relay.port())),
    };
    let (callers, log) = callers(&pool, 1000);
    sleep(SECOND).await;

    block_in_place(|| server.stop());
    let (stopped, before) = (Instant::now(), relay.accepted());
    sleep(length).await;
    let attempts = relay.accepted() - before;
    block_in_place(|| server.restart());
    let back = Instant::now();
    sleep(2 * SECOND).await;
    callers.stop().await;

    let served = log
        .lock()
        .unwrap()
        .iter()
        .find(|(at, worked)| *worked && *at > stopped + length)
        .copied();
    let served = served.map_or(f64::INFINITY, |(at, _)| {
        at.saturating_duration_since(back).div_duration_f64(MS)
    });
    let all = (0..SIZE).map(|_| pool.run("select pg_sleep(2)"));
    let count = async {
        sleep(SECOND).await;
        block_in_place(|| {
            server.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'")
        })
    };
    let (_, sleeping) = tokio::join!(
        timeout(3 * SECOND, futures_util::future::join_all(all)),
        count
    );
    [
        served,
        attempts as f64,
        failures(&log),
        SIZE as f64 - sleeping.trim().parse::<f64>().unwrap(),
    ]
}

/// The server is away for 3 s, and then for 8 s, which is long enough for the breaker to open.
pub fn restart() -> Vec<Row> {
    let figures = [
        [
            "3 s: ms from its return to a reply",
            "3 s: connects tried",
            "3 s: failed requests",
            "most slots lost after 3 s",
        ],
        [
            "8 s: ms from its return to a reply",
            "8 s: connects tried",
            "8 s: failed requests",
            "most slots lost after 8 s",
        ],
    ];
    let rows = |(length, figures): (Duration, [_; 4])| {
        // One for each slot, and then ten a second.
        let attempts = SIZE as f64 + 10.0 * length.as_secs_f64();
        let targets = [
            Target::AtMost(1000.0),
            Target::AtMost(attempts),
            Target::None,
            Target::AtMost(0.0),
        ];
        let results = ["tollgate", "deadpool"]
            .map(|name| (name, common::runtime().block_on(outage(name, length))));
        (0..4).map(move |index| Row {
            figure: figures[index],
            values: results.map(|(name, values)| (name, values[index])).into(),
            target: targets[index],
        })
    };
    [3 * SECOND, 8 * SECOND]
        .into_iter()
        .zip(figures)
        .flat_map(rows)
        .collect()
}

/// The password changes on the server and then in the pool; later the pool moves to another server.
pub fn live_change() -> Vec<Row> {
    let (old, new) = (PostgresServer::start(), PostgresServer::start());
    common::runtime().block_on(async {
        let (broker, pool) = broker(&old.url()).await;
        let (callers, log) = callers(&pool, 1000);
        sleep(SECOND).await;
        block_in_place(|| old.sql(&format!("alter role {USER} password 'rotated'")));
        for url in [old.url().replace(PASSWORD, "rotated"), new.url()] {
            broker
                .update("db", Resource::new(url).max(SIZE))
                .await
                .unwrap();
            sleep(SECOND).await;
        }
        callers.stop().await;
        let requests = log.lock().unwrap().len() as f64;
        vec![
            Row::ours("requests", requests, Target::None),
            Row::ours("most failed requests", failures(&log), Target::AtMost(0.0)),
            Row::ours(
                "most connections left on the old server",
                old.connections() as f64,
                Target::AtMost(0.0),
            ),
        ]
    })
}
