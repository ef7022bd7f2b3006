//! One small query after another on real servers, through Tollgate and through its peers.
//! `docs/internals/benchmarks.md` has the method and the results.

mod cache;
mod clean;
#[path = "../../common/mod.rs"]
mod common;
mod database;
mod delay;
mod locks;
mod topology;
mod with_sqlx;

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tollgate::{Adapter, Broker, Resource};
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;

use common::{Options, Spread};
use database::Database;

const SAMPLE: Duration = Duration::from_millis(400);
/// Unmeasured before each sample, since a pool has been idle while the others had theirs.
const LEAD_IN: Duration = Duration::from_millis(100);
const SIZE: usize = 16;
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A pool and the way to ask through it.
trait Way: Clone + Send + Sync + 'static {
    /// Tollgate's get, Tollgate's lease, the other pools, and last a client that pipelines.
    const NAMES: &[&str];

    /// In that order, each with connections of its own.
    async fn all(url: &str, work: Work) -> Vec<Self>;

    /// Gives `false` for a request that was meant to be slow.
    fn ask(&self) -> impl Future<Output = bool> + Send;
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Lookups,
    /// One request in 200 is another statement, which takes 100 ms.
    Sleeps,
    /// One lookup in 200 waits about 100 ms for a lock.
    Locks,
}

/// With the resources `lease` and `get`, in a budget that has room for both.
async fn broker(adapter: impl Adapter, resource: Resource) -> Broker {
    let resource = resource.max(SIZE).budget("all");
    let builder = Broker::builder().adapter(adapter).budget("all", 2 * SIZE);
    let builder = builder
        .resource("lease", resource.clone())
        .resource("get", resource);
    builder.start().await.unwrap()
}

/// Requests a second, and the 99th percentile of their times in microseconds. Both leave out those
/// that were meant to be slow.
async fn run(way: &impl Way, callers: usize, time: Duration) -> [f64; 2] {
    let began = Instant::now();
    let caller = |_| {
        let way = way.clone();
        async move {
            let (mut times, mut asked) = (Vec::new(), Instant::now());
            while asked < began + time {
                let counts = way.ask().await;
                let since = std::mem::replace(&mut asked, Instant::now());
                times.extend(counts.then(|| asked - since));
            }
            times
        }
    };
    let times = (0..callers)
        .map(caller)
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    let (elapsed, mut times) = (began.elapsed(), times.concat());
    times.sort_unstable();
    let p99 = times[times.len() * 99 / 100];
    [
        times.len() as f64 / elapsed.as_secs_f64(),
        p99.as_secs_f64() * 1e6,
    ]
}

fn heading<W: Way>(options: &Options, title: &str) {
    if !options.json {
        let names = W::NAMES.join(" | ");
        println!("\n| {title} | {names} | get's lead over the best pool | over pipelining |");
        println!("|{}", " --- |".repeat(W::NAMES.len() + 3));
    }
}

fn compare<W: Way>(options: &Options, case: &str, url: &str, callers: usize, work: Work) {
    let time = if work == Work::Lookups {
        SAMPLE
    } else {
        6 * SAMPLE
    };
    let runtime = common::runtime();
    let ways = runtime.block_on(W::all(url, work));
    for way in &ways {
        runtime.block_on(run(way, callers, 2 * SAMPLE));
    }
    let measure = |nth: usize| {
        runtime.block_on(run(&ways[nth], callers, LEAD_IN));
        runtime.block_on(run(&ways[nth], callers, time))
    };
    let samples = common::interleave(options.rounds, ways.len(), measure);
    runtime.block_on(async { drop(ways) });
    for (nth, unit) in ["a second", "p99 in µs"].into_iter().enumerate() {
        let samples = common::column(&samples, nth);
        let medians = samples.iter().map(|one| Spread::of(one.clone()).median);
        if options.json {
            for (way, median) in W::NAMES.iter().zip(medians) {
                println!(r#"{{"case": "{case}", "way": "{way}", "{unit}": {median:.0}}}"#);
            }
            continue;
        }
        let [get, _, pools @ .., pipelined] = &samples[..] else {
            unreachable!("see `Way::NAMES`");
        };
        // Above 1 is ahead, in both units.
        let lead = |peer: &Vec<f64>| match nth {
            0 => Spread::of_ratios(get, peer),
            _ => Spread::of_ratios(peer, get),
        };
        let least = (pools.iter().map(lead)).min_by(|a, b| a.median.total_cmp(&b.median));
        let cells = Vec::from_iter(medians.map(|median| format!("{median:.0}"))).join(" | ");
        let (least, pipelined) = (least.unwrap(), lead(pipelined));
        println!("| {case}, {unit} | {cells} | {least:.2} | {pipelined:.2} |");
    }
}

/// Each case is a number of callers, and the milliseconds that a relay adds to each round trip.
fn lookups<W: Way>(
    options: &Options,
    (server, port): (&str, u16),
    url_at: fn(u16) -> String,
    cases: &[(usize, u64)],
) {
    heading::<W>(options, "lookups");
    for &(callers, millis) in cases {
        let url = url_at(match millis {
            0 => port,
            _ => delay::relay(port, Duration::from_millis(millis)),
        });
        let case = format!("{server}, {callers} at once, {millis} ms");
        compare::<W>(options, &case, &url, callers, Work::Lookups);
    }
}

fn main() {
    let options = Options::parse(
        &[
            "clean",
            "postgres",
            "slow",
            "sqlx",
            "redis",
            "topology",
            "subscribers",
        ],
        11,
    );
    common::record_metrics();
    if ["clean", "postgres", "slow", "sqlx"]
        .iter()
        .any(|one| options.wants(one))
    {
        let server = PostgresServer::start();
        server.sql(database::SCHEMA);
        if options.wants("clean") {
            clean::compare(&options, server.port());
        }
        if options.wants("postgres") {
            let cases = [(1, 0), (16, 0), (1000, 0), (1000, 1), (1000, 5)];
            lookups::<Database>(&options, ("PostgreSQL", server.port()), url_at, &cases);
        }
        if options.wants("sqlx") {
            with_sqlx::compare(&options, server.port());
        }
        if options.wants("slow") {
            let url = server.url();
            heading::<Database>(&options, "1,000 at once, one in 200 slow");
            compare::<Database>(&options, "a slow statement", &url, 1000, Work::Sleeps);
            let _lockers = locks::hold(&url);
            compare::<Database>(&options, "a wait for a lock", &url, 1000, Work::Locks);
        }
    }
    if options.wants("topology") {
        topology::changes(&options);
    }
    if options.wants("subscribers") {
        topology::subscribers(&options);
    }
    if options.wants("redis") {
        let server = RedisServer::start();
        server.cli(&["SET", "key", &"x".repeat(100)]);
        let url_at = |port| format!("redis://127.0.0.1:{port}");
        let cases = [(1, 0), (16, 0), (1000, 0), (1, 1), (16, 1), (1000, 1)];
        lookups::<cache::Cache>(&options, ("Redis", server.port()), url_at, &cases);
    }
}
