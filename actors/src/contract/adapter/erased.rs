//! Adapters and their connections without their Rust types, so that the engine is compiled once and
//! not for each resource type.

use std::any::{Any, TypeId};
use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{
    Address, BoxFuture, CatalogItem, Condition, ConnectContext, Description, Encryption, Operation,
    Pipeline, Position, ReplyWriter, ResourceContext, Server, Session, ShareContext, Sharing,
    TransactionOptions, UrlSyntax,
};
use crate::contract::data::request::Op;
use crate::contract::params::AnyParams;
use crate::contract::resource::AnyHook;
use crate::{BoxError, Error, ErrorKind, Notice, Record, Request, Result, Topic};

pub(crate) type AdapterFuture<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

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

/// The [`Listen`] method of that name.
pub(crate) enum ListenCall {
    Subscribe(Vec<Topic>),
    Unsubscribe(Vec<Topic>),
    Ping,
}

/// An adapter's methods that take no connection. Its params must be of its own type.
pub(crate) trait AnyAdapter: Any + Send + Sync {
    fn description(&self) -> &Description;
    fn params_type(&self) -> TypeId;
    /// Whether all adapters of its Rust type are alike, because it has no fields.
    fn is_stateless(&self) -> bool;
    fn takes_hook(&self, hook: &AnyHook) -> bool;
    fn classify(&self, error: &(dyn StdError + 'static)) -> Option<ErrorKind>;
    fn parse(&self, address: &Address<'_>) -> Result<AnyParams, BoxError>;
    fn hosts(&self, params: &AnyParams) -> usize;
    fn servers(&self, params: &AnyParams) -> Vec<Server>;
    /// [`Transact::acknowledges`], if these params have transactions.
    fn acknowledges(&self, params: &AnyParams) -> Option<bool>;
    /// Whether a get may take away what it reads.
    fn consumes(&self, request: &Request) -> bool;
    fn replicates(&self) -> bool;
    fn listens(&self) -> bool;
    fn sharing(&self) -> Option<Sharing>;
    fn may_share(&self, request: &Request, pool: &ShareContext<'_>) -> bool;
    fn start(&self) -> AdapterFuture<'_>;
    fn shutdown(&self) -> BoxFuture<'_, ()>;
    fn call_back<'a>(
        &'a self,
        call: Callback,
        of: ResourceContext<'a, AnyParams>,
    ) -> AdapterFuture<'a>;
    fn connect<'a>(
        self: Arc<Self>,
        context: ConnectContext<'a, AnyParams>,
    ) -> AdapterFuture<'a, Box<dyn AnyConnection>>;
}

/// An adapter's methods for one connection.
pub(crate) trait AnyConnection: Any + Send {
    fn inspect(&mut self) -> Condition;
    fn reset_ahead(&mut self) -> bool;
    fn mark_clean(&mut self);
    fn session(&mut self) -> Option<Session>;
    fn interrupt(&mut self) -> Option<BoxFuture<'static, ()>>;
    fn session_id(&self) -> Option<String>;
    fn warning(&self) -> Option<String>;
    fn encryption(&self) -> Option<Encryption>;
    fn is_in_doubt(&self) -> bool;
    fn ping(&mut self) -> AdapterFuture<'_>;
    fn reset(&mut self) -> AdapterFuture<'_>;
    fn execute<'a>(&'a mut self, statement: &'a str) -> AdapterFuture<'a>;
    fn run_raw(&mut self, statement: String) -> AdapterFuture<'_>;
    fn run_hook<'a>(&'a mut self, hook: &'a AnyHook) -> AdapterFuture<'a>;
    fn server_version(&mut self) -> AdapterFuture<'_, Option<String>>;
    fn end_session<'a>(&'a mut self, key: &'a str) -> AdapterFuture<'a, bool>;
    fn send<'a>(
        &'a mut self,
        op: Op,
        what: &'a mut Request,
        to: &'a ReplyWriter,
    ) -> AdapterFuture<'a>;
    fn pipeline_capacity(&self, request: &Request) -> usize;
    fn pipeline(&mut self) -> Option<Box<dyn Pipeline + '_>>;
    fn transact(&mut self, call: TransactionCall) -> AdapterFuture<'_>;
    fn begin_with(&mut self, options: Arc<TransactionOptions>) -> AdapterFuture<'_>;
    fn has_conflict(&mut self) -> AdapterFuture<'_, bool>;
    fn position(&mut self, is_primary: bool) -> AdapterFuture<'_, Position>;
    fn listen(&mut self, call: ListenCall) -> AdapterFuture<'_>;
    fn poll_notice(&mut self, cx: &mut Context<'_>) -> Poll<Result<Notice, BoxError>>;
    fn rows_taken(&mut self) -> AdapterFuture<'_, u64>;
    fn catalog(&mut self) -> AdapterFuture<'_, Vec<CatalogItem>>;
    fn schema<'a>(&'a mut self, name: &'a str) -> AdapterFuture<'a, Record>;
    fn disconnect(self: Box<Self>) -> BoxFuture<'static, ()>;
}

impl dyn AnyAdapter {
    pub(crate) fn name(&self) -> &'static str {
        self.description().name
    }

    pub(crate) fn schemes(&self) -> &'static [&'static str] {
        self.description().schemes
    }

    pub(crate) fn url_syntax(&self) -> UrlSyntax {
        let of = self.description();
        UrlSyntax {
            schemes: of.schemes,
            parameters: of.parameters,
            forms: of.url_forms,
        }
    }

    pub(crate) fn offers(&self, operation: Operation) -> bool {
        self.description().operations.contains(&operation)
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
