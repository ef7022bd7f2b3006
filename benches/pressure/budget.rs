//! Many pools under one limit, which none of the other crates has.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use tollgate::{Broker, Pool, Settings};

use crate::server::{MS, SECOND, Server, resource};
use crate::{Row, Target, common};

const CONNECT: Duration = Duration::from_millis(5);

async fn members(server: &Server, count: usize, budget: usize) -> Vec<Pool<Server>> {
    let defaults = Settings::new()
        .budget("all")
        .max(budget)
        .metrics_label("members");
    let builder = Broker::builder()
        .adapter(server.clone())
        .budget("all", budget);
    let (broker, mut pools) = (
        builder.defaults(defaults).start().await.unwrap(),
        Vec::new(),
    );
    for name in (0..count).map(|index| index.to_string()) {
        broker.add(&name, resource()).await.unwrap();
        pools.push(broker.pool(&name).await.unwrap());
    }
    pools
}

/// When a request for a pool came, and for how long it used its connection.
struct Use {
    at: Duration,
    pool: usize,
    held: Duration,
}

/// The reuse ratio of plain LRU on the same requests: one that finds no idle connection of its
/// pool opens one, in place of the least recently used. Its connects take no time, so it can
/// always do so; that flatters it.
fn plain_lru(mut uses: Vec<Use>, budget: usize) -> f64 {
    uses.sort_by_key(|one| one.at);
    // Each connection's pool, and from when it is idle.
    let (mut connections, mut opened) = (vec![(usize::MAX, Duration::ZERO); budget], 0u32);
    for Use { at, pool, held } in &uses {
        let own = connections
            .iter()
            .enumerate()
            .filter(|(_, (its, free))| its == pool && free <= at);
        let own = own
            .max_by_key(|(_, (_, free))| *free)
            .map(|(index, _)| index);
        opened += u32::from(own.is_none());
        let index = own
            .or((0..budget).min_by_key(|index| connections[*index].1))
            .unwrap();
        connections[index] = (*pool, *at + *held);
    }
    1.0 - f64::from(opened) / uses.len() as f64
}

/// With fewer callers than the budget has connections, some are always idle.
pub fn zipf() -> Vec<Row> {
    zipf_of(64)
}

/// With more, pools without a connection must wait their turn.
pub fn zipf_crowded() -> Vec<Row> {
    zipf_of(500)
}

/// Callers, each of whose requests goes to pool `n` with a chance that falls as `1 / n`.
fn zipf_of(callers: u64) -> Vec<Row> {
    let server = Server::new(CONNECT);
    let (uses, waits) = common::runtime().block_on(async {
        let pools = Arc::new(members(&server, 1000, 100).await);
        let sums = (1..=1000).scan(0.0, |sum, rank| {
            *sum += 1.0 / f64::from(rank);
            Some(*sum)
        });
        let (sums, began) = (Arc::new(Vec::from_iter(sums)), Instant::now());
        let caller = |seed| {
            let (pools, sums) = (pools.clone(), sums.clone());
            async move {
                let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), Vec::new());
                while began.elapsed() < 5 * SECOND {
                    let (point, at) = (rng.f64() * sums[999], began.elapsed());
                    let pool = sums.partition_point(|sum| *sum < point);
                    let lease = pools[pool].lease().await;
                    let served = began.elapsed();
                    sleep(2 * MS).await;
                    let held = began.elapsed() - served;
                    log.push((Use { at, pool, held }, served - at));
                    drop(lease.unwrap());
                }
                log
            }
        };
        let logs = (0..callers)
            .map(caller)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        logs.into_iter().flatten().collect::<(Vec<_>, Vec<_>)>()
    });
    let longest = waits.iter().max().unwrap().div_duration_f64(MS);
    let reuse = 1.0 - server.opened() / uses.len() as f64;
    // Plain LRU has no rule for a budget whose connections are all in use.
    let lru = (callers <= 100).then(|| ("plain LRU", plain_lru(uses, 100)));
    let values = [("tollgate", reuse)].into_iter().chain(lru).collect();
    vec![
        Row::ours(
            "most connections at the server",
            server.peak(),
            Target::AtMost(100.0),
        ),
        // A pool that starved would wait until the others stop, after 5 s.
        Row::ours(
            "most ms that a caller waited",
            longest,
            Target::AtMost(2500.0),
        ),
        Row {
            figure: "reuse ratio",
            values,
            target: Target::None,
        },
    ]
}

/// Ten pools with 20 callers each. They arrive one after the other, so the first begins with all.
pub fn fairness() -> Vec<Row> {
    let server = Server::new(CONNECT);
    let served = Arc::new(Mutex::new([0.0; 10]));
    common::runtime().block_on(async {
        let mut callers = JoinSet::<()>::new();
        for (index, pool) in members(&server, 10, 20).await.into_iter().enumerate() {
            for (pool, served) in std::iter::repeat_n((pool, served.clone()), 20) {
                callers.spawn(async move {
                    loop {
                        let _lease = pool.lease().await.unwrap();
                        sleep(2 * MS).await;
                        served.lock().unwrap()[index] += 1.0;
                    }
                });
            }
            sleep(50 * MS).await;
        }
        *served.lock().unwrap() = [0.0; 10];
        sleep(3 * SECOND).await;
    });
    let served: [f64; 10] = *served.lock().unwrap();
    let jain =
        served.iter().sum::<f64>().powi(2) / (10.0 * served.iter().map(|n| n * n).sum::<f64>());
    vec![
        Row::ours("Jain's index of leases served", jain, Target::AtLeast(0.95)),
        Row::ours(
            "most connections at the server",
            server.peak(),
            Target::AtMost(20.0),
        ),
    ]
}
