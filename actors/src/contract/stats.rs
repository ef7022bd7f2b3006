//! What a broker reports about itself. All of it serializes, with durations in seconds.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::Result;

/// The whole tree at one moment, from [`Broker::stats`](crate::Broker::stats).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Each resource type, by name.
    pub types: Vec<TypeStats>,
    /// Each budget, by name.
    pub budgets: Vec<BudgetStats>,
}

impl Stats {
    /// Every pool of every type.
    pub fn pools(&self) -> impl Iterator<Item = &PoolStats> {
        self.types.iter().flat_map(|one| &one.pools)
    }

    /// The pool of the resource with this name.
    pub fn pool(&self, name: &str) -> Option<&PoolStats> {
        self.pools().find(|pool| pool.name == name)
    }
}

/// One budget.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BudgetStats {
    /// Its name.
    pub name: String,
    /// Its limit. That of a shared budget is for all its brokers together.
    pub max: usize,
    /// Its members' connections, with those that are opening or closing.
    pub used: usize,
    /// Members that are waiting for capacity.
    pub waiting_pools: usize,
    /// This broker's part, if the budget is shared.
    pub share: Option<ShareStats>,
}

/// A broker's part of a [shared budget](crate::BrokerBuilder::shared_budget).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ShareStats {
    /// This broker's name among the [`brokers`](Self::brokers).
    pub broker: String,
    /// The most connections that it may have now.
    pub connections: usize,
    /// The part of that which outlasts an outage of etcd.
    pub floor: usize,
    /// The most that its pools would have used in the last second.
    pub demand: usize,
    /// The `max` in force: the lowest among the brokers that are in touch with etcd.
    pub fleet_max: usize,
    /// Whether it is in touch with etcd.
    pub connected: bool,
    /// Why it cannot get what would be its due.
    pub trouble: Option<String>,
    /// Every broker that holds a part, as etcd last told it.
    pub brokers: Vec<PeerStats>,
}

/// One broker of a fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeerStats {
    /// Its id, or else its host and process id; and a random number.
    pub name: String,
    /// The connections that it has claimed.
    pub share: usize,
    /// The part of them that is its floor.
    pub floor: usize,
    /// What it asks for: at least its floor, and for a while the peak of its demand.
    pub wants: usize,
    /// It is dead or cut off from etcd, and only its floor is left.
    pub silent: bool,
}

/// One resource type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TypeStats {
    /// The adapter's name.
    pub name: &'static str,
    /// Its pools, oldest first.
    pub pools: Vec<PoolStats>,
}

/// One pool. Counters are exact, and count from its start.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PoolStats {
    /// The resource's name, or a direct URL without its credentials and query.
    pub name: String,
    /// Its `pool` label in the metrics.
    pub metrics_label: String,
    /// Whether it can serve. Reading it here starts no probe.
    pub health: Health,
    /// The age of the answer or failure on which `health` rests.
    #[serde(serialize_with = "some_seconds")]
    pub health_age: Option<Duration>,
    /// What keeps it from serving, if anything does.
    pub trouble: Option<Trouble>,
    /// Whether more connections would help.
    pub advice: Advice,
    /// The `min` setting.
    pub min: usize,
    /// The `max` setting.
    pub max: usize,
    /// The `reserved` setting.
    pub reserved: usize,
    /// The name of its budget.
    pub budget: Option<String>,
    /// Whether its breaker is refusing callers.
    pub breaker_open: bool,
    /// Connections that are being opened.
    pub opening: usize,
    /// Connections that nobody holds.
    pub idle: usize,
    /// Connections that callers hold.
    pub leased: usize,
    /// Connections that are being pinged or reset.
    pub checking: usize,
    /// Connections that are being closed.
    pub closing: usize,
    /// The most connections that were open at once.
    pub peak: usize,
    /// Callers who are waiting for a connection.
    pub waiting: usize,
    /// Gets and puts that have been sent and not answered.
    pub in_flight: usize,
    /// Gets and puts that were sent on a shared connection.
    pub shared: u64,
    /// Leases handed out. Each get and put counts as one, shared or not.
    pub leases: u64,
    /// Connects that succeeded.
    pub opened: u64,
    /// Connects that failed.
    pub connect_errors: u64,
    /// Connects that reached a host other than the first.
    pub fallback_connects: u64,
    /// Connections closed, by reason.
    pub closed: BTreeMap<&'static str, u64>,
    /// Callers who got no connection, by reason.
    pub refused: BTreeMap<&'static str, u64>,
    /// Pings, by result.
    pub pings: BTreeMap<&'static str, u64>,
    /// Gets, by result.
    pub gets: BTreeMap<&'static str, u64>,
    /// Puts, by result.
    pub puts: BTreeMap<&'static str, u64>,
    /// Crashes that were followed by a restart, by actor.
    pub restarts: BTreeMap<&'static str, u64>,
    /// Leases that were held for `leak_after`.
    pub leaks: u64,
    /// Calls of [`Broker::update`](crate::Broker::update) that came as far as their trial connection, by result.
    pub updates: BTreeMap<&'static str, u64>,
    /// The latest connect error, even if a connect has succeeded since.
    pub last_connect_error: Option<String>,
    /// That error's cause.
    #[serde(skip)]
    pub last_connect_cause: Option<crate::Cause>,
    /// Each connection.
    pub connections: Vec<ConnectionStats>,
    /// The five that were closed last, the newest first.
    pub last_closed: Vec<ClosedConnection>,
}

