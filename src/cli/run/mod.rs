//! `tollgate run`.

mod preview;
mod progress;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use futures_util::future::select_all;

use self::progress::Progress;
use self::summary::Summary;
use super::signals::{Signal, Signals};
use super::{Failure, Settings, printable, target, usage};
use crate::flow::{Flow, Running};
use crate::{Broker, config::Config};

pub const EXAMPLES: &str = "\
Ctrl-C or SIGTERM finishes the batch, and a second one does not wait. Neither loses a record.
The exit status is 1 if a record failed or a flow was stopped by an error.

Examples:
  tollgate run
  tollgate run import --dry-run
  tollgate run import export --expect-data --json
  tollgate run import --replay";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The NAME of a [flows.NAME] in the settings [default: all of them]
    #[arg(value_name = "FLOW")]
    flows: Vec<String>,

    /// Show the first records of each flow, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Read each flow's `failed` in place of its source
    #[arg(long)]
    replay: bool,

    /// With --replay: also write the entries whose rows may hold newer data
    #[arg(long, requires = "replay")]
    overwrite: bool,

    /// Forget how far the flows have come, and read their sources from the start
    #[arg(long, requires = "flows", conflicts_with = "replay")]
    start_over: bool,

    /// Exit with 1 if nothing was read
    #[arg(long)]
    expect_data: bool,

    /// Print the counts as JSON
    #[arg(long, conflicts_with = "dry_run")]
    json: bool,

    /// The folder in which flows keep their checkpoints
    #[arg(long, value_name = "DIR", default_value = usage::DATA_FOLDER, value_parser = usage::file())]
    data: PathBuf,
}

/// A flow, once it has had its turn to start.
struct StartedFlow {
    flow: Flow,
    running: Option<Running>,
}

impl StartedFlow {
    fn is_over(&self) -> bool {
        (self.running.as_ref()).is_some_and(|one| one.status().state.is_over())
    }

    /// A flow that would find its source empty and end waits for one that may fill it.
    fn waits_for(&self, earlier: &Self) -> bool {
        self.flow.exits_if_empty()
            && earlier.flow.exits_if_empty()
            && earlier.flow.feeds(&self.flow)
            && !earlier.is_over()
    }
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let config = settings.read_to_stay()?;
    let flows = chosen(&args, settings, &config)?;
    let mut names: Vec<_> = flows.iter().flat_map(Flow::resources).collect();
    names.sort_unstable();
    names.dedup();
    let mut builder = config.base_builder();
    for name in names {
        builder = builder.resource(name, config.resource(name)?.settings(target::frugal()));
    }
    if args.dry_run {
        let show = async |broker: &Broker| preview::show(broker, &flows, args.expect_data).await;
        return target::with_broker(&config, builder, show).await;
    }
    let signals = Signals::new()?;
    let broker = builder.start().await.map_err(|e| config.locate(e))?;
    let summary = drive(&broker, flows, signals).await;
    target::close(&broker).await;
    summary?.report(&args)
}

fn chosen(args: &Args, settings: &Settings, config: &Config) -> Result<Vec<Flow>, Failure> {
    let mut flows = Flow::all(config)?;
    if flows.is_empty() {
        return Err(Failure::usage(match settings.file() {
            Some(file) => format!("nothing to run: {} has no [flows.NAME]", file.display()),
            None => "nothing to run: there is no tollgate.toml here; give --config FILE".to_owned(),
        }));
    }
    let position = |flow: &Flow| args.flows.iter().position(|name| name == flow.name());
    let known = Vec::from_iter(flows.iter().map(Flow::name));
    if let Some(name) = args.flows.iter().find(|one| !known.contains(&one.as_str())) {
        let name = if name.contains([':', '=']) {
            "so".to_owned()
        } else {
            format!("`{}`", printable(name))
        };
        let known = known.join(", ");
        return Err(Failure::usage(format!(
            "no flow is named {name}; the flows are {known}"
        )));
    }
    flows.retain(|flow| args.flows.is_empty() || position(flow).is_some());
    if args.replay && args.flows.is_empty() && flows.iter().any(Flow::keeps_failures) {
        flows.retain(Flow::keeps_failures);
    }
    flows.sort_by_key(position);
    let prepared = |flow: Flow| match args.replay {
        true if args.overwrite => flow.data(&args.data).replay().overwrite(),
        true => flow.data(&args.data).replay(),
        false if args.start_over => flow.data(&args.data).start_over(),
        false => flow.data(&args.data),
    };
    Ok(feeders_first(flows).map(prepared).collect())
}

/// In a circle, the order is the given one.
fn feeders_first(mut flows: Vec<Flow>) -> impl Iterator<Item = Flow> {
    std::iter::from_fn(move || {
        let is_fed = |flow: &Flow| flows.iter().any(|other| other != flow && other.feeds(flow));
        let next = flows.iter().position(|flow| !is_fed(flow)).unwrap_or(0);
        (!flows.is_empty()).then(|| flows.remove(next))
    })
}

/// Runs the flows to their ends.
async fn drive(
    broker: &Broker,
    flows: Vec<Flow>,
    mut signals: Signals,
) -> Result<Summary, Failure> {
    let started = |flow| StartedFlow {
        flow,
        running: None,
    };
    let mut all: Vec<_> = flows.into_iter().map(started).collect();
    let (began, mut is_stopping) = (Instant::now(), false);
    let mut progress = Progress::new(&all);
    let mut redraw = tokio::time::interval(progress::REDRAW);
    loop {
        for at in 0..all.len() {
            let is_held = all[..at].iter().any(|one| all[at].waits_for(one));
            if all[at].running.is_none() && !is_held && !is_stopping {
                all[at].running = Some(all[at].flow.clone().start(broker, ()));
            }
        }
        let live = all.iter().filter(|started| !started.is_over());
        let live: Vec<_> = live.filter_map(|started| started.running.clone()).collect();
        if live.is_empty() && (is_stopping || all.iter().all(StartedFlow::is_over)) {
            break;
        }
        if live.is_empty() {
            continue;
        }
        tokio::select! {
            _ = select_all(live.iter().map(|one| Box::pin(one.wait()))) => {}
            _ = redraw.tick() => progress.show(&all),
            // A hang-up too: the terminal has gone.
            Signal::Stop | Signal::Reload = signals.next() => {
                if std::mem::replace(&mut is_stopping, true) {
                    return Err(Failure::interrupted().and("the sources keep what is unfinished"));
                }
                progress.note("finishing the batch; once more does not wait");
                live.iter().for_each(Running::stop);
            }
        }
    }
    let ended = |one: StartedFlow| Some((one.flow.name().to_owned(), one.running?.status()));
    Ok(Summary {
        flows: all.into_iter().filter_map(ended).collect(),
        took: began.elapsed(),
        was_stopped: is_stopping,
    })
}
