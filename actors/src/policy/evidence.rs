//! What a pool has lately seen of its server, and when it should look again.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::counts::Counts;
use super::failure::{is_lasting, is_unreachable, timed_out};
use crate::time::{HumanDuration, earliest};
use crate::{Cause, Error, ErrorKind, Health, Trouble};

/// How old the latest answer may get, in a pool that is watched, before it is probed.
pub(crate) const PROBE_EVERY: Duration = Duration::from_secs(2);

/// How long an answer shows that the pool is healthy.
const ANSWER_STANDS: Duration = Duration::from_secs(5);

/// How long a failure shows that it is not, beyond `connect_timeout`. It outlasts the breaker's
/// longest pause, so a pool that keeps trying stays down.
const FAILURE_STANDS: Duration = Duration::from_secs(20);

/// How long a question keeps the pool watched. Whoever asks once a minute gets a fresh answer.
const WATCH: Duration = Duration::from_secs(90);

/// After this many rounds, about a quarter of a second, a probe stops waiting for a lease to end.
const PATIENT_ROUNDS: u32 = 5;

/// How long a failure waits for an answer to outdate it, before the pool looks by itself.
const FIRST_FOLLOW_UP: Duration = Duration::from_secs(2);

/// The pause between looks at a server that is down or hangs.
const FOLLOW_UP_EVERY: Duration = Duration::from_secs(15);

/// For how long a pool with connections must have served nobody, before its failing connects say that
/// the server is at fault. Nobody can ping one that is leased.
const STANDSTILL: Duration = Duration::from_secs(30);

/// How long refused credentials count as trouble without another try.
const REJECTION_LASTS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Evidence {
    /// Since when connects have failed with no answer and no further lease, and the leases by then.
    standstill: Option<(Instant, u64)>,
    /// Whether the latest trouble is refused credentials.
    is_locked_out: bool,
    /// Unlike the failures, it never grows old: only a sign of life ends it.
    trouble: Option<Trouble>,
    /// When the pool is to probe unasked, since a quiet one would never find out.
    follow_up_at: Option<Instant>,
    /// When a ping or a request last worked.
    answered: Option<Instant>,
    /// When a connect last worked that counts as an answer.
    connected: Option<Instant>,
    /// A connection has failed since the last answer.
    doubted: bool,
    /// Until a connect works.
    failed_connect: Option<Failure>,
    /// Until the server answers.
    failed_ping: Option<Failure>,
    /// The probes since the last answer.
    probes: Backoff,
    watched_until: Option<Instant>,
}

struct Failure {
    error: Error,
    at: Instant,
    /// When it is too old to say anything.
    until: Instant,
}

fn recent(failure: &Option<Failure>, now: Instant) -> Option<&Failure> {
    failure.as_ref().filter(|failure| now < failure.until)
}

impl Evidence {
    pub(crate) fn answer(&mut self, now: Instant) {
        (self.answered, self.doubted, self.failed_ping) = (Some(now), false, None);
        (self.trouble, self.follow_up_at, self.standstill) = (None, None, None);
        self.probes.clear();
    }

