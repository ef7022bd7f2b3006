//! The names of the metrics, and their values for a pool or a budget.

use std::sync::atomic::Ordering::Relaxed;

use super::counters::{Label, PoolCounters};
use crate::contract::data::request::Op;
use crate::policy::counts::Counts;
use crate::{BudgetStats, Health, Trouble};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Gauge,
    Counter,
}

pub(super) struct Metric {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $help:literal;)+) => {
        $(pub(super) const $constant: &Metric = &Metric { name: $name, kind: Kind::$kind, help: $help };)+
        pub(super) const METRICS: &[&Metric] = &[$($constant),+];
    };
}

metrics! {
    CONNECTIONS: Gauge "tollgate_connections" "Connections, by state.";
    MIN: Gauge "tollgate_connections_min" "The fewest connections that the pool keeps.";
    MAX: Gauge "tollgate_connections_max" "The most connections that the pool may have.";
    RESERVED: Gauge "tollgate_connections_reserved" "Connections kept for high priority.";
    WAITING: Gauge "tollgate_waiting" "Callers who are waiting for a connection.";
    WAITING_HIGH: Gauge "tollgate_waiting_high" "The waiting callers of high priority.";
    LEASES: Counter "tollgate_leases_total" "Leases handed out, with those of gets and puts.";
    OPENED: Counter "tollgate_connections_opened_total" "Connections opened.";
    CONNECT_ERRORS: Counter "tollgate_connect_errors_total" "Connects that failed.";
    FALLBACKS: Counter "tollgate_fallback_connects_total" "Connects to a host other than the first.";
    CLOSED: Counter "tollgate_connections_closed_total" "Connections closed, by reason.";
    REFUSED: Counter "tollgate_refused_total" "Callers who got no connection, by reason.";
    PINGS: Counter "tollgate_pings_total" "Pings, by result.";
    REQUESTS: Counter "tollgate_requests_total" "Gets and puts, by result.";
    TRANSACTIONS: Counter "tollgate_transactions_total" "Transactions of any caller, by result, where the adapter sees them.";
    IN_FLIGHT: Gauge "tollgate_requests_in_flight" "Gets and puts that have been sent and not answered.";
    SHARED: Counter "tollgate_requests_shared_total" "Gets and puts that were sent on a shared connection.";
    RESTARTS: Counter "tollgate_actor_restarts_total" "Actors that crashed, by kind.";
    HEALTH: Gauge "tollgate_health" "Pools, by the state of their health.";
    TROUBLE: Gauge "tollgate_trouble" "Pools that cannot serve, by what keeps them from it.";
    OLDEST_LEASE: Gauge "tollgate_oldest_lease_seconds" "The age of the oldest lease.";
    HELD: Gauge "tollgate_connections_held" "Leased connections, by their holder's label or call site.";
    HELD_SECONDS: Counter "tollgate_held_seconds_total" "How long each holder has held connections. Sampled.";
    BREAKER: Gauge "tollgate_breaker_open" "Pools whose breaker has opened, and seen no connect work since.";
    SUSPENDED: Gauge "tollgate_suspended" "Pools that are suspended.";
    LEAKS: Counter "tollgate_leaks_total" "Leases that were held for longer than leak_after.";
    UPDATES: Counter "tollgate_updates_total" "Proofs of new settings, by result.";
    BUDGET_USED: Gauge "tollgate_budget_connections" "Connections that count against the budget.";
    BUDGET_HELD: Gauge "tollgate_budget_held" "The connections that a pool holds of its budget.";
    BUDGET_MAX: Gauge "tollgate_budget_connections_max" "The budget's limit.";
    BUDGET_WAITING: Gauge "tollgate_budget_waiting_pools" "Pools that wait for the budget.";
    SHARE: Gauge "tollgate_share_connections" "This broker's share of a shared budget.";
    SHARE_FLOOR: Gauge "tollgate_share_floor" "The part of the share that outlasts an outage of etcd.";
    SHARE_DEMAND: Gauge "tollgate_share_demand" "The connections that this broker would use.";
    FLEET_CONNECTED: Gauge "tollgate_fleet_connected" "Whether this broker is in touch with etcd.";
    FLEET_MAX: Gauge "tollgate_fleet_connections_max" "The limit that is in force in the fleet.";
    FLEET_CLAIMED: Gauge "tollgate_fleet_claimed" "The sum of the fleet's shares, by their brokers' state.";
    FLEET_BROKERS: Gauge "tollgate_fleet_brokers" "The brokers that hold a share, by state.";
    RESOLUTIONS: Counter "tollgate_resolutions_total" "Calls of a resolver, by result.";
    MISSED: Counter "tollgate_events_missed_total" "Events that a slow reader lost.";
    DROPPED: Counter "tollgate_log_lines_dropped_total" "Log lines that could not be written.";
}

/// The histograms, in the order of [`HISTOGRAMS`].
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Wait,
    Hold,
    Connect,
    Request,
}

pub(super) const HISTOGRAMS: [(&str, &str); 4] = [
    ("tollgate_wait_seconds", "Waits for a connection. Sampled."),
    (
        "tollgate_hold_seconds",
        "How long leases were held. Sampled.",
    ),
    ("tollgate_connect_seconds", "Connects that succeeded."),
    (
        "tollgate_request_seconds",
        "Gets and puts, without the wait. Sampled.",
    ),
];

/// One counter or gauge of a pool or a series.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) metric: &'static Metric,
    pub(super) labels: [Option<(&'static str, &'static str)>; 2],
    pub(super) value: u64,
}

