//! PostgreSQL, through [`tokio_postgres`].
//!
//! ```no_run
//! use tollgate::postgres::Postgres;
//! use tollgate::{Broker, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Postgres::default())
//!     .resource("orders", Resource::new("postgres://app@db.internal/orders"))
//!     .start()
//!     .await?;
//!
//! let request = Request::new("select * from item where id = $1").arg(7);
//! let items = broker.get("orders", request).await?.records().await?;
//!
//! let client = broker.pool::<Postgres>("orders").await?.lease().await?;
//! let count = client.prepare_cached("select count(*) from item").await?;
//! let count: i64 = client.query_one(&count, &[]).await?.get(0);
//! # Ok(()) }
//! ```
//!
//! Through a lease, the adapter sees an open transaction and an unanswered request, and has the
//! connection reset for either. After changing the session in another way, call
//! [`Lease::mark_dirty`](crate::Lease::mark_dirty).

mod cache;
mod catalog;
mod connect;
mod connection;
mod effect;
mod failure;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod generic;
mod hosts;
mod insert;
mod link;
mod parameters;
mod params;
mod read_only;
mod scope;
mod statement;
mod tokens;
mod transaction;
mod url;
mod value;

pub use connection::Connection;
pub use generic::GenericClient;
pub use link::cancel::CancelToken;
pub use params::Params;
/// The driver, in the version that a [`Connection`] derefs to.
pub use tokio_postgres;
pub use transaction::{Transaction, TransactionBuilder};

use self::effect::Effect;
use super::sql::{refuse_metadata, refused};
use crate::adapter::{
    Address, BoxFuture, Catalog, Condition, ConnectContext, Encryption, Get, Parameter, Place, Put,
    ReplyWriter, Transact, Versions,
};
use crate::{Adapter, BoxError, Error, ErrorKind, Request};

/// The adapter for `postgres://` and `postgresql://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Postgres;

impl Adapter for Postgres {
    const NAME: &'static str = "postgres";
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];
    const PARAMETERS: &'static [Parameter] = parameters::ALL;
    const VERSIONS: &'static [Versions] = &[Versions::new("PostgreSQL", "12", "17")];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        let mut params = url::parse(address.url())?;
        for Parameter { name, .. } in
            (Self::PARAMETERS.iter()).filter(|one| one.place == Place::Setting)
        {
            if let Some(value) = address.option(name) {
                params = params.with(name, value)?;
            }
        }
        Ok(params)
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(connect::connect(context).await?)
    }

    fn hosts(&self, params: &Params) -> usize {
        // Params that are wrong say so at their one connect.
        hosts::turns(params).map_or(1, |turns| turns.len())
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let answer = connection.check_connection().await;
        Ok(answer.map_err(|error| connection.failure(error))?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        if connection.cache.pooler && Effect::of(statement) == Effect::Certain {
            let message = "it changes the session, which with `pooler = \"transaction\"` is \
                shared with other clients; put a setting on the role, with ALTER ROLE ... SET";
            return Err(Error::new(ErrorKind::Settings, message).into());
        }
        match connection.batch_execute(statement).await {
            Ok(()) => Ok(()),
            Err(error) => Err(connection.explain(connection.failure(error)).await.into()),
        }
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.changed = false;
        connection.link.forget_refused_write();
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.link.condition() {
            _ if connection.standing.is_demoted() => Condition::Demoted,
            Condition::Clean if connection.changed => Condition::Dirty,
            condition => condition,
        }
    }

    fn session_id(&self, connection: &Connection) -> Option<String> {
        // A pooler makes the number up, and has no one process for a client.
        (!connection.cache.pooler).then(|| connection.link.process().to_string())
    }

    fn encryption(&self, _: &Params, connection: &Connection) -> Option<Encryption> {
        Some(connection.link.encryption())
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        let error = error.downcast_ref::<tokio_postgres::Error>()?;
        failure::is_refusal(error).then(|| failure::kind_of_refusal(error))
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        let version = connection.version.as_ref();
        Ok(version.map(|version| format!("PostgreSQL {version}")))
    }

    fn as_get(&self) -> Option<&dyn Get<Connection>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<Connection>> {
        Some(self)
    }

    fn as_transact(&self, _: &Params) -> Option<&dyn Transact<Connection>> {
        Some(self)
    }

    fn as_catalog(&self) -> Option<&dyn Catalog<Connection>> {
        Some(self)
    }
}

impl Get<Connection> for Postgres {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            refuse_metadata(request)?;
            match statement::run(connection, request, reply).await {
                Ok(_) => Ok(()),
                Err(error) => Err(Box::pin(connection.explain(error)).await.into()),
            }
        })
    }
}

impl Put<Connection> for Postgres {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            refuse_metadata(request)?;
            let outcome = if request.has_body() {
                Box::pin(insert::run(connection, request, reply)).await
            } else if request.key_columns().is_empty() {
                statement::run(connection, request, reply).await
            } else {
                return Err(refused("a key is for a put of records, and this put has none").into());
            };
            match outcome {
                Ok(rows) => reply.set_rows_affected(rows),
                Err(error) => return Err(Box::pin(connection.explain(error)).await.into()),
            }
            Ok(())
        })
    }
}
