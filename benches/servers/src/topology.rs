//! Servers that change under 1,000 callers, and 10,000 subscribers. A wrong reply ends the run.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::{Broker, Notice, Request, Resource, Result};
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::redis_group::{Cluster, Sentinels};

use crate::common::{self, Options};

const CALLERS: usize = 1000;
const SETTLE: Duration = Duration::from_secs(3);

async fn open(resource: Resource) -> Broker {
    let builder = Broker::builder()
        .adapter(Postgres::default())
        .adapter(Redis::default());
    builder.resource("db", resource).start().await.unwrap()
}

/// One call of a caller, with its count. It says whether the new topology has served it.
type Call = for<'a> fn(&'a Broker, usize, u64) -> tollgate::adapter::BoxFuture<'a, Result<bool>>;

/// Appends to the caller's log, which begins with its number, and reads that number back.
const WRITE: Call = |broker, caller, count| {
    Box::pin(async move {
        let key = format!("log:{caller}");
        broker
            .put(
                "db",
                Request::new("APPEND").arg(&key).arg(format!(" {count}")),
            )
            .await?;
        let head = broker
            .get("db", Request::new("GETRANGE").arg(key).arg(0).arg(3))
            .await?;
        assert_eq!(
            head.bytes().await?,
            format!("{caller:04}").as_bytes(),
            "another's reply"
        );
        Ok(true)
    })
};

const READ: Call = |broker, caller, _| {
    Box::pin(async move {
        let echo = Request::new("select $1::int8, pg_is_in_recovery()").arg(caller as i64);
        let rows: Vec<(i64, bool)> = broker.get("db", echo.read_only()).await?.rows().await?;
        assert_eq!(rows[0].0, caller as i64, "another's reply");
        Ok(rows[0].1)
    })
};

/// `change` returns when the new topology stands. A caller is served from the end of the first call
/// that it began after that, and after which it met no failure.
fn measure(
    options: &Options,
    case: &str,
    resource: Resource,
    call: Call,
    writes: bool,
    change: impl FnOnce(),
) {
    let runtime = common::runtime();
    let broker = runtime.block_on(open(resource));
    for caller in (0..CALLERS).filter(|_| writes) {
        runtime
            .block_on(broker.put("db", format!("SET log:{caller} {caller:04}")))
            .unwrap();
    }
    let (stands, is_over) = (
        Arc::new(std::sync::OnceLock::new()),
        Arc::new(AtomicBool::new(false)),
    );
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        let (broker, stands, is_over) = (broker.clone(), stands.clone(), is_over.clone());
        let work = async move {
            let (mut count, mut failures, mut served) = (0, 0, None);
            while !is_over.load(Relaxed) {
                let since: Option<Instant> = stands.get().copied();
                match call(&broker, caller, count).await {
                    Ok(is_new) => {
                        served = served.or(since.filter(|_| is_new).map(|at| at.elapsed()))
                    }
                    Err(_) => {
                        (failures, served) = (failures + 1, None);
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                }
                count += 1;
            }
            (count, failures, served.expect("a caller was never served"))
        };
        callers.spawn_on(work, runtime.handle());
    }
    std::thread::sleep(SETTLE);
    change();
    stands.get_or_init(Instant::now);
    std::thread::sleep(SETTLE);
    is_over.store(true, Relaxed);
    let all = runtime.block_on(callers.join_all());
    let (calls, failures) = all
        .iter()
        .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    let millis = all.iter().map(|one| one.2).max().unwrap().as_millis();
    let mut repeats = 0;
    for caller in (0..CALLERS).filter(|_| writes) {
        let log = runtime.block_on(async {
            broker
                .get("db", format!("GET log:{caller}"))
                .await?
                .bytes()
                .await
        });
        let (log, mut seen) = (log.unwrap(), HashSet::new());
        repeats += log[4..]
            .split(|byte| *byte == b' ')
            .filter(|count| !seen.insert(*count))
            .count();
    }
    runtime.block_on(async { drop(broker) });
    match options.json {
        true => println!(
            r#"{{"case": "{case}", "ms": {millis}, "calls": {calls}, "failed": {failures}, "repeated": {repeats}}}"#
        ),
        false => println!("| {case} | {millis} | {calls} | {failures} | {repeats} |"),
    }
}

pub fn changes(options: &Options) {
    if !options.json {
        println!(
            "\n| change | ms until all are served | calls | failed | writes repeated |\n|{}",
            " --- |".repeat(5)
        );
    }
    let group = Sentinels::start();
    measure(
        options,
        "Sentinel, a failover on request",
        Resource::new(group.url()),
        WRITE,
        true,
        || {
            group.sentinel.cli(&["SENTINEL", "FAILOVER", "shop"]);
            group.until_failed_over();
        },
    );
    let mut group = Sentinels::start();
    measure(
        options,
        "Sentinel, the primary killed",
        Resource::new(group.url()),
        WRITE,
        true,
        || {
            group.servers[0].stop();
            group.until_failed_over();
        },
    );
    let cluster = Cluster::start();
    let resource = Resource::new(cluster.nodes[0].url());
    measure(
        options,
        "Cluster, 1,000 slots moved",
        resource,
        WRITE,
        true,
        || cluster.reshard(0, 1, 1000),
    );
    drop((group, cluster));
    let primary = PostgresServer::start();
    let mut standby = primary.standby();
    let resource = Resource::new(primary.url()).replica(standby.url());
    measure(
        options,
        "a standby restarted, until it serves",
        resource,
        READ,
        false,
        || standby.restart(),
    );
}

async fn subscribe(
    url: String,
    publish: &'static str,
    connections: impl Fn() -> usize,
) -> (usize, f64) {
    const SUBSCRIBERS: usize = 10_000;
    const MESSAGES: usize = 1000;
    let (broker, mut readers) = (open(Resource::new(url)).await, JoinSet::new());
    for _ in 0..SUBSCRIBERS {
        let mut subscriber = broker.subscribe("db", ["news"]).await.unwrap();
        readers.spawn(async move {
            for nth in 0..MESSAGES {
                match subscriber.next().await {
                    Some(Ok(Notice::Message(message))) if message.text().parse() == Ok(nth) => {}
                    other => panic!("{other:?} in place of {nth}"),
                }
            }
        });
    }
    let (held, began) = (connections(), Instant::now());
    for nth in 0..MESSAGES {
        broker
            .put("db", Request::new(publish).arg(nth.to_string()))
            .await
            .unwrap();
    }
    readers.join_all().await;
    (
        held,
        (SUBSCRIBERS * MESSAGES) as f64 / began.elapsed().as_secs_f64(),
    )
}

pub fn subscribers(options: &Options) {
    if !options.json {
        println!(
            "\n| 10,000 subscribers | connections | deliveries a second |\n|{}",
            " --- |".repeat(3)
        );
    }
    let (runtime, postgres, redis) = (
        common::runtime(),
        PostgresServer::start(),
        RedisServer::start(),
    );
    let notify = subscribe(postgres.url(), "select pg_notify('news', $1)", || {
        postgres.connections()
    });
    let publish = subscribe(redis.url(), "PUBLISH news", || redis.clients().len());
    for (case, (held, rate)) in [
        ("PostgreSQL", runtime.block_on(notify)),
        ("Redis", runtime.block_on(publish)),
    ] {
        match options.json {
            true => println!(
                r#"{{"case": "{case} subscribers", "connections": {held}, "a second": {rate:.0}}}"#
            ),
            false => println!("| {case} | {held} | {rate:.0} |"),
        }
    }
}
