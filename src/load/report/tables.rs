//! The report's tables, for a terminal and a page alike.

use std::cmp::Reverse;
use std::time::Duration;

use super::Report;
use super::figures::{amount, count, percent, round_time, time};
use crate::load::measure::Slice;
use crate::load::run::Run;
use crate::load::script::Mix;

/// The first cell of each row names it.
pub(super) struct Table {
    pub(super) head: Vec<String>,
    pub(super) rows: Vec<Vec<Cell>>,
}

pub(super) struct Cell {
    pub(super) text: String,
    /// The length of a bar beside it, from 0 to 1.
    pub(super) bar: Option<f64>,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, bar: None }
    }
}

impl Cell {
    fn with_bar(text: String, value: f64, largest: f64) -> Self {
        let bar = Some(if largest > 0.0 { value / largest } else { 0.0 });
        Self { text, bar }
    }
}

impl Table {
    fn new(head: &[&str], rows: impl Iterator<Item = Vec<Cell>>) -> Self {
        Self {
            head: head.iter().map(ToString::to_string).collect(),
            rows: rows.collect(),
        }
    }

    /// With a column for each run, and no rows yet.
    fn of_runs(corner: &str, runs: &[Run]) -> Self {
        let titles = runs.iter().map(|run| run.mode.title());
        Self {
            head: [corner.to_owned()].into_iter().chain(titles).collect(),
            rows: Vec::new(),
        }
    }

    fn push(&mut self, name: String, cells: impl Iterator<Item = Cell>) {
        self.rows
            .push([name.into()].into_iter().chain(cells).collect());
    }

    pub(super) fn has_bars(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].bar.is_some())
    }
}

fn latency(ended: &Slice, quantile: f64) -> String {
    ended.latency(quantile).map_or("-".into(), time)
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
}

/// The runs side by side.
pub(super) fn summary(report: &Report<'_>) -> Table {
    let runs = report.detailed();
    let mut table = Table::of_runs("", runs);
    let mut row = |name: &str, cell: &dyn Fn(&Run) -> String| {
        table.push(name.into(), runs.iter().map(|run| cell(run).into()));
    };
    row("requests", &|run| count(run.ended().requests()));
    row("errors", &|run| count(run.ended().errors));
    if runs.iter().any(|run| run.measured.not_started > 0) {
        row("never started", &|run| count(run.measured.not_started));
    }
    row("time", &|run| time(run.measured.time));
    row("successes a second", &|run| amount(run.per_second()));
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)] {
        row(&format!("latency {name}"), &|run| {
            latency(run.ended(), quantile)
        });
    }
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        row(&format!("waiting {name}"), &|run| {
            latency(&run.measured.totals.waits, quantile)
        });
    }
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        row(&format!("holding {name}"), &|run| {
            latency(&run.measured.totals.holds, quantile)
        });
    }
    if runs.iter().any(|run| run.pools.shared() > 0) {
        row("requests shared", &|run| count(run.pools.shared()));
    }
    row("connections opened", &|run| count(run.pools.opened()));
    row("peak connections", &|run| count(run.pools.peak() as u64));
    row("reuse ratio", &|run| percent(run.reuse_ratio(), 2));
    if report.load.fault.is_some() {
        row("time to recover", &|run| match &run.measured.impact {
            Some(impact) => impact.recovery.map_or("not recovered".into(), time),
            None => "-".into(),
        });
        row("connections leaked", &|run| {
            run.leaked.map_or("-".into(), |leaked| count(leaked as u64))
        });
    }
    table
}

/// The upper bound of a histogram's `nth` row: 1, 2, 5, 10, 20 µs and so on.
fn bound(nth: usize) -> Duration {
    Duration::from_micros([1, 2, 5][nth % 3] * 10_u64.pow(nth as u32 / 3))
}

/// The share of the run's successes in each row, up to the last that has any.
fn shares(run: &Run) -> Vec<f64> {
    let mut counts = Vec::new();
    for (latency, count) in run.ended().latencies() {
        while counts.is_empty() || latency > bound(counts.len() - 1) {
            counts.push(0);
        }
        let last = counts.len() - 1;
        counts[last] += count;
    }
    let all = run.ended().successes() as f64;
    counts.iter().map(|count| *count as f64 / all).collect()
}

/// `None` if nothing succeeded.
pub(super) fn histogram(runs: &[Run]) -> Option<Table> {
    let columns: Vec<_> = runs.iter().map(shares).collect();
    let firsts = (columns.iter()).filter_map(|shares| shares.iter().position(|share| *share > 0.0));
    let most = largest(columns.iter().flatten().copied());
    let mut table = Table::of_runs("latency up to", runs);
    for nth in firsts.min()?..columns.iter().map(Vec::len).max()? {
        let cells = columns.iter().map(|shares| match shares.get(nth) {
            None | Some(0.0) => String::new().into(),
            Some(..0.001) => String::from("<0.1%").into(),
            Some(share) => Cell::with_bar(percent(*share, 1), *share, most),
        });
        table.push(round_time(bound(nth)), cells);
    }
    Some(table)
}

