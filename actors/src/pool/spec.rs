//! One generation of a pool's settings, and the adapter calls that are made with them.

use std::error::Error as _;
use std::sync::{Arc, Mutex};

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::SetOnce;

use super::hosts::Hosts;
use super::spans::Peer;
use crate::adapter::{ConnectContext, ResourceContext, TransactionCounter};
use crate::budget::Budget;
use crate::contract::adapter::erased::{AnyAdapter, AnyConnection, Callback};
use crate::contract::guard::{guarded, within};
use crate::contract::limits::Limits;
use crate::contract::resource::AnyHook;
use crate::telemetry::Series;
use crate::{BoxError, Error, ErrorKind, Result, Secret, TransactionLevel};

/// Each connection keeps the spec that it was opened with.
pub(crate) struct PoolSpec {
    pub(crate) name: Arc<str>,
    pub(crate) adapter: Arc<dyn AnyAdapter>,
    /// The outcome of the adapter's `start`.
    pub(crate) started: Arc<SetOnce<Result<()>>>,
    pub(crate) hosts: Hosts,
    /// A resize changes the shelf's copy only, so `min` and `max` are read there.
    pub(crate) limits: Limits,
    pub(crate) budget_name: Option<String>,
    /// `None` also in a spec that is only validated.
    pub(crate) budget: Option<Arc<Budget>>,
    pub(crate) on_connect: Vec<String>,
    pub(crate) hook: Option<Arc<AnyHook>>,
    pub(crate) password: Option<Secret>,
    /// The passwords in the URL, to blank in case a driver quotes one.
    pub(crate) secrets: Vec<SecretString>,
    pub(crate) series: Arc<Series>,
    pub(crate) peer: Peer,
    pub(crate) is_replica: bool,
    /// Those of its replicas, until their pools are built.
    pub(crate) replicas: Arc<Mutex<Vec<Self>>>,
}

impl PoolSpec {
    /// Turns an adapter's error into one that is fit to show.
    pub(crate) fn error(&self, error: BoxError, fallback: ErrorKind) -> Error {
        let error = self.adapter.convert(error, fallback);
        error.without(self.secrets.iter().map(ExposeSecret::expose_secret))
    }

    /// The error of a get or put. A server that refuses a request does not quote the password, and
    /// blanking a word like `test` in its reply would give that password away.
    pub(crate) fn request_error(&self, error: BoxError) -> Error {
        match self.adapter.convert(error, ErrorKind::OutcomeUnknown) {
            refusal if refusal.kind() == ErrorKind::Request => refusal,
            other => self.error(other.into(), ErrorKind::OutcomeUnknown),
        }
    }

    /// [`Transact::acknowledges`](crate::adapter::Transact::acknowledges), unless the type or the
    /// settings have no transactions.
    pub(crate) fn acknowledges(&self) -> Option<bool> {
        let offered = self.adapter.acknowledges(&self.hosts.get(0).params);
        offered.filter(|_| self.limits.transactions)
    }

    pub(crate) fn transaction_level(&self) -> TransactionLevel {
        (self.acknowledges()).map_or(TransactionLevel::None, |_| TransactionLevel::Local)
    }

    fn connection_error(&self, error: BoxError) -> Error {
        self.error(error, ErrorKind::Connection)
    }

    /// A connection outside the pool, whose work no metric counts.
    pub(crate) async fn connect_control(&self, host: usize) -> Result<Box<dyn AnyConnection>> {
        self.connect(host, &TransactionCounter::default()).await
    }

    pub(crate) async fn connect(
        &self,
        host: usize,
        counter: &TransactionCounter,
    ) -> Result<Box<dyn AnyConnection>> {
        self.started.wait().await.clone()?;
        let password = match &self.password {
            Some(Secret(fetch)) => Some(
                fetch()
                    .await
                    .map_err(|error| self.connection_error(error).context("no password"))?,
            ),
            None => None,
        };
        let host = self.hosts.get(host);
        let context = ConnectContext {
            params: &host.params,
            host: host.nth,
            password: password.as_ref(),
            reset: self.limits.reset,
            is_replica: self.is_replica,
            counter,
            factories: &host.factories,
        };
        let password = context.password().filter(|word| !self.name.contains(word));
        self.adapter
            .clone()
            .connect(context)
            .await
            .map_err(|error| self.connection_error(error).without(password))
    }

    pub(crate) async fn call_back(&self, callback: Callback) -> Result<()> {
        let host = self.hosts.get(0);
        let context = ResourceContext {
            name: &self.name,
            params: &host.params,
            factories: &host.factories,
        };
        let call = async {
            self.started.wait().await.clone()?;
            let outcome = self.adapter.call_back(callback, context).await;
            outcome.map_err(|error| self.error(error, ErrorKind::Settings))
        };
        let limit = self.limits.connect_timeout;
        guarded("callback", within(limit, "callback", call)).await
    }

    /// Runs `on_connect` and the hook. A statement that the server refuses is a wrong setting.
    pub(crate) async fn set_up(&self, connection: &mut dyn AnyConnection) -> Result<()> {
        let failed = |error, what: &str| {
            let error = self.connection_error(error).context(what);
            match error.kind() {
                ErrorKind::Request => error.with_kind(ErrorKind::Settings),
                ErrorKind::Overloaded => error.with_kind(ErrorKind::Connection),
                _ => error,
            }
        };
        for (number, statement) in (1..).zip(&self.on_connect) {
            let outcome = connection.execute(statement).await;
            // An adapter's own refusal of the statement quotes no server.
            let outcome = outcome.map_err(|error| match self.connection_error(error) {
                own if own.kind() == ErrorKind::Settings && own.source().is_none() => own.into(),
                error => error.without_words_of(&self.on_connect.join(" ")).into(),
            });
            outcome.map_err(|error| failed(error, &format!("`on_connect` statement {number}")))?;
        }
        if let Some(hook) = &self.hook {
            let outcome = connection.run_hook(&**hook).await;
            outcome.map_err(|error| failed(error, "the hook after the connect"))?;
        }
        Ok(())
    }

    pub(crate) async fn ping(&self, connection: &mut dyn AnyConnection) -> Result<()> {
        self.briefly("ping", async { connection.ping().await })
            .await
    }

    pub(crate) async fn reset(&self, connection: &mut dyn AnyConnection) -> Result<()> {
        let reset = async {
            connection.reset().await?;
            self.set_up(connection).await?;
            connection.mark_clean();
            Ok(())
        };
        self.briefly("reset", reset).await
    }

    /// Runs an adapter call within the `ping_timeout`.
    pub(crate) async fn briefly<T>(
        &self,
        what: &str,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T> {
        let call = async { call.await.map_err(|error| self.connection_error(error)) };
        within(self.limits.ping_timeout, what, call).await
    }
}
