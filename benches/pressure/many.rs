//! What pools cost in themselves: 1,000 and 10,000 of them under one metrics label.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use stats_alloc::Region;
use tokio::time::sleep;
use tollgate::{Broker, Settings};

use crate::server::{MS, SECOND, Server, resource};
use crate::{HEAP, Row, Target, common};

struct Cost {
    /// On the heap, before the pools have connections.
    bytes: f64,
    /// Until every pool has served one lease.
    start: Duration,
    /// The share of one core, with one idle connection in each pool.
    idle: f64,
    stop: Duration,
}

async fn cost(count: usize) -> Cost {
    let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
    let (region, began) = (Region::new(HEAP), Instant::now());
    let builder = Broker::builder().adapter(Server::new(Duration::ZERO));
    let builder = builder.defaults(Settings::new().metrics_label("many"));
    let builder = names
        .iter()
        .fold(builder, |builder, name| builder.resource(name, resource()));
    let broker = builder.start().await.unwrap();
    // The supervisor starts the pools' actors in order, and this waits for the last.
    broker.ready(&names[count - 1]).await.unwrap();
    let mut start = began.elapsed();
    sleep(500 * MS).await;
    let change = region.change();

    let began = Instant::now();
    for name in &names {
        broker.ready(name).await.unwrap();
    }
    start += began.elapsed();
    sleep(SECOND).await;
    let (cpu, began) = (ProcessTime::now(), Instant::now());
    sleep(3 * SECOND).await;
    let idle = cpu.elapsed().div_duration_f64(began.elapsed());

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
    let [few, many] = [1000, 10_000].map(|count| common::runtime().block_on(cost(count)));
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
