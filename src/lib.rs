//! A connection broker for Tokio programs.

mod adapters;
pub mod config;
#[cfg(feature = "prometheus")]
pub mod prometheus;
pub mod secret;

#[cfg(feature = "postgres")]
pub use adapters::postgres;
#[cfg(feature = "redis")]
pub use adapters::redis;
#[cfg(feature = "sqlite")]
pub use adapters::sqlite;
pub use config::open;
/// The version of the `metrics` facade that Tollgate records through. A recorder installed with
/// another minor version sees nothing.
pub use metrics;
pub use tollgate_actors::*;
