//! One generation of a pool's settings, and the adapter calls that are made with them.

use std::error::Error as _;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::hosts::Hosts;
use crate::adapter::{ConnectContext, ResourceContext, Transact, convert};
use crate::budget::Budget;
use crate::guard::{catching, within};
use crate::limits::Limits;
use crate::resource::Hook;
use crate::resource_type::Started;
use crate::telemetry::Series;
use crate::{Adapter, BoxError, Error, ErrorKind, Result, Secret, TransactionLevel};

/// Each connection keeps the plan that it was opened with.
pub(crate) struct Plan<A: Adapter> {
    pub(crate) name: Arc<str>,
    pub(crate) adapter: Arc<A>,
    pub(crate) started: Started,
    pub(crate) hosts: Hosts<A::Params>,
    /// A resize changes the shelf's copy only, so `min` and `max` are read there.
    pub(crate) limits: Limits,
    pub(crate) budget: Option<Arc<Budget>>,
    pub(crate) on_connect: Vec<String>,
    pub(crate) hook: Option<Arc<Hook<A::Connection>>>,
    pub(crate) password: Option<Secret>,
    /// The passwords in the URL, to blank in case a driver quotes one.
    pub(crate) secrets: Vec<SecretString>,
    pub(crate) series: Arc<Series>,
}

/// The adapter's method of that name.
#[derive(Clone, Copy)]
pub(crate) enum Callback {
    Enable,
    Started,
    Disable,
}

impl<A: Adapter> Plan<A> {
    pub(crate) fn budget_name(&self) -> Option<&str> {
        self.budget.as_ref().map(|budget| &*budget.name)
    }

    /// Turns an adapter's error into one that is fit to show.
    pub(crate) fn error(&self, error: BoxError, fallback: ErrorKind) -> Error {
        let error = convert(&*self.adapter, error, fallback);
        error.without(self.secrets.iter().map(ExposeSecret::expose_secret))
    }

    /// The error of a get or put. A server that refuses a request does not quote the password, and
    /// blanking a word like `test` in its reply would give that password away.
    pub(crate) fn request_error(&self, error: BoxError) -> Error {
        match convert(&*self.adapter, error, ErrorKind::OutcomeUnknown) {
            refusal if refusal.kind() == ErrorKind::Request => refusal,
            other => self.error(other.into(), ErrorKind::OutcomeUnknown),
        }
    }

    /// The transactions of a connection to this host, unless the type or the settings have none.
    pub(crate) fn transact(&self, host: usize) -> Option<&dyn Transact<A::Connection>> {
        let offered = self.adapter.as_transact(&self.hosts.get(host).params);
        offered.filter(|_| self.limits.transactions)
    }

    pub(crate) fn transaction_level(&self) -> TransactionLevel {
        (self.transact(0)).map_or(TransactionLevel::None, |_| TransactionLevel::Local)
    }

    fn connection_error(&self, error: BoxError) -> Error {
        self.error(error, ErrorKind::Connection)
    }

    pub(crate) async fn connect(&self, host: usize) -> Result<A::Connection> {
        self.started.wait().await?;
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
            params: &*host.params,
            host: host.nth,
            password: password.as_ref(),
            reset: self.limits.reset,
            factories: &host.factories,
        };
        self.adapter.connect(&context).await.map_err(|error| {
            let password = context.password().filter(|word| !self.name.contains(word));
            self.connection_error(error).without(password)
        })
    }

    pub(crate) async fn call_back(&self, callback: Callback) -> Result<()> {
        let (adapter, host) = (&self.adapter, self.hosts.get(0));
        let context = ResourceContext {
            name: &self.name,
            params: &*host.params,
            factories: &host.factories,
        };
        let call = async {
            self.started.wait().await?;
            let outcome = match callback {
                Callback::Enable => adapter.enable(&context).await,
                Callback::Started => adapter.started(&context).await,
                Callback::Disable => adapter.disable(&context).await,
            };
            outcome.map_err(|error| self.error(error, ErrorKind::Settings))
        };
        let outcome = catching(within(self.limits.connect_timeout, "callback", call)).await;
        outcome.unwrap_or_else(|panic| Err(panic.to_error("callback")))
    }

    /// Runs `on_connect` and the hook. A statement that the server refuses is a wrong setting.
    pub(crate) async fn set_up(&self, connection: &mut A::Connection) -> Result<()> {
        let failed = |error, what: &str| {
            let error = self.connection_error(error).context(what);
            match error.kind() {
                ErrorKind::Request => error.with_kind(ErrorKind::Settings),
                ErrorKind::Overloaded => error.with_kind(ErrorKind::Connection),
                _ => error,
            }
        };
        for (number, statement) in (1..).zip(&self.on_connect) {
            let outcome = self.adapter.execute(connection, statement).await;
            // An adapter's own refusal of the statement quotes no server.
            let outcome = outcome.map_err(|error| match self.connection_error(error) {
                own if own.kind() == ErrorKind::Settings && own.source().is_none() => own.into(),
                error => error.without_words_of(&self.on_connect.join(" ")).into(),
            });
            outcome.map_err(|error| failed(error, &format!("`on_connect` statement {number}")))?;
        }
        if let Some(hook) = &self.hook {
            let outcome = (hook.0)(connection).await;
            outcome.map_err(|error| failed(error, "the hook after the connect"))?;
        }
        self.adapter.mark_clean(connection);
        Ok(())
    }

    pub(crate) async fn ping(&self, connection: &mut A::Connection) -> Result<()> {
        self.briefly("ping", self.adapter.ping(connection)).await
    }

    pub(crate) async fn reset(&self, connection: &mut A::Connection) -> Result<()> {
        let reset = async {
            self.adapter.reset(connection).await?;
            Ok(self.set_up(connection).await?)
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
