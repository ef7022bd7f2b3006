//! All that is known about one run.

use std::collections::HashMap;
use std::time::Duration;

use super::fault::Impact;
use super::measure::{Slice, Totals};
use super::timeline::{Noise, Point};
use crate::{BudgetStats, PoolStats};

/// How a run's pools are set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// As their settings say.
    Pooled,
    /// The same in a comparison, once requests have turned out to share connections.
    Shared,
    /// What that is compared with: pooled, with a connection for each request.
    Exclusive,
    Unpooled,
    /// Pooled, at one size of a sweep.
    Sized(usize),
}

impl Mode {
    pub(super) fn is_pooled(self) -> bool {
        self != Self::Unpooled
    }

    pub(super) fn size(self) -> Option<usize> {
        match self {
            Self::Sized(size) => Some(size),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pooled | Self::Exclusive | Self::Sized(_) => "pooled",
            Self::Shared => "shared",
            Self::Unpooled => "unpooled",
        }
    }

    pub(super) fn title(self) -> String {
        (self.size()).map_or(self.name().into(), |size| format!("size {size}"))
    }
}

/// What a sweep compares of one try at a size.
pub(super) struct Round {
    pub(super) rate: f64,
    /// Whether no queue grew, at a set rate.
    pub(super) keeps_up: bool,
    /// How far behind its rate it had fallen by the end, if that is over a second and a tenth of its time.
    pub(super) backlog: Option<Duration>,
    /// The share of the time in which the tester's threads were busy.
    pub(super) busy: f64,
    /// How many of the server's sessions waited for a lock on average, if it says.
    pub(super) lock_waits: Option<f64>,
}

/// What became of a load.
#[derive(Default)]
pub(super) struct Measured {
    pub(super) totals: Totals,
    /// One for each resource, unless there is only one or no load was made.
    pub(super) resources: Vec<Slice>,
    /// Empty unless it is to be plotted.
    pub(super) timeline: Vec<Point>,
    pub(super) noise: Noise,
    pub(super) rounds: Vec<Round>,
    /// Unless the run had no fault, or was stopped before it.
    pub(super) impact: Option<Impact>,
    pub(super) time: Duration,
    /// Requests of an open loop that fell due and found no caller free before the end.
    pub(super) not_started: u64,
    /// Requests that Ctrl-C cancelled.
    pub(super) unfinished: u64,
    /// By pool, the connections that were gone before the first request, as when the first pings
    /// of many resources take turns in a budget.
    pub(super) closed_before: HashMap<String, u64>,
    /// The leases of each pool that were no requests, such as the ping that proves it.
    pub(super) leases_before: u64,
}

/// Of the broker's whole life, as the server would count it: the warm-up is in it.
pub(super) struct Pools {
    /// With their types, in the order of the file.
    pub(super) each: Vec<(&'static str, PoolStats)>,
    /// Those that any of them has joined.
    pub(super) budgets: Vec<BudgetStats>,
    /// The most connections that were open at once, if that could be followed.
    pub(super) peak: Option<usize>,
}

impl Pools {
    pub(super) fn iter(&self) -> impl Iterator<Item = &PoolStats> {
        self.each.iter().map(|(_, pool)| pool)
    }

    pub(super) fn opened(&self) -> u64 {
        self.iter().map(|pool| pool.opened).sum()
    }

    /// How many requests were sent on a shared connection.
    pub(super) fn shared(&self) -> u64 {
        self.iter().map(|pool| pool.shared).sum()
    }

    pub(super) fn connect_errors(&self) -> u64 {
        self.iter().map(|pool| pool.connect_errors).sum()
    }

    /// The peak, or else a bound on it.
    pub(super) fn peak(&self) -> usize {
        (self.peak).unwrap_or_else(|| self.iter().map(|pool| pool.peak).sum())
    }

    pub(super) fn ceiling(&self) -> usize {
        ceiling(self.iter(), &self.budgets)
    }

