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
//! What a holder does to its session is gone before the next one's first request runs.

mod backend;
mod cache;
mod catalog;
mod clean;
mod connect;
mod connection;
mod dialect;
mod distance;
mod effect;
mod environment;
mod failure;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod generic;
#[cfg(feature = "sqlx-postgres")]
mod guest;
mod hosts;
mod insert;
mod link;
mod listen;
mod parameters;
mod params;
mod passfile;
mod pipeline;
mod read_only;
#[cfg(feature = "cli")]
pub(crate) mod relay;
mod replication;
mod rows;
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
#[cfg(feature = "sqlx-postgres")]
pub(crate) use scope::begin_statement;
/// The driver, in the version that a [`Connection`] derefs to.
pub use tokio_postgres;
pub use transaction::{Transaction, TransactionBuilder};

use self::backend::Backend;
use self::effect::changes_the_session;
use super::sql::{Step, refuse_metadata, refused, takes_rows};
use crate::adapter::{
    Address, BoxFuture, Catalog, Condition, ConnectContext, Encryption, Get, Listen, Model,
    Parameter, Place, Put, Replicate, ReplyWriter, Server, Session, Share, Transact, UrlForm,
    Versions,
};
use crate::{Adapter, BoxError, Error, ErrorKind, Request};

/// The most that one row, error or notice of a get or put may take on the wire.
const LARGEST_MESSAGE: usize = 64 << 20;

/// The adapter for `postgres://` and `postgresql://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Postgres;

impl Adapter for Postgres {
    const NAME: &'static str = "postgres";
    const SYSTEM: &'static str = "postgresql";
    const MODEL: Model = Model::Tables(dialect::DIALECT);
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];
    const URL_FORMS: &'static [UrlForm] =
        &[UrlForm::Driver, UrlForm::Keywords, UrlForm::LiteralHash];
    const PARAMETERS: &'static [Parameter] = parameters::ALL;
    const VERSIONS: &'static [Versions] = &[Versions::new("PostgreSQL", "12", "18")];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        let mut params = url::parse(address.parsed_url(), address.uses_environment())?;
        let settings = (Self::PARAMETERS.iter()).filter(|one| one.place == Place::Setting);
        for Parameter { name, .. } in settings {
            if let Some(value) = address.option(name) {
                params =
                    (params.with(name, value)).map_err(|error| error.with_settings([*name]))?;
            }
        }
        Ok(params)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        let hosts = params.hosts().unwrap_or_default().into_iter();
        hosts.map(params::Host::server).collect()
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(connect::connect(context).await?)
    }

    fn hosts(&self, params: &Params) -> usize {
        // Params that are wrong say so at their one connect.
        hosts::turns(params).map_or(1, |turns| turns.len())
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        connection.is_checking = true;
        let answer = connection.check_connection().await;
        connection.is_checking = false;
        Ok(answer.map_err(|error| connection.failure(error))?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.link.close().await;
    }

    fn interrupt(&self, connection: &mut Connection) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(connection.link.interrupt()))
    }

    fn session(&self, connection: &mut Connection) -> Option<Session> {
        connection.session()
    }

    async fn end_session(&self, control: &mut Connection, key: &str) -> Result<bool, BoxError> {
        let answer = control.end_session(key).await;
        Ok(answer.map_err(|error| control.failure(error))?)
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        connection.is_checking = true;
        connection.link.count(false);
        let outcome = connection.reset().await;
        connection.link.count(true);
        connection.is_checking = false;
        Ok(outcome?)
    }

    #[inline]
    fn reset_ahead(&self, connection: &mut Connection) -> bool {
        connection.link.reset_ahead()
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        if connection.cache.pooler && changes_the_session(statement) {
            let message = "it changes the session, which behind a transaction pooler is shared \
                with other clients; put a setting on the role, with ALTER ROLE ... SET, or set \
                `pooler = \"session\"` if the pooler is in that mode";
            return Err(Error::new(ErrorKind::Settings, message).into());
        }
        connection.has_chosen_zone |= statement.to_ascii_lowercase().contains("zone");
        let before = connection.link.session(|session| session.completions);
        if let Err(error) = connection.run(statement).await {
            return Err(connection.explain(error).await.into());
        }
        if let Some(set_up) = &mut connection.set_up {
            let after = connection.link.session(|session| session.completions);
            set_up.add(statement, after - before);
        }
        Ok(())
    }

    async fn run_raw(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(statement::run_raw(connection, statement).await?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        connection.link.mark_clean(connection.set_up.take());
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        match connection.link.condition() {
            _ if connection.demotion.is_demoted() => Condition::Demoted,
            condition => condition,
        }
    }

    fn session_id(&self, connection: &Connection) -> Option<String> {
        matches!(connection.backend, Backend::Own { .. })
            .then(|| connection.link.process().to_string())
    }

    fn warning(&self, connection: &Connection) -> Option<String> {
        let warning = "behind a pooler in transaction mode, sessions are the pooler's: it decides \
            whether what a lease or a function leaves in one reaches other clients. If the pooler \
            is in session mode, set `pooler = \"session\"`";
        connection.cache.pooler.then(|| warning.to_owned())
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

    fn as_share(&self) -> Option<&dyn Share<Connection>> {
        Some(self)
    }

    fn as_transact(&self, _: &Params) -> Option<&dyn Transact<Connection>> {
        Some(self)
    }

    fn as_replicate(&self) -> Option<&dyn Replicate<Connection>> {
        Some(self)
    }

    fn as_listen(&self) -> Option<&dyn Listen<Connection>> {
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
    ) -> Step<'a> {
        Box::pin(async move {
            refuse_metadata(request)?;
            connection.link.limit_messages(LARGEST_MESSAGE);
            let outcome = statement::run(connection, request, reply).await;
            connection.link.limit_messages(usize::MAX);
            match outcome {
                Ok(_) => Ok(()),
                Err(error) => Err(Box::pin(connection.explain(error)).await.into()),
            }
        })
    }

    fn consumes(&self, request: &Request) -> bool {
        takes_rows(tokens::tokens(request.what()).filter(|token| *token != ";"))
    }
}

impl Put<Connection> for Postgres {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Step<'a> {
        Box::pin(async move {
            if !request.has_body() {
                refuse_metadata(request)?;
            }
            if !request.has_body() && !request.key_columns().is_empty() {
                return Err(refused("a key is for a put of records, and this put has none").into());
            }
            connection.link.limit_messages(LARGEST_MESSAGE);
            let outcome = match request.has_body() {
                true => Box::pin(insert::run(connection, request, reply)).await,
                false => statement::run(connection, request, reply).await,
            };
            connection.link.limit_messages(usize::MAX);
            match outcome {
                Ok(rows) => reply.set_rows_affected(rows),
                Err(error) => return Err(Box::pin(connection.explain(error)).await.into()),
            }
            Ok(())
        })
    }
}
