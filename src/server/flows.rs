//! The flows of the settings file, each restarted when an error stops it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use utoipa::ToSchema;

use crate::flow::{Counts, Flow, Running, State, Status, publish_state};
use crate::{Broker, Error, Result};

const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// After this many runs in a row that settled no batch, the flow is left stopped. Each may have
/// repeated the records before the one that stops it.
const MOST_FRUITLESS_RUNS: u32 = 5;

pub(super) struct Flows {
    broker: Broker,
    data: PathBuf,
    work: TaskTracker,
    stop: CancellationToken,
    /// Held through a reload, so that a flow has ended before its successor starts.
    entries: tokio::sync::Mutex<Vec<FlowEntry>>,
    histories: Mutex<BTreeMap<String, Arc<Mutex<History>>>>,
}

struct FlowEntry {
    flow: Flow,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

/// What is known of one flow, across its restarts.
#[derive(Default)]
struct History {
    resources: Vec<String>,
    now: Now,
    /// Of the runs that have ended.
    counts: Counts,
    failures: Vec<Failure>,
    restarts: u64,
}

enum Now {
    Running(Running),
    Between(State, Option<Error>),
}

impl Default for Now {
    fn default() -> Self {
        Self::Between(State::Waiting, None)
    }
}

/// A flow, with its counts since the server started.
#[derive(Serialize, ToSchema)]
#[schema(as = Flow)]
pub(super) struct Shown {
    name: String,
    /// `running`, `idle`, `waiting`, `finished` or `failed`.
    state: &'static str,
    /// Those that it uses, the source's first.
    resources: Vec<String>,
    read: u64,
    delivered: u64,
    failed: u64,
    dropped: u64,
    restarts: u64,
    /// Why it waits, or what stopped it.
    error: Option<String>,
    /// The last records that went to its failure store.
    failures: Vec<Failure>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = FlowFailure)]
struct Failure {
    origin: String,
    reason: String,
}

pub(super) fn read(options: &super::Options) -> Result<Vec<Flow>> {
    Flow::all(&options.reader.read_or_empty(options.file.as_deref())?)
}

impl Flows {
    pub(super) fn new(broker: Broker, data: PathBuf, work: TaskTracker) -> Self {
        Self {
            broker,
            data,
            work,
            stop: CancellationToken::new(),
            entries: Default::default(),
            histories: Mutex::default(),
        }
    }

    /// Runs `wanted` in place of the present flows, after `change`. No batch is open during that,
    /// since one that was read from one server must not be acknowledged at another.
    pub(super) async fn replace(
        &self,
        wanted: impl FnOnce() -> Result<Vec<Flow>>,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut entries = self.entries.lock().await;
        let wanted = wanted()?;
        let is_done =
            |entry: &FlowEntry| wanted.contains(&entry.flow) && self.has_read_once(&entry.flow);
        let (done, others): (Vec<_>, Vec<_>) = entries.drain(..).partition(is_done);
        *entries = done;
        let live = others.into_iter().filter(|entry| !entry.task.is_finished());
        let (paused, tasks): (Vec<_>, Vec<_>) = live
            .map(|entry| {
                entry.stop.cancel();
                (entry.flow, entry.task)
            })
            .unzip();
        join_all(tasks).await;
        let outcome = change.await;
        if outcome.is_ok() {
            self.forget_all_but(&wanted);
        }
        let mut flows = if outcome.is_ok() { wanted } else { paused };
        flows.retain(|flow| entries.iter().all(|done| done.flow != *flow));
        entries.extend(flows.into_iter().map(|flow| self.start(flow)));
        outcome
    }

    /// Whether it has finished because another poll would repeat its records, as a new run would.
    fn has_read_once(&self, flow: &Flow) -> bool {
        let history = self.histories.lock().get(flow.name()).cloned();
        !flow.asks_for_polls()
            && history.is_some_and(|one| matches!(one.lock().now, Now::Between(State::Finished, _)))
    }

    fn forget_all_but(&self, flows: &[Flow]) {
        let is_gone = |name: &String, _: &mut _| flows.iter().all(|one| one.name() != name);
        for (name, _) in self.histories.lock().extract_if(.., is_gone) {
            publish_state(&name, None);
        }
    }

