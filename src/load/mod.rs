//! `tollgate load`: load-tests connection reuse.
//!
//! [`runner`] takes a [`target`] through one run. In it, [`drive`] makes the requests of [`work`]
//! at the times of [`pace`] to the resources of [`spread`], perhaps under a [`fault`], and
//! [`measure`] counts them. [`sweep`], [`gates`] and [`report`] only read the resulting [`run`].

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod args;
mod arguments;
mod connection_count;
mod drive;
mod fault;
mod gates;
mod measure;
mod pace;
mod progress;
mod report;
mod run;
mod runner;
mod spread;
mod started;
mod sweep;
mod target;
mod timeline;
mod work;

use std::collections::VecDeque;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

pub use self::args::Args;
use self::drive::{Length, Load};
use self::report::{Report, html, json, text};
use self::run::{Mode, Run};
use self::runner::Runner;
use self::sweep::Advice;
use self::target::Target;
use self::work::Work;
use crate::shell::{Failure, Settings, note, unless_closed};

const USUAL_TIME: Duration = Duration::from_secs(10);
/// For the bare command and a sweep, which make several runs.
const SHORT_TIME: Duration = Duration::from_secs(3);

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let target = Target::new(&args, settings).await?;
    let load = load(&args, &target)?;
    let work = Arc::new(Work::new(&args, target.names.len())?);
    if !args.consume {
        target.refuse_consuming(&work).await?;
    }
    let page = args.html.as_deref().map(html::File::reserve).transpose()?;
    let runner = Runner::new(work.clone(), load, args.warmup);
    if let Some(address) = &args.metrics {
        let server = crate::prometheus::serve(address).await?;
        note(format_args!("metrics: http://{}/metrics", server.address()));
    }

    // If a later run cannot start, those before it are still worth their report.
    let (mut runs, mut later) = (Vec::new(), Ok(()));
    let mut modes = modes(&args, &target);
    while let Some(mode) = modes.pop_front() {
        match runner.run(&target, mode).await {
            Ok(run) if args.compare && mode == Mode::Pooled && run.pools.shared() > 0 => {
                let mode = Mode::Shared;
                runs.push(Run { mode, ..run });
                modes.push_front(Mode::Exclusive);
            }
            Ok(run) => runs.push(run),
            Err(failure) if runs.is_empty() => return Err(failure),
            Err(failure) => later = Err(failure),
        }
        if later.is_err() || runner.is_interrupted() {
            break;
        }
    }

    let advice = Advice::from_runs(&runs, args.concurrency.min(target.ceiling));
    let judged = &runs[advice.map_or(0, |advice| advice.recommended)];
    let report = Report {
        heading: report::heading(&args, &work, &target, judged),
        load,
        runs: &runs,
        advice,
        judged,
        misses: args.gates.missed_by(judged),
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
    let time = args
        .duration
        .unwrap_or(match target.is_temporary() || args.sweep.is_some() {
            true => SHORT_TIME,
            false => USUAL_TIME,
        });
    Ok(Load {
        callers: args.concurrency,
        rate: args.rate,
        length: args.requests.map_or(Length::Time(time), Length::Requests),
        skip: 0,
        fault: fault::Plan::new(&args.fault, time)?,
        plots: args.html.is_some(),
    })
}

/// Never empty.
fn modes(args: &Args, target: &Target) -> VecDeque<Mode> {
    let sizes = match &args.sweep {
        Some(Some(given)) => given.clone(),
        Some(None) => sweep::Sizes::usual(args.concurrency.min(target.ceiling)),
        None if args.compare || target.is_temporary() => {
            return [Mode::Pooled, Mode::Unpooled].into();
        }
        None => return [Mode::Pooled].into(),
    };
    sizes.iter().map(Mode::Sized).collect()
}
