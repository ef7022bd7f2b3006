//! The report for a terminal, within 80 columns unless a name is long.

use std::io::{self, Write};

use super::figures::count;
use super::tables::{self, Table};
use super::{DEBUG_BUILD, Report};
use crate::shell::printable;

const COLUMNS: usize = 80;
const MOST_RESOURCES: usize = 25;
const GAP: &str = "  ";

/// The bounds on a full bar, in characters.
const SHORTEST_BAR: usize = 6;
const LONGEST_BAR: usize = 22;

/// A bar's last character, by how many eighths of it are filled.
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub(in crate::load) fn write(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    writeln!(out, "{}", report.heading)?;
    if let Some(fault) = report.fault() {
        writeln!(out, "{fault}")?;
    }
    if report.is_sweep() {
        table(out, &tables::sweep(report))?;
    } else {
        table(out, &tables::summary(report))?;
        if let Some(histogram) = tables::histogram(report.runs) {
            table(out, &histogram)?;
        }
    }
    for run in report.detailed() {
        let parts = Vec::from_iter(
            tables::parts(report, run)
                .into_iter()
                .chain(tables::resources(run, MOST_RESOURCES)),
        );
        if report.runs.len() > 1 && !parts.is_empty() {
            writeln!(out, "\nIn the {} run", run.mode.title())?;
        }
        parts.iter().try_for_each(|part| table(out, part))?;
        if let more @ 1.. = run.pools.each.len().saturating_sub(MOST_RESOURCES) {
            let more = count(more as u64);
            writeln!(out, "and {more} more, which --json and --html list")?;
        }
    }
    errors(out, report)?;
    if let Some(conclusion) = report.conclusion() {
        writeln!(out, "\n{conclusion}")?;
    }
    if cfg!(debug_assertions) {
        writeln!(out, "\n{DEBUG_BUILD}")?;
    }
    Ok(())
}

fn table(out: &mut impl Write, table: &Table) -> io::Result<()> {
    // Each column's width, and whether bars follow it.
    let columns = (table.head.iter().enumerate()).map(|(nth, head)| {
        let texts = table.rows.iter().map(|row| &row[nth].text).chain([head]);
        let width = texts.map(|text| text.chars().count()).max();
        (width.unwrap_or(0), table.has_bars(nth))
    });
    let columns: Vec<_> = columns.collect();
    let taken: usize = (columns.iter())
        .map(|(width, bars)| width + GAP.len() + usize::from(*bars))
        .sum();
    let with_bars = columns.iter().filter(|(_, bars)| *bars).count().max(1);
    let full = (COLUMNS.saturating_sub(taken) / with_bars).clamp(SHORTEST_BAR, LONGEST_BAR);

    let line = |cells: Vec<(&String, Option<f64>)>| {
        let cells = (cells.iter().zip(&columns).enumerate()).map(|(nth, (cell, column))| {
            let ((text, filled), (width, bars)) = (*cell, *column);
            match bars {
                _ if nth == 0 => format!("{text:width$}"),
                true => format!("{text:>width$} {:full$}", bar(filled.unwrap_or(0.0), full)),
                false => format!("{text:>width$}"),
            }
        });
        Vec::from_iter(cells).join(GAP).trim_end().to_owned()
    };
    let head = line(table.head.iter().map(|text| (text, None)).collect());
    writeln!(out, "\n{head}")?;
    for row in &table.rows {
        let row = line(row.iter().map(|cell| (&cell.text, cell.bar)).collect());
        writeln!(out, "{row}")?;
    }
    Ok(())
}

fn bar(filled: f64, full: usize) -> String {
    let eighths = (filled * (full * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

fn errors(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    for run in report.runs.iter().filter(|run| run.ended().errors > 0) {
        writeln!(out, "\nErrors in the {} run", run.mode.title())?;
        for (kind, errors) in &run.measured.totals.errors_by_kind {
            writeln!(out, "  {kind}: {}, such as", count(errors.count))?;
            for line in errors.example.lines() {
                writeln!(out, "    {}", printable(line))?;
            }
        }
    }
    Ok(())
}
