//! What a pool says about itself: statistics, and why a caller got no connection.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::core::PoolCore;
use crate::guard::Span;
use crate::limits::Limits;
use crate::shelf::Counts;
use crate::sync::lock;
use crate::tally::{CloseReason, Label, Op};
use crate::{Adapter, ClosedConnection, ConnectionStats, Error, ErrorKind, PoolStats};

/// How many holders an error about a wait names.
const LONGEST_HOLDERS: usize = 3;

impl<A: Adapter> PoolCore<A> {
    pub(crate) fn timeout_error(&self, waited: Duration) -> Error {
        let headline = |_: &Limits| format!("no connection within {}", Span(waited));
        self.refusal(ErrorKind::Timeout, headline)
    }

    pub(crate) fn overload_error(&self) -> Error {
        self.refusal(ErrorKind::Overloaded, |limits| {
            format!("refused, because `max_waiting` is {}", limits.max_waiting)
        })
    }

    pub(crate) fn shed_error(&self) -> Error {
        self.refusal(ErrorKind::Overloaded, |limits| {
            let after = Span(limits.shed_after.unwrap_or_default());
            format!("shed, because waits have stayed above the `shed_after` of {after}")
        })
    }

    pub(crate) fn breaker_error(&self, cause: &Error, down_for: Duration) -> Error {
        let message = format!(
            "the server is down, so the breaker refuses callers until a connect works\n  \
             connects have failed for {}, most recently with: {cause}",
            Span(down_for)
        );
        Error::new(ErrorKind::Connection, message)
            .with_source(cause.clone())
            .at(&self.name)
    }

    /// The limit that keeps the pool from serving its waiters.
    fn obstacle(&self, counts: &Counts) -> String {
        let Limits { max, reserved, .. } = counts.limits;
        let member = lock(&self.live).now.member.clone();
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
            None if lock(&self.troubles).breaker.is_failing() => {
                "the breaker, which lets one connect out at a time while they fail".to_owned()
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
        let last = lock(&self.troubles).last_connect_error.clone();
        let cause = last.as_ref().map_or("none".to_owned(), |(cause, at)| {
            format!("{cause} ({} ago)", Span(now.saturating_duration_since(*at)))
        });
        let _ = write!(
            text,
            "\n  last connect error: {cause}\n  blocked by: {obstacle}"
        );
        let error = Error::new(kind, text).at(&self.name);
        match last {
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

    pub(super) fn crash_loop(&self, now: Instant) -> Option<String> {
        let troubles = lock(&self.troubles);
        let mut restarts = troubles.restarts.iter();
        let (_, latest) = restarts.find(|(restarts, _)| restarts.is_looping(now))?;
        Some(format!("crash loop: {latest}"))
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let (plan, now) = (self.plan(), Instant::now());
        let (tally, counts) = (&self.tally, self.shelf.counts(now));
        let (last_connect_error, closes) = {
            let troubles = lock(&self.troubles);
            (troubles.last_connect_error.clone(), troubles.closes.clone())
        };
        let closed = |(number, reason, at): (u64, CloseReason, Instant)| ClosedConnection {
            number,
            reason: reason.as_str(),
            ago: now.saturating_duration_since(at),
        };
        let (health, health_age) = self.judge(&counts, now);
        PoolStats {
            name: plan.name.to_string(),
            metrics_label: plan.series.label().to_owned(),
            health,
            health_age,
            min: counts.limits.min,
            max: counts.limits.max,
            reserved: counts.limits.reserved,
            budget: plan.budget.as_ref().map(|budget| budget.name.to_string()),
            breaker_open: counts.breaker_open,
            opening: counts.opening(),
            idle: counts.idle(),
            leased: counts.leased,
            checking: counts.checking(),
            closing: counts.closing(),
            peak: counts.peak,
            waiting: counts.waiting,
            leases: counts.leases,
            opened: tally.opened.load(Relaxed),
            connect_errors: tally.connect_errors.load(Relaxed),
            fallback_connects: tally.fallbacks.load(Relaxed),
            closed: tally.closed.to_map(),
            refused: tally.refused.to_map(),
            pings: tally.pings.to_map(),
            gets: tally.requests[Op::Get.index()].to_map(),
            puts: tally.requests[Op::Put.index()].to_map(),
            restarts: tally.restarts.to_map(),
            leaks: tally.leaks.load(Relaxed),
            updates: tally.updates.to_map(),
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
fn holders(connections: &[ConnectionStats], most: usize) -> String {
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
        let (number, time, site) = (connection.number, Span(holder.held), &holder.site);
        let (session, label) = (session.unwrap_or_default(), label.unwrap_or_default());
        format!("#{number}{session} for {time} by {site}{label}")
    });
    named.collect::<Vec<_>>().join(", ")
}
