//! A pool of 50 with 5 idle connections, whose connects take 150 ms and uses 2 ms.

use std::time::Instant;

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::server::{MS, Pool, SECOND, Server};
use crate::{Row, Target, common};

/// Runs `measure` on a pool of each crate.
fn each<const N: usize>(
    measure: impl AsyncFn(&Server, Pool) -> [f64; N],
) -> [Vec<(&'static str, f64)>; N] {
    let results = Pool::NAMES.map(|name| {
        common::runtime().block_on(async {
            let server = Server::new(150 * MS);
            let pool = Pool::open(name, &server, 5, 50).await;
            (name, measure(&server, pool).await)
        })
    });
    std::array::from_fn(|figure| results.map(|(name, values)| (name, values[figure])).into())
}

async fn use_once(pool: Pool) {
    let _connection = pool.take().await.unwrap();
    sleep(2 * MS).await;
}

pub fn spike() -> Vec<Row> {
    let [connections, time] = each(async |server, pool| {
        let began = Instant::now();
        (0..50)
            .map(|_| use_once(pool.clone()))
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        let took = began.elapsed();
        sleep(SECOND).await;
        [server.opened(), took.div_duration_f64(MS)]
    });
    vec![
        Row {
            figure: "most connections afterwards",
            values: connections,
            target: Target::AtMost(7.0),
        },
        Row {
            figure: "ms until all 50 are served",
            values: time,
            target: Target::None,
        },
    ]
}

pub fn ramp() -> Vec<Row> {
    let [time] = each(async |server, pool| {
        let caller = |pool: Pool| async move {
            loop {
                use_once(pool.clone()).await;
            }
        };
        let began = Instant::now();
        let _callers: JoinSet<()> = (0..50).map(|_| caller(pool.clone())).collect();
        while server.opened() < 50.0 && began.elapsed() < 5 * SECOND {
            sleep(MS).await;
        }
        [began.elapsed().div_duration_f64(MS)]
    });
    vec![Row {
        figure: "ms to reach 50 connections",
        values: time,
        target: Target::AtMost(1000.0),
    }]
}
