//! The report for people: the runs side by side, within 80 columns.

use std::io::{self, Write};
use std::time::Duration;

use super::drive::Load;
use super::figures::{amount, count, counted, percent, round_time, time};
use super::measure::Run;
use crate::cli::printable;

/// The width of a histogram's longest bar, in characters.
const BAR: usize = 22;

/// A bar's last character, by how many eighths of it are filled.
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(super) fn write(
    out: &mut impl Write,
    heading: &str,
    load: Load,
    runs: &[Run],
) -> io::Result<()> {
    writeln!(out, "{heading}\n")?;
    table(out, runs)?;
    histogram(out, runs)?;
    errors(out, runs)?;
    if let [pooled, unpooled] = runs {
        comparison(out, load, pooled, unpooled)?;
    }
    if cfg!(debug_assertions) {
        writeln!(
            out,
            "\nThis is a debug build. Measure with a release build."
        )?;
    }
    Ok(())
}

fn table(out: &mut impl Write, runs: &[Run]) -> io::Result<()> {
    let mut row = |name: &str, cell: &dyn Fn(&Run) -> String| {
        write!(out, "{name:18}")?;
        for run in runs {
            write!(out, " {:>13}", cell(run))?;
        }
        writeln!(out)
    };
    row("", &|run| run.mode().into())?;
    row("requests", &|run| count(run.tally().requests()))?;
    row("errors", &|run| count(run.tally().errors()))?;
    if runs.iter().any(|run| run.measured.not_started > 0) {
        row("never started", &|run| count(run.measured.not_started))?;
    }
    row("time", &|run| time(run.measured.time))?;
    row("successes a second", &|run| amount(run.per_second()))?;
    for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)] {
        let latency = |run: &Run| match run.tally().successes() {
            0 => "-".into(),
            _ => time(run.tally().latency(quantile)),
        };
        row(&format!("latency {name}"), &latency)?;
    }
    row("connections opened", &|run| count(run.pool.opened))?;
    row("peak connections", &|run| count(run.pool.peak as u64))?;
    row("reuse ratio", &|run| percent(run.reuse_ratio(), 2))
}

/// The upper bound of a histogram's `nth` row: 1, 2, 5, 10, 20 µs and so on.
fn bound(nth: usize) -> Duration {
    Duration::from_micros([1, 2, 5][nth % 3] * 10_u64.pow(nth as u32 / 3))
}

/// The share of the run's successes in each row, up to the last that has any.
fn shares(run: &Run) -> Vec<f64> {
    let mut counts = Vec::new();
    for (latency, count) in run.tally().latencies() {
        while counts.is_empty() || latency > bound(counts.len() - 1) {
            counts.push(0);
        }
        let last = counts.len() - 1;
        counts[last] += count;
    }
    let all = run.tally().successes() as f64;
    counts.iter().map(|count| *count as f64 / all).collect()
}

fn histogram(out: &mut impl Write, runs: &[Run]) -> io::Result<()> {
    let columns: Vec<_> = runs.iter().map(shares).collect();
    let firsts = (columns.iter()).filter_map(|shares| shares.iter().position(|share| *share > 0.0));
    let (Some(first), Some(end)) = (firsts.min(), columns.iter().map(Vec::len).max()) else {
        return Ok(());
    };
    let largest = columns.iter().flatten().copied().fold(0.0, f64::max);
    let mut row = |name: &str, cells: Vec<String>| {
        let cells = cells.iter().map(|cell| format!("  {cell:0$}", BAR + 7));
        let line = format!("{name:>13}{}", cells.collect::<String>());
        writeln!(out, "{}", line.trim_end())
    };
    row("", Vec::new())?;
    let modes = runs.iter().map(|run| run.mode().into());
    row("latency up to", modes.collect())?;
    for nth in first..end {
        let cells = columns.iter().map(|shares| match shares.get(nth) {
            None | Some(0.0) => String::new(),
            Some(..0.001) => " <0.1%".into(),
            Some(share) => format!("{:>6} {}", percent(*share, 1), bar(share / largest)),
        });
        row(&round_time(bound(nth)), cells.collect())?;
    }
    Ok(())
}

fn bar(filled: f64) -> String {
    let eighths = (filled * (BAR * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

fn errors(out: &mut impl Write, runs: &[Run]) -> io::Result<()> {
    for run in runs.iter().filter(|run| run.tally().errors() > 0) {
        writeln!(out, "\nErrors in the {} run", run.mode())?;
        for (kind, errors) in &run.tally().errors_by_kind {
            writeln!(out, "  {kind}: {}, such as", count(errors.count))?;
            for line in errors.example.lines() {
                writeln!(out, "    {}", printable(line))?;
            }
        }
    }
    Ok(())
}

fn comparison(out: &mut impl Write, load: Load, pooled: &Run, unpooled: &Run) -> io::Result<()> {
    if pooled.tally().successes() == 0 || unpooled.tally().successes() == 0 {
        return Ok(());
    }
    let median = |run: &Run| time(run.tally().latency(0.5));
    let gain = match load.rate {
        // At a set rate, equal throughputs would say nothing.
        Some(_) => format!(
            "a median latency of {} instead of {}",
            median(pooled),
            median(unpooled)
        ),
        None => format!(
            "{}× the throughput",
            amount(pooled.per_second() / unpooled.per_second())
        ),
    };
    writeln!(
        out,
        "\nPooling gave {gain},\nand opened {} instead of {}.",
        counted(pooled.pool.opened, "connection"),
        count(unpooled.pool.opened),
    )
}
