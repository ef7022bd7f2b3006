//! Adapters and their connections without their Rust types.
//!
//! This file is the only generic code between an adapter and a [`Lease`](crate::Lease), so the
//! engine is compiled once and not for each resource type.

use std::any::{Any, TypeId};
use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{
    Address, BoxFuture, CatalogItem, Condition, ConnectContext, Description, Encryption, Operation,
    Place, ReplyWriter, ResourceContext, Server, Session, Transact, UrlSyntax,
};
use crate::contract::data::request::Op;
use crate::contract::params::AnyParams;
use crate::contract::resource::{AnyHook, Hook};
use crate::{Adapter, BoxError, Error, ErrorKind, Record, Request, Result};

type Pending<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

/// The [`Adapter`] method of that name.
#[derive(Clone, Copy)]
pub(crate) enum Callback {
    Enable,
    Started,
    Disable,
}

/// The [`Transact`] method of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionCall {
    Begin,
    Mark,
    Undo,
    Commit,
    Acknowledge,
    Rollback,
}

/// An adapter's methods that take no connection. Its params must be of its own type.
pub(crate) trait AnyAdapter: Any + Send + Sync {
    fn description(&self) -> &Description;
    fn params_type(&self) -> TypeId;
    /// Whether all adapters of its Rust type are alike, because it has no fields.
    fn is_stateless(&self) -> bool;
    fn on_connect_can_log_in(&self) -> bool;
    fn takes_hook(&self, hook: &AnyHook) -> bool;
    fn classify(&self, error: &(dyn StdError + 'static)) -> Option<ErrorKind>;
    fn parse(&self, address: &Address<'_>) -> Result<AnyParams, BoxError>;
    fn hosts(&self, params: &AnyParams) -> usize;
    fn url_syntax(&self) -> UrlSyntax;
    fn servers(&self, params: &AnyParams) -> Vec<Server>;
    /// [`Transact::acknowledges`], if these params have transactions.
    fn acknowledges(&self, params: &AnyParams) -> Option<bool>;
    fn start(&self) -> Pending<'_>;
    fn shutdown(&self) -> BoxFuture<'_, ()>;
    fn call_back<'a>(&'a self, call: Callback, of: ResourceContext<'a, AnyParams>) -> Pending<'a>;
    fn connect<'a>(
        self: Arc<Self>,
        context: ConnectContext<'a, AnyParams>,
    ) -> Pending<'a, Box<dyn AnyConnection>>;
}

/// An adapter's methods for one connection.
pub(crate) trait AnyConnection: Any + Send {
    fn inspect(&mut self) -> Condition;
    fn reset_ahead(&mut self) -> bool;
    fn mark_clean(&mut self);
    fn session(&mut self) -> Option<Session>;
    fn session_id(&self) -> Option<String>;
    fn warning(&self) -> Option<String>;
    fn encryption(&self) -> Option<Encryption>;
    fn is_in_doubt(&self) -> bool;
    fn ping(&mut self) -> Pending<'_>;
    fn reset(&mut self) -> Pending<'_>;
    fn execute<'a>(&'a mut self, statement: &'a str) -> Pending<'a>;
    fn run_hook<'a>(&'a mut self, hook: &'a AnyHook) -> Pending<'a>;
    fn server_version(&mut self) -> Pending<'_, Option<String>>;
    fn end_session<'a>(&'a mut self, key: &'a str) -> Pending<'a, bool>;
    fn send<'a>(&'a mut self, op: Op, what: &'a mut Request, to: &'a ReplyWriter) -> Pending<'a>;
    fn transact(&mut self, call: TransactionCall) -> Pending<'_>;
    fn catalog(&mut self) -> Pending<'_, Vec<CatalogItem>>;
    fn schema<'a>(&'a mut self, name: &'a str) -> Pending<'a, Record>;
    fn disconnect(self: Box<Self>) -> BoxFuture<'static, ()>;
}

pub(crate) struct Erased<A> {
    adapter: A,
    description: Description,
}

pub(crate) struct TypedConnection<A: Adapter> {
    pub(crate) driver: A::Connection,
    of: Arc<Erased<A>>,
    params: AnyParams,
}

pub(crate) fn erase<A: Adapter>(adapter: A) -> Arc<dyn AnyAdapter> {
    Arc::new(Erased {
        description: Description::of(&adapter),
        adapter,
    })
}

impl dyn AnyAdapter {
    pub(crate) fn name(&self) -> &'static str {
        self.description().name
    }

