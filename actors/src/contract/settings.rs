//! Pool settings: the layers that users write.

use std::collections::BTreeMap;
use std::time::Duration;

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

/// Makes a layer, its setters and the resolved limits from one table of names and defaults.
macro_rules! settings {
    (
        values { $($(#[$doc:meta])+ $name:ident: $type:ty = $default:expr;)+ }
        optional_times { $($(#[$time_doc:meta])+ $time:ident = $time_default:expr;)+ }
    ) => {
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
            $(pub(crate) $name: Option<$type>,)+
            $(pub(crate) $time: Option<Option<Duration>>,)+
            pub(crate) budget: Option<Option<String>>,
            pub(crate) on_connect: Option<Vec<String>>,
            pub(crate) metrics_label: Option<String>,
            pub(crate) options: BTreeMap<String, String>,
        }

        /// The sizes and times that one pool runs with.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct Limits {
            $(pub(crate) $name: $type,)+
            $(pub(crate) $time: Option<Duration>,)+
        }

        impl Settings {
            /// This layer, with what it leaves unset taken from `below`.
            pub(crate) fn over(self, below: &Self) -> Self {
                let below = below.clone();
                Self {
                    $($name: self.$name.or(below.$name),)+
                    $($time: self.$time.or(below.$time),)+
                    budget: self.budget.or(below.budget),
                    on_connect: self.on_connect.or(below.on_connect),
                    metrics_label: self.metrics_label.or(below.metrics_label),
                    options: below.options.into_iter().chain(self.options).collect(),
                }
            }

            /// Fills in the built-in defaults and checks the result.
            pub(crate) fn resolve(&self) -> Result<Limits> {
                let mut limits = Limits {
                    $($name: self.$name.unwrap_or($default),)+
                    $($time: self.$time.unwrap_or($time_default),)+
                };
                if !limits.pooled {
                    (limits.min, limits.reserved) = (0, 0);
                }
                limits.checked()
            }
        }

        /// Defines the setters on a type whose `layer` method gives its [`Settings`].
        macro_rules! setters {
            () => {
                $($(#[$doc])+
                pub fn $name(mut self, value: $type) -> Self {
                    self.layer().$name = Some(value);
                    self
                })+

                $($(#[$time_doc])+
                /// `None` turns it off.
                pub fn $time(mut self, value: impl Into<Option<Duration>>) -> Self {
                    self.layer().$time = Some(value.into());
                    self
                })+

                /// The [budget](crate::BrokerBuilder::budget) that the pool joins. `None` keeps it
                /// out of one that a layer below names. Default none.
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
        }
        pub(crate) use setters;
    };
}

settings! {
    values {
        /// `false` connects for each lease and disconnects after it. Default `true`.
        pooled: bool = true;
        /// `false` gives each get and put a connection to itself. Otherwise those of several callers
        /// may be in flight on one, where the type can do that safely. Default `true`.
        multiplex: bool = true;
        /// How many connections are opened at the start and kept. Default 0.
        min: usize = 0;
        /// The most connections, counting those that are opening or closing. Default 10.
        max: usize = 10;
        /// How many of `max` are kept open for [`Priority::High`](crate::Priority::High)
        /// alone. They count towards `min`. Default 0.
        reserved: usize = 0;
        /// How long an overload must last before callers are shed. Default 200 ms.
        shed_interval: Duration = Duration::from_millis(200);
        /// The longest wait for a connection. Default 30 s.
        wait_timeout: Duration = Duration::from_secs(30);
        /// Further callers are refused at once while this many wait. Default 100,000.
        max_waiting: usize = 100_000;
        /// The limit on a whole connect to one host, `on_connect` included. Default 10 s.
        connect_timeout: Duration = CONNECT_TIMEOUT;
        /// The limit on each wait for progress in a get or put. Default 60 s.
        request_timeout: Duration = Duration::from_secs(60);
        /// The limit on a ping, a reset or a disconnect. Default 3 s.
        ping_timeout: Duration = Duration::from_secs(3);
        /// A [replica](crate::Resource::replica) that is further behind gets no reads. Default 5 s.
        max_lag: Duration = Duration::from_secs(5);
        /// `false` has a scope begin no transaction here, though the type has them. Default
        /// `true`.
        transactions: bool = true;
        /// When server-side state is cleared. Default [`Reset::Auto`].
        reset: Reset = Reset::Auto;
    }
    optional_times {
        /// A connection idle this long is pinged before it is handed out. Default 1 s.
        ping_after = Some(Duration::from_secs(1));
        /// How often an idle connection is pinged in the background. Default 60 s.
        ping_every = Some(Duration::from_secs(60));
        /// A connection above `min` is closed when idle this long. Default 10 min.
        idle_timeout = Some(Duration::from_secs(600));
        /// A connection is replaced at this age, less up to a tenth. Default 30 min.
        max_lifetime = Some(Duration::from_secs(1800));
        /// Under lasting overload, newcomers are refused while the first waiter of their
        /// priority has waited this long. Default off.
        shed_after = None;
        /// Callers fail at once when connects have failed for this long and no connection is
        /// left. Default 5 s.
        breaker_after = Some(Duration::from_secs(5));
        /// A lease that is held this long is reported, once. Default off.
        leak_after = None;
        /// The [deadline](crate::Request::deadline) of each get and put that has none of its own.
        /// Default off.
        deadline = None;
        /// A request that takes this long, waiting included, is logged with its call site. Default off.
        slow_after = None;
    }
}

impl Settings {
    /// A layer that sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    setters!();

    fn layer(&mut self) -> &mut Self {
        self
    }

    /// The `connect_timeout`, for work that comes before any pool.
    pub(crate) fn connect_limit(&self) -> Duration {
        self.connect_timeout.unwrap_or(CONNECT_TIMEOUT).min(LONGEST)
    }
}

partial_debug!(Settings: min, max);