/// How a pool is doing.
pub(crate) struct Standing {
    pub(crate) health: Health,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) has_tripped: bool,
}

/// All of a pool's samples, always in the same order.
pub(super) fn of_pool(
    counts: &Counts,
    standing: &Standing,
    counters: &PoolCounters,
) -> Vec<Sample> {
    let mut all = Vec::with_capacity(64);
    let mut add = |metric, labels, value| {
        all.push(Sample {
            metric,
            labels,
            value,
        });
    };
    for (metric, value) in [
        (MIN, counts.limits.min as u64),
        (MAX, counts.limits.max as u64),
        (RESERVED, counts.limits.reserved as u64),
        (WAITING, counts.waiting as u64),
        (WAITING_HIGH, counts.waiting_high as u64),
        (BREAKER, standing.has_tripped.into()),
        (SUSPENDED, counts.suspended.into()),
        (LEAKS, counters.leaks.load(Relaxed)),
        (LEASES, counts.leases),
        (IN_FLIGHT, counts.in_flight as u64),
        (SHARED, counters.shared.load(Relaxed)),
        (OPENED, counters.opened.load(Relaxed)),
        (FALLBACKS, counters.fallbacks.load(Relaxed)),
        (CONNECT_ERRORS, counters.connect_errors.load(Relaxed)),
    ] {
        add(metric, [None, None], value);
    }
    let mut by = |metric, name, also, values: &mut dyn Iterator<Item = (&'static str, u64)>| {
        values.for_each(|(label, value)| add(metric, [also, Some((name, label))], value));
    };
    let states = [
        ("opening", counts.opening() as u64),
        ("idle", counts.idle() as u64),
        ("leased", counts.leased as u64),
        ("checking", counts.checking() as u64),
        ("closing", counts.closing() as u64),
    ];
    by(CONNECTIONS, "state", None, &mut states.into_iter());
    let states = ["healthy", "unknown", "degraded", "down", "suspended"];
    let states = states.map(|state| (state, u64::from(state == standing.health.state())));
    by(HEALTH, "state", None, &mut states.into_iter());
    let kinds = [
        ("down", Trouble::Down),
        ("hung", Trouble::Hung),
        ("rejected", Trouble::Rejected),
        ("exhausted", Trouble::Exhausted),
    ];
    let kinds = kinds.map(|(kind, trouble)| (kind, u64::from(standing.trouble == Some(trouble))));
    by(TROUBLE, "kind", None, &mut kinds.into_iter());
    by(CLOSED, "reason", None, &mut counters.closed.iter());
    by(REFUSED, "reason", None, &mut counters.refused.iter());
    by(PINGS, "result", None, &mut counters.pings.iter());
    let mut ended = ["ok", "error"]
        .into_iter()
        .zip(counters.transactions.counts());
    by(TRANSACTIONS, "result", None, &mut ended);
    by(UPDATES, "result", None, &mut counters.updates.iter());
    by(RESTARTS, "actor", None, &mut counters.restarts.iter());
    for (op, results) in Op::VALUES.iter().zip(&counters.requests) {
        by(REQUESTS, "result", Some(("op", *op)), &mut results.iter());
    }
    all
}

/// All of a budget's samples, always in the same order. Those of a share come last.
pub(super) fn of_budget(stats: &BudgetStats) -> Vec<Sample> {
    let mut values = vec![
        (BUDGET_USED, None, stats.used),
        (BUDGET_MAX, None, stats.max),
        (BUDGET_WAITING, None, stats.waiting_pools),
    ];
    if let Some(share) = &stats.share {
        values.extend([
            (SHARE, None, share.connections),
            (SHARE_FLOOR, None, share.floor),
            (SHARE_DEMAND, None, share.demand),
            (FLEET_CONNECTED, None, share.connected.into()),
            (FLEET_MAX, None, share.fleet_max),
        ]);
        for (state, silent) in [("live", false), ("silent", true)] {
            let brokers = || share.brokers.iter().filter(|one| one.silent == silent);
            values.extend([
                (
                    FLEET_CLAIMED,
                    Some(state),
                    brokers().map(|one| one.share).sum(),
                ),
                (FLEET_BROKERS, Some(state), brokers().count()),
            ]);
        }
    }
    let sample = |(metric, state, value): (_, Option<_>, usize)| Sample {
        metric,
        labels: [state.map(|state| ("state", state)), None],
        value: value as u64,
    };
    values.into_iter().map(sample).collect()
}

/// A pool's one sample under its budget's label.
pub(super) fn of_member(counts: &Counts) -> Sample {
    Sample {
        metric: BUDGET_HELD,
        labels: [None; 2],
        value: counts.occupied() as u64,
    }
}

/// What is counted for the whole process, in the order of [`of_process`].
#[derive(Clone, Copy)]
pub(crate) enum ProcessCounter {
    Resolved,
    Unknown,
    ResolverFailed,
    EventMissed,
    LogLineDropped,
}

/// The samples that belong to no pool or budget, at zero.
pub(super) fn of_process() -> Vec<Sample> {
    let sample = |(metric, label)| Sample {
        metric,
        labels: [label, None],
        value: 0,
    };
    let results = ["ok", "unknown", "error"].map(|result| (RESOLUTIONS, Some(("result", result))));
    (results.into_iter().chain([(MISSED, None), (DROPPED, None)]))
        .map(sample)
        .collect()
}
