//! What a lease derefs to.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::time::Instant;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Statement};

use super::backend::{Backend, Survey, rows};
use super::cache::{Cache, Generation};
use super::clean::{AWAITED_RESET, Cleaner, Prover, Provers, SetUp};
use super::failure::{code, describe, is_refusal, of_connect, refusal};
use super::insert::Known;
use super::link::Link;
use super::link::socket::{Route, Socket};
use super::params::{Pooling, Wanted};
use super::scope::Savepoint;
use super::transaction::Shared;
use super::{CancelToken, Params, Transaction, TransactionBuilder};
use crate::adapter::ConnectContext;
use crate::adapters::demotion::Demotion;
use crate::adapters::sql::{Quoted, refused};
use crate::{ErrorKind, Reset};

/// A connection to PostgreSQL. It derefs to the driver's [`Client`], and adds a cache of
/// prepared statements.
pub struct Connection {
    client: Client,
    pub(super) link: Link,
    pub(super) cache: Cache,
    /// `None` where no proof counts.
    pub(super) prover: Option<Arc<Prover>>,
    pub(super) tables: Known,
    pub(super) backend: Backend,
    /// The statements that restore what a proxy or a login trigger had set.
    given_settings: Vec<String>,
    /// What `on_connect` has run, until the connect is complete.
    pub(super) set_up: Option<SetUp>,
    /// A ping or a reset is under way, or was given up.
    pub(super) is_checking: bool,
    /// `Some` from the beginning of a scope's transaction until the scope ends it.
    pub(super) scope: Option<Savepoint>,
    /// What began that transaction, if it had options.
    pub(super) scope_begin: Option<String>,
    #[cfg(feature = "sqlx-postgres")]
    pub(super) sqlx: Option<sqlx::PgConnection>,
    /// `on_connect` names a time zone.
    pub(super) has_chosen_zone: bool,
    pub(super) version: Option<String>,
    pub(super) demotion: Demotion,
    /// The URL asks for no standby and no read-only server.
    pub(super) wants_writes: bool,
}

impl Connection {
    /// Takes over after the login on `socket`.
    pub(super) async fn start(
        context: &ConnectContext<'_, Params>,
        route: &Route,
        socket: Socket,
        demotion: Demotion,
    ) -> crate::Result<Self> {
        let (params, generation) = (context.params(), context.factory::<Generation>());
        let started = Link::start(
            route,
            socket,
            generation.clone(),
            context.transaction_counter(),
        );
        let (client, link, [version, encoding]) = started.await.map_err(of_connect)?;
        let began = Instant::now();
        let mut survey = match params.pooler {
            Some(Pooling::Transaction) => Survey::SKIPPED,
            _ => (Survey::of(&client, link.process()).await).map_err(of_connect)?,
        };
        let surveyed_in = began.elapsed();
        if encoding.as_deref() == Some("SQL_ASCII") {
            // The server converts nothing there, and would refuse to send text that is not UTF-8.
            let as_stored = "SET client_encoding = 'SQL_ASCII'";
            client.batch_execute(as_stored).await.map_err(of_connect)?;
            survey.given_settings.push(as_stored.to_owned());
        }
        let is_shared =
            matches!(survey.backend, Backend::Proxied) && params.pooler != Some(Pooling::Session);
        let cache = Cache::new(params.statement_cache, is_shared, generation);
        let prover = (!is_shared).then(|| context.factory::<Provers>().of(route.to_string()));
        // Or a pool whose every statement is slow would take that for its round trip.
        if let Some(prover) = &prover {
            prover.beyond_round_trip(surveyed_in);
        }
        match &prover {
            None => link.share_session(),
            Some(prover) => link.own_session(Cleaner::new(
                prover.clone(),
                &cache,
                context.reset() == Reset::Always,
                survey.plans_hold_state,
            )),
        }
        Ok(Self {
            client,
            link,
            cache,
            prover: prover.filter(|_| context.reset() != Reset::Always),
            tables: Known::default(),
            backend: survey.backend,
            set_up: Some(SetUp(Some(survey.given_settings.clone()))),
            given_settings: survey.given_settings,
            is_checking: false,
            scope: None,
            scope_begin: None,
            #[cfg(feature = "sqlx-postgres")]
            sqlx: None,
            has_chosen_zone: false,
            version,
            demotion,
            wants_writes: matches!(
                params.wanted,
                Wanted::Any | Wanted::ReadWrite | Wanted::Primary
            ),
        })
    }

    /// Like [`Client::prepare`], but from this connection's cache where it can.
    ///
    /// When a change of the schema makes the server refuse a cached statement, that query fails
    /// and every connection of the pool prepares its statements anew.
    pub async fn prepare_cached(&self, query: &str) -> Result<Statement, Error> {
        self.prepare_typed_cached(query, &[]).await
    }

