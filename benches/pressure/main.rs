//! Pools under a spike, a shared limit, overload, an outage and a live change, with other pools
//! beside Tollgate where they can do the job. `docs/internals/benchmarks.md` has the method and the results.

#[path = "../common/mod.rs"]
mod common;

mod budget;
mod growth;
mod many;
mod outage;
mod overload;
mod server;

use std::alloc::System;
use std::process::ExitCode;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use common::Options;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// One figure of a scenario, for each pool that has it. Tollgate's comes first.
struct Row {
    figure: &'static str,
    values: Vec<(&'static str, f64)>,
    target: Target,
}

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

impl Row {
    /// A figure that no other pool has.
    fn ours(figure: &'static str, value: f64, target: Target) -> Self {
        let values = vec![("tollgate", value)];
        Self {
            figure,
            values,
            target,
        }
    }

    /// `None` without a target.
    fn is_met(&self) -> Option<bool> {
        match (self.target, self.values[0].1) {
            (Target::AtMost(bound), ours) => Some(ours <= bound),
            (Target::AtLeast(bound), ours) => Some(ours >= bound),
            (Target::None, _) => None,
        }
    }

    fn verdict(&self) -> String {
        let met = if self.is_met() == Some(true) {
            "met"
        } else {
            "missed"
        };
        match self.target {
            Target::AtMost(bound) => format!("at most {bound}, {met}"),
            Target::AtLeast(bound) => format!("at least {bound}, {met}"),
            Target::None => String::new(),
        }
    }
}

/// A number to three digits, or all of its whole ones.
fn short(value: f64) -> String {
    let digits = (2.0 - value.abs().max(0.1).log10().floor()).max(0.0) as usize;
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { digits })
}

type Scenario = fn() -> Vec<Row>;

const SCENARIOS: [(&str, Scenario); 9] = [
    ("spike", growth::spike),
    ("ramp", growth::ramp),
    ("zipf", budget::zipf),
    ("zipf-crowded", budget::zipf_crowded),
    ("fairness", budget::fairness),
    ("shedding", overload::shedding),
    ("restart", outage::restart),
    ("live-change", outage::live_change),
    ("many-pools", many::pools),
];

/// Fails if a target is missed.
fn main() -> ExitCode {
    let options = Options::parse(&SCENARIOS.map(|(name, _)| name), 3);
    common::record_metrics();
    if !options.json {
        println!("median of {} rounds\n", options.rounds);
        println!(
            "| scenario | figure | tollgate | target | others |\n|{}",
            " --- |".repeat(5)
        );
    }
    let mut missed = false;
    for (name, scenario) in SCENARIOS
        .into_iter()
        .filter(|(name, _)| options.wants(name))
    {
        let mut rounds: Vec<_> = (0..options.rounds).map(|_| scenario()).collect();
        for (index, mut row) in rounds.swap_remove(0).into_iter().enumerate() {
            for (pool, (_, value)) in row.values.iter_mut().enumerate() {
                let all = rounds
                    .iter()
                    .map(|rows| rows[index].values[pool].1)
                    .chain([*value]);
                // A limit or a count of failures is judged by its worst round.
                *value = match row.figure.starts_with("most") {
                    true => all.fold(0.0, f64::max),
                    false => common::Spread::of(all).median,
                };
            }
            let (figure, mut met) = (row.figure, row.is_met());
            missed |= met == Some(false);
            if options.json {
                for (pool, value) in row.values {
                    println!(
                        "{}",
                        serde_json::json!({"scenario": name, "figure": figure, "pool": pool, "value": value, "met": met.take()})
                    );
                }
                continue;
            }
            let others = row.values[1..]
                .iter()
                .map(|(pool, value)| format!("{pool} {}", short(*value)));
            let (ours, others) = (short(row.values[0].1), Vec::from_iter(others).join(", "));
            println!(
                "| `{name}` | {figure} | {ours} | {} | {others} |",
                row.verdict()
            );
        }
    }
    ExitCode::from(u8::from(missed))
}
