//! The report for scripts.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Report;
use crate::load::advice::Bottleneck;
use crate::load::drive::Load;
use crate::load::fault::Plan;
use crate::load::measure::{Errors, Slice};
use crate::load::pace::Rate;
use crate::load::run::{Mode, Run, Share};
use crate::load::script::Mix;
use crate::load::stage::Stage;
use crate::load::timeline::Noise;
use crate::load::work::Work;

#[derive(Serialize)]
struct Whole<'a> {
    runs: Vec<Figures<'a>>,
    gates_missed: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<Sweep>,
    load: &'a Shape,
}

/// What must be equal for two reports to be compared.
#[derive(Deserialize, PartialEq, Serialize)]
pub(in crate::load) struct Shape {
    /// Such as `Gets on postgres`.
    work: String,
    scripts: Vec<String>,
    concurrency: usize,
    rate: Option<f64>,
    stages: Vec<String>,
}

impl Shape {
    pub(in crate::load) fn of(load: &Load, work: &Work, type_name: &str) -> Self {
        let scripts = work.mix().into_iter().flat_map(Mix::script_names);
        Self {
            work: format!("{} on {type_name}", work.noun()),
            scripts: scripts
                .map(|name| name.rsplit(['/', '\\']).next().unwrap_or(name).into())
                .collect(),
            concurrency: load.callers,
            rate: match load.rate {
                Some(Rate::Steady(rate)) => Some(rate),
                _ => None,
            },
            stages: load.stages.0.iter().map(Stage::title).collect(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, --concurrency {}",
            self.work.to_lowercase(),
            self.concurrency
        )?;
        (self.scripts.iter()).try_for_each(|name| write!(f, " --script {name}"))?;
        (self.rate.iter()).try_for_each(|rate| write!(f, " --rate {rate}"))?;
        (self.stages.iter()).try_for_each(|stage| write!(f, " --stage {}", stage.escape_debug()))
    }
}

#[derive(Serialize)]
struct Sweep {
    recommended: Option<usize>,
    best: Option<usize>,
    interval: Option<[usize; 2]>,
    bottleneck: Option<&'static str>,
}

#[derive(Serialize)]
struct Figures<'a> {
    mode: &'static str,
    #[serde(flatten)]
    ended: Ended,
    waiting_ms: Latency,
    holding_ms: Latency,
    noise: Noise,
    rounds: Vec<f64>,
    scripts: Vec<Script<'a>>,
    stages: Vec<Part>,
    connections_opened: u64,
    peak_connections: usize,
    reuse_ratio: f64,
    requests_shared: u64,
    seconds: f64,
    connect_errors: u64,
    not_started: u64,
    interrupted: bool,
    errors_by_kind: &'a BTreeMap<&'static str, Errors>,
    max: usize,
    resources: Vec<Resource<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<Fault>,
}

#[derive(Serialize)]
struct Ended {
    requests: u64,
    errors: u64,
    per_second: f64,
    latency_ms: Latency,
}

#[derive(Serialize)]
struct Part {
    name: String,
    #[serde(flatten)]
    ended: Ended,
}

#[derive(Serialize)]
struct Script<'a> {
    name: &'a str,
    #[serde(flatten)]
    ended: Ended,
    statements: Vec<Statement<'a>>,
}

#[derive(Serialize)]
struct Statement<'a> {
    line: usize,
    name: &'a str,
    #[serde(flatten)]
    ended: Ended,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

#[derive(Serialize)]
struct Resource<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    type_name: &'static str,
    budget: Option<&'a str>,
    max: usize,
    share: f64,
    #[serde(flatten)]
    ended: Ended,
    connections_opened: u64,
    peak_connections: usize,
    reuse_ratio: f64,
    connect_errors: u64,
}

#[derive(Serialize)]
struct Fault {
    kind: &'static str,
    from_seconds: f64,
    until_seconds: f64,
    recovery_ms: Option<f64>,
    connections_leaked: Option<usize>,
    #[serde(flatten)]
    phases: BTreeMap<&'static str, Ended>,
}

