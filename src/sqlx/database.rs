//! The adapter that serves each of sqlx's databases.

use std::borrow::Cow;

use sqlx::{Connection, Database};

use crate::adapter::{Transact, TransactionOptions};
use crate::{Adapter, Resource, Result};

/// sqlx's `Postgres` or `MySql`.
pub trait Supported: Database + Host {}

/// The connection of the adapter that serves `DB`.
pub(super) type Own<DB> = <<DB as Host>::Adapter as Adapter>::Connection;

type Options<DB> = <<DB as Database>::Connection as Connection>::Options;
type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

/// It cannot be named outside, so nobody else implements it.
pub trait Host: Database {
    type Adapter: Adapter<Connection: Sync> + Transact<Own<Self>> + Default;

    fn resource(url: &str) -> Resource;
    fn begin_statement(options: &TransactionOptions) -> Result<String>;
    fn admit(own: &mut Own<Self>) -> impl Future<Output = Result<()>> + Send;
    fn guest(own: &Own<Self>) -> &Self::Connection;
    fn guest_mut(own: &mut Own<Self>) -> &mut Self::Connection;
    fn dismiss(own: &mut Own<Self>);

    /// The options that sqlx leaves out of their URL.
    fn beyond_url(_: &Options<Self>) -> Vec<Pair<'_>> {
        Vec::new()
    }

    /// Whether a failed statement has left the transaction able only to roll back. Its commit would
    /// do that without an error.
    fn is_doomed(_: &Own<Self>) -> bool {
        false
    }
}

macro_rules! host {
    ($database:ty, $module:ident :: $adapter:ident, $resource:expr $(, $own:item)*) => {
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

            $($own)*
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
host!(
    sqlx::Postgres,
    postgres::Postgres,
    Resource::new,
    fn beyond_url(options: &Options<Self>) -> Vec<Pair<'_>> {
        let both = [
            ("options", options.get_options()),
            ("application_name", options.get_application_name()),
        ];
        Vec::from_iter(
            both.into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?.into()))),
        )
    },
    fn is_doomed(own: &Own<Self>) -> bool {
        own.has_failed_transaction()
    }
);

#[cfg(feature = "sqlx-mysql")]
host!(sqlx::MySql, mysql::MySql, |url| Resource::new(url)
    .option("sqlx", "true"));
