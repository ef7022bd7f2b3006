//! The same `query_as` on Tollgate's pool and on sqlx's, both with their defaults.

use std::hint::black_box;
use std::time::Duration;

use tollgate_test_support::postgres::url_at;

use crate::common::{self, Options, Spread};
use crate::{LEAD_IN, SAMPLE, Way, Work, delay, run};

#[derive(Clone)]
enum Pool {
    Tollgate(tollgate::sqlx::PgPool),
    Sqlx(sqlx::PgPool),
}

impl Way for Pool {
    const NAMES: &[&str] = &["Tollgate's pool", "sqlx's"];

    async fn all(url: &str, _: Work) -> Vec<Self> {
        let ours = tollgate::sqlx::PgPool::connect(url).await.unwrap();
        vec![
            Self::Tollgate(ours),
            Self::Sqlx(sqlx::PgPool::connect(url).await.unwrap()),
        ]
    }

    async fn ask(&self) -> bool {
        let query = sqlx::query_as("select id, name from item where id = $1")
            .bind(fastrand::i32(0..10_000));
        let item: sqlx::Result<(i32, String)> = match self {
            Self::Tollgate(pool) => query.fetch_one(pool).await,
            Self::Sqlx(pool) => query.fetch_one(pool).await,
        };
        black_box(item.unwrap());
        true
    }
}

pub fn compare(options: &Options, port: u16) {
    if !options.json {
        println!(
            "\n| `query_as`, a second | {} | lead |\n|{}",
            Pool::NAMES.join(" | "),
            " --- |".repeat(4)
        );
    }
    for (callers, millis) in [(1, 1), (100, 1), (1, 0), (100, 0)] {
        let url = url_at(match millis {
            0 => port,
            _ => delay::relay(port, Duration::from_millis(millis)),
        });
        let runtime = common::runtime();
        let pools = runtime.block_on(Pool::all(&url, Work::Lookups));
        let samples = common::interleave(options.rounds, pools.len(), |nth| {
            runtime.block_on(run(&pools[nth], callers, LEAD_IN));
            runtime.block_on(run(&pools[nth], callers, SAMPLE))
        });
        runtime.block_on(async { drop(pools) });
        let (case, rates) = (
            format!("{callers} at once, {millis} ms"),
            common::column(&samples, 0),
        );
        let [ours, theirs] = [0, 1].map(|nth| Spread::of(rates[nth].clone()).median);
        match options.json {
            true => println!(
                r#"{{"case": "query_as, {case}", "ours": {ours:.0}, "sqlx": {theirs:.0}}}"#
            ),
            false => println!(
                "| {case} | {ours:.0} | {theirs:.0} | {:.2} |",
                Spread::of_ratios(&rates[0], &rates[1])
            ),
        }
    }
}
