//! MySQL and MariaDB, through [`mysql_async`].
//!
//! ```no_run
//! use tollgate::mysql::MySql;
//! use tollgate::mysql::mysql_async::prelude::Queryable;
//! use tollgate::{Broker, Request, Resource};
//!
//! # async fn example() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(MySql::default())
//!     .resource("orders", Resource::new("mysql://app@db.internal/orders"))
//!     .start()
//!     .await?;
//!
//! let request = Request::new("select * from item where id = ?").arg(7);
//! let items = broker.get("orders", request).await?.records().await?;
//!
//! let mut connection = broker.pool::<MySql>("orders").await?.lease().await?;
//! let count: Option<u64> = connection.exec_first("select count(*) from item", ()).await?;
//! # Ok(()) }
//! ```
//!
//! A connection that has run a statement is reset when it returns, so nothing in its session reaches
//! the next caller. That includes prepared statements, which only `reset = "dirty"` keeps.

mod catalog;
mod connect;
mod connection;
mod dialect;
mod effect;
mod failure;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod guard;
mod insert;
mod name;
mod params;
#[cfg(feature = "sqlx-mysql")]
mod relay;
mod replication;
mod reset;
mod session;
mod statement;
mod table;
mod transact;
mod url;
mod value;
mod zone;

pub use connection::Connection;
/// The driver, in the version that a [`Connection`] derefs to.
pub use mysql_async;
pub use params::Params;
#[cfg(feature = "sqlx-mysql")]
pub(crate) use transact::begin_statement;

use super::bad_setting;
use super::sql::{Step, refused};
use super::tls::Tls;
use crate::adapter::{
    Address, Catalog, Condition, ConnectContext, Encryption, Get, Model, Parameter, Put, Replicate,
    ReplyWriter, Server, Session, Transact, UrlForm, Versions,
};
use crate::{Adapter, BoxError, ErrorKind, Request};

/// The adapter for `mysql://` and `mariadb://` URLs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MySql;

impl Adapter for MySql {
    const NAME: &'static str = "mysql";
    const MODEL: Model = Model::Tables(dialect::DIALECT);
    const SCHEMES: &'static [&'static str] = &["mysql", "mariadb"];
    const URL_FORMS: &'static [UrlForm] = &[UrlForm::Driver];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;
    const VERSIONS: &'static [Versions] = &[
        Versions::new("MySQL", "8.0", "9"),
        Versions::new("MariaDB", "10.6", "11"),
    ];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        let statement_cache = address.option("statement_cache");
        let mut params = url::parse(address.parsed_url(), statement_cache)?;
        let wrong = |message| Err(bad_setting(message).with_settings(["sqlx"]).into());
        params.hosts_sqlx = match address.option("sqlx") {
            None | Some("false") => false,
            Some("true") if cfg!(feature = "sqlx-mysql") => true,
            Some("true") => return wrong("`sqlx` needs a program with the feature `sqlx-mysql`"),
            Some(_) => return wrong("`sqlx` must be true or false"),
        };
        Ok(params)
    }

    fn servers(&self, params: &Params) -> Vec<Server> {
        match &params.endpoint {
            params::Endpoint::Tcp(endpoint) => endpoint.servers(),
            params::Endpoint::Socket(_) => vec![Server::Socket],
        }
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        Ok(connect::connect(context).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.refresh().await?)
    }

    async fn disconnect(&self, connection: Connection) {
        session::close(connection).await;
    }

    fn session(&self, connection: &mut Connection) -> Option<Session> {
        session::of(connection)
    }

    async fn end_session(&self, control: &mut Connection, key: &str) -> Result<bool, BoxError> {
        Ok(session::end(control, key).await?)
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reset().await?)
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(connection.configure(statement).await?)
    }

    async fn run_raw(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(statement::run_raw(connection, statement).await?)
    }

    fn mark_clean(&self, connection: &mut Connection) {
        (connection.used, connection.changed, connection.reconfigured) = (false, false, false);
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.condition()
    }

    fn session_id(&self, connection: &Connection) -> Option<String> {
        Some(connection.id().to_string())
    }

    fn encryption(&self, params: &Params, connection: &Connection) -> Option<Encryption> {
        Some(Tls::encryption(
            connection.is_encrypted().then_some(&params.tls),
        ))
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        let error = error.downcast_ref()?;
        failure::is_refusal(error).then(|| failure::classify(error).0)
    }

    async fn server_version(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<String>, BoxError> {
        let version = &connection.server.version;
        Ok(Some(match version.split_once("-MariaDB") {
            Some((number, _)) => format!("MariaDB {number}"),
            None => format!("MySQL {version}"),
        }))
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

    fn as_replicate(&self) -> Option<&dyn Replicate<Connection>> {
        Some(self)
    }

    fn as_catalog(&self) -> Option<&dyn Catalog<Connection>> {
        Some(self)
    }
}

impl Get<Connection> for MySql {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Step<'a> {
        Box::pin(async move {
            match statement::run(connection, request, reply).await {
                Ok(_) => Ok(()),
                Err(error) => Err(Box::pin(connection.explain(error)).await.into()),
            }
        })
    }

    fn consumes(&self, request: &Request) -> bool {
        effect::takes_rows(request.what())
    }
}

impl Put<Connection> for MySql {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Step<'a> {
        Box::pin(async move {
            let outcome = if request.has_body() {
                Box::pin(insert::run(connection, request, reply)).await
            } else if request.key_columns().is_empty() {
                let rows = statement::run(connection, request, reply).await;
                if let (Ok(_), Some(id)) = (&rows, connection.last_insert_id()) {
                    reply.set_meta("last_insert_id", id.to_string());
                }
                rows.map_err(failure::of_put)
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
