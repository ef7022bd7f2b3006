//! What pools cost in themselves: 1,000 and 10,000 of them under one metrics label.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use stats_alloc::Region;
use tokio::time::sleep;
use tollgate::{Broker, Settings};

use crate::server::{MS, SECOND, Server, resource};
use crate::{HEAP, Row, Target, common};

/// The default.
const PING_EVERY: Duration = Duration::from_secs(60);

struct Cost {
    /// On the heap, when each pool has been used and its connection has closed again.
    bytes: f64,
    /// Until every pool has served one lease.
    start: Duration,
    /// The share of one core over a whole `ping_every`, with one idle connection in each pool.
    idle: f64,
    stop: Duration,
}

async fn cost(count: usize, idle_for: Duration) -> Cost {
    let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
    let (region, began) = (Region::new(HEAP), Instant::now());
    let builder = Broker::builder().adapter(Server::new(Duration::ZERO));
    let builder = builder.defaults(Settings::new().metrics_label("many"));
    let builder = names
        .iter()
        .fold(builder, |builder, name| builder.resource(name, resource()));
    let broker = builder.start().await.unwrap();
    let use_each = async || {
        for name in &names {
            broker.ready(name).await.unwrap();
        }
    };
    use_each().await;
    let start = began.elapsed();
    sleep(SECOND).await;
    let (cpu, began) = (ProcessTime::now(), Instant::now());
    sleep(idle_for).await;
    let idle = cpu.elapsed().div_duration_f64(began.elapsed());

    for name in &names {
        broker.reset(name).await.unwrap();
    }
    sleep(SECOND).await;
    let change = region.change();
    use_each().await;

    let began = Instant::now();
    broker.shutdown(60 * SECOND).await.unwrap();
    let bytes = change.bytes_allocated as f64 - change.bytes_deallocated as f64;
    Cost {
        bytes,
        start,
        idle,
        stop: began.elapsed(),
    }
}

pub fn pools() -> Vec<Row> {
    let [few, many] = [(1000, MS), (10_000, PING_EVERY)]
        .map(|(count, idle_for)| common::runtime().block_on(cost(count, idle_for)));
    vec![
        Row::ours(
            "KiB for each of 10,000",
            many.bytes / 10_000.0 / 1024.0,
            Target::AtMost(32.0),
        ),
        Row::ours(
            "% of a core when idle",
            100.0 * many.idle,
            Target::AtMost(1.0),
        ),
        Row::ours(
            "ms to start and use each once",
            many.start.div_duration_f64(MS),
            Target::None,
        ),
        Row::ours("ms to stop", many.stop.div_duration_f64(MS), Target::None),
        Row::ours(
            "memory ÷ that of 1,000",
            many.bytes / few.bytes,
            Target::AtMost(12.0),
        ),
        Row::ours(
            "start time ÷ that of 1,000",
            many.start.div_duration_f64(few.start),
            Target::AtMost(20.0),
        ),
        Row::ours(
            "stop time ÷ that of 1,000",
            many.stop.div_duration_f64(few.stop),
            Target::AtMost(20.0),
        ),
    ]
}
