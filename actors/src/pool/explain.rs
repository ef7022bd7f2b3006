//! What a pool says about itself: statistics, and why a caller got no connection.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::PoolCore;
use crate::contract::data::request::Op;
use crate::contract::limits::Limits;
use crate::policy::counts::Counts;
use crate::sync::lock;
use crate::telemetry::counters::{CloseReason, Label};
use crate::time::HumanDuration;
use crate::{ClosedConnection, ConnectionStats, Error, ErrorKind, PoolStats};

/// How many holders an error about a wait names.
pub(super) const LONGEST_HOLDERS: usize = 3;

impl PoolCore {
    pub(crate) fn timeout_error(&self, waited: Duration) -> Error {
        let headline = |_: &Limits| format!("no connection within {}", HumanDuration(waited));
        self.refusal(ErrorKind::Timeout, headline)
    }

    pub(crate) fn overload_error(&self) -> Error {
        self.refusal(ErrorKind::Overloaded, |limits| {
            format!("refused, because `max_waiting` is {}", limits.max_waiting)
        })
    }

    pub(crate) fn shed_error(&self) -> Error {
        self.refusal(ErrorKind::Overloaded, |limits| {
            let after = HumanDuration(limits.shed_after.unwrap_or_default());
            format!("shed, because waits have stayed above the `shed_after` of {after}")
        })
    }

    pub(crate) fn breaker_error(&self, cause: &Error, down_for: Duration) -> Error {
        let message = format!(
            "the server is down, so the breaker refuses callers until a connect works\n  \
             connects have failed for {}, most recently with: {cause}",
            HumanDuration(down_for)
        );
        Error::new(ErrorKind::Connection, message)
            .caused_by(cause.clone())
            .at(&self.name)
    }

    /// The limit that keeps the pool from serving its waiters.
    pub(super) fn obstacle(&self, counts: &Counts) -> String {
        let Limits { max, reserved, .. } = counts.limits;
        let member = self.member();
        let breaker = lock(&self.history).breaker;
        let full = counts.common.occupied() - counts.common.opening >= counts.limits.common_max();
        match member.filter(|member| member.blocked_since().is_some()) {
            _ if counts.suspended => "the pool is suspended".to_owned(),
            _ if full && counts.lingering > 0 => format!(
                "the pool's `max` of {max}, with {} for sessions that the server has yet to end",
                counts.lingering
            ),
            _ if full && reserved == 0 => format!("the pool's `max` of {max}"),
            _ if full => {
                format!("the pool's `max` of {max}, with {reserved} reserved for high priority")
            }
            Some(member) => {
                let turns = match member.awaits_turn() {
                    true => ", in which pools whose connects fail take turns",
                    false => "",
                };
                member.budget.describe() + turns
            }
            None if breaker.has_tripped() => {
                "the breaker, which is open until a connect works".to_owned()
            }
            None if breaker.is_failing() => {
                "failing connects, which are retried one at a time".to_owned()
            }
            None => "no limit; a connect, ping or reset has not finished".to_owned(),
        }
    }

    fn refusal(&self, kind: ErrorKind, headline: impl FnOnce(&Limits) -> String) -> Error {
        let now = Instant::now();
        let counts = self.shelf.counts(now);
        let mut text = format!("{} ({})", headline(&counts.limits), summary(&counts));
        // The other refusals come in floods, and do not stop to list the holders.
        if kind == ErrorKind::Timeout && counts.leased > 0 {
            let holders = holders(&self.shelf.connections(now), LONGEST_HOLDERS);
            let _ = write!(text, "\n  longest held: {holders}");
        }
        if let Some(cause) = self.crash_loop(now) {
            let _ = write!(text, "\n  {cause}");
        }
        let obstacle = self.obstacle(&counts);
        let last = lock(&self.history).last_connect_error.clone();
        let cause = last.as_ref().map_or("none".to_owned(), |(cause, at)| {
            format!(
                "{cause} ({} ago)",
                HumanDuration(now.saturating_duration_since(*at))
            )
        });
        let _ = write!(
            text,
            "\n  last connect error: {cause}\n  blocked by: {obstacle}"
        );
        let error = Error::new(kind, text).at(&self.name);
        match last {
            // One from before the last good connect is not why this caller got none.
            Some((cause, _)) if lock(&self.history).breaker.is_failing() => error.caused_by(cause),
            Some((cause, _)) => error.with_source(cause),
            None => error,
        }
    }

