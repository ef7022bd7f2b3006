//! sqlx has no manager, so it gets an adapter. A lease derefs to its `PgConnection`.

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tollgate::adapter::{Address, Condition, ConnectContext};
use tollgate::{Adapter, BoxError, ErrorKind};

/// Takes `postgres://` URLs.
pub struct Sqlx;

impl Adapter for Sqlx {
    const NAME: &'static str = "sqlx";
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];

    /// The URL. sqlx may read `.pgpass` as it parses one, which `parse` must not wait for.
    type Params = String;
    type Connection = PgConnection;

    fn parse(&self, address: &Address<'_>) -> Result<String, BoxError> {
        Ok(address.url().to_owned())
    }

    async fn connect(
        &self,
        context: &ConnectContext<'_, String>,
    ) -> Result<PgConnection, BoxError> {
        let mut options: PgConnectOptions = context.params().parse()?;
        if let Some(password) = context.password() {
            options = options.password(password);
        }
        Ok(PgConnection::connect_with(&options).await?)
    }

    async fn ping(&self, connection: &mut PgConnection) -> Result<(), BoxError> {
        Ok(connection.ping().await?)
    }

    async fn disconnect(&self, connection: PgConnection) {
        let _ = connection.close().await;
    }

    /// A `Transaction` that is dropped only queues its rollback, and would keep its locks for as
    /// long as the connection is idle. One that is forgotten leaves sqlx's count of them wrong.
    fn inspect(&self, connection: &mut PgConnection) -> Condition {
        match (connection.is_in_transaction(), connection.should_flush()) {
            (true, _) => Condition::Broken,
            (false, true) => Condition::Dirty,
            (false, false) => Condition::Clean,
        }
    }

    async fn reset(&self, connection: &mut PgConnection) -> Result<(), BoxError> {
        sqlx::raw_sql("rollback").execute(&mut *connection).await?;
        connection.clear_cached_statements().await?;
        sqlx::raw_sql("discard all").execute(connection).await?;
        Ok(())
    }

    fn classify(&self, error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
        match error.downcast_ref()? {
            sqlx::Error::Configuration(_) => Some(ErrorKind::Settings),
            sqlx::Error::Database(refusal) if refusal.code()?.starts_with("28") => {
                Some(ErrorKind::Authentication)
            }
            _ => None,
        }
    }
}
