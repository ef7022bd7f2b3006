//! How a flow is doing, for its handle and for the metrics.

use std::fmt;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tokio::sync::watch;

use super::failure::Failure;
use crate::Error;

const LATEST_FAILURES: usize = 10;

/// How many records went which way. A file or a message that moves as bytes is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Taken from the source. One that the source gives again after a crash counts again.
    pub read: u64,
    /// Committed at the destination.
    pub delivered: u64,
    /// Refused or unreadable: in the failure store, the one that stopped the flow, or a file that stays.
    pub failed: u64,
    /// Those for which the step or the service gave nothing.
    pub dropped: u64,
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            read: self.read + more.read,
            delivered: self.delivered + more.delivered,
            failed: self.failed + more.failed,
            dropped: self.dropped + more.dropped,
        }
    }
}

/// What a flow is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It starts, or moves data.
    Running,
    /// It polls an empty source.
    Idle,
    /// It waits out an outage.
    Waiting,
    /// It has ended as it should.
    Finished,
    /// An error has stopped it.
    Failed,
}

impl State {
    /// Its name in metrics and in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Idle => "idle",
            Self::Waiting => "waiting",
            Self::Finished => "finished",
            Self::Failed => "failed",
        }
    }

    /// Whether the flow has ended, and its step is shut down.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Finished | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A flow's state and counts, as of its last batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// Since its start.
    pub counts: Counts,
    /// Why it waits, or what stopped it.
    pub error: Option<Error>,
    /// The last ten records that went to the failure store, or files that could not be read.
    pub failures: Vec<Failed>,
    /// How many batches have moved the source on for good.
    pub(crate) settled: u64,
    /// Whether it reads its source once, and a new run would give the same records again.
    pub(crate) reads_once: bool,
}

/// A record that went to the failure store, or a file that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Failed {
    /// As [`Parcel::origin`](super::Parcel::origin) gives it.
    pub origin: String,
    /// Why it was refused, or could not be read.
    pub reason: String,
    /// Whether its source keeps it, and not the failure store.
    #[serde(skip)]
    pub(crate) is_kept: bool,
}

impl Failed {
    pub(super) fn kept(origin: String, reason: String) -> Self {
        Self {
            origin,
            reason,
            is_kept: true,
        }
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin, self.reason)
    }
}

/// Where the worker posts its status.
pub(super) struct StatusBoard {
    flow: String,
    status: watch::Sender<Status>,
}

impl StatusBoard {
    pub(super) fn new(flow: &str) -> (Self, watch::Receiver<Status>) {
        let (status, reader) = watch::channel(Status {
            state: State::Running,
            counts: Counts::default(),
            error: None,
            failures: Vec::new(),
            settled: 0,
            reads_once: false,
        });
        describe_metrics();
        let flow = flow.to_owned();
        let board = Self { flow, status };
        publish_state(&board.flow, Some(State::Running));
        board.count(Counts::default());
        (board, reader)
    }

    pub(super) fn state(&self, state: State, error: Option<Error>) {
        if self.status.borrow().state != state {
            publish_state(&self.flow, Some(state));
            match (state, &error) {
                (State::Waiting, Some(error)) => {
                    tollgate_actors::log!(warn, flow = self.flow, %error, "waits")
                }
                (_, Some(error)) => {
                    tollgate_actors::log!(error, flow = self.flow, %error, "stopped")
                }
                (_, None) => tollgate_actors::log!(debug, flow = self.flow, "{state}"),
            }
        }
        (self.status).send_modify(|status| (status.state, status.error) = (state, error));
    }

    pub(super) fn reads_once(&self, is_so: bool) {
        self.status.send_modify(|status| status.reads_once = is_so);
    }

    pub(super) fn settled(&self, batch: Duration, has_moved_on: bool) {
        self.status
            .send_modify(|status| status.settled += u64::from(has_moved_on));
        histogram!("tollgate_flow_batch_seconds", "flow" => self.flow.clone()).record(batch);
    }

    pub(super) fn count(&self, more: Counts) {
        counter!("tollgate_flow_records_read_total", "flow" => self.flow.clone())
            .increment(more.read);
        for (result, more) in [
            ("delivered", more.delivered),
            ("failed", more.failed),
            ("dropped", more.dropped),
        ] {
            let flow = self.flow.clone();
            counter!("tollgate_flow_records_total", "flow" => flow, "result" => result)
                .increment(more);
        }
        self.status
            .send_modify(|status| status.counts = status.counts + more);
    }

    /// Hears of files that their source cannot read.
    pub(super) fn kept(&self, files: Vec<Failed>) {
        for file in files {
            tollgate_actors::log!(
                warn,
                flow = self.flow,
                error = file.reason,
                "passes over a file"
            );
            self.status.send_modify(|Status { failures, .. }| {
                failures.push(file);
                failures.drain(..failures.len().saturating_sub(LATEST_FAILURES));
            });
            self.count(Counts {
                failed: 1,
                ..Counts::default()
            });
        }
    }

    pub(super) fn stored(&self, failures: &[Failure]) {
        let latest = &failures[failures.len().saturating_sub(LATEST_FAILURES)..];
        self.status.send_modify(|Status { failures, .. }| {
            failures.extend(latest.iter().map(|one| Failed {
                origin: one.parcel.origin(),
                reason: one.reason.clone(),
                is_kept: false,
            }));
            failures.drain(..failures.len().saturating_sub(LATEST_FAILURES));
        });
        tollgate_actors::log!(
            warn,
            flow = self.flow,
            records = failures.len(),
            "went to `failed`"
        );
    }
}

fn describe_metrics() {
    describe_counter!(
        "tollgate_flow_records_read_total",
        "Records taken from the source."
    );
    describe_counter!("tollgate_flow_records_total", "Records settled, by result.");
    describe_gauge!("tollgate_flow_state", "1 for the flow's present state.");
    describe_histogram!(
        "tollgate_flow_batch_seconds",
        "From a batch's close to its acknowledgement."
    );
}

/// `None` for a flow that is gone.
pub(crate) fn publish_state(flow: &str, now: Option<State>) {
    use State::{Failed, Finished, Idle, Running, Waiting};

    for state in [Running, Idle, Waiting, Finished, Failed] {
        gauge!("tollgate_flow_state", "flow" => flow.to_owned(), "state" => state.as_str())
            .set(u8::from(Some(state) == now));
    }
}
