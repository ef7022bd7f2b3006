//! `tollgate load`: load-tests connection reuse.
//!
//! [`runner`] takes a [`target`] through one run. In it, [`drive`] makes the requests of [`work`]
//! at the times of [`pace`], and [`measure`] counts them. The other modules only read the result.

mod args;
mod arguments;
mod drive;
mod figures;
mod gates;
mod json;
mod measure;
mod notes;
mod pace;
mod progress;
mod report;
mod runner;
mod target;
mod work;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

pub use self::args::Args;
use self::drive::{Length, Load};
use self::figures::counted;
use self::measure::Run;
use self::runner::Runner;
use self::target::{Mode, Target};
use self::work::Work;
use crate::cli::{Failure, Settings, note, unless_closed};

const USUAL_TIME: Duration = Duration::from_secs(10);
/// The bare command is a first look, and makes two runs.
const BARE_TIME: Duration = Duration::from_secs(3);

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let is_bare = args.target.is_none();
    let load = Load {
        callers: args.concurrency,
        rate: args.rate,
        skip: 0,
        length: match (args.requests, args.duration) {
            (Some(total), _) => Length::Requests(total),
            (None, Some(time)) => Length::Time(time),
            (None, None) if is_bare => Length::Time(BARE_TIME),
            (None, None) => Length::Time(USUAL_TIME),
        },
    };
    let work = Arc::new(Work::new(&args)?);
    let target = Target::new(&args, settings)?;
    let runner = Runner::new(work.clone(), load, args.warmup);
    if let Some(address) = &args.metrics {
        let server = tollgate::prometheus::serve(address).await?;
        note(format_args!("metrics: http://{}/metrics", server.address()));
    }

    let mut runs = vec![runner.run(&target, Mode::Pooled).await?];
    // If the second run cannot start, the first is still worth its report.
    let mut second = Ok(());
    if (args.compare || is_bare) && !runner.is_interrupted() {
        second = (runner.run(&target, Mode::Unpooled).await).map(|run| runs.push(run));
    }

    let misses = args.gates.missed_by(&runs[0]);
    let mut out = io::stdout().lock();
    let written = match args.json {
        true => json::write(&mut out, &runs, &misses),
        false => report::write(
            &mut out,
            &heading(&args, &work, &target, &runs[0]),
            load,
            &runs,
        ),
    };
    for run in &runs {
        for line in notes::about(run, load) {
            note(format_args!("{} run: {line}", run.mode()));
        }
    }
    for miss in &misses {
        note(format_args!("gate missed: {miss}"));
    }
    second?;
    // A reader who has seen enough, such as `head`, changes no verdict.
    written.or_else(unless_closed)?;
    Ok(match misses.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn heading(args: &Args, work: &Work, target: &Target, run: &Run) -> String {
    let rate = args.rate.map(|rate| format!(", {rate} a second"));
    let hold = args.hold.map(|time| format!(", each held for {time:?}"));
    format!(
        "{} on {}: {}{}, at most {}{}",
        work.noun(),
        target.describe(run.type_name),
        counted(args.concurrency as u64, "caller"),
        rate.unwrap_or_default(),
        counted(run.pool.max as u64, "connection"),
        hold.unwrap_or_default(),
    )
}
