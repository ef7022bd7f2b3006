//! What leases, connections and waiters cost in memory, beside the other pools.
//! `docs/internals/benchmarks.md` has the method and the results.

mod common;
#[path = "common/pools.rs"]
mod pools;

use std::alloc::System;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::runtime::Builder;
use tokio::task::unconstrained;

use common::{Options, Spread};
use pools::{Asyncband, Contender, Noop};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LEASES: usize = 1_000_000;
const CONNECTIONS: usize = 1000;
const WAITERS: usize = 100_000;

#[derive(Clone, Copy)]
enum Figure {
    Allocations,
    ConnectionBytes,
    WaiterBytes,
    Cancel { waiters: usize },
}

const SCENARIOS: [(&str, &str, Figure); 5] = [
    ("warm-lease", "allocations", Figure::Allocations),
    ("idle-connection", "bytes", Figure::ConnectionBytes),
    ("waiter", "bytes", Figure::WaiterBytes),
    ("cancel-of-1000", "ns", Figure::Cancel { waiters: 1000 }),
    (
        "cancel-of-100000",
        "ns",
        Figure::Cancel { waiters: WAITERS },
    ),
];

type Measure = fn(Figure) -> f64;

const fn entry<P: Contender>() -> (&'static str, Measure) {
    (P::NAME, measure::<P>)
}

const POOLS: [(&str, Measure); 5] = [
    entry::<tollgate::Pool<Noop>>(),
    entry::<deadpool::managed::Pool<Noop>>(),
    entry::<bb8::Pool<Noop>>(),
    entry::<mobc::Pool<Noop>>(),
    entry::<Asyncband>(),
];

/// One thread, and no recorder: whatever is allocated meanwhile is the pool's doing.
fn measure<P: Contender>(figure: Figure) -> f64 {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        match figure {
            Figure::Allocations => allocations::<P>().await,
            Figure::ConnectionBytes => connection_bytes::<P>().await,
            Figure::WaiterBytes => waiters::<P>(WAITERS).await.0,
            Figure::Cancel { waiters: count } => waiters::<P>(count).await.1,
        }
    })
}

/// The bytes that were allocated since the region began and are still in use.
fn grown(region: &Region<'_, System>) -> f64 {
    let change = region.change();
    change.bytes_allocated as f64 - change.bytes_deallocated as f64
}

/// Allocations per lease, with those of the pool's background work meanwhile.
async fn allocations<P: Contender>() -> f64 {
    let pool = P::open(16).await;
    drop(pool.take().await);
    tokio::time::sleep(Duration::from_millis(10)).await;
    let region = Region::new(HEAP);
    for _ in 0..LEASES {
        drop(pool.take().await);
    }
    let change = region.change();
    (change.allocations + change.reallocations) as f64 / LEASES as f64
}

async fn connection_bytes<P: Contender>() -> f64 {
    let region = Region::new(HEAP);
    let pool = P::open(CONNECTIONS).await;
    let mut held = Vec::new();
    for _ in 0..CONNECTIONS {
        held.push(pool.take().await);
    }
    drop(held);
    tokio::time::sleep(Duration::from_millis(300)).await;
    grown(&region) / CONNECTIONS as f64
}

/// The bytes per waiter, its future included, and the nanoseconds to cancel one. They are
/// cancelled in random order, and only 500 of them, so that the queue keeps about its length.
async fn waiters<P: Contender>(count: usize) -> (f64, f64) {
    let pool = P::open(1).await;
    let _held = pool.take().await;
    let mut waiters: Vec<Pin<Box<_>>> = Vec::with_capacity(count);
    let region = Region::new(HEAP);
    for _ in 0..count {
        let mut waiter = Box::pin(unconstrained(pool.take()));
        let polled = waiter
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending());
        waiters.push(waiter);
    }
    let bytes = grown(&region) / count as f64;

    fastrand::Rng::with_seed(1).shuffle(&mut waiters);
    let (cancelled, began) = (500, Instant::now());
    waiters.truncate(count - cancelled);
    (bytes, began.elapsed().as_nanos() as f64 / cancelled as f64)
}

fn main() {
    let options = Options::parse(&SCENARIOS.map(|(name, ..)| name), 5);
    if !options.json {
        println!("median of {} rounds\n", options.rounds);
        println!(
            "| each | in | {} |",
            POOLS.map(|(name, _)| name).join(" | ")
        );
        println!("|{}", " --- |".repeat(POOLS.len() + 2));
    }
    for (name, unit, figure) in SCENARIOS.into_iter().filter(|one| options.wants(one.0)) {
        let samples = common::interleave(options.rounds, POOLS.len(), |pool| POOLS[pool].1(figure));
        let digits = if matches!(figure, Figure::Allocations) {
            4
        } else {
            0
        };
        let median = |samples| format!("{:.digits$}", Spread::of(samples).median);
        let medians: Vec<_> = samples.into_iter().map(median).collect();
        if !options.json {
            println!("| `{name}` | {unit} | {} |", medians.join(" | "));
            continue;
        }
        for ((pool, _), median) in POOLS.iter().zip(medians) {
            println!(r#"{{"scenario": "{name}", "pool": "{pool}", "{unit}": {median}}}"#);
        }
    }
}
