//! An hour of mixed load with faults, after which memory, tasks and file descriptors must be level.
//! `docs/internals/benchmarks.md` has the method and the results.

#[path = "../../../common/mod.rs"]
mod common;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::{BoxError, Broker, ErrorKind, Item, Record, Request, Resource, Settings};
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, Relay, eventually};

const ROUND: Duration = Duration::from_secs(300);
const CALLERS: u64 = 64;
const KINDS: usize = 11;
const SECOND: Duration = Duration::from_secs(1);

fn up_to(rng: &mut Rng, millis: u64) -> Duration {
    Duration::from_millis(rng.u64(..=millis))
}

async fn work(broker: &Broker, kind: usize, rng: &mut Rng) -> Result<(), BoxError> {
    let row = Record::new().with("id", rng.i64(..).rem_euclid(1000));
    let upsert = Request::new("item").key(["id"]).body(row);
    match kind {
        0 => drop(broker.put("db", upsert).await?),
        1 => {
            let mut scope = broker.scope();
            scope.put("db", upsert).await?;
            scope.put("cache", "INCR count").await?;
            if rng.bool() {
                scope.commit().await?;
            }
        }
        2 => {
            let lease = broker.pool::<Postgres>("db").await?.lease().await?;
            let sql = if rng.u8(..8) == 0 {
                "begin"
            } else {
                "select 1"
            };
            timeout(2 * SECOND, lease.batch_execute(sql)).await??;
        }
        // A reply that is dropped unread, or after a refusal.
        3 => {
            let query = "select 1 / ($1 - n) from generate_series(1, 300) n";
            let refused_at = if rng.bool() { 300 } else { 0 };
            match broker.get("db", Request::new(query).arg(refused_at)).await {
                Err(error) if error.kind() != ErrorKind::Request => return Err(error.into()),
                _ => {}
            }
        }
        4 => broker.ping(&format!("tenant-{}", rng.u32(..))).await?,
        5 => {
            let (tell, told) = oneshot::channel();
            broker.send_get("cache", "GET count", |reply| drop(tell.send(reply)))?;
            drop(told.await??);
        }
        // So many at once that they share connections. Each must get its own number back.
        10 => {
            let ask = |number: i64| {
                let broker = broker.clone();
                let (target, what) =
                    [("db", "select $1::bigint::text"), ("cache", "ECHO")][rng.usize(..2)];
                async move {
                    let mut reply = broker.get(target, Request::new(what).arg(number)).await?;
                    let got = match reply.next().await.transpose()? {
                        Some(Item::Record(row)) => row.into_values().swap_remove(0),
                        Some(Item::Bytes(bytes)) => String::from_utf8(bytes)?.into(),
                        other => panic!("{other:?}"),
                    };
                    assert_eq!(got, number.to_string().into());
                    Ok::<_, BoxError>(())
                }
            };
            let all = (0..100).map(ask).collect::<JoinSet<_>>().join_all().await;
            all.into_iter().collect::<Result<(), _>>()?;
        }
        6 | 7 => drop(
            broker
                .get("db", "select count(*) from item")
                .await?
                .records()
                .await?,
        ),
        _ => drop(
            broker
                .get("cache", "GET count")
                .await?
                .next()
                .await
                .transpose()?,
        ),
    }
    Ok(())
}

/// For each kind of work: its successes, failures and cancellations.
type Counts = Arc<[[AtomicU64; 3]; KINDS]>;

async fn caller(broker: Broker, mut rng: Rng, until: Instant, counts: Counts) {
    while Instant::now() < until {
        let patience = if rng.u8(..20) == 0 {
            up_to(&mut rng, 2)
        } else {
            PATIENCE
        };
        let kind = rng.usize(..KINDS);
        let outcome = timeout(patience, work(&broker, kind, &mut rng)).await;
        counts[kind][outcome.map_or(2, |done| usize::from(done.is_err()))].fetch_add(1, Relaxed);
        sleep(up_to(&mut rng, 300)).await;
    }
}

/// One fault or change of settings. The servers are well again when it returns.
async fn upset(broker: &Broker, relays: &[Relay; 2], postgres: &mut PostgresServer, rng: &mut Rng) {
    let relay = &relays[rng.usize(..2)];
    match rng.u8(..8) {
        0 => relay.cut(),
        1 => relay.swallow(),
        2 => relay.stall(),
        3 => relay.delay(Duration::from_millis(50)),
        4 => relay.mute_next(),
        5 => block_in_place(|| postgres.restart()),
        6 => broker.set_budget("all", rng.usize(8..32)).await.unwrap(),
        // Its proof may meet a connection that an earlier fault has left.
        _ => drop(
            broker
                .update("db", database(&relays[0]).max(rng.usize(4..16)))
                .await,
        ),
    }
    sleep(up_to(rng, 4000)).await;
    relay.release();
    relay.delay(Duration::ZERO);
}

