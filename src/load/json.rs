//! The report for scripts.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::measure::{Errors, Run};

#[derive(Serialize)]
struct Report<'a> {
    runs: Vec<Figures<'a>>,
    gates_missed: &'a [String],
}

#[derive(Serialize)]
struct Figures<'a> {
    mode: &'static str,
    requests: u64,
    errors: u64,
    per_second: f64,
    latency_ms: Latency,
    connections_opened: u64,
    peak_connections: usize,
    reuse_ratio: f64,
    seconds: f64,
    connect_errors: u64,
    not_started: u64,
    interrupted: bool,
    errors_by_kind: &'a BTreeMap<&'static str, Errors>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

pub(super) fn write(out: &mut impl Write, runs: &[Run], gates_missed: &[String]) -> io::Result<()> {
    let runs = runs.iter().map(figures).collect();
    serde_json::to_writer(&mut *out, &Report { runs, gates_missed })?;
    writeln!(out)
}

fn figures(run: &Run) -> Figures<'_> {
    let tally = run.tally();
    let millis = |time: Duration| time.as_nanos() as f64 / 1e6;
    Figures {
        mode: run.mode(),
        requests: tally.requests(),
        errors: tally.errors(),
        per_second: run.per_second(),
        latency_ms: Latency {
            p50: millis(tally.latency(0.5)),
            p99: millis(tally.latency(0.99)),
            p999: millis(tally.latency(0.999)),
            max: millis(tally.slowest),
        },
        connections_opened: run.pool.opened,
        peak_connections: run.pool.peak,
        reuse_ratio: run.reuse_ratio(),
        seconds: run.measured.time.as_secs_f64(),
        connect_errors: run.pool.connect_errors,
        not_started: run.measured.not_started,
        interrupted: run.interrupted,
        errors_by_kind: &tally.errors_by_kind,
    }
}