    pub(crate) fn schemes(&self) -> &'static [&'static str] {
        self.description().schemes
    }

    pub(crate) fn offers(&self, operation: Operation) -> bool {
        self.description().operations.contains(&operation)
    }

    /// The names of its own settings.
    pub(crate) fn options(&self) -> Vec<&'static str> {
        let parameters = self.description().parameters.iter();
        let settings = parameters.filter(|one| one.place == Place::Setting);
        settings.map(|one| one.name).collect()
    }

    pub(crate) fn rust_type(&self) -> TypeId {
        (self as &dyn Any).type_id()
    }

    /// Whether one could stand in for the other unnoticed.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let is_alike = self.rust_type() == other.rust_type();
        is_alike && (self.is_stateless() || std::ptr::addr_eq(self, other))
    }

    /// Whether a resource could mean either adapter.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let takes_urls = !self.schemes().is_empty() || !other.schemes().is_empty();
        self.name() == other.name() && (takes_urls || self.params_type() == other.params_type())
    }

    /// Turns its error into ours. `fallback` is the kind of one that it does not classify.
    pub(crate) fn convert(&self, error: BoxError, fallback: ErrorKind) -> Error {
        match error.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(theirs) => Error::from_source(self.classify(&*theirs).unwrap_or(fallback), theirs),
        }
    }
}

impl<A: Adapter> AnyAdapter for Erased<A> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn params_type(&self) -> TypeId {
        TypeId::of::<A::Params>()
    }

    fn is_stateless(&self) -> bool {
        size_of::<A>() == 0
    }

    fn on_connect_can_log_in(&self) -> bool {
        A::ON_CONNECT_CAN_LOG_IN
    }

    fn takes_hook(&self, hook: &AnyHook) -> bool {
        hook.is::<Hook<A::Connection>>()
    }

    fn classify(&self, error: &(dyn StdError + 'static)) -> Option<ErrorKind> {
        self.adapter.classify(error)
    }

    fn parse(&self, address: &Address<'_>) -> Result<AnyParams, BoxError> {
        self.adapter.parse(address).map(AnyParams::new::<A>)
    }

    fn hosts(&self, params: &AnyParams) -> usize {
        self.adapter.hosts(params.get())
    }

    fn url_syntax(&self) -> UrlSyntax {
        UrlSyntax::of::<A>()
    }

    fn servers(&self, params: &AnyParams) -> Vec<Server> {
        self.adapter.servers(params.get())
    }

    fn acknowledges(&self, params: &AnyParams) -> Option<bool> {
        (self.adapter.as_transact(params.get())).map(Transact::acknowledges)
    }

    fn start(&self) -> Pending<'_> {
        Box::pin(self.adapter.start())
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.adapter.shutdown())
    }

    fn call_back<'a>(&'a self, call: Callback, of: ResourceContext<'a, AnyParams>) -> Pending<'a> {
        let resource = ResourceContext {
            name: of.name,
            params: of.params.get(),
            factories: of.factories,
        };
        Box::pin(async move {
            match call {
                Callback::Enable => self.adapter.enable(&resource).await,
                Callback::Started => self.adapter.started(&resource).await,
                Callback::Disable => self.adapter.disable(&resource).await,
            }
        })
    }

    fn connect<'a>(
        self: Arc<Self>,
        context: ConnectContext<'a, AnyParams>,
    ) -> Pending<'a, Box<dyn AnyConnection>> {
        let typed = ConnectContext {
            params: context.params.get(),
            host: context.host,
            password: context.password,
            reset: context.reset,
            factories: context.factories,
        };
        Box::pin(async move {
            let connection = TypedConnection {
                driver: self.adapter.connect(&typed).await?,
                params: context.params.clone(),
                of: self,
            };
            Ok(Box::new(connection) as Box<dyn AnyConnection>)
        })
    }
}

/// For a pool whose settings, or whose adapter's answer, have changed since the caller looked.
fn no_longer_offered<T: Send + 'static>(what: &str) -> Pending<'static, T> {
    let error = Error::new(ErrorKind::Unsupported, format!("it no longer has {what}"));
    Box::pin(std::future::ready(Err(error.into())))
}

