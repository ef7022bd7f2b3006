//! The cost of taking and returning a connection, beside deadpool, bb8, mobc and asyncband.
//! `docs/benchmarks.md` has the method and the results.

mod common;

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::yield_now;

use common::pools::{Asyncband, Contender, Noop};
use common::{Options, Spread};

/// Spans two of Tollgate's ticks, so that its upkeep and its sampling are paid for.
const SAMPLE: Duration = Duration::from_millis(200);
const WARM_UP: Duration = Duration::from_millis(30);

#[derive(Clone, Copy)]
struct Scenario {
    name: &'static str,
    tasks: usize,
    size: usize,
    /// Connections that stay leased throughout.
    held: usize,
    yield_holding: bool,
    yield_between: bool,
    /// How many times faster than the fastest peer Tollgate aims to be.
    target: f64,
}

const ONE: Scenario = Scenario {
    name: "1-task",
    tasks: 1,
    size: 16,
    held: 0,
    yield_holding: false,
    yield_between: false,
    target: 2.0,
};

const SIXTEEN: Scenario = Scenario {
    name: "16-tasks",
    tasks: 16,
    yield_holding: true,
    target: 1.5,
    ..ONE
};

const MOVING: Scenario = Scenario {
    name: "16-tasks-moving",
    yield_between: true,
    target: 1.2,
    ..SIXTEEN
};

const SCENARIOS: [Scenario; 6] = [
    ONE,
    Scenario {
        name: "2-tasks",
        tasks: 2,
        target: 5.0,
        ..ONE
    },
    SIXTEEN,
    MOVING,
    Scenario {
        name: "1000-tasks",
        tasks: 1000,
        target: 1.2,
        ..SIXTEEN
    },
    Scenario {
        name: "1000-pool-few-idle",
        size: 1000,
        held: 984,
        target: 1.0,
        ..MOVING
    },
];

/// Measures one sample: nanoseconds per cycle.
type Measure = fn(Scenario) -> f64;

const fn entry<P: Contender>() -> (&'static str, Measure) {
    (P::NAME, measure::<P>)
}

/// Tollgate first.
const POOLS: [(&str, Measure); 5] = [
    entry::<tollgate::Pool<Noop>>(),
    entry::<deadpool::managed::Pool<Noop>>(),
    entry::<bb8::Pool<Noop>>(),
    entry::<mobc::Pool<Noop>>(),
    entry::<Asyncband>(),
];

/// Each sample has its own runtime and pool, so none inherits another's tasks or timers.
fn measure<P: Contender>(scenario: Scenario) -> f64 {
    common::runtime().block_on(async {
        let pool = P::open(scenario.size).await;
        let mut held = Vec::new();
        for _ in 0..scenario.size {
            held.push(pool.take().await);
        }
        // The idle ones are spread over the pool, not bunched at one end.
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        held.truncate(scenario.held);
        run(&pool, scenario, WARM_UP).await;
        run(&pool, scenario, SAMPLE).await
    })
}

async fn run<P: Contender>(pool: &P, scenario: Scenario, time: Duration) -> f64 {
    let stop = Arc::new(AtomicBool::new(false));
    let began = Instant::now();
    let tasks: Vec<_> = (0..scenario.tasks)
        .map(|_| tokio::spawn(cycle(pool.clone(), scenario, stop.clone())))
        .collect();
    // This is not a worker thread, and a pool that never yields could starve Tokio's timer.
    std::thread::sleep(time);
    stop.store(true, Relaxed);
    let mut cycles = 0;
    for task in tasks {
        cycles += task.await.unwrap();
    }
    began.elapsed().as_nanos() as f64 / cycles as f64
}

async fn cycle<P: Contender>(pool: P, scenario: Scenario, stop: Arc<AtomicBool>) -> u64 {
    let mut cycles = 0;
    while !stop.load(Relaxed) {
        let connection = pool.take().await;
        black_box(&connection);
        if scenario.yield_holding {
            yield_now().await;
        }
        drop(connection);
        if scenario.yield_between {
            yield_now().await;
        }
        cycles += 1;
    }
    cycles
}

fn main() {
    let options = Options::parse(&SCENARIOS.map(|scenario| scenario.name), 17);
    common::record_metrics();
    if !options.json {
        let names = POOLS.map(|(name, _)| name).join(" | ");
        println!(
            "ns per cycle: median (middle half) of {} rounds\n",
            options.rounds
        );
        println!("| scenario | {names} | times the fastest peer | target |");
        println!("|{}", " --- |".repeat(POOLS.len() + 3));
    }
    for scenario in SCENARIOS.into_iter().filter(|one| options.wants(one.name)) {
        let samples =
            common::interleave(options.rounds, POOLS.len(), |pool| POOLS[pool].1(scenario));
        let spreads: Vec<_> = samples.iter().cloned().map(Spread::of).collect();
        if options.json {
            for ((pool, _), spread) in POOLS.iter().zip(&spreads) {
                let (name, median) = (scenario.name, spread.median);
                println!(
                    r#"{{"scenario": "{name}", "pool": "{pool}", "ns_per_cycle": {median:.1}}}"#
                );
            }
            continue;
        }
        let by_median = |a: &usize, b: &usize| spreads[*a].median.total_cmp(&spreads[*b].median);
        let fastest = (1..POOLS.len()).min_by(by_median).unwrap();
        let ratio = Spread::of_ratios(&samples[fastest], &samples[0]);
        let verdict = if ratio.median >= scenario.target {
            "met"
        } else {
            "missed"
        };
        let cells = Vec::from_iter(spreads.iter().map(Spread::to_string)).join(" | ");
        let Scenario { name, target, .. } = scenario;
        println!("| `{name}` | {cells} | {ratio:.2} | {target}, {verdict} |");
    }
}
