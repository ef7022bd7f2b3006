//! `tollgate run`.

mod preview;
mod progress;
mod resources;
mod summary;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::select_all;

use self::progress::Progress;
use self::resources::Resources;
use self::summary::Summary;
use super::signals::Signals;
use super::{Failure, Settings, printable, target};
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

/// How often flows that poll look whether a stored resource has changed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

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

    /// Keep their places although a cursor's query or a destination has been changed
    #[arg(long, requires = "flows", conflicts_with_all = ["replay", "start_over"])]
    go_on: bool,

    /// Exit with 1 if nothing was read
    #[arg(long)]
    expect_data: bool,

    /// Print the counts as JSON
    #[arg(long, conflicts_with = "dry_run")]
    json: bool,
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
    let mut flows = chosen(&args, settings, &config)?;
    let mut resources = Resources::find(settings, &config, &flows)?;
    if args.dry_run {
        let show = async |broker: &Broker| preview::show(broker, &flows, args.expect_data).await;
        return target::with_broker(&config, resources.builder(settings, &config)?, show).await;
    }
    let (mut signals, mut summary) = (Signals::new()?, Summary::default());
    loop {
        let builder = resources.builder(settings, &config)?;
        let broker = builder.start().await.map_err(|e| config.locate(e))?;
        let have_moved = || resources.have_moved(settings, &config, &flows);
        let moved = drive(&broker, &flows, &mut signals, have_moved, &mut summary).await;
        target::close(&broker).await;
        flows = moved?;
        if flows.is_empty() {
            return summary.report(&args);
        }
        resources = Resources::find(settings, &config, &flows)
            .inspect_err(|_| drop(summary.report(&args)))?;
    }
}

fn chosen(args: &Args, settings: &Settings, config: &Config) -> Result<Vec<Flow>, Failure> {
    let mut flows = settings.flows(config)?;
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
        true if args.overwrite => flow.data(&settings.data).replay().overwrite(),
        true => flow.data(&settings.data).replay(),
        false if args.start_over => flow.data(&settings.data).start_over(),
        false if args.go_on => flow.data(&settings.data).go_on(),
        false => flow.data(&settings.data),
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

/// Runs the flows to their ends. If their resources have moved, it stops those that poll once the
/// others are done, and gives them back to be started again.
async fn drive(
    broker: &Broker,
    flows: &[Flow],
    signals: &mut Signals,
    have_moved: impl Fn() -> bool,
    summary: &mut Summary,
) -> Result<Vec<Flow>, Failure> {
    let started = |flow| StartedFlow {
        flow,
        running: None,
    };
    let mut all: Vec<_> = flows.iter().cloned().map(started).collect();
    let (began, mut is_stopping, mut moved) = (Instant::now(), false, Vec::new());
    let mut look = tokio::time::interval_at((began + LOOK_EVERY).into(), LOOK_EVERY);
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
            _ = look.tick(), if moved.is_empty() && !is_stopping => {
                let open = Vec::from_iter(all.iter().filter(|one| !one.is_over()));
                if open.iter().all(|one| !one.flow.exits_if_empty()) && have_moved() {
                    progress.note("a stored resource has changed; going on after the batch");
                    moved.extend(open.iter().map(|one| one.flow.clone().resumed()));
                    live.iter().for_each(Running::stop);
                }
            }
            // A hang-up too: the terminal has gone.
            _ = signals.next() => {
                if std::mem::replace(&mut is_stopping, true) {
                    return Err(Failure::interrupted().and("the sources keep what is unfinished"));
                }
                progress.note("finishing the batch; once more does not wait");
                live.iter().for_each(Running::stop);
            }
        }
    }
    let ended = |one: StartedFlow| Some((one.flow.name().to_owned(), one.running?.status()));
    summary.add(all.into_iter().filter_map(ended), began.elapsed());
    summary.was_stopped = is_stopping;
    moved.retain(|flow| !is_stopping && !summary.has_failed(flow.name()));
    Ok(moved)
}
