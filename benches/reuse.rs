//! What reuse gains for each resource type, by `tollgate load --compare`. `docs/internals/benchmarks.md` has
//! the method and the results.

mod common;

use std::process::Command;

use common::{Options, Spread};
use serde_json::{Value, json};
use tollgate_test_support::Gallery;

const LOAD: &str = "--duration 1s --warmup 200ms --concurrency 4 --max 4 --compare --json";

/// Pings a second, pooled and unpooled.
fn compare(url: &str) -> [f64; 2] {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
    let output = command
        .args(["load", url])
        .args(LOAD.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    [0, 1].map(|run| {
        assert_eq!(report["runs"][run]["errors"], 0, "{report}");
        report["runs"][run]["per_second"].as_f64().unwrap()
    })
}

fn main() {
    let gallery = Gallery::start();
    let options = Options::parse(&gallery.urls().map(|(name, _)| name), 5);
    if !options.json {
        println!(
            "Pings a second: median (middle half) of {} rounds\n",
            options.rounds
        );
        println!("| type | pooled | unpooled | pooled ÷ unpooled |");
        println!("|{}", " --- |".repeat(4));
    }
    for (name, url) in gallery
        .urls()
        .into_iter()
        .filter(|(name, _)| options.wants(name))
    {
        let rounds = (0..options.rounds).map(|_| compare(&url).into());
        let (pooled, unpooled): (Vec<_>, Vec<_>) = rounds.unzip();
        let ratio = Spread::of_ratios(&pooled, &unpooled);
        let [pooled, unpooled] = [pooled, unpooled].map(|rounds| Spread::of(rounds).median);
        if options.json {
            let ratio = ratio.median;
            let row =
                json!({"scenario": name, "pooled": pooled, "unpooled": unpooled, "ratio": ratio});
            println!("{row}");
        } else {
            println!("| `{name}` | {pooled:.0} | {unpooled:.0} | {ratio:.1} |");
        }
    }
}
