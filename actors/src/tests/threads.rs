//! Callers and live changes on several threads, in real time. The model test has one thread, so
//! it cannot show two locks taken in opposite orders.

use fastrand::Rng;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{Broker, ErrorKind, Pool, Priority, Resource, Settings};

const POOLS: usize = 6;
const BUDGET: usize = 12;

fn resource(name: &str) -> Resource {
    Resource::new(format!("fake://{name}"))
}

async fn call(pools: Vec<Pool<Fake>>, server: Fake, mut random: Rng) {
    loop {
        let pool = &pools[random.usize(..POOLS)];
        let priority = random.choice([Priority::High, Priority::Normal, Priority::Low]);
        let lease = pool.lease().priority(priority.unwrap());
        let lease = match random.u8(..5) {
            0 => lease.timeout(2 * MS).await.ok(),
            1 => timeout(MS, lease).await.ok().and_then(Result::ok),
            2 => pool.try_lease().await.ok().flatten(),
            _ => lease.await.ok(),
        };
        let Some(mut lease) = lease else {
            sleep(MS).await;
            continue;
        };
        assert!(!lease.soiled);
        match random.u8(..8) {
            0 => sleep(MS).await,
            _ => yield_now().await,
        }
        match random.u8(..60) {
            0 => lease.discard(),
            1 => {
                soil(&mut lease);
                lease.mark_dirty();
            }
            2 => drop(server.books().cut.insert(lease.id)),
            _ => {}
        }
    }
}

/// A change may be refused, since another task may just have removed its resource.
async fn change(broker: Broker, server: Fake, mut random: Rng) {
    for _ in 0..150 {
        let name = &format!("p{}", random.usize(..POOLS));
        let (min, max) = (random.usize(..2), random.usize(2..7));
        let new = (resource(name).min(min).max(max)).reserved(random.usize(..4) / 3);
        match random.u8(..9) {
            0 => drop(broker.update(name, new).await),
            1 => drop(timeout(MS * random.u32(..4), broker.update(name, new)).await),
            2 => drop(broker.resize(name, min, max).await),
            3 => {
                let _ = broker.suspend(name).await;
                sleep(2 * MS).await;
                let _ = broker.resume(name).await;
            }
            4 | 5 => {
                let _ = broker.remove(name).await;
                sleep(MS * random.u32(..3)).await;
                let _ = broker.add(name, new).await;
            }
            6 => drop(broker.set_budget("all", random.usize(8..=BUDGET)).await),
            7 => drop((broker.reset(name).await, broker.stats())),
            _ => server.next(Call::Connect, Act::Fail(ErrorKind::Connection)),
        }
        sleep(MS).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn live_changes_on_several_threads_keep_the_budget_and_lose_no_connection() {
    let server = Fake::default();
    server.always(Call::Connect, Act::Take(MS));
    let defaults = Settings::new().budget("all").max(6).wait_timeout(100 * MS);
    let builder = builder(&server).budget("all", BUDGET);
    let builder = builder.defaults(defaults.connect_timeout(300 * MS));
    let broker = builder.start().await.unwrap();
    let mut pools = Vec::new();
    for name in (0..POOLS).map(|nth| format!("p{nth}")) {
        broker.add(&name, resource(&name)).await.unwrap();
        pools.push(broker.pool(&name).await.unwrap());
    }

    let caller = |seed| call(pools.clone(), server.clone(), Rng::with_seed(seed));
    let mut callers: JoinSet<_> = (0..40).map(caller).collect();
    let changer = |seed| change(broker.clone(), server.clone(), Rng::with_seed(seed));
    let changers: JoinSet<_> = (40..43).map(changer).collect();
    timeout(2 * MINUTE, changers.join_all()).await.unwrap();
    assert!(callers.try_join_next().is_none(), "a caller panicked");
    callers.shutdown().await;

    let stats: Vec<_> = pools.iter().map(Pool::stats).collect();
    assert!(
        stats
            .iter()
            .all(|pool| pool.restarts.values().all(|n| *n == 0))
    );
    broker.shutdown(MINUTE).await.unwrap();
    assert!((POOLS..=BUDGET).contains(&server.books().peak));
    assert_eq!(broker.stats().budgets[0].used, 0);
    server.assert_wound_up();
}
