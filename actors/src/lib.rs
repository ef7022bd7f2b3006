//! The engine of the Tollgate connection broker. It has no driver, file or socket in it. Most
//! programs depend on the `tollgate` crate, which re-exports it and adds the adapters.
//!
//! ```text
//! Broker               names, routes and budgets; routes gets and puts
//! └─ TypeSupervisor    one per resource type; restarts its pools
//!    └─ Pool           size, waiters' deadlines, connect backoff; restarts its connections
//!       └─ Connection  connect, ping, reset, idle timeout, lifetime, disconnect
//! ```
//!
//! The actors decide, but a warm request does not queue behind them: it claims a connection
//! straight from its pool's shelf. Start with [`Broker`], or with [`Adapter`] to add a type.

// The layers, from the bottom. Each imports only those before it.

mod sync;

mod time;

#[macro_use]
mod contract;

mod policy;

#[macro_use]
mod telemetry;

mod budget;

mod shelf;

mod pool;

mod routing;

mod tree;

mod broker;

mod scope;

#[cfg(feature = "_fuzz")]
mod fuzz;
#[cfg(test)]
mod tests;

/// What the registry, the fleet, the sqlx pools, the listener and the fuzzer of the `tollgate` crate need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::broker::admin::{Admin, Closed, Validated};
    pub use crate::budget::coordination::{Coordinator, Share, Usage, reveal};
    pub use crate::contract::params::AdapterState;
    #[cfg(feature = "_fuzz")]
    pub use crate::fuzz::shown;
    pub use crate::policy::attempts::Attempts;
    pub use crate::pool::handle::request_deadline;
    pub use crate::pool::lease::{distrust, is_wanted};
    pub use crate::pool::spans::Observed;
    pub use crate::scope::attempt::attempt;
}

pub use broker::Broker;
pub use broker::builder::BrokerBuilder;
#[cfg(feature = "tower")]
pub use broker::service::Call;
pub use broker::untyped_lease::UntypedLease;
pub use contract::adapter::{self, Adapter};
pub use contract::data::body::Body;
pub use contract::data::item::{Item, Message};
pub use contract::data::json::JsonError;
pub use contract::data::notation::Notation;
pub use contract::data::record::{Columns, Record};
pub use contract::data::reply::Reply;
pub use contract::data::request::Request;
pub use contract::data::size::{RecordSize, RecordTooLarge};
pub use contract::data::value::{ListItem, Value};
pub use contract::error::{BoxError, Cause, Error, ErrorKind, Result};
pub use contract::names;
pub use contract::notice::{Notice, Notification, Topic};
pub use contract::resource::{Resource, Secret};
pub use contract::settings::{Reset, Settings};
pub use contract::stats::{
    Advice, BudgetStats, Checked, ClosedConnection, ConnectionState, ConnectionStats, Health,
    Holder, PeerStats, PoolStats, ShareStats, Sizing, Stats, Trouble, TypeStats,
};
pub use contract::transaction::{Isolation, Outcome, TransactionLevel};
pub use contract::wait::Priority;
pub use pool::acquire::LeaseFuture;
pub use pool::handle::Pool;
pub use pool::lease::Lease;
pub use pool::subscriber::Subscriber;
pub use scope::{Attempt, Bursts, OnFailure, Scope, Settle};
pub use telemetry::events::{Event, EventKind, Events};
pub use telemetry::{log, republish_metrics};
