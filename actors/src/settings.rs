//! Pool settings: the layers that users write, and what they add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// The longest duration that a setting or a call may ask for. It keeps deadlines representable.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The largest `max`.
const MOST_CONNECTIONS: usize = 1_000_000;

/// When a returned connection has its server-side state cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// When it is known to be dirty.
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
            /// The longest wait for a connection. Default 30 s.
            wait_timeout: std::time::Duration;
            /// Further callers are refused at once while this many wait. Default 100,000.
            max_waiting: usize;
            /// The limit on a whole connect, `on_connect` included. Default 10 s.
            connect_timeout: std::time::Duration;
            /// The limit on each wait for progress in a get or put. Default 60 s.
            request_timeout: std::time::Duration;
            /// The limit on a ping, a reset or a disconnect. Default 3 s.
            ping_timeout: std::time::Duration;
            /// When server-side state is cleared. Default [`Reset::Dirty`](crate::Reset::Dirty).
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
            reset: self.reset.or(below.reset),
            on_connect: self.on_connect.or(below.on_connect),
            metrics_label: self.metrics_label.or(below.metrics_label),
            options: below.options.into_iter().chain(self.options).collect(),
        }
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
            connect_timeout: self.connect_timeout.unwrap_or(seconds(10)),
            request_timeout: self.request_timeout.unwrap_or(seconds(60)),
            ping_after: self.ping_after.unwrap_or(Some(seconds(1))),
            ping_every: self.ping_every.unwrap_or(Some(seconds(60))),
            ping_timeout: self.ping_timeout.unwrap_or(seconds(3)),
            idle_timeout: self.idle_timeout.unwrap_or(Some(seconds(600))),
            max_lifetime: self.max_lifetime.unwrap_or(Some(seconds(1800))),
            reset: self.reset.unwrap_or(Reset::Dirty),
        };
        match limits.fault() {
            Some(fault) => Err(Error::new(ErrorKind::Settings, fault)),
            None => Ok(limits),
        }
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

/// The sizes and times that one pool runs with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) pooled: bool,
    pub(crate) min: usize,
    pub(crate) max: usize,
    pub(crate) wait_timeout: Duration,
    pub(crate) max_waiting: usize,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) ping_after: Option<Duration>,
    pub(crate) ping_every: Option<Duration>,
    pub(crate) ping_timeout: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) reset: Reset,
}

impl Limits {
    fn fault(&self) -> Option<String> {
        let Self { min, max, .. } = self;
        if !(1..=MOST_CONNECTIONS).contains(max) {
            return Some(format!(
                "`max` is {max}; it must be 1 to {MOST_CONNECTIONS}"
            ));
        }
        if min > max {
            return Some(format!("`min` ({min}) is above `max` ({max})"));
        }
        if self.max_waiting == 0 {
            return Some("`max_waiting` must be at least 1: even a connect is waited for".into());
        }
        if self.ping_after.is_some_and(|time| time > LONGEST) {
            return Some("`ping_after` must be at most 10 years".to_owned());
        }
        [
            ("wait_timeout", Some(self.wait_timeout)),
            ("connect_timeout", Some(self.connect_timeout)),
            ("request_timeout", Some(self.request_timeout)),
            ("ping_every", self.ping_every),
            ("ping_timeout", Some(self.ping_timeout)),
            ("idle_timeout", self.idle_timeout),
            ("max_lifetime", self.max_lifetime),
        ]
        .into_iter()
        .find(|(_, time)| {
            time.is_some_and(|time| time < Duration::from_millis(1) || time > LONGEST)
        })
        .map(|(name, _)| format!("`{name}` must be between 1ms and 10 years"))
    }
}
