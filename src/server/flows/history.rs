//! What is known of one flow, across its restarts.

use serde::Serialize;
use utoipa::ToSchema;

use crate::Error;
use crate::flow::{Counts, Failed, Flow, Running, State, Status};

pub(super) struct History {
    pub(super) flow: Flow,
    /// The present names of its resources, in the order of [`Flow::resources`], once it has them all.
    pub(super) names: Option<Vec<String>>,
    pub(super) now: Now,
    pub(super) is_paused: bool,
    /// Whether its last run has ended by itself, as it should.
    pub(super) has_finished: bool,
    pub(super) replay: Option<Now>,
    /// Of the runs that have ended.
    counts: Counts,
    failures: Vec<Failure>,
    pub(super) restarts: u64,
}

pub(super) enum Now {
    Running(Running),
    Between(State, Option<Error>, Counts),
}

impl Now {
    pub(super) fn waiting(cause: Option<Error>) -> Self {
        Self::Between(State::Waiting, cause, Counts::default())
    }

    pub(super) fn status(&self) -> (State, Option<String>, Counts) {
        let (state, error, counts) = match self {
            Self::Running(running) => {
                let status = running.status();
                (status.state, status.error, status.counts)
            }
            Self::Between(state, error, counts) => (*state, error.clone(), *counts),
        };
        (state, error.as_ref().map(Error::to_string), counts)
    }
}

/// A flow, with its counts since the server started.
#[derive(Serialize, ToSchema)]
#[schema(as = Flow)]
pub(in crate::server) struct Shown {
    name: String,
    /// `running`, `idle`, `waiting`, `finished`, `failed`, `paused` or `replaying`.
    state: &'static str,
    /// The present names of those that it uses, the source's first.
    resources: Vec<String>,
    read: u64,
    delivered: u64,
    failed: u64,
    dropped: u64,
    restarts: u64,
    /// Why it waits, or what stopped it.
    error: Option<String>,
    /// The last records that failed since the server's start or a replay.
    failures: Vec<Failure>,
    has_failure_store: bool,
    /// The last that was asked of this server.
    replay: Option<Replay>,
}

#[derive(Serialize, ToSchema)]
struct Replay {
    state: &'static str,
    delivered: u64,
    failed: u64,
    dropped: u64,
    error: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = FlowFailure)]
pub(in crate::server) struct Failure {
    origin: String,
    reason: String,
}

impl From<&Failed> for Failure {
    fn from(failed: &Failed) -> Self {
        let (origin, reason) = (failed.origin.clone(), failed.reason.clone());
        Self { origin, reason }
    }
}

impl History {
    pub(super) fn new(flow: Flow, is_paused: bool) -> Self {
        Self {
            flow,
            names: None,
            now: Now::waiting(None),
            is_paused,
            has_finished: false,
            replay: None,
            counts: Counts::default(),
            failures: Vec::new(),
            restarts: 0,
        }
    }

    /// The last failures, with those of `status`.
    fn failures_with(&self, status: &Status) -> Vec<Failure> {
        match status.failures.is_empty() {
            true => self.failures.clone(),
            false => status.failures.iter().map(Failure::from).collect(),
        }
    }

    pub(super) fn end_run(&mut self, status: &Status) {
        (self.counts, self.failures) = (self.counts + status.counts, self.failures_with(status));
        self.now = Now::Between(status.state, status.error.clone(), Counts::default());
    }

    pub(super) fn end_replay(&mut self, status: &Status) {
        if status.counts.read > 0 {
            self.failures = status.failures.iter().map(Failure::from).collect();
        }
        self.replay = Some(Now::Between(
            status.state,
            status.error.clone(),
            status.counts,
        ));
    }

    /// Whether stopping it now would have it deliver some records again.
    pub(super) fn is_amid_a_get(&self) -> bool {
        matches!(&self.now, Now::Running(running) if { let status = running.status(); status.reads_once && !status.state.is_over() })
    }

    /// Whether it has finished because another poll would repeat its records, as a new run would.
    pub(super) fn has_read_once(&self) -> bool {
        self.has_finished && !self.flow.asks_for_polls()
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.replay
            .as_ref()
            .is_some_and(|replay| !replay.status().0.is_over())
    }

    pub(super) fn show(&self) -> Shown {
        let (state, error, more) = self.now.status();
        let (counts, declared) = (self.counts + more, self.flow.resources());
        let replay = self
            .replay
            .as_ref()
            .map(Now::status)
            .map(|(state, error, counts)| Replay {
                state: state.as_str(),
                delivered: counts.delivered,
                failed: counts.failed,
                dropped: counts.dropped,
                error,
            });
        Shown {
            name: self.flow.name().to_owned(),
            state: match () {
                () if self.is_replaying() => "replaying",
                () if self.is_paused => "paused",
                () => state.as_str(),
            },
            resources: self
                .names
                .clone()
                .unwrap_or_else(|| declared.into_iter().map(Into::into).collect()),
            read: counts.read,
            delivered: counts.delivered,
            failed: counts.failed,
            dropped: counts.dropped,
            restarts: self.restarts,
            error,
            failures: match &self.now {
                Now::Running(running) => self.failures_with(&running.status()),
                Now::Between(..) => self.failures.clone(),
            },
            has_failure_store: self.flow.keeps_failures(),
            replay,
        }
    }
}