    /// The largest `max`.
    pub(super) fn max(&self) -> usize {
        self.iter().map(|pool| pool.max).max().unwrap_or(0)
    }
}

/// The most connections that the budgets leave any one of the pools.
pub(super) fn ceiling<'a>(
    pools: impl Iterator<Item = &'a PoolStats>,
    budgets: &[BudgetStats],
) -> usize {
    let limits = pools.map(|pool| {
        let budget = (budgets.iter()).find(|one| Some(&one.name) == pool.budget.as_ref());
        budget.map_or(usize::MAX, |budget| budget.max)
    });
    limits.max().unwrap_or(usize::MAX)
}

pub(super) struct Run {
    pub(super) mode: Mode,
    pub(super) measured: Measured,
    pub(super) interrupted: bool,
    pub(super) pools: Pools,
    /// With a relay, the connections that it still had after the broker's shutdown.
    pub(super) leaked: Option<usize>,
    /// A failure of the relay that was no part of the fault.
    pub(super) relay_trouble: Option<(String, Option<crate::Cause>)>,
}

/// One resource's part in a run.
pub(super) struct Share<'a> {
    pub(super) type_name: &'static str,
    pub(super) pool: &'a PoolStats,
    pub(super) ended: &'a Slice,
    /// Of all requests.
    pub(super) share: f64,
    pub(super) reuse_ratio: f64,
}

impl Run {
    /// Adds a further round at the same size.
    pub(super) fn add(&mut self, other: Self) {
        let (all, more) = (&mut self.measured, other.measured);
        all.totals.add(&more.totals);
        (all.resources.iter_mut().zip(&more.resources)).for_each(|(all, more)| all.add(more));
        let since = all
            .timeline
            .last()
            .map_or(Duration::ZERO, |last| last.until);
        (all.timeline).extend(more.timeline.into_iter().map(|point| Point {
            until: since + point.until,
            ..point
        }));
        all.rounds.extend(more.rounds);
        all.time += more.time;
        all.not_started += more.not_started;
        all.leases_before += more.leases_before;
        for (name, closed) in more.closed_before {
            *all.closed_before.entry(name).or_default() += closed;
        }
        self.pools.peak = self.pools.peak.zip(other.pools.peak).map(|(a, b)| a.max(b));
        for ((_, all), (_, more)) in self.pools.each.iter_mut().zip(other.pools.each) {
            all.leases += more.leases;
            all.opened += more.opened;
            all.shared += more.shared;
            all.connect_errors += more.connect_errors;
            all.peak = all.peak.max(more.peak);
            if more.last_connect_error.is_some() {
                (all.last_connect_error, all.last_connect_cause) =
                    (more.last_connect_error, more.last_connect_cause);
            }
        }
    }

    /// The mean of its rounds' steady rates, which a sweep compares.
    pub(super) fn steady_rate(&self) -> f64 {
        let rounds = &self.measured.rounds;
        rounds.iter().map(|round| round.rate).sum::<f64>() / rounds.len().max(1) as f64
    }

    /// All the requests that ended.
    pub(super) fn ended(&self) -> &Slice {
        &self.measured.totals.all
    }

    pub(super) fn per_second(&self) -> f64 {
        self.ended().per_second(self.measured.time)
    }

    /// The share of requests that needed no new connection.
    pub(super) fn reuse_ratio(&self) -> f64 {
        self.reuse_in(self.pools.iter())
    }

    fn reuse_in<'a>(&self, pools: impl IntoIterator<Item = &'a PoolStats>) -> f64 {
        let (mut leases, mut opened) = (0, 0);
        for pool in pools {
            leases += pool.leases.saturating_sub(self.measured.leases_before);
            let gone = self.measured.closed_before.get(&pool.name).unwrap_or(&0);
            opened += pool.opened.saturating_sub(*gone);
        }
        leases.saturating_sub(opened) as f64 / leases.max(1) as f64
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = Share<'_>> {
        (self.pools.each.iter().enumerate()).map(|(nth, (type_name, pool))| {
            let ended = self.measured.resources.get(nth).unwrap_or(self.ended());
            Share {
                type_name,
                pool,
                ended,
                share: ended.requests() as f64 / self.ended().requests().max(1) as f64,
                reuse_ratio: self.reuse_in([pool]),
            }
        })
    }
}
