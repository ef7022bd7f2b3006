//! `select 1` on a real PostgreSQL, through Tollgate and through deadpool-postgres.
//! `docs/benchmarks.md` has the method and the results.

mod common;

use std::hint::black_box;
use std::time::{Duration, Instant};

use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{Config, NoTls};
use tollgate::{Broker, Request, Resource};
use tollgate_test_support::postgres::PostgresServer;

use common::{Options, Spread};

const SAMPLE: Duration = Duration::from_millis(300);
const SIZE: usize = 16;
const QUERY: &str = "select 1";

const SCENARIOS: [(&str, usize); 3] = [("1-task", 1), ("16-tasks", 16), ("128-tasks", 128)];

#[derive(Clone)]
enum Way {
    Deadpool(deadpool_postgres::Pool),
    Lease(tollgate::Pool<Postgres>),
    Get(Broker),
}

impl Way {
    const NAMES: [&str; 3] = ["deadpool-postgres", "tollgate lease", "tollgate get"];

    /// Each with a pool of its own, and its default settings.
    async fn all(url: &str) -> [Self; 3] {
        let config: Config = url.parse().unwrap();
        let pool = deadpool_postgres::Pool::builder(deadpool_postgres::Manager::new(config, NoTls));
        let pool = pool
            .max_size(SIZE)
            .wait_timeout(Some(Duration::from_secs(30)));
        let deadpool = pool.runtime(deadpool::Runtime::Tokio1).build().unwrap();

        let resource = Resource::new(url).max(SIZE);
        let builder = Broker::builder().adapter(Postgres::default());
        let builder = builder
            .resource("lease", resource.clone())
            .resource("get", resource);
        let broker = builder.start().await.unwrap();
        let lease = broker.pool("lease").await.unwrap();
        [
            Self::Deadpool(deadpool),
            Self::Lease(lease),
            Self::Get(broker),
        ]
    }

    async fn select(&self) {
        match self {
            Self::Deadpool(pool) => {
                let client = pool.get().await.unwrap();
                let statement = client.prepare_cached(QUERY).await.unwrap();
                black_box(
                    client
                        .query_one(&statement, &[])
                        .await
                        .unwrap()
                        .get::<_, i32>(0),
                );
            }
            Self::Lease(pool) => {
                let client = pool.lease().await.unwrap();
                let statement = client.prepare_cached(QUERY).await.unwrap();
                black_box(
                    client
                        .query_one(&statement, &[])
                        .await
                        .unwrap()
                        .get::<_, i32>(0),
                );
            }
            Self::Get(broker) => {
                let reply = broker.get("get", Request::new(QUERY)).await.unwrap();
                black_box(reply.records().await.unwrap());
            }
        }
    }

    /// Queries a second.
    async fn run(&self, tasks: usize, time: Duration) -> f64 {
        let began = Instant::now();
        let task = |way: Self| async move {
            let mut count = 0u32;
            while began.elapsed() < time {
                way.select().await;
                count += 1;
            }
            count
        };
        let tasks: tokio::task::JoinSet<_> = (0..tasks).map(|_| task(self.clone())).collect();
        f64::from(tasks.join_all().await.into_iter().sum::<u32>()) / began.elapsed().as_secs_f64()
    }
}

fn main() {
    let options = Options::parse(&SCENARIOS.map(|(name, _)| name), 33);
    common::record_metrics();
    let (server, runtime) = (PostgresServer::start(), common::runtime());
    if !options.json {
        println!(
            "queries a second: median (middle half) of {} rounds\n",
            options.rounds
        );
        let names = Way::NAMES.join(" | ");
        println!(
            "| scenario | {names} | lease ÷ deadpool | get ÷ deadpool |\n|{}",
            " --- |".repeat(6)
        );
    }
    for (name, tasks) in SCENARIOS
        .into_iter()
        .filter(|(name, _)| options.wants(name))
    {
        let ways = runtime.block_on(Way::all(&server.url()));
        for way in &ways {
            runtime.block_on(way.run(tasks, 3 * SAMPLE));
        }
        let measure = |way: usize| runtime.block_on(ways[way].run(tasks, SAMPLE));
        let samples = common::interleave(options.rounds, ways.len(), measure);
        let spreads = samples.iter().cloned().map(Spread::of);
        if options.json {
            for (pool, Spread { median, .. }) in Way::NAMES.into_iter().zip(spreads) {
                println!(
                    r#"{{"scenario": "{name}", "pool": "{pool}", "per_second": {median:.0}}}"#
                );
            }
            continue;
        }
        let cells = Vec::from_iter(spreads.map(|spread| spread.to_string())).join(" | ");
        let [lease, get] = [1, 2].map(|way| Spread::of_ratios(&samples[way], &samples[0]));
        println!("| `{name}` | {cells} | {lease:.3} | {get:.3} |");
    }
}
