//! sqlx's connection, as a guest on the session of one of ours.

use futures_util::FutureExt;
use futures_util::future::try_join;
use sqlx::Connection as _;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode, PgTransactionManager};
use sqlx_core::transaction::TransactionManager;
use tokio::task::coop::unconstrained;

use super::Connection;
use crate::adapters::local_socket::LocalSocket;
use crate::{Error, ErrorKind, Result};

fn failed(cause: impl Into<crate::BoxError>) -> Error {
    Error::from_source(ErrorKind::Connection, cause)
}

impl Connection {
    /// Until [`dismiss_sqlx`](Self::dismiss_sqlx), only [`sqlx`](Self::sqlx) can make requests.
    pub(crate) async fn admit_sqlx(&mut self) -> Result<()> {
        self.check_scope().await?;
        if self.link.is_spent() {
            let message = "sqlx has left a copy or a request unfinished, and cannot go on here";
            return Err(Error::new(ErrorKind::Request, message));
        }
        if self.sqlx.is_none() {
            self.sqlx = Some(Box::pin(self.connect_sqlx()).await?);
        }
        let guest = self.sqlx_mut();
        // The end of what an earlier scope had it take for its transaction. It goes no further than the link.
        PgTransactionManager::start_rollback(guest);
        // What is left of an earlier holder's answers, and perhaps its error.
        while let Err(error) = guest.flush().await {
            if error.as_database_error().is_none() {
                self.link.end();
                return Err(failed(error));
            }
        }
        // sqlx begins each session so, and reads times accordingly.
        let [zone, style] = self.link.has_foreign_dates();
        let zone = (zone && !self.has_chosen_zone).then_some("SET TimeZone = 'UTC';");
        let dates = String::from_iter(
            zone.into_iter()
                .chain(style.then_some("SET DateStyle = 'ISO'")),
        );
        if !dates.is_empty() {
            Box::pin(self.run(&dates)).await?;
        }
        // With this, a transaction that it begins is a savepoint, and cannot commit the scope's.
        if self.scope.is_some() {
            PgTransactionManager::begin(self.sqlx_mut(), None)
                .await
                .map_err(failed)?;
        }
        while !self.link.admit_guest() {
            if self.link.has_broken_session() {
                return Err(failed("the session has lost its prepared statements"));
            }
            let settled = Box::pin(self.check_connection()).await;
            settled.map_err(|error| self.failure(error))?;
        }
        Ok(())
    }

    async fn connect_sqlx(&self) -> Result<PgConnection> {
        let folder = LocalSocket::new_name();
        let socket = LocalSocket::bind(folder.join(".s.PGSQL.5432")).map_err(failed)?;
        let options = (PgConnectOptions::new_without_pgpass()
            .socket(&folder)
            .port(5432))
        .ssl_mode(PgSslMode::Disable)
        .statement_cache_capacity(self.cache.capacity());
        let version = self.version.as_deref().unwrap_or("");
        let greet = async { Ok(self.link.greet(socket.accept().await?, version).await?) };
        let both = try_join(PgConnection::connect_with(&options), greet).await;
        Ok(both.map_err(failed)?.0)
    }

    pub(crate) fn has_failed_transaction(&self) -> bool {
        self.link.has_failed_guest()
    }

    pub(crate) fn sqlx(&self) -> &PgConnection {
        self.sqlx.as_ref().expect("it has been admitted")
    }

    pub(crate) fn sqlx_mut(&mut self) -> &mut PgConnection {
        self.sqlx.as_mut().expect("it has been admitted")
    }

    pub(crate) fn dismiss_sqlx(&mut self) {
        let Some(guest) = &mut self.sqlx else { return };
        // A transaction that was dropped has only queued its rollback.
        let _ = unconstrained(guest.flush()).now_or_never();
        let depth = PgTransactionManager::get_transaction_depth(guest);
        (self.link)
            .dismiss_guest(!guest.should_flush() && depth == usize::from(self.scope.is_some()));
    }
}
