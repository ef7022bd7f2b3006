//! The engine of the Tollgate connection broker. It has no driver, file or socket in it. Most
//! programs depend on the `tollgate` crate, which re-exports all of this and adds the adapters.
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

#[doc(hidden)]
#[macro_use]
pub mod log;

pub mod adapter;
#[cfg(feature = "_fuzz")]
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod names;

mod actor;
mod backoff;
mod broker;
mod budget;
mod connection;
mod data;
mod error;
mod events;
mod guard;
mod lease;
mod limits;
mod pool;
mod redact;
mod resource;
mod resource_type;
mod scope;
mod settings;
mod shelf;
mod stats;
mod supervisor;
mod sync;
mod tally;
mod target;
mod telemetry;
#[cfg(test)]
mod tests;

pub use adapter::Adapter;
pub use broker::builder::BrokerBuilder;
pub use broker::handle::Broker;
#[doc(hidden)]
pub use broker::lifecycle;
#[cfg(feature = "tower")]
pub use broker::service::Call;
#[doc(hidden)]
pub use budget::coordination;
pub use data::body::Body;
pub use data::item::{Item, Message};
pub use data::json::JsonError;
pub use data::record::{Columns, Record};
pub use data::reply::Reply;
pub use data::request::Request;
pub use data::size::{RecordSize, RecordTooLarge};
pub use data::value::Value;
pub use error::{BoxError, Error, ErrorKind, Result};
pub use events::{Event, EventKind, Events};
pub use lease::Lease;
pub use pool::acquire::Priority;
pub use pool::handle::{LeaseFuture, Pool};
pub use resource::{Resource, Secret};
pub use scope::{Bursts, OnFailure, Outcome, Scope, Settle, TransactionLevel};
pub use settings::{Reset, Settings};
pub use stats::{
    BudgetStats, Checked, ClosedConnection, ConnectionState, ConnectionStats, Health, Holder,
    PeerStats, PoolStats, ShareStats, Stats, TypeStats,
};
pub use telemetry::republish_metrics;
