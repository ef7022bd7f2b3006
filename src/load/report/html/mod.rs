//! The report as one page, which has no script and loads nothing.

mod axis;
mod file;
mod plot;

use std::time::{Duration, SystemTime};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::axis::Axis;
pub(in crate::load) use self::file::File;
use self::plot::{Band, Frame, Line};
use super::figures::count;
use super::tables::{self, Table};
use super::{DEBUG_BUILD, Report};
use crate::load::run::Run;
use crate::load::timeline::Point;
use crate::shell::printable;

const STYLE: &str = include_str!("report.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

fn page(report: &Report<'_>) -> Markup {
    let notes = report.notes();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Tollgate: " (report.heading) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (header(report))
                @if report.is_sweep() { (sweep(report)) }
                section.pair {
                    (table(&tables::summary(report)))
                    @if let Some(histogram) = tables::histogram(report.detailed()) {
                        (table(&histogram))
                    }
                }
                @for run in report.runs {
                    details open[report.detailed().iter().any(|one| one.mode == run.mode)] {
                        summary { h2 { "The " (run.mode.title()) " run" } }
                        (over_time(report, run))
                        @for part in tables::parts(report, run).iter().chain(&tables::resources(run, usize::MAX)) {
                            (table(part))
                        }
                        (errors(run))
                    }
                }
                @if !notes.is_empty() {
                    h2 { "Notes" }
                    ul { @for note in &notes { li { (lines(note)) } } }
                }
            }
        }
    }
}

fn header(report: &Report<'_>) -> Markup {
    html! {
        header {
            p.aside {
                "tollgate " (env!("CARGO_PKG_VERSION")) " load test, ended "
                (humantime::format_rfc3339_seconds(SystemTime::now())) "."
                @if cfg!(debug_assertions) { " " (DEBUG_BUILD) }
            }
            h1 { (report.heading) }
            @if let Some(fault) = report.fault() { p { (fault) "." } }
            @if let Some(conclusion) = report.conclusion() { p { (conclusion) } }
            @for miss in &report.misses { p.verdict.missed { "Gate missed: " (miss) "." } }
            @if report.misses.is_empty() { p.verdict { "Every gate was met." } }
        }
    }
}

fn sweep(report: &Report<'_>) -> Markup {
    let size = |run: &Run| run.pools.max() as f64;
    let line = |name, look, value: &dyn Fn(&Run) -> Option<f64>| {
        let points = report.runs.iter().map(|run| (size(run), value(run)));
        let points = points.collect();
        Line { name, look, points }
    };
    let chosen = report.advice.map(|_| Band {
        name: "recommended",
        from: size(report.judged),
        to: size(report.judged),
    });
    let frame = Frame {
        across: Axis::sizes(report.runs.iter().map(|run| run.pools.max())),
        bands: Vec::from_iter(chosen),
        dots: true,
    };
    html! {
        section.pair {
            (frame.counts("Throughput by pool size", &[
                line("successes a second", "first", &|run| Some(run.steady_rate())),
            ]))
            (frame.latencies("Latency by pool size", &[
                line("p50", "first", &|run| seconds(run.ended().latency(0.5))),
                line("p99", "second", &|run| seconds(run.ended().latency(0.99))),
            ]))
        }
        (table(&tables::sweep(report)))
    }
}

fn over_time(report: &Report<'_>, run: &Run) -> Markup {
    let timeline = &run.measured.timeline;
    let Some(last) = timeline.last() else {
        return html! { p { "It was stopped before anything was measured." } };
    };
    let line = |name, look, value: &dyn Fn(&Point) -> Option<f64>| {
        let points = (timeline.iter()).map(|point| (point.until.as_secs_f64(), value(point)));
        let points = points.collect();
        Line { name, look, points }
    };
    let mut bands = Vec::new();
    if let Some((plan, impact)) = report.load.fault.zip(run.measured.impact.as_ref()) {
        let (from, to) = (plan.from.as_secs_f64(), plan.until.as_secs_f64());
        bands.push(Band {
            name: "fault",
            from,
            to,
        });
        bands.extend(seconds(impact.recovery).map(|time| Band {
            name: "recovery",
            from: to,
            to: to + time,
        }));
    }
    let frame = Frame {
        across: Axis::clock(last.until.as_secs_f64()),
        bands,
        dots: false,
    };
    // Each has its own plot: requests that fail at once can outnumber the rest many times over.
    html! {
        div.pair {
            (frame.counts("Throughput", &[
                line("successes a second", "first", &|point| Some(point.successes_a_second)),
            ]))
            (frame.latencies("Latency", &[
                line("p50", "first", &|point| seconds(point.p50)),
                line("p99", "second", &|point| seconds(point.p99)),
            ]))
            (frame.counts("Connections", &[
                line("open", "first", &|point| Some(point.gauges.open as f64)),
                line("callers waiting", "second", &|point| Some(point.gauges.waiting as f64)),
            ]))
            (frame.counts("Errors", &[
                line("failures a second", "bad", &|point| Some(point.errors_a_second)),
            ]))
        }
    }
}

fn seconds(time: Option<Duration>) -> Option<f64> {
    time.as_ref().map(Duration::as_secs_f64)
}

fn table(table: &Table) -> Markup {
    let bars = Vec::from_iter((0..table.head.len()).map(|column| table.has_bars(column)));
    html! {
        div.table { table {
            thead { tr {
                @for (head, has_bars) in table.head.iter().zip(&bars) {
                    th scope="col" { (head) }
                    @if *has_bars { td {} }
                }
            } }
            tbody {
                @for row in &table.rows { tr {
                    th scope="row" { (row[0].text) }
                    @for (cell, has_bars) in row.iter().zip(&bars).skip(1) {
                        td { (cell.text) }
                        @if *has_bars {
                            @let width = format!("width: {:.1}%", cell.bar.unwrap_or(0.0) * 100.0);
                            td.bar { div style=(width) {} }
                        }
                    }
                } }
            }
        } }
    }
}

fn errors(run: &Run) -> Markup {
    html! {
        @for (kind, errors) in &run.measured.totals.errors_by_kind {
            h3 { (count(errors.count)) " failed as " code { (kind) } ", such as" }
            pre { (lines(&errors.example)) }
        }
    }
}

/// Text that may quote data, without the characters that would reorder or hide some of it.
fn lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}
