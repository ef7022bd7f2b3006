//! What a pool says about itself: statistics, health, and why a caller got no connection.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::core::PoolCore;
use crate::guard::Span;
use crate::shelf::Counts;
use crate::sync::lock;
use crate::tally::{Label, Op};
use crate::{Adapter, ConnectionStats, Error, ErrorKind, Health, PoolStats};

/// How many holders an error about a wait names.
const LONGEST_HOLDERS: usize = 3;

impl<A: Adapter> PoolCore<A> {
    pub(crate) fn timeout_error(&self, waited: Duration) -> Error {
        let headline = format!("no connection within {}", Span(waited));
        self.refusal(ErrorKind::Timeout, &headline, true)
    }

    /// Refusals come in floods, so this one does not stop to list the holders.
    pub(crate) fn overload_error(&self) -> Error {
        let most = self.plan.limits.max_waiting;
        let headline = format!("refused, because `max_waiting` is {most}");
        self.refusal(ErrorKind::Overloaded, &headline, false)
    }

    fn refusal(&self, kind: ErrorKind, headline: &str, name_holders: bool) -> Error {
        let now = Instant::now();
        let counts = self.shelf.counts(now);
        let mut text = format!("{headline} ({})", self.summary(&counts));
        if name_holders && counts.leased > 0 {
            let holders = holders(&self.shelf.connections(now), LONGEST_HOLDERS);
            let _ = write!(text, "\n  longest held: {holders}");
        }
        if let Some(cause) = self.crash_loop(now) {
            let _ = write!(text, "\n  {cause}");
        }
        let last = lock(&self.troubles).last_connect_error.clone();
        let error = match last {
            None => Error::new(kind, text + "\n  last connect error: none"),
            Some((cause, at)) => {
                let ago = Span(now.saturating_duration_since(at));
                let _ = write!(text, "\n  last connect error: {cause} ({ago} ago)");
                Error::new(kind, text).with_source(cause)
            }
        };
        error.at(&self.plan.name)
    }

    fn summary(&self, counts: &Counts) -> String {
        let mut text = format!("{} of {} leased", counts.leased, self.plan.limits.max);
        for (count, state) in [
            (counts.opening, "opening"),
            (counts.checking, "checking"),
            (counts.closing, "closing"),
        ] {
            if count > 0 {
                let _ = write!(text, ", {count} {state}");
            }
        }
        format!("{text}, {} waiting", counts.waiting)
    }

    /// What keeps this pool from finishing its shutdown, if anything does.
    pub(crate) fn outstanding(&self) -> Option<String> {
        let now = Instant::now();
        let counts = self.shelf.counts(now);
        let mut text = format!("{} ({})", self.plan.name, self.summary(&counts));
        if counts.leased > 0 {
            let _ = write!(
                text,
                ": {}",
                holders(&self.shelf.connections(now), usize::MAX)
            );
        }
        (counts.occupied() + counts.waiting > 0).then_some(text)
    }

    fn crash_loop(&self, now: Instant) -> Option<String> {
        let troubles = lock(&self.troubles);
        let mut restarts = troubles.restarts.iter();
        let (_, latest) = restarts.find(|(restarts, _)| restarts.is_looping(now))?;
        Some(format!("crash loop: {latest}"))
    }

    pub(crate) fn health(&self) -> Health {
        let now = Instant::now();
        if let Some((error, _)) = self.shelf.closed() {
            return Health::Stopped(error.message().to_owned());
        }
        let failing = {
            let troubles = lock(&self.troubles);
            let last = troubles.last_connect_error.as_ref();
            last.filter(|_| troubles.backoff.rounds() > 0)
                .map(|(error, _)| format!("cannot connect: {error}"))
        };
        let is_down = failing.is_some() && self.shelf.counts(now).established() == 0;
        match self.crash_loop(now).or(failing) {
            None => Health::Healthy,
            Some(cause) if is_down => Health::Down(cause),
            Some(cause) => Health::Degraded(cause),
        }
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let (plan, now) = (&self.plan, Instant::now());
        let (tally, counts) = (&plan.tally, self.shelf.counts(now));
        let last_connect_error = lock(&self.troubles).last_connect_error.clone();
        PoolStats {
            name: plan.name.to_string(),
            metrics_label: plan.series.label().to_owned(),
            health: self.health(),
            min: plan.limits.min,
            max: plan.limits.max,
            opening: counts.opening,
            idle: counts.idle,
            leased: counts.leased,
            checking: counts.checking,
            closing: counts.closing,
            peak: counts.peak,
            waiting: counts.waiting,
            leases: counts.leases,
            opened: tally.opened.load(Relaxed),
            connect_errors: tally.connect_errors.load(Relaxed),
            closed: tally.closed.to_map(),
            refused: tally.refused.to_map(),
            pings: tally.pings.to_map(),
            gets: tally.requests[Op::Get.index()].to_map(),
            puts: tally.requests[Op::Put.index()].to_map(),
            restarts: tally.restarts.to_map(),
            last_connect_error: last_connect_error.map(|(error, _)| error.to_string()),
            connections: self.shelf.connections(now),
        }
    }
}

/// The `most` longest holders, as in `#41 for 38s by src/report.rs:88 (monthly)`.
fn holders(connections: &[ConnectionStats], most: usize) -> String {
    let mut held: Vec<_> = (connections.iter())
        .filter_map(|connection| Some((connection.number, connection.holder.as_ref()?)))
        .collect();
    held.sort_by_key(|(_, holder)| Reverse(holder.held));
    let named = held.into_iter().take(most).map(|(number, holder)| {
        let label = holder.label.as_ref().map(|label| format!(" ({label})"));
        let (time, site) = (Span(holder.held), &holder.site);
        format!(
            "#{number} for {time} by {site}{}",
            label.unwrap_or_default()
        )
    });
    named.collect::<Vec<_>>().join(", ")
}