    fn start(&self, flow: Flow) -> FlowEntry {
        let history = self
            .histories
            .lock()
            .entry(flow.name().to_owned())
            .or_default()
            .clone();
        history.lock().now = Now::default();
        history.lock().resources = flow.resources().into_iter().map(Into::into).collect();
        let (stop, mut served) = (self.stop.child_token(), flow.clone().data(&self.data));
        served.is_served = true;
        let supervisor = Supervisor {
            flow: served,
            broker: self.broker.clone(),
            history,
            stop: stop.clone(),
        };
        let task = self.work.spawn(supervisor.run());
        FlowEntry { flow, stop, task }
    }

    /// Has each finish its batch. They count as the server's work until they have.
    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub(super) fn list(&self) -> Vec<Shown> {
        let histories = self.histories.lock();
        let show = |(name, history): (&String, &Arc<Mutex<History>>)| history.lock().show(name);
        histories.iter().map(show).collect()
    }
}

impl History {
    /// The counts and the last failures, with those of `status`.
    fn with(&self, status: &Status) -> (Counts, Vec<Failure>) {
        let failures = status.failures.iter().map(|one| Failure {
            origin: one.origin.clone(),
            reason: one.reason.clone(),
        });
        let failures = match status.failures.is_empty() {
            true => self.failures.clone(),
            false => failures.collect(),
        };
        (self.counts + status.counts, failures)
    }

    fn show(&self, name: &str) -> Shown {
        let (state, error, (counts, failures)) = match &self.now {
            Now::Running(running) => {
                let status = running.status();
                (status.state, status.error.clone(), self.with(&status))
            }
            Now::Between(state, error) => {
                (*state, error.clone(), (self.counts, self.failures.clone()))
            }
        };
        Shown {
            name: name.to_owned(),
            state: state.as_str(),
            resources: self.resources.clone(),
            read: counts.read,
            delivered: counts.delivered,
            failed: counts.failed,
            dropped: counts.dropped,
            restarts: self.restarts,
            error: error.as_ref().map(Error::to_string),
            failures,
        }
    }
}

struct Supervisor {
    flow: Flow,
    broker: Broker,
    history: Arc<Mutex<History>>,
    stop: CancellationToken,
}

impl Supervisor {
    async fn run(self) {
        let name = self.flow.name().to_owned();
        metrics::describe_counter!(
            "tollgate_flow_restarts_total",
            "Restarts of a flow that failed."
        );
        let restarts = metrics::counter!("tollgate_flow_restarts_total", "flow" => name);
        restarts.increment(0);
        let (stop, mut fruitless) = (&self.stop, 0);
        while let Some(()) = stop.run_until_cancelled(self.until_all_are_up()).await {
            let status = self.run_once().await;
            fruitless = if status.settled > 0 { 1 } else { fruitless + 1 };
            if status.state != State::Failed {
                return;
            }
            if fruitless == MOST_FRUITLESS_RUNS {
                let flow = self.flow.name();
                return tollgate_actors::log!(
                    error,
                    flow,
                    "keeps failing, so it stays stopped until SIGHUP"
                );
            }
            let pause = sleep(FIRST_PAUSE * (1 << (fruitless - 1)));
            if self.stop.run_until_cancelled(pause).await.is_none() {
                return;
            }
            self.history.lock().restarts += 1;
            restarts.increment(1);
        }
    }

    /// The failure store too, so that its outage uses up no run.
    async fn until_all_are_up(&self) {
        let names = self.flow.resources();
        while let Err(error) = try_join_all(names.iter().map(|one| self.broker.ready(one))).await {
            self.history.lock().now = Now::Between(State::Waiting, Some(error));
            publish_state(self.flow.name(), Some(State::Waiting));
            sleep(FIRST_PAUSE).await;
        }
    }

    async fn run_once(&self) -> Status {
        let running = self.flow.clone().start(&self.broker, ());
        self.history.lock().now = Now::Running(running.clone());
        let ended = self.stop.run_until_cancelled(running.wait()).await;
        if ended.is_none() {
            running.stop();
            let _ = running.wait().await;
        }
        let (status, mut history) = (running.status(), self.history.lock());
        (history.counts, history.failures) = history.with(&status);
        history.now = Now::Between(status.state, status.error.clone());
        status
    }
}