    /// Like [`Client::prepare_typed`], but cached as by [`prepare_cached`](Self::prepare_cached).
    pub async fn prepare_typed_cached(
        &self,
        query: &str,
        types: &[Type],
    ) -> Result<Statement, Error> {
        self.cache.statement(&self.client, query, types).await
    }

    /// Has every connection of this one's pool prepare its statements anew.
    pub fn clear_statement_caches(&self) {
        self.cache.generation.advance();
    }

    /// Like [`Client::transaction`], but the transaction can use the cache.
    ///
    /// It does not nest: in a [`Scope`](crate::Scope), use `SAVEPOINT` statements.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.build_transaction().start().await
    }

    /// Like [`Client::build_transaction`], but the transaction can use the cache.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder {
            inner: self.client.build_transaction(),
            shared: Shared {
                cache: &self.cache,
                canceller: &self.link.canceller,
            },
        }
    }

    /// A token that cancels this connection's running query. It takes the place of
    /// [`Client::cancel_token`], whose token does not know where the server is.
    pub fn cancel_token(&self) -> CancelToken {
        self.link.canceller.token()
    }

    /// Runs statements of the adapter's own.
    pub(super) async fn run(&self, sql: &str) -> crate::Result<()> {
        (self.batch_execute(sql).await).map_err(|error| self.failure(error))
    }

    /// The error of a request that has taken no effect, whatever became of it.
    pub(super) fn failure(&self, error: Error) -> crate::Error {
        match is_refusal(&error) {
            true => refusal("", error),
            false => self.lost(ErrorKind::Connection, error),
        }
    }

    /// The error of a request whose connection failed under it.
    pub(super) fn lost(&self, kind: ErrorKind, error: Error) -> crate::Error {
        if let Some(size) = self.link.oversized_message() {
            let message = format!(
                "the server sent a row or message of {} MiB, and the limit for a get or put is {} \
                 MiB; read it in parts or through a lease. The statement may have taken effect",
                size.div_ceil(1 << 20),
                super::LARGEST_MESSAGE >> 20,
            );
            return refused(message).with_retry_safe(false);
        }
        let cause = error.is_closed().then(|| self.link.cause_of_end());
        let cause = cause.flatten().unwrap_or_else(|| describe(&error));
        let message = match kind {
            ErrorKind::OutcomeUnknown => {
                format!("the reply was lost, so the outcome is unknown: {cause}")
            }
            _ => format!("the connection failed: {cause}"),
        };
        let ours = crate::Error::new(kind, message);
        ours.with_optional_code(code(&error)).with_source(error)
    }

    pub(super) async fn reset(&mut self) -> crate::Result<()> {
        (self.scope, self.scope_begin) = (None, None);
        self.link.canceller.revoke().await;
        if self.link.is_running() {
            let backend = &self.link.canceller.backend;
            let answered = backend.cancel_until(self.check_connection());
            answered.await?.map_err(|error| self.failure(error))?;
        }
        if self.link.in_transaction() {
            self.run("ROLLBACK").await?;
        }
        // Asked before the session is cleared, which would hide a `SET` of the holder's own.
        if self.link.session(|session| session.refused_write) {
            self.finds_read_only_server().await?;
        }
        // Behind a pooler the session is not ours: clearing it would reach someone else's.
        let Some(discards_plans) = self.link.cleaner(Cleaner::discards_plans) else {
            return (self.check_connection().await).map_err(|error| self.failure(error));
        };
        let kept = self.clear(discards_plans).await;
        // The driver has statements of its own for looking up types, and cannot be told they are gone.
        if Some(kept.map_err(|error| self.failure(error))?) < self.link.cleaner(Cleaner::prepared) {
            let message = "its holder has deallocated statements that the driver had prepared";
            return Err(crate::Error::new(ErrorKind::Connection, message));
        }
        Ok(())
    }

    /// Gives the number of prepared statements that remain.
    async fn clear(&self, discards_plans: bool) -> Result<usize, Error> {
        let plans = if discards_plans { "DISCARD PLANS;" } else { "" };
        let (seed, given) = (fastrand::f64(), self.given_settings.join(";"));
        let sql =
            format!("{AWAITED_RESET} SELECT FROM pg_catalog.setseed({seed}); {plans} {given}");
        let mut kept = 0;
        for row in rows(self, &sql).await?.iter().filter(|row| !row.is_empty()) {
            match row.try_get(0)? {
                Some(name) => (self.batch_execute(&format!("DEALLOCATE {}", Quoted(name)))).await?,
                None => kept = row.try_get(1)?.and_then(|n| n.parse().ok()).unwrap_or(0),
            }
        }
        Ok(kept)
    }
}

impl Deref for Connection {
    type Target = Client;

    #[inline]
    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    #[inline]
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