    /// What keeps this pool from finishing its shutdown, if anything does.
    pub(crate) fn outstanding(&self) -> Option<String> {
        let now = Instant::now();
        let counts = self.shelf.counts(now);
        let mut text = format!("{} ({})", self.name, summary(&counts));
        if counts.leased > 0 {
            let _ = write!(
                text,
                ": {}",
                holders(&self.shelf.connections(now), usize::MAX)
            );
        }
        (counts.occupied() + counts.waiting > 0).then_some(text)
    }

    pub(crate) fn crash_loop(&self, now: Instant) -> Option<String> {
        let history = lock(&self.history);
        let mut restarts = history.restarts.iter();
        let (_, latest) = restarts.find(|(restarts, _)| restarts.is_looping(now))?;
        Some(format!("crash loop: {latest}"))
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let (spec, now) = (self.spec(), Instant::now());
        let (counters, counts) = (&self.counters, self.shelf.counts(now));
        let (last_connect_error, closes) = {
            let history = lock(&self.history);
            (history.last_connect_error.clone(), history.closes.clone())
        };
        let closed = |(number, reason, at): (u64, CloseReason, Instant)| ClosedConnection {
            number,
            reason: reason.as_str(),
            ago: now.saturating_duration_since(at),
        };
        let (health, health_age) = self.assess_health(&counts, now);
        PoolStats {
            name: spec.name.to_string(),
            metrics_label: spec.series.label().to_owned(),
            health,
            health_age,
            trouble: self.trouble(&counts),
            advice: self.advice(&counts, now),
            min: counts.limits.min,
            max: counts.limits.max,
            reserved: counts.limits.reserved,
            budget: spec.budget_name.clone(),
            breaker_open: counts.breaker_open,
            opening: counts.opening(),
            idle: counts.idle(),
            leased: counts.leased,
            checking: counts.checking(),
            closing: counts.closing(),
            peak: counts.peak,
            waiting: counts.waiting,
            in_flight: counts.in_flight,
            shared: counters.shared.load(Relaxed),
            leases: counts.leases,
            opened: counters.opened.load(Relaxed),
            connect_errors: counters.connect_errors.load(Relaxed),
            fallback_connects: counters.fallbacks.load(Relaxed),
            closed: counters.closed.to_map(),
            refused: counters.refused.to_map(),
            pings: counters.pings.to_map(),
            gets: counters.requests[Op::Get.index()].to_map(),
            puts: counters.requests[Op::Put.index()].to_map(),
            restarts: counters.restarts.to_map(),
            leaks: counters.leaks.load(Relaxed),
            updates: counters.updates.to_map(),
            last_connect_cause: (last_connect_error.as_ref()).and_then(|(error, _)| error.cause()),
            last_connect_error: last_connect_error.map(|(error, _)| error.to_string()),
            connections: self.shelf.connections(now),
            last_closed: closes.into_iter().map(closed).collect(),
        }
    }
}

fn summary(counts: &Counts) -> String {
    let mut text = format!("{} of {} leased", counts.leased, counts.limits.max);
    for (count, state) in [
        (counts.opening(), "opening"),
        (counts.checking(), "checking"),
        (counts.closing(), "closing"),
    ] {
        if count > 0 {
            let _ = write!(text, ", {count} {state}");
        }
    }
    format!("{text}, {} waiting", counts.waiting)
}

/// The `most` longest holders, as in `#41 (session 8120) for 38s by src/report.rs:88 (monthly)`.
pub(super) fn holders(connections: &[ConnectionStats], most: usize) -> String {
    let mut held: Vec<_> = (connections.iter())
        .filter_map(|connection| Some((connection, connection.holder.as_ref()?)))
        .collect();
    held.sort_by_key(|(_, holder)| Reverse(holder.held));
    let named = held.into_iter().take(most).map(|(connection, holder)| {
        let session = connection
            .session
            .as_ref()
            .map(|id| format!(" (session {id})"));
        let label = holder.label.as_ref().map(|label| format!(" ({label})"));
        let (number, time, site) = (connection.number, HumanDuration(holder.held), &holder.site);
        let (session, label) = (session.unwrap_or_default(), label.unwrap_or_default());
        let shared = match connection.in_flight {
            0 | 1 => String::new(),
            count => format!(" with {count} requests in flight"),
        };
        format!("#{number}{session} for {time} by {site}{label}{shared}")
    });
    named.collect::<Vec<_>>().join(", ")
}
