//! Pool settings: the layers that users write.

use std::collections::BTreeMap;
use std::time::Duration;

use super::limits::Limits;
use crate::Result;
use crate::time::LONGEST;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// When a returned connection has its server-side state cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// At every return, unless the adapter has proof that nothing was left behind.
    Auto,
    /// As `Auto`, except that what the holder of a lease did to the session stays for the next
    /// caller, unless the adapter sees it or the holder calls
    /// [`mark_dirty`](crate::Lease::mark_dirty). On MySQL, gets and puts are then judged by their words.
    Dirty,
    /// At every return.
    Always,
}

/// One layer of pool settings. What a [`Resource`](crate::Resource) leaves unset comes from its
/// type's layer, then from the broker's defaults.
///
/// ```
/// # use {std::time::Duration, tollgate_actors::Settings};
/// let defaults = Settings::new().max(16).wait_timeout(Duration::from_secs(5)).max_lifetime(None);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Settings {
    pub(crate) pooled: Option<bool>,
    pub(crate) min: Option<usize>,
    pub(crate) max: Option<usize>,
    pub(crate) wait_timeout: Option<Duration>,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) ping_after: Option<Option<Duration>>,
    pub(crate) ping_every: Option<Option<Duration>>,
    pub(crate) ping_timeout: Option<Duration>,
    pub(crate) idle_timeout: Option<Option<Duration>>,
    pub(crate) max_lifetime: Option<Option<Duration>>,
    pub(crate) reserved: Option<usize>,
    pub(crate) shed_after: Option<Option<Duration>>,
    pub(crate) shed_interval: Option<Duration>,
    pub(crate) breaker_after: Option<Option<Duration>>,
    pub(crate) leak_after: Option<Option<Duration>>,
    pub(crate) budget: Option<Option<String>>,
    pub(crate) transactions: Option<bool>,
    pub(crate) reset: Option<Reset>,
    pub(crate) on_connect: Option<Vec<String>>,
    pub(crate) metrics_label: Option<String>,
    pub(crate) options: BTreeMap<String, String>,
}

/// Defines the setters on a type whose `layer` method gives its [`Settings`].
macro_rules! setters {
    () => {
        setters! {
            /// `false` connects for each lease and disconnects after it. Default `true`.
            pooled: bool;
            /// How many connections are opened at the start and kept. Default 0.
            min: usize;
            /// The most connections, counting those that are opening or closing. Default 10.
            max: usize;
            /// How many of `max` are kept open for [`Priority::High`](crate::Priority::High)
            /// alone. They count towards `min`. Default 0.
            reserved: usize;
            /// How long an overload must last before callers are shed. Default 200 ms.
            shed_interval: std::time::Duration;
            /// The longest wait for a connection. Default 30 s.
            wait_timeout: std::time::Duration;
            /// Further callers are refused at once while this many wait. Default 100,000.
            max_waiting: usize;
            /// The limit on a whole connect to one host, `on_connect` included. Default 10 s.
            connect_timeout: std::time::Duration;
            /// The limit on each wait for progress in a get or put. Default 60 s.
            request_timeout: std::time::Duration;
            /// The limit on a ping, a reset or a disconnect. Default 3 s.
            ping_timeout: std::time::Duration;
            /// `false` has a scope begin no transaction here, though the type has them. Default
            /// `true`.
            transactions: bool;
            /// When server-side state is cleared. Default [`Reset::Auto`](crate::Reset::Auto).
            reset: $crate::Reset;
        }
        setters! {
            /// A connection idle this long is pinged before it is handed out. Default 1 s.
            ping_after;
            /// How often an idle connection is pinged in the background. Default 60 s.
            ping_every;
            /// A connection above `min` is closed when idle this long. Default 10 min.
            idle_timeout;
            /// A connection is replaced at this age, less up to a tenth. Default 30 min.
            max_lifetime;
            /// Under lasting overload, newcomers are refused while the first waiter of their
            /// priority has waited this long. Default off.
            shed_after;
            /// Callers fail at once when connects have failed for this long and no connection is
            /// left. Default 5 s.
            breaker_after;
            /// A lease that is held this long is reported, once. Default off.
            leak_after;
        }

        /// The [budget](crate::BrokerBuilder::budget) that the pool joins. `None` keeps it out of
        /// one that a layer below names. Default none.
        pub fn budget<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
            self.layer().budget = Some(name.into().map(str::to_owned));
            self
        }

        /// Statements to run after each connect and each reset. Default none.
        pub fn on_connect(mut self, statements: impl IntoIterator<Item: Into<String>>) -> Self {
            self.layer().on_connect = Some(statements.into_iter().map(Into::into).collect());
            self
        }

        /// The `pool` label of the metrics. Default the resource's name.
        pub fn metrics_label(mut self, label: impl Into<String>) -> Self {
            self.layer().metrics_label = Some(label.into());
            self
        }

        /// A setting that belongs to the adapter, such as PostgreSQL's `pooler`.
        pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.layer().options.insert(name.into(), value.into());
            self
        }
    };
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, value: $type) -> Self {
            self.layer().$name = Some(value);
            self
        }
    )+};
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        /// `None` turns it off.
        pub fn $name(mut self, value: impl Into<Option<std::time::Duration>>) -> Self {
            self.layer().$name = Some(value.into());
            self
        }
    )+};
}
pub(crate) use setters;