impl<A: Adapter> AnyConnection for TypedConnection<A> {
    #[inline]
    fn inspect(&mut self) -> Condition {
        let look = AssertUnwindSafe(|| self.of.adapter.inspect(&mut self.driver));
        catch_unwind(look).unwrap_or(Condition::Broken)
    }

    fn reset_ahead(&mut self) -> bool {
        self.of.adapter.reset_ahead(&mut self.driver)
    }

    fn mark_clean(&mut self) {
        self.of.adapter.mark_clean(&mut self.driver);
    }

    fn session(&mut self) -> Option<Session> {
        self.of.adapter.session(&mut self.driver)
    }

    fn session_id(&self) -> Option<String> {
        self.of.adapter.session_id(&self.driver)
    }

    fn warning(&self) -> Option<String> {
        self.of.adapter.warning(&self.driver)
    }

    fn encryption(&self) -> Option<Encryption> {
        self.of.adapter.encryption(self.params.get(), &self.driver)
    }

    fn is_in_doubt(&self) -> bool {
        let adapter = self.of.adapter.as_transact(self.params.get());
        adapter.is_some_and(|adapter| adapter.is_in_doubt(&self.driver))
    }

    fn ping(&mut self) -> Pending<'_> {
        Box::pin(self.of.adapter.ping(&mut self.driver))
    }

    fn reset(&mut self) -> Pending<'_> {
        Box::pin(self.of.adapter.reset(&mut self.driver))
    }

    fn execute<'a>(&'a mut self, statement: &'a str) -> Pending<'a> {
        Box::pin(self.of.adapter.execute(&mut self.driver, statement))
    }

    fn run_hook<'a>(&'a mut self, hook: &'a AnyHook) -> Pending<'a> {
        let Hook::<A::Connection>(hook) = hook.downcast_ref().expect("checked by `takes_hook`");
        hook(&mut self.driver)
    }

    fn server_version(&mut self) -> Pending<'_, Option<String>> {
        Box::pin(self.of.adapter.server_version(&mut self.driver))
    }

    fn end_session<'a>(&'a mut self, key: &'a str) -> Pending<'a, bool> {
        Box::pin(self.of.adapter.end_session(&mut self.driver, key))
    }

    fn send<'a>(&'a mut self, op: Op, what: &'a mut Request, to: &'a ReplyWriter) -> Pending<'a> {
        let adapter = &self.of.adapter;
        match (op, adapter.as_get(), adapter.as_put()) {
            (Op::Get, Some(adapter), _) => adapter.get(&mut self.driver, what, to),
            (Op::Put, _, Some(adapter)) => adapter.put(&mut self.driver, what, to),
            _ => no_longer_offered("this operation"),
        }
    }

    fn transact(&mut self, call: TransactionCall) -> Pending<'_> {
        let Some(adapter) = self.of.adapter.as_transact(self.params.get()) else {
            return no_longer_offered("transactions");
        };
        match call {
            TransactionCall::Begin => adapter.begin(&mut self.driver),
            TransactionCall::Mark => adapter.mark(&mut self.driver),
            TransactionCall::Undo => adapter.undo(&mut self.driver),
            TransactionCall::Commit => adapter.commit(&mut self.driver),
            TransactionCall::Acknowledge => adapter.acknowledge(&mut self.driver),
            TransactionCall::Rollback => adapter.rollback(&mut self.driver),
        }
    }

    fn catalog(&mut self) -> Pending<'_, Vec<CatalogItem>> {
        match self.of.adapter.as_catalog() {
            Some(catalog) => catalog.list(&mut self.driver),
            None => no_longer_offered("a catalog"),
        }
    }

    fn schema<'a>(&'a mut self, name: &'a str) -> Pending<'a, Record> {
        match self.of.adapter.as_catalog() {
            Some(catalog) => catalog.schema(&mut self.driver, name),
            None => no_longer_offered("a catalog"),
        }
    }

    fn disconnect(self: Box<Self>) -> BoxFuture<'static, ()> {
        let Self { driver, of, .. } = *self;
        Box::pin(async move { of.adapter.disconnect(driver).await })
    }
}
