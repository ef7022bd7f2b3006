//! `tollgate load`: load-tests connection reuse.
//!
//! [`runner`] takes a [`target`] through one run. In it, [`drive`] makes the requests of [`work`]
//! or its [`script`]s, at the times of [`pace`] and [`stage`], to the resources of [`spread`], perhaps
//! under a [`fault`], and [`measure`] counts them. [`advice`], [`gates`] and [`report`] only read the
//! resulting [`run`].

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod advice;
mod args;
mod arguments;
mod baseline;
mod connection_count;
mod drive;
mod fault;
mod files;
mod gates;
mod lock_waits;
mod measure;
mod pace;
mod progress;
mod report;
mod run;
mod runner;
mod script;
mod spread;
mod stage;
mod started;
mod sweep;
mod target;
mod timeline;
mod trend;
mod work;

use std::collections::VecDeque;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use self::advice::{Bottleneck, compared};
pub use self::args::Args;
use self::drive::{Length, Load};
use self::gates::Gates;
use self::pace::Rate;
use self::report::{Report, html, json, text};
use self::run::{Mode, Run};
use self::runner::Runner;
use self::stage::Stages;
use self::sweep::{Sizes, Sweep};
use self::target::Target;
use self::work::Work;
use crate::shell::{Failure, Settings, note, unless_closed};

const USUAL_CALLERS: usize = 64;
const USUAL_TIME: Duration = Duration::from_secs(10);
/// For the bare command and a sweep, which make several runs.
const SHORT_TIME: Duration = Duration::from_secs(3);

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let target = Target::new(&args, settings).await?;
    let load = load(&args, &target)?;
    let work = Arc::new(Work::new(&args, &target)?);
    let shape = json::Shape::of(&load, &work, target.type_name);
    let gates = Gates::new(&args.gates, &shape)?;
    if !args.consume {
        target.refuse_consuming(&work).await?;
    }
    let page = args.html.as_deref().map(html::File::reserve).transpose()?;
    let runner = Runner::new(work.clone(), load, args.warmup);
    if let Some(address) = &args.metrics {
        let server = crate::prometheus::serve(address).await?;
        note(format_args!("metrics: http://{}/metrics", server.address()));
    }

    let useful = load.callers.min(target.ceiling);
    let sweep = args.sweep.clone().map(|sizes| Sweep {
        sizes: sizes.unwrap_or_else(|| Sizes::usual(useful)),
        rounds: args.rounds.or(args.requests.map(|_| 1)),
        useful,
        has_rate: load.rate.is_some(),
        gates: &gates,
    });
    let mut runs = Vec::new();
    let later = match &sweep {
        Some(sweep) => sweep.run(&runner, &target, &mut runs).await,
        None => compare(&args, &runner, &target, &mut runs).await,
    };
    // If a later run cannot start, those before it are still worth their report.
    if runs.is_empty() {
        return later.map(|()| ExitCode::FAILURE);
    }

    let (advice, sizes) = (
        sweep.and_then(|sweep| sweep.advice(&runs)),
        compared(&runs, useful),
    );
    let fastest = (0..sizes.len())
        .rev()
        .max_by(|a, b| runs[*a].steady_rate().total_cmp(&runs[*b].steady_rate()));
    let chosen = advice.map(|advice| advice.recommended).or(fastest);
    let judged = &runs[chosen.unwrap_or(0)];
    let mut misses = gates.missed_by(judged);
    if misses.is_empty() && advice.is_none() && chosen.is_some() && !runner.is_interrupted() {
        misses.push("no size did the work".into());
    }
    let is_cut_short = judged.interrupted || (args.sweep.is_some() && runner.is_interrupted());
    if is_cut_short && gates.are_given() {
        misses.push("the run was cut short".into());
    }
    let report = Report {
        heading: report::heading(&args, load, &work, &target, judged),
        load,
        shape: &shape,
        mix: work.mix(),
        runs: &runs,
        advice,
        bottleneck: chosen
            .filter(|_| judged.ended().successes() > 0)
            .map(|chosen| match advice.and(load.rate) {
                Some(_) => Bottleneck::None,
                None => Bottleneck::after(sizes, chosen, load.callers, &gates),
            }),
        judged,
        misses,
    };
    let saved = page.map_or(Ok(()), |page| page.save(&report));
    let written = match args.json {
        true => json::write(&mut io::stdout().lock(), &report),
        false => text::write(&mut io::stdout().lock(), &report),
    };
    report.notes().into_iter().for_each(note);
    for miss in &report.misses {
        note(format_args!("gate missed: {miss}"));
    }
    later.and(saved)?;
    // A reader who has seen enough, such as `head`, changes no verdict.
    written.or_else(unless_closed)?;
    Ok(match report.misses.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn load(args: &Args, target: &Target) -> Result<Load, Failure> {
    let stages = Stages::new(&args.stage).map_err(Failure::usage)?;
    if stages.are_callers() && args.concurrency.is_some() {
        return Err(Failure::usage(
            "these stages give the callers, so leave out --concurrency",
        ));
    }
    let time = args.duration.unwrap_or(match () {
        () if !args.stage.is_empty() => stages.time(),
        () if target.is_temporary() || args.sweep.is_some() => SHORT_TIME,
        () => USUAL_TIME,
    });
    Ok(Load {
        callers: if stages.are_callers() {
            stages.peak() as usize
        } else {
            args.concurrency.unwrap_or(USUAL_CALLERS)
        },
        rate: (args.rate.map(Rate::Steady)).or(stages.are_rates().then_some(Rate::Staged(stages))),
        stages,
        length: args.requests.map_or(Length::Time(time), Length::Requests),
        skip: 0,
        fault: fault::Plan::new(&args.fault, time)?,
        plots: args.html.is_some(),
    })
}

/// Makes the run with the user's settings, and those that it is compared with.
async fn compare(
    args: &Args,
    runner: &Runner,
    target: &Target,
    runs: &mut Vec<Run>,
) -> Result<(), Failure> {
    let mut modes = VecDeque::from([Mode::Pooled]);
    modes.extend((args.compare || target.is_temporary()).then_some(Mode::Unpooled));
    while let Some(mode) = modes.pop_front() {
        let mut run = runner.run(target, mode).await?;
        if args.compare && mode == Mode::Pooled && run.pools.shared() > 0 {
            run.mode = Mode::Shared;
            modes.push_front(Mode::Exclusive);
        }
        runs.push(run);
        if runner.is_interrupted() {
            break;
        }
    }
    Ok(())
}
