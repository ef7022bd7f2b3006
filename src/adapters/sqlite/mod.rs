//! SQLite, compiled into the program.
//!
//! ```
//! use tollgate::{Broker, Record, Request, Resource, sqlite::Sqlite};
//!
//! # #[tokio::main] async fn main() -> Result<(), tollgate::BoxError> {
//! let broker = Broker::builder()
//!     .adapter(Sqlite::default())
//!     .resource("shop", Resource::new("sqlite::memory:"))
//!     .start()
//!     .await?;
//!
//! broker.put("shop", "create table item (id integer primary key, name text)").await?;
//! let bolt = Record::new().with("id", 7).with("name", "bolt");
//! broker.put("shop", Request::new("item").body(bolt)).await?;
//!
//! let lease = broker.pool::<Sqlite>("shop").await?.lease().await?;
//! let name: String = lease
//!     .call(|connection| connection.query_one("select name from item", [], |row| row.get(0)))
//!     .await?;
//! assert_eq!(name, "bolt");
//! # Ok(()) }
//! ```

mod catalog;
mod column;
mod confinement;
mod connection;
mod control;
mod database;
mod dialect;
mod error;
mod insert;
mod params;
mod renewal;
mod scope;
mod size;
mod statement;
mod time_key;
mod transaction;
mod value;

/// The driver, in the version whose connection [`Connection::call`] lends.
pub use rusqlite;

pub use self::connection::Connection;
pub use self::params::Params;
pub use self::size::limit_memory;
use super::sql::{Step, refuse_metadata, refused};
use crate::adapter::{
    Address, BoxFuture, Catalog, Condition, ConnectContext, Get, Model, Parameter, Put,
    ReplyWriter, Transact, UrlForm, Versions,
};
use crate::{Adapter, BoxError, ErrorKind, Request, Reset};

/// The adapter for `sqlite:` URLs.
///
/// A returned connection is opened anew, unless it has only served gets and puts that SQLite
/// shows to have left nothing that the next caller can see.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sqlite;

impl Adapter for Sqlite {
    const NAME: &'static str = "sqlite";
    const MODEL: Model = Model::Tables(dialect::DIALECT);
    const URL_FORMS: &'static [UrlForm] = &[UrlForm::Driver];
    const PARAMETERS: &'static [Parameter] = params::PARAMETERS;
    const VERSIONS: &'static [Versions] = &[Versions::new("SQLite", "3.37", "3")];

    type Params = Params;
    type Connection = Connection;

    fn parse(&self, address: &Address<'_>) -> Result<Params, BoxError> {
        Ok(Params::parse(address.parsed_url())?.confined(address.option("confined"))?)
    }

    async fn connect(&self, context: &ConnectContext<'_, Params>) -> Result<Connection, BoxError> {
        let params = context.params().clone();
        Ok(Connection::open(params, context.factory(), context.reset()).await?)
    }

    async fn ping(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let call = connection.submit(|driver, _| database::ping(driver));
        Ok(call.await?)
    }

    async fn disconnect(&self, connection: Connection) {
        connection.close().await;
    }

    async fn reset(&self, connection: &mut Connection) -> Result<(), BoxError> {
        Ok(connection.reopen().await?)
    }

    fn reset_ahead(&self, connection: &mut Connection) -> bool {
        connection.reset != Reset::Always && connection.control.put_off_reset()
    }

    async fn execute(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        Ok(statement::execute(connection, statement).await?)
    }

    /// A transaction is a scope's, which takes its turn among the pool's writers unless it is deferred.
    async fn run_raw(&self, connection: &mut Connection, statement: &str) -> Result<(), BoxError> {
        let words = statement.to_ascii_lowercase();
        match Vec::from_iter(words.split_whitespace())[..] {
            ["begin", "deferred", ..] => Ok(scope::begin_deferred(connection).await?),
            ["begin", ..] => self.begin(connection).await,
            ["commit"] => self.commit(connection).await,
            ["rollback"] => self.rollback(connection).await,
            _ => Ok(statement::run_raw(connection, statement).await?),
        }
    }

    fn mark_clean(&self, connection: &mut Connection) {
        let confined = connection.renewal.params.confined;
        connection.control.mark_clean(confined);
    }

    #[inline]
    fn inspect(&self, connection: &mut Connection) -> Condition {
        connection.control.condition()
    }

    fn interrupt(&self, connection: &mut Connection) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(connection.interrupt()))
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        error.downcast_ref().map(error::kind)
    }

    async fn server_version(&self, _: &mut Connection) -> Result<Option<String>, BoxError> {
        Ok(Some(format!("SQLite {}", rusqlite::version())))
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

impl Get<Connection> for Sqlite {
    fn get<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Step<'a> {
        Box::pin(async {
            refuse_metadata(request)?;
            connection.control.admit(request)?;
            transaction::refuse_control(request.what())?;
            Ok(statement::run(connection, request, reply, None).await?)
        })
    }

    fn consumes(&self, request: &Request) -> bool {
        transaction::takes_rows(request.what())
    }
}

impl Put<Connection> for Sqlite {
    fn put<'a>(
        &'a self,
        connection: &'a mut Connection,
        request: &'a mut Request,
        reply: &'a ReplyWriter,
    ) -> Step<'a> {
        Box::pin(async {
            connection.control.admit(request)?;
            if let Some(body) = request.take_body() {
                return Ok(insert::run(connection, request, body, reply).await?);
            }
            refuse_metadata(request)?;
            if !request.key_columns().is_empty() {
                return Err(refused("a key is for a put of records, and there are none").into());
            }
            transaction::refuse_control(request.what())?;
            let turn = connection.turn().await?;
            Ok(statement::run(connection, request, reply, Some(turn)).await?)
        })
    }
}
