//! sqlx has no manager, so it gets an adapter. A lease derefs to its `PgConnection` in two steps, as
//! in `query.execute(&mut **lease)`.
//!
//! sqlx does not tell what a holder has done, or whether a request is still running. So each used
//! connection is reset, and one that does not answer at once is closed and its session ended.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;
use tollgate::adapter::{Address, Condition, ConnectContext, Session};
use tollgate::{Adapter, BoxError, ErrorKind};

/// A process id alone may come again, so a session's key has its start too.
const OWN_KEY: &str = "select pid || ' ' || extract(epoch from backend_start) \
                       from pg_stat_activity where pid = pg_backend_pid()";
const END_SESSION: &str = "select count(pg_terminate_backend(pid)) = 0 from pg_stat_activity \
                           where pid || ' ' || extract(epoch from backend_start) = $1";

/// Takes `postgres://` URLs of the server itself, not of a transaction pooler.
pub struct Sqlx;

pub struct Client {
    driver: PgConnection,
    key: String,
    is_used: bool,
    /// How long it may take to answer when nothing is running.
    grace: Duration,
}

impl Deref for Client {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.driver
    }
}

/// Every request needs this.
impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.is_used = true;
        &mut self.driver
    }
}

impl Adapter for Sqlx {
    const NAME: &'static str = "sqlx";
    const SCHEMES: &'static [&'static str] = &["postgres", "postgresql"];

    /// The URL. sqlx may read `.pgpass` as it parses one, which `parse` must not wait for.
    type Params = String;
    type Connection = Client;

    fn parse(&self, address: &Address<'_>) -> Result<String, BoxError> {
        Ok(address.url().to_owned())
    }

    async fn connect(&self, context: &ConnectContext<'_, String>) -> Result<Client, BoxError> {
        let mut options: PgConnectOptions = context.params().parse()?;
        if let Some(password) = context.password() {
            options = options.password(password);
        }
        let began = Instant::now();
        let mut driver = PgConnection::connect_with(&options).await?;
        Ok(Client {
            key: sqlx::query_scalar(OWN_KEY).fetch_one(&mut driver).await?,
            driver,
            is_used: false,
            grace: Duration::from_millis(250) + 2 * began.elapsed(),
        })
    }

    async fn ping(&self, client: &mut Client) -> Result<(), BoxError> {
        Ok(client.driver.ping().await?)
    }

    async fn disconnect(&self, client: Client) {
        let _ = client.driver.close().await;
    }

    fn session(&self, client: &mut Client) -> Option<Session> {
        Some(match client.is_used {
            true => Session::abandoned(&client.key),
            false => Session::idle(&client.key),
        })
    }

    async fn end_session(&self, control: &mut Client, key: &str) -> Result<bool, BoxError> {
        let is_gone = sqlx::query_scalar(END_SESSION).bind(key);
        Ok(is_gone.fetch_one(&mut control.driver).await?)
    }

    /// A `Transaction` that is forgotten leaves sqlx's count of them wrong. A used connection is
    /// `Dirty` and not `Used`, since its request may be unfinished.
    fn inspect(&self, client: &mut Client) -> Condition {
        match (client.driver.is_in_transaction(), client.is_used) {
            (true, _) => Condition::Broken,
            (false, true) => Condition::Dirty,
            (false, false) => Condition::Clean,
        }
    }

    async fn reset(&self, client: &mut Client) -> Result<(), BoxError> {
        // This reads what is left of an abandoned request, and fails with its error.
        timeout(client.grace, client.driver.ping()).await??;
        sqlx::raw_sql(crate::RESET)
            .execute(&mut client.driver)
            .await?;
        // This fails if the holder has deallocated the statements that sqlx has cached.
        sqlx::query(OWN_KEY).execute(&mut client.driver).await?;
        Ok(())
    }

    fn mark_clean(&self, client: &mut Client) {
        client.is_used = false;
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