/// `None` for a lone resource. Of more than `most_rows`, those with the most errors are shown, and
/// then those with the most requests.
pub(super) fn resources(run: &Run, most_rows: usize) -> Option<Table> {
    let most = largest(run.shares().map(|one| one.share));
    // Among a thousand, most shares are below a tenth of a percent.
    let decimals = run.pools.each.len().max(10).ilog10() as usize;
    let mut shares: Vec<_> = run.shares().collect();
    if shares.len() > most_rows {
        shares.sort_by_key(|one| Reverse((one.ended.errors, one.ended.requests())));
    }
    let rows = shares.iter().take(most_rows).map(|one| {
        vec![
            one.pool.name.clone().into(),
            Cell::with_bar(percent(one.share, decimals), one.share, most),
            count(one.ended.requests()).into(),
            count(one.ended.errors).into(),
            latency(one.ended, 0.99).into(),
            count(one.pool.opened).into(),
            count(one.pool.peak as u64).into(),
            percent(one.reuse_ratio, 1).into(),
        ]
    });
    let head = [
        "resource", "share", "requests", "errors", "p99", "opened", "peak", "reuse",
    ];
    (run.pools.each.len() > 1).then(|| Table::new(&head, rows))
}

/// The tables that divide a run's requests, other than by resource.
pub(super) fn parts(report: &Report<'_>, run: &Run) -> Vec<Table> {
    let (totals, time) = (&run.measured.totals, run.measured.time);
    let phases = run.measured.impact.iter().flat_map(|impact| &impact.phases);
    let stages = report.load.stages.within(time).zip(totals.stages.iter());
    let scripts = report.mix.into_iter().flat_map(Mix::script_names);
    let mut tables = vec![
        divided(
            "fault",
            phases.map(|phase| (phase.name.into(), &phase.ended, phase.time)),
        ),
        divided(
            "stage",
            stages.map(|((stage, time), ended)| (stage.title(), ended, time)),
        ),
        divided(
            "script",
            scripts
                .zip(totals.scripts.iter())
                .map(|(name, ended)| (name.into(), ended, time)),
        ),
    ];
    for (nth, name) in report
        .mix
        .into_iter()
        .flat_map(Mix::script_names)
        .enumerate()
    {
        let steps = report
            .mix
            .into_iter()
            .flat_map(|mix| &mix.timed)
            .zip(totals.steps.iter());
        let rows = steps
            .filter(|(step, _)| step.script == nth)
            .map(|(step, ended)| {
                let cells = [
                    format!("{:>3} {:.30}", step.line, step.title),
                    count(ended.requests()),
                    count(ended.errors),
                    latency(ended, 0.5),
                    latency(ended, 0.99),
                ];
                cells.map(Cell::from).into()
            });
        tables.push(Table::new(&[name, "runs", "errors", "p50", "p99"], rows));
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn divided<'a>(by: &str, parts: impl Iterator<Item = (String, &'a Slice, Duration)>) -> Table {
    let rows = parts.map(|(name, ended, time)| {
        let cells = [
            name,
            count(ended.requests()),
            count(ended.errors),
            amount(ended.per_second(time)),
            latency(ended, 0.5),
            latency(ended, 0.99),
            latency(ended, 1.0),
        ];
        cells.map(Cell::from).into()
    });
    Table::new(
        &[by, "requests", "errors", "successes/s", "p50", "p99", "max"],
        rows,
    )
}

pub(super) fn sweep(report: &Report<'_>) -> Table {
    let p99 = |run: &Run| run.ended().latency(0.99).unwrap_or_default().as_secs_f64();
    let fastest = largest(report.runs.iter().map(Run::steady_rate));
    let slowest = largest(report.runs.iter().map(p99));
    let rows = report.runs.iter().map(|run| {
        let is_chosen = report.advice.is_some() && run.mode == report.judged.mode;
        let mark = if is_chosen { " ◀" } else { "" };
        vec![
            format!("{}{mark}", run.pools.max()).into(),
            Cell::with_bar(amount(run.steady_rate()), run.steady_rate(), fastest),
            Cell::with_bar(latency(run.ended(), 0.99), p99(run), slowest),
            latency(&run.measured.totals.waits, 0.5).into(),
            latency(&run.measured.totals.holds, 0.5).into(),
            count(run.pools.peak() as u64).into(),
            count(run.ended().errors).into(),
        ]
    });
    Table::new(
        &[
            "size",
            "successes/s",
            "p99",
            "waiting",
            "holding",
            "peak",
            "errors",
        ],
        rows,
    )
}
