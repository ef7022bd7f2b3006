//! Two drivers that Tollgate has no adapter for, on PostgreSQL.
//!
//! ```text
//! cargo test --manifest-path examples/drivers/Cargo.toml
//! ```

pub mod with_diesel;
pub mod with_sqlx;

const RESET: &str = include_str!("reset.sql");
