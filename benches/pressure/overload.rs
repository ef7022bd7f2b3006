//! Twice as many callers as 16 connections can serve, for five seconds.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::server::{MS, Pool, SECOND, Server, resource};
use crate::{Row, Target, common};

const SIZE: usize = 16;
const HOLD: Duration = Duration::from_millis(10);
const RUN: Duration = Duration::from_secs(5);

/// What a pool without shedding can do about overload. It refuses a burst too.
const HASTY: &str = "deadpool with a 20 ms timeout";
const NAMES: [&str; 5] = ["tollgate", "without shedding", "deadpool", "bb8", HASTY];

/// Leases a second, with every connection always in use. Timers run late, so it is measured.
async fn capacity(pool: &Pool) -> f64 {
    let began = Instant::now();
    let caller = |pool: Pool| async move {
        let mut count = 0.0;
        while began.elapsed() < SECOND {
            let _connection = pool.take().await;
            sleep(HOLD).await;
            count += 1.0;
        }
        count
    };
    let counts = (0..SIZE)
        .map(|_| caller(pool.clone()))
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    counts.iter().sum::<f64>() / began.elapsed().as_secs_f64()
}

/// The share of the capacity that was served during the run, and the p99 wait in ms of all who
/// got a connection, then or later.
async fn overload(pool: Pool) -> (f64, f64) {
    let capacity = capacity(&pool).await;
    let (began, mut callers) = (Instant::now(), JoinSet::new());
    while began.elapsed() < RUN {
        while (callers.len() as f64) < 2.0 * capacity * began.elapsed().as_secs_f64() {
            let (pool, arrived) = (pool.clone(), began.elapsed());
            callers.spawn(async move {
                let _connection = pool.take().await?;
                let served = began.elapsed();
                sleep(HOLD).await;
                Some((served - arrived, served < RUN))
            });
        }
        sleep(MS).await;
    }
    let mut admitted: Vec<_> = callers.join_all().await.into_iter().flatten().collect();
    admitted.sort();
    let in_time = admitted.iter().filter(|(_, in_time)| *in_time).count() as f64;
    let p99 = admitted[admitted.len() * 99 / 100].0;
    (
        in_time / (capacity * RUN.as_secs_f64()),
        p99.div_duration_f64(MS),
    )
}

pub fn shedding() -> Vec<Row> {
    let results = NAMES.map(|name| {
        let figures = common::runtime().block_on(async {
            let server = Server::new(Duration::ZERO);
            overload(match name {
                "tollgate" => {
                    Pool::tollgate(&server, resource().max(SIZE).shed_after(20 * MS)).await
                }
                HASTY => Pool::new("deadpool", &server, SIZE, 20 * MS).await,
                _ => Pool::open(name, &server, 0, SIZE).await,
            })
            .await
        });
        (name, figures)
    });
    let served = results.map(|(name, (served, _))| (name, served));
    let p99 = results.map(|(name, (_, p99))| (name, p99));
    vec![
        Row {
            figure: "share of capacity served",
            values: served.into(),
            target: Target::AtLeast(0.95),
        },
        Row {
            figure: "p99 wait of the admitted, ms",
            values: p99.into(),
            target: Target::None,
        },
        Row::ours(
            "that p99 ÷ the one without shedding",
            p99[0].1 / p99[1].1,
            Target::AtMost(0.1),
        ),
    ]
}