    pub(crate) fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }

    /// Begins a follow-up that is due. A mere doubt gets one only in a pool that `is_in_use`, or a
    /// server that closes idle connections would have them opened anew for ever.
    pub(crate) fn follow_up_if_due(&mut self, is_in_use: impl FnOnce() -> bool, now: Instant) {
        if self.follow_up_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        if self.is_locked_out && self.trouble == Some(Trouble::Rejected) {
            self.trouble = None;
        } else if self.trouble.is_some() || is_in_use() {
            self.watched_until = self.watched_until.max(Some(now + PROBE_EVERY / 2));
            self.follow_up_at = Some(now + FOLLOW_UP_EVERY);
        }
    }

    /// Whether the server has given no answer since then.
    fn is_silent_since(&self, began: Instant) -> bool {
        self.answered.is_none_or(|at| at <= began)
    }

    /// The system accepts connections for a server that hangs, and some protocols have no greeting.
    /// So a connect is no answer after a failure, nor when it was made for a probe, which pings it.
    pub(crate) fn connect(&mut self, awaited: bool, now: Instant) {
        (self.failed_connect, self.standstill) = (None, None);
        self.trouble.take_if(|trouble| *trouble != Trouble::Hung);
        self.follow_up_at.take_if(|_| self.trouble.is_none());
        if !self.is_watched(now) {
            self.failed_ping = None;
        }
        if !self.doubted && (awaited || !self.is_watched(now)) {
            self.connected = Some(now);
        }
    }

    /// A connection has failed in use. That may be the connection's fault or the request's, so it
    /// only voids what came before.
    pub(crate) fn doubt(&mut self, now: Instant) {
        (self.answered, self.connected, self.doubted) = (None, None, true);
        self.follow_up_at.get_or_insert(now + FIRST_FOLLOW_UP);
    }

    /// Notes the failure of a connect that `began` then.
    pub(crate) fn fail_connect(
        &mut self,
        error: Error,
        counts: &Counts,
        began: Instant,
        now: Instant,
    ) {
        self.standstill
            .take_if(|(_, leases)| *leases != counts.leases);
        let (since, _) = *self.standstill.get_or_insert((began, counts.leases));
        let may_serve = counts.established() > 0;
        let trouble = match () {
            () if may_serve && now < since + STANDSTILL => None,
            () if timed_out(&error) && self.is_silent_since(began) => Some(Trouble::Hung),
            () if may_serve && !is_unreachable(&error) => None,
            () if is_lasting(&error) || error.cause() == Some(Cause::Exhausted) => {
                Some(Trouble::Rejected)
            }
            () => Some(Trouble::Down),
        };
        if let Some(trouble) = trouble {
            // Servers lock accounts whose credentials are tried again and again.
            self.is_locked_out = error.kind() == ErrorKind::Authentication;
            self.trouble = Some(trouble);
            self.follow_up_at = Some(
                now + if self.is_locked_out {
                    REJECTION_LASTS
                } else {
                    FOLLOW_UP_EVERY
                },
            );
        }
        self.failed_connect = Some(self.failure(error, counts.limits.connect_timeout, now));
    }

    /// A control connection, begun then, has found nobody at the server's address.
    pub(crate) fn miss_server(
        &mut self,
        error: Error,
        connect_timeout: Duration,
        began: Instant,
        now: Instant,
    ) {
        if self.is_silent_since(began) {
            (self.trouble, self.follow_up_at) = (Some(Trouble::Down), Some(now + FOLLOW_UP_EVERY));
            self.failed_ping = Some(self.failure(error, connect_timeout, now));
        }
    }

    /// A ping that `began` before the latest answer speaks only of its own connection.
    pub(crate) fn fail_ping(
        &mut self,
        error: Error,
        connect_timeout: Duration,
        began: Instant,
        now: Instant,
    ) {
        if self.is_silent_since(began) {
            self.doubt(now);
            if timed_out(&error) {
                self.trouble = Some(Trouble::Hung);
            }
            self.failed_ping = Some(self.failure(error, connect_timeout, now));
        }
    }

    fn failure(&self, error: Error, connect_timeout: Duration, at: Instant) -> Failure {
        let until = (at + FAILURE_STANDS + connect_timeout).max(self.watched_until.unwrap_or(at));
        Failure { error, at, until }
    }

    /// For settings that may lead to another server.
    pub(crate) fn forget(&mut self) {
        *self = Self {
            watched_until: self.watched_until,
            ..Self::default()
        };
    }

    /// Somebody has asked, and is likely to ask again.
    pub(crate) fn watch(&mut self, now: Instant) {
        self.watched_until = Some(now + WATCH);
        let failures = self.failed_connect.iter_mut().chain(&mut self.failed_ping);
        for failure in failures.filter(|failure| now < failure.until) {
            failure.until = failure.until.max(now + WATCH);
        }
    }

    /// Has a failure followed up once, and says whether there is one.
    pub(crate) fn follow_up(&mut self, now: Instant) -> bool {
        let has_failed = self.failed_connect(now).is_some() || self.has_failed_ping(now);
        if has_failed {
            self.watched_until = self.watched_until.max(Some(now + PROBE_EVERY));
        }
        has_failed
    }

    pub(crate) fn is_watched(&self, now: Instant) -> bool {
        self.watched_until.is_some_and(|until| now < until)
    }

    pub(crate) fn failed_connect(&self, now: Instant) -> Option<&Error> {
        recent(&self.failed_connect, now).map(|failure| &failure.error)
    }

    pub(crate) fn has_failed_ping(&self, now: Instant) -> bool {
        recent(&self.failed_ping, now).is_some()
    }

    /// Whether a probe could add nothing.
    pub(crate) fn is_current(&self, now: Instant) -> bool {
        let latest = recent(&self.failed_connect, now).map(|failure| failure.at);
        (latest.or(self.answered)).is_some_and(|at| now < at + PROBE_EVERY)
    }

    fn probe_due(&self) -> Option<Instant> {
        (self.probes.retry_at(PROBE_EVERY)).or(self.answered.map(|at| at + PROBE_EVERY))
    }

    /// Says whether a ping is due, and takes it as begun.
    pub(crate) fn begin_probe(&mut self, now: Instant) -> bool {
        let is_due = self.probe_due().is_none_or(|due| due <= now);
        if is_due {
            self.probes.fail(now, now);
        }
        is_due
    }

    /// Whether a probe that has found no connection to ping should get a new one.
    pub(crate) fn needs_connection(&self, established: usize) -> bool {
        self.probes.rounds() >= if established == 0 { 1 } else { PATIENT_ROUNDS }
    }

    /// The health of a pool with `established` connections, and the age of what shows it.
    pub(crate) fn assess(&self, established: usize, now: Instant) -> (Health, Option<Duration>) {
        let age = |at| now.saturating_duration_since(at);
        let (state, what, failure): (fn(String) -> Health, _, _) = match (
            recent(&self.failed_connect, now),
            recent(&self.failed_ping, now),
        ) {
            (Some(failure), None) if established > 0 => {
                (Health::Degraded, "cannot connect", failure)
            }
            (Some(failure), _) => (Health::Down, "cannot connect", failure),
            (None, Some(failure)) => (Health::Down, "a ping failed", failure),
            (None, None) => {
                return match self.answered.max(self.connected).map(age) {
                    Some(age) if age < ANSWER_STANDS => (Health::Healthy, Some(age)),
                    _ => (Health::Unknown, None),
                };
            }
        };
        let age = age(failure.at);
        let cause = format!("{what}: {} ({} ago)", failure.error, HumanDuration(age));
        (state(cause), Some(age))
    }

    /// When time alone changes the health, or what is to be done about it.
    pub(crate) fn next_change(&self, now: Instant) -> Option<Instant> {
        let until = |failure: &Option<Failure>| failure.as_ref().map(|failure| failure.until);
        let times = [
            (self.answered.max(self.connected)).map(|at| at + ANSWER_STANDS),
            until(&self.failed_connect),
            until(&self.failed_ping),
            self.watched_until,
            self.follow_up_at,
            self.probe_due().filter(|_| self.is_watched(now)),
        ];
        earliest(times.map(|time| time.filter(|time| now < *time)))
    }
}
