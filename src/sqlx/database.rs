//! The adapter that serves each of sqlx's databases.

use sqlx::Database;

use crate::adapter::{Transact, TransactionOptions};
use crate::{Adapter, Resource, Result};

/// sqlx's `Postgres` or `MySql`.
pub trait Supported: Database + Host {}

/// The connection of the adapter that serves `DB`.
pub(super) type Own<DB> = <<DB as Host>::Adapter as Adapter>::Connection;

/// It cannot be named outside, so nobody else implements it.
pub trait Host: Database {
    type Adapter: Adapter<Connection: Sync> + Transact<Own<Self>> + Default;

    fn resource(url: &str) -> Resource;
    fn begin_statement(options: &TransactionOptions) -> Result<String>;
    fn admit(own: &mut Own<Self>) -> impl Future<Output = Result<()>> + Send;
    fn guest(own: &Own<Self>) -> &Self::Connection;
    fn guest_mut(own: &mut Own<Self>) -> &mut Self::Connection;
    fn dismiss(own: &mut Own<Self>);
}

macro_rules! host {
    ($database:ty, $module:ident :: $adapter:ident, $resource:expr) => {
        impl Supported for $database {}

        impl Host for $database {
            type Adapter = crate::$module::$adapter;

            fn resource(url: &str) -> Resource {
                $resource(url)
            }

            fn begin_statement(options: &TransactionOptions) -> Result<String> {
                crate::$module::begin_statement(options)
            }

            async fn admit(own: &mut Own<Self>) -> Result<()> {
                own.admit_sqlx().await
            }

            fn guest(own: &Own<Self>) -> &Self::Connection {
                own.sqlx()
            }

            fn guest_mut(own: &mut Own<Self>) -> &mut Self::Connection {
                own.sqlx_mut()
            }

            fn dismiss(own: &mut Own<Self>) {
                own.dismiss_sqlx();
            }
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
host!(sqlx::Postgres, postgres::Postgres, Resource::new);

#[cfg(feature = "sqlx-mysql")]
host!(sqlx::MySql, mysql::MySql, |url| Resource::new(url)
    .option("sqlx", "true"));
