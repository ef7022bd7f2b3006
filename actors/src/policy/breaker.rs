//! Failing connects: when to try the next, and when to stop callers from waiting for it.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::counts::Counts;
use super::evidence::PROBE_EVERY;

/// The longest pause between connects while callers want one, and otherwise.
const URGENT_RETRY: Duration = Duration::from_millis(500);
const LEISURELY_RETRY: Duration = Duration::from_secs(15);

/// How long after the last caller the server is still probed urgently.
const INTEREST: Duration = Duration::from_secs(5);

/// Failures further apart than this say nothing about the time between them.
const LONGEST_GAP: Duration = Duration::from_secs(20);

/// A connect that succeeds puts it back to its default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Breaker {
    backoff: Backoff,
    state: State,
    /// When the first of the present failures began, and when the last ended.
    failing: Option<(Instant, Instant)>,
    /// How long the last of them took.
    took: Duration,
    /// When a caller last waited for a connect that failed.
    awaited: Option<Instant>,
    /// Somebody has asked for the pool's health since the last failure, and is owed a connect.
    recheck: bool,
    /// It has had to queue in its budget for the next connect. It keeps that place even if its
    /// callers give up, or it would go to the back for each new one.
    pub(crate) queued: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// Callers wait. Becomes `Open` when connects have failed for `breaker_after`.
    #[default]
    Closed,
    /// Callers fail at once, and the server is probed urgently. Becomes `Resting` without callers.
    Open,
    /// Probes are rare, so the server may be back unnoticed. Callers wait for one probe, and if
    /// that fails this becomes `Open`.
    Resting,
}

/// How a pool's connects have been failing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectFailures {
    /// How long the latest took.
    pub(crate) took: Duration,
    pub(crate) repeated: bool,
}

/// What a pool may open.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Connects {
    AsNeeded,
    /// One at a time, from then on. It is `owed` even if the pool needs none.
    Probe {
        due: Instant,
        owed: bool,
    },
}

impl Breaker {
    pub(crate) fn is_failing(&self) -> bool {
        self.failing.is_some()
    }

    pub(crate) fn failures(&self) -> Option<ConnectFailures> {
        self.is_failing().then(|| ConnectFailures {
            took: self.took,
            repeated: self.backoff.rounds() > 1,
        })
    }

    pub(crate) fn has_tripped(&self) -> bool {
        self.state != State::Closed
    }

    /// Asks for one more connect, if they fail.
    pub(crate) fn recheck(&mut self) {
        self.recheck = self.is_failing();
    }

    /// Notes the failure of a connect that `began` then. One that is `lasting`, like a wrong
    /// password, shows that the server is up, and is not worth repeating unasked.
    pub(crate) fn fail(&mut self, counts: &Counts, lasting: bool, began: Instant, now: Instant) {
        self.backoff.fail(began, now);
        (self.recheck, self.queued, self.took) = (false, false, now - began);
        if counts.waiting > 0 {
            self.awaited = Some(now);
        }
        let earlier = self.failing.filter(|(_, last)| began < *last + LONGEST_GAP);
        let since = earlier.map_or(began, |(since, _)| since);
        self.failing = Some((since, now));
        // One handshake that hangs is no outage, however long it took.
        let repeated = earlier.is_some() && self.backoff.rounds() > 1;
        let is_down = (counts.limits.breaker_after)
            .is_some_and(|after| self.has_tripped() || (repeated && since + after <= now));
        self.state = match is_down && !lasting && counts.established() == 0 {
            false => State::Closed,
            true if self.is_wanted(counts, now) => State::Open,
            true => State::Resting,
        };
    }

    /// For how long the server has been down, if callers are to fail at once.
    pub(crate) fn down_for(&mut self, counts: &Counts, now: Instant) -> Option<Duration> {
        if self.state == State::Open && !self.is_wanted(counts, now) {
            self.state = State::Resting;
        }
        let (since, _) = self.failing.filter(|_| self.state == State::Open)?;
        Some(now.saturating_duration_since(since))
    }

    /// `awaited` says that a caller is waiting for a connect.
    pub(crate) fn connects(&self, awaited: bool) -> Connects {
        let urgent = awaited || self.queued || self.state == State::Open;
        let cap = if urgent {
            URGENT_RETRY
        } else if self.recheck {
            PROBE_EVERY
        } else {
            LEISURELY_RETRY
        };
        let owed = self.recheck || self.queued || self.has_tripped();
        (self.backoff.retry_at(cap)).map_or(Connects::AsNeeded, |due| Connects::Probe { due, owed })
    }

    fn is_wanted(&self, counts: &Counts, now: Instant) -> bool {
        (self.awaited.max(counts.last_refused)).is_some_and(|at| now < at + INTEREST)
    }
}
