//! The cost of taking and returning a connection, beside deadpool, bb8, mobc, asyncband and
//! HikariCP. `docs/internals/benchmarks.md` has the method and the results.

#[path = "../common/mod.rs"]
mod common;
mod hikari;
#[path = "../common/pools.rs"]
mod pools;
mod scenario;
mod ways;

use common::{Options, Spread};
use hikari::Hikari;
use pools::{Asyncband, Contender, Noop};
use scenario::{ONE, SCENARIOS, SIXTEEN, Sample, Scenario, THOUSAND};
use serde_json::json;

struct Entry {
    name: &'static str,
    plain: fn(Scenario) -> Sample,
    timed: fn(Scenario) -> Sample,
}

const fn entry<P: Contender>() -> Entry {
    Entry {
        name: P::NAME,
        plain: Scenario::measure::<P, false>,
        timed: Scenario::measure::<P, true>,
    }
}

/// Tollgate first.
const POOLS: [Entry; 5] = [
    entry::<tollgate::Pool<Noop>>(),
    entry::<deadpool::managed::Pool<Noop>>(),
    entry::<bb8::Pool<Noop>>(),
    entry::<mobc::Pool<Noop>>(),
    entry::<Asyncband>(),
];

const WAYS: [Entry; 4] = [
    entry::<tollgate::Pool<Noop>>(),
    entry::<ways::ByName>(),
    entry::<ways::Get>(),
    entry::<ways::Sent>(),
];

/// Prints rows of Markdown, or a line of JSON for each cell.
struct Table<'a> {
    options: &'a Options,
    unit: &'static str,
    names: Vec<&'a str>,
}

impl Table<'_> {
    fn head(self, more: &[&str]) -> Self {
        if !self.options.json {
            let (rounds, names) = (self.options.rounds, [&self.names[..], more].concat());
            println!("\n{}: median (middle half) of {rounds} rounds\n", self.unit);
            println!(
                "| scenario | {} |\n|{}",
                names.join(" | "),
                " --- |".repeat(names.len() + 1)
            );
        }
        self
    }

    fn row(&self, scenario: &str, samples: &[Vec<f64>], more: &str) {
        let spreads = samples.iter().cloned().map(Spread::of);
        if self.options.json {
            for (pool, Spread { median, .. }) in self.names.iter().zip(spreads) {
                println!(
                    "{}",
                    json!({"scenario": scenario, "pool": pool, self.unit: median})
                );
            }
            return;
        }
        let mut cells = Vec::from_iter(spreads.map(|spread| spread.to_string()));
        cells.resize(self.names.len(), String::new());
        println!("| `{scenario}` | {} |{more}", cells.join(" | "));
    }
}

/// How Tollgate stands to the Rust peer with the lowest median.
fn verdict(samples: &[Vec<f64>], target: f64) -> String {
    let median = |peer: &&Vec<f64>| Spread::of(peer.iter().copied()).median;
    let peers = samples[1..POOLS.len()].iter();
    let best = peers
        .min_by(|a, b| median(a).total_cmp(&median(b)))
        .unwrap();
    let ratio = Spread::of_ratios(best, &samples[0]);
    let word = if ratio.median >= target {
        "met"
    } else {
        "missed"
    };
    format!(" {ratio:.2} | {target}, {word} |")
}

fn cycles(options: &Options) {
    let mut hikari = Hikari::start()
        .inspect_err(|error| {
            eprintln!("without HikariCP ({error}); try `scripts/install javac hikaricp`")
        })
        .ok();
    let version = hikari.as_ref().map(|hikari| hikari.name.clone());
    let names = POOLS.iter().map(|pool| pool.name).chain(version.as_deref());
    let table = Table {
        options,
        unit: "ns_per_cycle",
        names: names.collect(),
    };
    let table = table.head(&["times the fastest Rust peer", "target"]);
    for scenario in SCENARIOS.into_iter().filter(|one| options.wants(one.name)) {
        let mut jvm = hikari
            .as_mut()
            .and_then(|jvm| jvm.warm_up(scenario).then_some(jvm));
        let count = POOLS.len() + usize::from(jvm.is_some());
        let samples = common::interleave(options.rounds, count, |nth| match POOLS.get(nth) {
            Some(pool) => (pool.plain)(scenario).nanos,
            None => jvm.as_mut().unwrap().measure(scenario),
        });
        table.row(scenario.name, &samples, &verdict(&samples, scenario.target));
    }
}

fn waits(options: &Options) {
    let table = Table {
        options,
        unit: "microseconds",
        names: POOLS.map(|pool| pool.name).into(),
    };
    let table = table.head(&["lowest peer ÷ tollgate", "target"]);
    let samples = common::interleave(options.rounds, POOLS.len(), |nth| {
        let mut waits = (POOLS[nth].timed)(THOUSAND).waits;
        waits.sort_unstable();
        [500, 999, 1000].map(|rank| waits[(waits.len() - 1) * rank / 1000].as_secs_f64() * 1e6)
    });
    for (nth, name) in ["p50", "p99.9", "longest"].into_iter().enumerate() {
        let samples = common::column(&samples, nth);
        let more = if nth == 1 {
            verdict(&samples, 1.0)
        } else {
            " | |".to_owned()
        };
        table.row(name, &samples, &more);
    }
}

fn other_ways(options: &Options) {
    let table = Table {
        options,
        unit: "ns_per_cycle",
        names: WAYS.map(|way| way.name).into(),
    };
    let table = table.head(&[]);
    for scenario in [ONE, SIXTEEN] {
        let measure = |nth: usize| (WAYS[nth].plain)(scenario).nanos;
        table.row(
            scenario.name,
            &common::interleave(options.rounds, WAYS.len(), measure),
            "",
        );
    }
}

fn main() {
    let scenarios = SCENARIOS.map(|scenario| scenario.name);
    let options = Options::parse(&[&scenarios[..], &["waits", "ways"]].concat(), 17);
    common::record_metrics();
    if scenarios.iter().any(|name| options.wants(name)) {
        cycles(&options);
    }
    if options.wants("waits") {
        waits(&options);
    }
    if options.wants("ways") {
        other_ways(&options);
    }
}