pub(in crate::load) fn write(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    let size = |nth: usize| report.runs[nth].pools.max();
    let figures = |run| figures(report, run);
    // So that `pooled` and `unpooled` have their places, whether or not there is a third.
    let mut runs = Vec::from_iter(report.runs);
    runs.sort_by_key(|run| run.mode == Mode::Shared);
    let whole = Whole {
        runs: runs.into_iter().map(figures).collect(),
        gates_missed: &report.misses,
        sweep: report.is_sweep().then(|| Sweep {
            recommended: report.advice.map(|advice| size(advice.recommended)),
            best: report.advice.map(|advice| size(advice.best)),
            interval: (report.advice.and_then(|advice| advice.interval))
                .map(|(low, high)| [size(low), size(high)]),
            bottleneck: report.bottleneck.map(Bottleneck::name),
        }),
        load: report.shape,
    };
    serde_json::to_writer(&mut *out, &whole)?;
    writeln!(out)
}

fn figures<'a>(report: &Report<'a>, run: &'a Run) -> Figures<'a> {
    let (totals, time) = (&run.measured.totals, run.measured.time);
    let stages = report.load.stages.within(time).zip(totals.stages.iter());
    Figures {
        mode: run.mode.name(),
        ended: ended(run.ended(), time),
        waiting_ms: latency(&totals.waits),
        holding_ms: latency(&totals.holds),
        noise: run.measured.noise,
        rounds: run.measured.rounds.iter().map(|round| round.rate).collect(),
        scripts: report.mix.map_or(Vec::new(), |mix| scripts(mix, run)),
        stages: Vec::from_iter(stages.map(|((stage, time), slice)| Part {
            name: stage.title(),
            ended: ended(slice, time),
        })),
        connections_opened: run.pools.opened(),
        peak_connections: run.pools.peak(),
        reuse_ratio: run.reuse_ratio(),
        requests_shared: run.pools.shared(),
        seconds: time.as_secs_f64(),
        connect_errors: run.pools.connect_errors(),
        not_started: run.measured.not_started,
        interrupted: run.interrupted,
        errors_by_kind: &run.measured.totals.errors_by_kind,
        max: run.pools.max(),
        resources: run.shares().map(|one| resource(&one, time)).collect(),
        fault: report.load.fault.map(|plan| fault(run, plan)),
    }
}

fn scripts<'a>(mix: &'a Mix, run: &Run) -> Vec<Script<'a>> {
    let (totals, time) = (&run.measured.totals, run.measured.time);
    let scripts = mix.script_names().zip(totals.scripts.iter());
    let mut scripts = Vec::from_iter(scripts.map(|(name, slice)| Script {
        name,
        ended: ended(slice, time),
        statements: Vec::new(),
    }));
    for (step, slice) in mix.timed.iter().zip(totals.steps.iter()) {
        scripts[step.script].statements.push(Statement {
            line: step.line,
            name: &step.title,
            ended: ended(slice, time),
        });
    }
    scripts
}

fn resource<'a>(one: &Share<'a>, time: Duration) -> Resource<'a> {
    Resource {
        name: &one.pool.name,
        type_name: one.type_name,
        budget: one.pool.budget.as_deref(),
        max: one.pool.max,
        share: one.share,
        ended: ended(one.ended, time),
        connections_opened: one.pool.opened,
        peak_connections: one.pool.peak,
        reuse_ratio: one.reuse_ratio,
        connect_errors: one.pool.connect_errors,
    }
}

fn fault(run: &Run, plan: Plan) -> Fault {
    let impact = run.measured.impact.as_ref();
    let phases = impact.into_iter().flat_map(|impact| &impact.phases);
    Fault {
        kind: plan.kind.name(),
        from_seconds: plan.from.as_secs_f64(),
        until_seconds: plan.until.as_secs_f64(),
        recovery_ms: impact.and_then(|impact| impact.recovery).map(millis),
        connections_leaked: run.leaked,
        phases: (phases.map(|phase| (phase.name, ended(&phase.ended, phase.time)))).collect(),
    }
}

fn ended(slice: &Slice, time: Duration) -> Ended {
    Ended {
        requests: slice.requests(),
        errors: slice.errors,
        per_second: slice.per_second(time),
        latency_ms: latency(slice),
    }
}

fn latency(slice: &Slice) -> Latency {
    let at = |quantile| slice.latency(quantile).map_or(0.0, millis);
    Latency {
        p50: at(0.5),
        p99: at(0.99),
        p999: at(0.999),
        max: at(1.0),
    }
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
