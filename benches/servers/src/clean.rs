//! What clean connections cost on PostgreSQL, beside pools that clean and pools that do not.

use std::time::Duration;

use tollgate::Reset;
use tollgate_test_support::postgres::url_at;

use crate::common::{self, Options, Spread};
use crate::database::{Database, LOOKUP};
use crate::{SAMPLE, delay, run};

/// A view is no proof, so Tollgate resets after every run of this.
const THROUGH_A_VIEW: &str = "select name from item_view where id = $1";

const CALLERS: usize = 16;
const NAMES: [&str; 5] = [
    "lease",
    "lease, `always`",
    "deadpool, `Clean`",
    "deadpool",
    "bb8",
];

pub fn compare(options: &Options, port: u16) {
    if !options.json {
        println!(
            "\n| a second | {} | lease ÷ `Clean` | lease ÷ the better uncleaned |",
            NAMES.join(" | ")
        );
        println!("|{}", " --- |".repeat(NAMES.len() + 3));
    }
    let delayed = delay::relay(port, Duration::from_millis(1));
    for (work, query, port) in [
        ("a table, 1 ms", LOOKUP, delayed),
        ("a table, loopback", LOOKUP, port),
        ("a view, 1 ms", THROUGH_A_VIEW, delayed),
        ("a view, loopback", THROUGH_A_VIEW, port),
    ] {
        let (runtime, url) = (common::runtime(), url_at(port));
        let ways = runtime.block_on(async {
            [
                Database::lease(&url, query, Reset::Auto).await,
                Database::lease(&url, query, Reset::Always).await,
                Database::deadpool(&url, query, true),
                Database::deadpool(&url, query, false),
                Database::bb8(&url, query).await,
            ]
        });
        for way in &ways {
            runtime.block_on(run(way, CALLERS, 2 * SAMPLE));
        }
        let measure = |nth: usize| runtime.block_on(run(&ways[nth], CALLERS, SAMPLE))[0];
        let rates = common::interleave(options.rounds, ways.len(), measure);
        runtime.block_on(async { drop(ways) });
        let medians = rates.iter().map(|rates| Spread::of(rates.clone()).median);
        if options.json {
            for (pool, median) in NAMES.iter().zip(medians) {
                println!(r#"{{"work": "{work}", "pool": "{pool}", "a second": {median:.0}}}"#);
            }
            continue;
        }
        let lead = |peer: usize| Spread::of_ratios(&rates[0], &rates[peer]);
        let least = std::cmp::min_by(lead(3), lead(4), |a, b| a.median.total_cmp(&b.median));
        let cells = Vec::from_iter(medians.map(|median| format!("{median:.0}"))).join(" | ");
        println!("| {work} | {cells} | {:.2} | {least:.2} |", lead(2));
    }
}
