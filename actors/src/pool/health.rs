//! A pool's health: gathering the evidence, answering from it, and probing for more.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::PoolCore;
use crate::policy::counts::Counts;
use crate::policy::evidence::Evidence;
use crate::sync::lock;
use crate::telemetry::counters::CallResult;
use crate::time::{HumanDuration, TICK, earliest};
use crate::{ErrorKind, Health, Result};

/// How long a question waits for its probe. Readiness probes commonly allow a second.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A pool that was used this lately follows a lost connection up.
const IN_USE: Duration = Duration::from_secs(600);

impl PoolCore {
    /// Notes that a ping or a request has worked. Only one in each tick takes the lock.
    pub(crate) fn answered(&self) {
        let now = Instant::now();
        if now >= self.answer_due.load() {
            self.learn(now + TICK, |evidence| evidence.answer(now));
        }
    }

    /// Notes the end of a ping that `began` then.
    pub(crate) fn pinged(&self, outcome: &Result<()>, began: Instant) {
        self.counters.pings.add(CallResult::of(outcome));
        let Err(error) = outcome else {
            return self.answered();
        };
        let (limit, now) = (self.shelf.limits().connect_timeout, Instant::now());
        self.learn(now, |evidence| {
            evidence.fail_ping(error.clone(), limit, began, now);
        });
    }

    pub(crate) fn connected(&self) {
        let now = Instant::now();
        let awaited = self.shelf.counts(now).waiting > 0;
        self.learn(now, |evidence| evidence.connect(awaited, now));
    }

    /// Notes that a connection has failed in use.
    pub(crate) fn lost_connection(&self) {
        let now = Instant::now();
        self.learn(now, |evidence| evidence.doubt(now));
    }

    pub(super) fn learn(&self, answer_due: Instant, note: impl FnOnce(&mut Evidence)) {
        {
            let mut history = lock(&self.history);
            note(&mut history.evidence);
            self.answer_due.store(answer_due);
        }
        self.new_evidence.notify_waiters();
        self.shelf.wake_pool();
    }

    /// The health, and the age of the evidence for it. It starts nothing.
    pub(crate) fn assess_health(
        &self,
        counts: &Counts,
        now: Instant,
    ) -> (Health, Option<Duration>) {
        if let Some(health) = self.out_of_service(counts) {
            return (health, None);
        }
        let judged = (lock(&self.history).evidence).assess(counts.established(), now);
        match (self.crash_loop(now), judged) {
            (None, judged) => judged,
            (Some(cause), (Health::Down(_), Some(age))) => (
                Health::Down(format!("{cause} ({} ago)", HumanDuration(age))),
                Some(age),
            ),
            (Some(cause), _) => (Health::Degraded(cause), None),
        }
    }

    /// The states that no answer of the server could change.
    fn out_of_service(&self, counts: &Counts) -> Option<Health> {
        if let Some((error, _)) = self.shelf.closed() {
            return Some(Health::Stopped(error.reason().to_owned()));
        }
        if counts.suspended {
            return Some(Health::Suspended);
        }
        let member = self.member();
        member?.denial().map(Health::Down)
    }

    /// Answers at once, and has the evidence kept fresh for the next question.
    pub(crate) fn health(&self) -> Health {
        let now = Instant::now();
        let (health, _) = self.assess_health(&self.shelf.counts(now), now);
        {
            let history = &mut *lock(&self.history);
            history.evidence.watch(now);
            history.breaker.recheck();
        }
        self.shelf.wake_pool();
        health
    }

    /// As [`health`](Self::health), but gives the probe a moment if the evidence is not current.
    pub(crate) async fn probed_health(&self) -> Health {
        self.health();
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let (news, now) = (self.new_evidence.notified(), Instant::now());
            let counts = self.shelf.counts(now);
            let is_current = lock(&self.history).evidence.is_current(now);
            if is_current || now >= deadline || self.out_of_service(&counts).is_some() {
                return self.assess_health(&counts, now).0;
            }
            let _ = timeout_at(deadline, news).await;
        }
    }

    /// For a view of many pools, which must not open a connection in each: pings one that is open,
    /// or follows a failure up.
    pub(crate) fn refresh_health(&self) {
        let now = Instant::now();
        let has_connection = self.shelf.counts(now).established() > 0;
        let evidence = &mut lock(&self.history).evidence;
        if evidence.follow_up(now) {
            self.shelf.wake_pool();
        } else if has_connection && evidence.begin_probe(now) {
            self.shelf.ping_soon(false);
        }
    }

    /// Probes a pool that is watched, and says whether that takes a new connection.
    pub(crate) fn probe(&self, counts: &Counts, now: Instant) -> bool {
        let history = &mut *lock(&self.history);
        let evidence = &mut history.evidence;
        let is_in_use = || {
            self.shelf
                .unused_since()
                .is_none_or(|since| now < since + IN_USE)
        };
        evidence.follow_up_if_due(is_in_use, now);
        if !evidence.is_watched(now) || counts.suspended {
            return false;
        }
        // Refused credentials are tried again only for a question, since servers lock accounts.
        if (evidence.failed_connect(now))
            .is_some_and(|error| error.kind() != ErrorKind::Authentication)
        {
            history.breaker.recheck();
        }
        if evidence.begin_probe(now) {
            // Connections die together, and each dead one would cost another round.
            self.shelf.ping_soon(evidence.has_failed_ping(now));
        }
        let is_under_way = counts.opening() + counts.checking() > 0;
        evidence.needs_connection(counts.established())
            && self.shelf.owes_ping()
            && !(is_under_way || history.breaker.is_failing())
    }

    /// When the pool actor must look again, for a probe or for the gauge of its health.
    pub(crate) fn next_health_change(&self, now: Instant) -> Option<Instant> {
        let crashes = self.crash_loop(now).map(|_| now + Duration::from_secs(1));
        earliest([lock(&self.history).evidence.next_change(now), crashes])
    }
}
