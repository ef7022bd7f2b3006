//! A driver that Tollgate has no adapter for, on PostgreSQL.
//!
//! ```text
//! cargo test --manifest-path examples/drivers/Cargo.toml
//! ```

pub mod with_diesel;

const RESET: &str = include_str!("reset.sql");