/// What keeps a pool from serving. It lasts until the pool has seen it end, also while nobody calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trouble {
    /// Connects fail, and it has no connection that serves.
    Down,
    /// Its connects or pings get no answer in time.
    Hung,
    /// It has no connection, and connects fail for its credentials or settings, or a full server.
    Rejected,
    /// It or its budget is full, and callers time out or wait for seconds.
    Exhausted,
}

/// What a pool's own waits and holds say of its size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// The verdict.
    pub sizing: Sizing,
    /// Why, for people.
    pub reason: String,
    /// The mean wait for a connection in its last seconds of use.
    #[serde(serialize_with = "some_seconds")]
    pub wait: Option<Duration>,
    /// The mean time for which a connection was busy with each lease, get or put in those seconds.
    #[serde(serialize_with = "some_seconds")]
    pub hold: Option<Duration>,
}

/// Whether more connections would help a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sizing {
    /// It has not seen enough to tell.
    Unknown,
    /// Callers hardly wait.
    Enough,
    /// Callers wait, and the server answers as quickly with more connections busy.
    MoreWouldHelp,
    /// Callers wait, but for something else than the pool's size.
    MoreWouldNotHelp,
}

/// A connection that has been closed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClosedConnection {
    /// The number that it had.
    pub number: u64,
    /// The `reason` label of `tollgate_connections_closed_total`.
    pub reason: &'static str,
    /// The time since then.
    #[serde(serialize_with = "seconds")]
    pub ago: Duration,
}

/// One connection.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConnectionStats {
    /// Its number, unique in the process.
    pub number: u64,
    /// The server's own id for it, where the adapter can tell.
    pub session: Option<String>,
    /// What it is doing.
    pub state: ConnectionState,
    /// The time since its connect began.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// How many leases it has served.
    pub uses: u64,
    /// How many gets and puts on it have not been answered.
    pub in_flight: usize,
    /// Who holds it, if it is leased. For a shared one, that is the caller of the oldest request.
    pub holder: Option<Holder>,
}

/// The holder of a lease.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The file and line that asked for the lease.
    pub site: String,
    /// The label that it gave.
    pub label: Option<String>,
    /// How long it has held the lease, to within a tenth of a second.
    #[serde(serialize_with = "seconds")]
    pub held: Duration,
}

/// Whether a pool can serve, by its recent connects, pings, gets and puts. A lease that comes back
/// proves nothing, since its holder may not have reached the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "cause", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// Its server has answered within the last five seconds, and nothing has failed since.
    Healthy,
    /// There is no recent evidence either way.
    Unknown,
    /// It has connections, but cannot open more or its actors keep crashing; with the cause.
    Degraded(String),
    /// Its latest ping failed, or it has no connection and cannot open one. The cause says how
    /// long ago that was seen.
    Down(String),
    /// It has been [suspended](crate::Broker::suspend).
    Suspended,
    /// It has been removed, or the broker is shutting down or has stopped; with the cause.
    Stopped(String),
}

impl Health {
    /// Whether this is [`Healthy`](Self::Healthy).
    pub fn is_healthy(&self) -> bool {
        *self == Self::Healthy
    }

    /// The variant's name in lower case, as the metrics and the API give it.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
            Self::Degraded(_) => "degraded",
            Self::Down(_) => "down",
            Self::Suspended => "suspended",
            Self::Stopped(_) => "stopped",
        }
    }

    /// What is wrong, if the variant says.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Degraded(cause) | Self::Down(cause) | Self::Stopped(cause) => Some(cause),
            Self::Healthy | Self::Unknown | Self::Suspended => None,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.state())?;
        self.cause().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

/// What [`Broker::check`](crate::Broker::check) found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The resource's name, or a direct URL without its credentials and query.
    pub name: String,
    /// The adapter's name.
    #[serde(rename = "type")]
    pub type_name: &'static str,
    /// The server's name and version, where the adapter can tell.
    pub server_version: Option<String>,
    /// What may not work as expected, such as a version that the adapter does not support.
    pub warning: Option<String>,
    /// Whether a scope's work on it can be rolled back.
    pub transaction_level: crate::TransactionLevel,
    /// Whether the link is encrypted; `None` if there is no link, or the adapter cannot tell.
    pub encrypted: Option<bool>,
    /// Whether the server's certificate or host key was verified; `None` where `encrypted` is.
    pub verified: Option<bool>,
    /// How long one ping took.
    #[serde(serialize_with = "seconds")]
    pub ping: Duration,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn some_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}

/// What a connection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConnectionState {
    /// Its connect is under way.
    Opening,
    /// It waits for a caller.
    Idle,
    /// A caller has it.
    Leased,
    /// It is being pinged or reset.
    Checking,
    /// Its disconnect is under way.
    Closing,
}