impl Settings {
    /// A layer that sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    setters!();

    fn layer(&mut self) -> &mut Self {
        self
    }

    /// This layer, with what it leaves unset taken from `below`.
    pub(crate) fn over(self, below: &Self) -> Self {
        let below = below.clone();
        Self {
            pooled: self.pooled.or(below.pooled),
            min: self.min.or(below.min),
            max: self.max.or(below.max),
            wait_timeout: self.wait_timeout.or(below.wait_timeout),
            max_waiting: self.max_waiting.or(below.max_waiting),
            connect_timeout: self.connect_timeout.or(below.connect_timeout),
            request_timeout: self.request_timeout.or(below.request_timeout),
            ping_after: self.ping_after.or(below.ping_after),
            ping_every: self.ping_every.or(below.ping_every),
            ping_timeout: self.ping_timeout.or(below.ping_timeout),
            idle_timeout: self.idle_timeout.or(below.idle_timeout),
            max_lifetime: self.max_lifetime.or(below.max_lifetime),
            reserved: self.reserved.or(below.reserved),
            shed_after: self.shed_after.or(below.shed_after),
            shed_interval: self.shed_interval.or(below.shed_interval),
            breaker_after: self.breaker_after.or(below.breaker_after),
            leak_after: self.leak_after.or(below.leak_after),
            budget: self.budget.or(below.budget),
            transactions: self.transactions.or(below.transactions),
            reset: self.reset.or(below.reset),
            on_connect: self.on_connect.or(below.on_connect),
            metrics_label: self.metrics_label.or(below.metrics_label),
            options: below.options.into_iter().chain(self.options).collect(),
        }
    }

    /// The `connect_timeout`, for work that comes before any pool.
    pub(crate) fn connect_limit(&self) -> Duration {
        self.connect_timeout.unwrap_or(CONNECT_TIMEOUT).min(LONGEST)
    }

    /// Fills in the built-in defaults and checks the result.
    pub(crate) fn resolve(&self) -> Result<Limits> {
        let seconds = Duration::from_secs;
        let pooled = self.pooled.unwrap_or(true);
        let limits = Limits {
            pooled,
            min: self.min.filter(|_| pooled).unwrap_or(0),
            max: self.max.unwrap_or(10),
            wait_timeout: self.wait_timeout.unwrap_or(seconds(30)),
            max_waiting: self.max_waiting.unwrap_or(100_000),
            connect_timeout: self.connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            request_timeout: self.request_timeout.unwrap_or(seconds(60)),
            ping_after: self.ping_after.unwrap_or(Some(seconds(1))),
            ping_every: self.ping_every.unwrap_or(Some(seconds(60))),
            ping_timeout: self.ping_timeout.unwrap_or(seconds(3)),
            idle_timeout: self.idle_timeout.unwrap_or(Some(seconds(600))),
            max_lifetime: self.max_lifetime.unwrap_or(Some(seconds(1800))),
            reserved: self.reserved.filter(|_| pooled).unwrap_or(0),
            shed_after: self.shed_after.flatten(),
            shed_interval: self.shed_interval.unwrap_or(Duration::from_millis(200)),
            breaker_after: self.breaker_after.unwrap_or(Some(seconds(5))),
            leak_after: self.leak_after.flatten(),
            transactions: self.transactions.unwrap_or(true),
            reset: self.reset.unwrap_or(Reset::Auto),
        };
        limits.checked()
    }
}

/// Leaves out the statements and options, which may hold secrets.
impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settings")
            .field("min", &self.min)
            .field("max", &self.max)
            .finish_non_exhaustive()
    }
}
