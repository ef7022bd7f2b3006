//! The queries of the `sqlx` crate on a PostgreSQL or MySQL resource.
//!
//! Import the pool, transaction and connection types from here, and leave the queries as they are:
//!
//! ```no_run
//! # #[cfg(feature = "sqlx-postgres")]
//! # async fn example() -> Result<(), sqlx::Error> {
//! use tollgate::sqlx::PgPool;
//!
//! let pool = PgPool::connect("postgres://app@db.internal/orders").await?;
//! let count: i64 = sqlx::query_scalar("select count(*) from item").fetch_one(&pool).await?;
//!
//! let mut transaction = pool.begin().await?;
//! sqlx::query("delete from item where id = $1").bind(7).execute(&mut *transaction).await?;
//! transaction.commit().await
//! # }
//! ```
//!
//! sqlx speaks to the adapter and not to the server. So it runs on the same connections as that
//! resource's gets, puts and leases, with the same resets, cancellation, TLS and limits.

mod connection;
mod database;
mod executor;
mod pool;
#[cfg(feature = "sea-orm")]
mod sea_orm;
mod transaction;

pub use self::connection::{PoolConnection, ScopeConnection, in_scope};
pub use self::database::Supported;
pub use self::pool::Pool;
#[cfg(feature = "sea-orm")]
pub use self::sea_orm::OrmTransaction;
pub use self::transaction::{Transaction, TransactionBuilder};

/// In place of sqlx's `PgPool`.
#[cfg(feature = "sqlx-postgres")]
pub type PgPool = Pool<::sqlx::Postgres>;

/// In place of sqlx's `PgTransaction`.
#[cfg(feature = "sqlx-postgres")]
pub type PgTransaction<'c> = Transaction<'c, ::sqlx::Postgres>;

/// In place of sqlx's `MySqlPool`.
#[cfg(feature = "sqlx-mysql")]
pub type MySqlPool = Pool<::sqlx::MySql>;

/// In place of sqlx's `MySqlTransaction`.
#[cfg(feature = "sqlx-mysql")]
pub type MySqlTransaction<'c> = Transaction<'c, ::sqlx::MySql>;
