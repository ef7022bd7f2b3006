//! One small query after another on real servers, through Tollgate and through its peers.
//! `docs/internals/benchmarks.md` has the method and the results.

mod cache;
mod clean;
#[path = "../../common/mod.rs"]
mod common;
mod database;
mod delay;

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tollgate::{Adapter, Broker, Resource};
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use common::{Options, Spread};

const SAMPLE: Duration = Duration::from_millis(400);
const SIZE: usize = 16;
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A pool and the way to ask through it.
trait Way: Clone + Send + Sync + 'static {
    /// Tollgate's lease, Tollgate's get, and then the peers.
    const NAMES: &[&str];

    /// In that order, each with a pool of its own.
    async fn all(url: &str) -> Vec<Self>;

    fn ask(&self) -> impl Future<Output = ()> + Send;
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

/// Queries a second, and the 99th percentile of their times in microseconds.
async fn run(way: &impl Way, callers: usize, time: Duration) -> [f64; 2] {
    let began = Instant::now();
    let caller = |_| {
        let way = way.clone();
        async move {
            let (mut times, mut asked) = (Vec::new(), Instant::now());
            while asked < began + time {
                way.ask().await;
                let answered = Instant::now();
                times.push(answered - std::mem::replace(&mut asked, answered));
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

fn compare<W: Way>(options: &Options, server: &str, url: &str) {
    if !options.json {
        println!(
            "\n| {server} | {} | lease's lead | get's lead |",
            W::NAMES.join(" | ")
        );
        println!("|{}", " --- |".repeat(W::NAMES.len() + 3));
    }
    for callers in [16, 1000] {
        let runtime = common::runtime();
        let ways = runtime.block_on(W::all(url));
        for way in &ways {
            runtime.block_on(run(way, callers, 2 * SAMPLE));
        }
        let measure = |nth: usize| runtime.block_on(run(&ways[nth], callers, SAMPLE));
        let samples = common::interleave(options.rounds, ways.len(), measure);
        runtime.block_on(async { drop(ways) });
        for (nth, unit) in ["a second", "p99 in µs"].into_iter().enumerate() {
            let samples = common::column(&samples, nth);
            let spreads = Vec::from_iter(samples.iter().cloned().map(Spread::of));
            if options.json {
                for (pool, Spread { median, .. }) in W::NAMES.iter().zip(spreads) {
                    println!(
                        r#"{{"server": "{server}", "callers": {callers}, "pool": "{pool}", "{unit}": {median:.0}}}"#
                    );
                }
                continue;
            }
            // Over the peer that it leads least. Above 1 is ahead, in both units.
            let lead = |ours: &[f64]| {
                let leads = samples[2..].iter().map(|peer| match nth {
                    0 => Spread::of_ratios(ours, peer),
                    _ => Spread::of_ratios(peer, ours),
                });
                leads.min_by(|a, b| a.median.total_cmp(&b.median)).unwrap()
            };
            let cells =
                Vec::from_iter(spreads.iter().map(|spread| format!("{:.0}", spread.median)));
            let (cells, lease, get) = (cells.join(" | "), lead(&samples[0]), lead(&samples[1]));
            println!("| {callers} callers, {unit} | {cells} | {lease:.2} | {get:.2} |");
        }
    }
}

fn main() {
    let options = Options::parse(&["clean", "postgres", "redis"], 21);
    common::record_metrics();
    if options.wants("clean") || options.wants("postgres") {
        let server = PostgresServer::start();
        server.sql(database::SCHEMA);
        if options.wants("clean") {
            clean::compare(&options, server.port());
        }
        if options.wants("postgres") {
            compare::<database::Database>(&options, "PostgreSQL", &server.url());
        }
    }
    if options.wants("redis") {
        let server = RedisServer::start();
        server.cli(&["SET", "key", &"x".repeat(100)]);
        compare::<cache::Cache>(&options, "Redis", &server.url());
    }
}