fn database(relay: &Relay) -> Resource {
    Resource::new(url_at(relay.port()))
}

/// Resident KiB, tasks and file descriptors, once every connection has expired.
async fn at_rest(broker: &Broker, relays: &[Relay; 2]) -> [usize; 3] {
    let is_empty = async || {
        let stats = broker.stats();
        stats.budgets[0].used == 0 && stats.pools().count() == 2
    };
    eventually("all has expired", is_empty).await;
    // A link whose close was swallowed stays open in the relay.
    relays.iter().for_each(Relay::cut);
    sleep(3 * SECOND).await;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap();
    [
        resident.trim_end_matches("kB").trim().parse().unwrap(),
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
    ]
}

async fn soak(rounds: usize, round_time: Duration) -> Vec<[usize; 3]> {
    let (mut postgres, redis) = (PostgresServer::start(), RedisServer::start());
    postgres.sql("create table item (id bigint primary key)");
    let relays = [
        Relay::start(postgres.port()).await,
        Relay::start(redis.port()).await,
    ];
    let cache = Resource::new(format!("redis://127.0.0.1:{}", relays[1].port()));
    let settings = Settings::new()
        .budget("all")
        .wait_timeout(2 * SECOND)
        .request_timeout(2 * SECOND)
        .connect_timeout(2 * SECOND)
        .idle_timeout(5 * SECOND)
        .max_lifetime(30 * SECOND);
    let tenant = cache.clone().metrics_label("tenants");
    let builder = Broker::builder()
        .adapter(Postgres::default())
        .adapter(Redis::default());
    let builder = builder.budget("all", 24).defaults(settings);
    let builder = builder
        .resource("db", database(&relays[0]))
        .resource("cache", cache);
    let builder = builder.resolver(move |_| std::future::ready(Ok(Some(tenant.clone()))));
    let broker = builder.start().await.unwrap();

    let (mut rng, mut levels) = (Rng::with_seed(1), Vec::new());
    println!("| round | served | failed | cancelled | faults | KiB | tasks | descriptors |");
    for round in 1..=rounds {
        let (until, counts) = (Instant::now() + round_time, Counts::default());
        let callers =
            (0..CALLERS).map(|_| caller(broker.clone(), rng.fork(), until, counts.clone()));
        let (callers, mut faults) = (callers.collect::<JoinSet<()>>(), 0);
        while Instant::now() < until {
            upset(&broker, &relays, &mut postgres, &mut rng).await;
            sleep(up_to(&mut rng, 6000)).await;
            faults += 1;
        }
        callers.join_all().await;
        let counts = counts
            .each_ref()
            .map(|kind| kind.each_ref().map(|n| n.load(Relaxed)));
        assert!(
            counts.iter().all(|[served, failed, _]| served > failed),
            "{counts:?}"
        );
        let [served, failed, cancelled] =
            [0, 1, 2].map(|n| counts.iter().map(|kind| kind[n]).sum::<u64>());
        let is_well = async || {
            broker.update("db", database(&relays[0])).await.is_ok()
                && broker.ping("db").await.is_ok()
                && broker.ping("cache").await.is_ok()
        };
        eventually("both pools serve, and take a change", is_well).await;
        let level @ [kib, tasks, files] = at_rest(&broker, &relays).await;
        println!(
            "| {round} | {served} | {failed} | {cancelled} | {faults} | {kib} | {tasks} | {files} |"
        );
        levels.push(level);
    }
    for pool in broker.stats().pools() {
        println!(
            "{}: {} requests shared a connection",
            pool.name, pool.shared
        );
        assert!(pool.shared > 0);
    }
    broker.shutdown(PATIENCE).await.unwrap();
    levels
}

fn main() -> ExitCode {
    let options = common::Options::parse(&["brief"], 12);
    assert!(options.rounds >= 3, "it takes 3 rounds or more to compare");
    let is_brief = std::env::args().any(|word| word == "brief");
    common::record_metrics();
    let levels = common::runtime().block_on(soak(
        options.rounds,
        if is_brief { ROUND / 30 } else { ROUND },
    ));
    // The allocator needs some rounds to meet its peak.
    let ([kib, tasks, files], last) = (levels[levels.len() / 3], levels[levels.len() - 1]);
    let is_level = 100 * last[0] <= 105 * kib && last[1] <= tasks && last[2] <= files;
    println!(
        "level since the first third: {}",
        if is_level { "met" } else { "missed" }
    );
    ExitCode::from(u8::from(!is_level))
}
