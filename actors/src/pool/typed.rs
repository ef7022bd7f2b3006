//! Where an adapter and its connections lose their Rust types.

use std::any::TypeId;
use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::lease::Pooled;
use crate::adapter::{
    Address, BoxFuture, CatalogItem, Condition, ConnectContext, Description, Encryption, Pipeline,
    Position, ReplyWriter, ResourceContext, Server, Session, Share, ShareContext, Sharing,
    Transact, TransactionOptions,
};
use crate::contract::adapter::erased::{
    AdapterFuture, AnyAdapter, AnyConnection, Callback, ListenCall, TransactionCall,
};
use crate::contract::data::request::Op;
use crate::contract::params::AnyParams;
use crate::contract::resource::{AnyHook, Hook};
use crate::shelf::Claim;
use crate::{Adapter, BoxError, Error, ErrorKind, Notice, Record, Request, Resource, Result};

pub(crate) struct Erased<A> {
    adapter: A,
    description: Description,
}

pub(crate) struct TypedConnection<A: Adapter> {
    pub(crate) driver: A::Connection,
    /// While a [`Lease`](crate::Lease) has the connection. Kept here, a lease is one pointer and travels in a register.
    pub(crate) claim: Option<Claim<Pooled>>,
    of: Arc<Erased<A>>,
    params: AnyParams,
}

pub(crate) fn erase<A: Adapter>(adapter: A) -> Arc<dyn AnyAdapter> {
    Arc::new(Erased {
        description: Description::of(&adapter),
        adapter,
    })
}

impl Resource {
    /// As [`from_params`](Self::from_params), for a resource that brings its adapter along. That
    /// adapter serves no other resource and no URL.
    ///
    /// A running broker starts no new adapter. There, the resource keeps the one that it brought to
    /// [`BrokerBuilder::resource`](crate::BrokerBuilder::resource), or else gets the broker's of
    /// this type.
    pub fn with_adapter<A: Adapter>(adapter: A, params: impl Into<A::Params>) -> Self {
        Self {
            adapter: Some(erase(adapter)),
            ..Self::from_params::<A>(params)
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

    fn servers(&self, params: &AnyParams) -> Vec<Server> {
        self.adapter.servers(params.get())
    }

    fn acknowledges(&self, params: &AnyParams) -> Option<bool> {
        (self.adapter.as_transact(params.get())).map(Transact::acknowledges)
    }

    fn consumes(&self, request: &Request) -> bool {
        self.description.model.get_consumes()
            || (self.adapter.as_get()).is_some_and(|get| get.consumes(request))
    }

    fn replicates(&self) -> bool {
        self.adapter.as_replicate().is_some()
    }

    fn listens(&self) -> bool {
        self.adapter.as_listen().is_some()
    }

    fn sharing(&self) -> Option<Sharing> {
        self.adapter.as_share().map(Share::sharing)
    }

    fn may_share(&self, request: &Request, pool: &ShareContext<'_>) -> bool {
        (self.adapter.as_share()).is_some_and(|share| share.may_share(request, pool))
    }

    fn start(&self) -> AdapterFuture<'_> {
        Box::pin(self.adapter.start())
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.adapter.shutdown())
    }

    fn call_back<'a>(
        &'a self,
        call: Callback,
        of: ResourceContext<'a, AnyParams>,
    ) -> AdapterFuture<'a> {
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
    ) -> AdapterFuture<'a, Box<dyn AnyConnection>> {
        let typed = ConnectContext {
            params: context.params.get(),
            host: context.host,
            password: context.password,
            reset: context.reset,
            is_replica: context.is_replica,
            counter: context.counter,
            factories: context.factories,
        };
        Box::pin(async move {
            let connection = TypedConnection {
                driver: self.adapter.connect(&typed).await?,
                claim: None,
                params: context.params.clone(),
                of: self,
            };
            Ok(Box::new(connection) as Box<dyn AnyConnection>)
        })
    }
}

/// For an adapter whose answer has changed since the caller looked.
fn no_longer_offered<T: Send + 'static>(what: &str) -> AdapterFuture<'static, T> {
    let error = Error::new(ErrorKind::Unsupported, format!("it no longer has {what}"));
    Box::pin(std::future::ready(Err(error.into())))
}

impl<A: Adapter> AnyConnection for TypedConnection<A> {
    #[inline]
    fn inspect(&mut self) -> Condition {
        self.of.adapter.inspect(&mut self.driver)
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

    fn interrupt(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.of.adapter.interrupt(&mut self.driver)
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

    fn ping(&mut self) -> AdapterFuture<'_> {
        Box::pin(self.of.adapter.ping(&mut self.driver))
    }

    fn reset(&mut self) -> AdapterFuture<'_> {
        Box::pin(self.of.adapter.reset(&mut self.driver))
    }

    fn execute<'a>(&'a mut self, statement: &'a str) -> AdapterFuture<'a> {
        Box::pin(self.of.adapter.execute(&mut self.driver, statement))
    }

    fn run_raw(&mut self, statement: String) -> AdapterFuture<'_> {
        let (adapter, driver) = (&self.of.adapter, &mut self.driver);
        Box::pin(async move { adapter.run_raw(driver, &statement).await })
    }

    fn run_hook<'a>(&'a mut self, hook: &'a AnyHook) -> AdapterFuture<'a> {
        let Hook::<A::Connection>(hook) = hook.downcast_ref().expect("checked by `takes_hook`");
        hook(&mut self.driver)
    }

    fn server_version(&mut self) -> AdapterFuture<'_, Option<String>> {
        Box::pin(self.of.adapter.server_version(&mut self.driver))
    }

    fn end_session<'a>(&'a mut self, key: &'a str) -> AdapterFuture<'a, bool> {
        Box::pin(self.of.adapter.end_session(&mut self.driver, key))
    }

    fn send<'a>(
        &'a mut self,
        op: Op,
        what: &'a mut Request,
        to: &'a ReplyWriter,
    ) -> AdapterFuture<'a> {
        let adapter = &self.of.adapter;
        match (op, adapter.as_get(), adapter.as_put()) {
            (Op::Get, Some(adapter), _) => adapter.get(&mut self.driver, what, to),
            (Op::Put, _, Some(adapter)) => adapter.put(&mut self.driver, what, to),
            _ => no_longer_offered("this operation"),
        }
    }

    fn pipeline_capacity(&self, request: &Request) -> usize {
        (self.of.adapter.as_share()).map_or(0, |share| share.capacity(&self.driver, request))
    }

    fn pipeline(&mut self) -> Option<Box<dyn Pipeline + '_>> {
        Some(self.of.adapter.as_share()?.pipeline(&mut self.driver))
    }

    fn transact(&mut self, call: TransactionCall) -> AdapterFuture<'_> {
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

    fn begin_with(&mut self, options: Arc<TransactionOptions>) -> AdapterFuture<'_> {
        let Some(adapter) = self.of.adapter.as_transact(self.params.get()) else {
            return no_longer_offered("transactions");
        };
        let driver = &mut self.driver;
        Box::pin(async move { adapter.begin_with(driver, &options).await })
    }

    fn has_conflict(&mut self) -> AdapterFuture<'_, bool> {
        match self.of.adapter.as_transact(self.params.get()) {
            Some(adapter) => adapter.has_conflict(&mut self.driver),
            None => no_longer_offered("transactions"),
        }
    }

    fn position(&mut self, is_primary: bool) -> AdapterFuture<'_, Position> {
        match self.of.adapter.as_replicate() {
            Some(adapter) if is_primary => adapter.committed(&mut self.driver),
            Some(adapter) => adapter.replayed(&mut self.driver),
            None => no_longer_offered("replicas"),
        }
    }

    fn listen(&mut self, call: ListenCall) -> AdapterFuture<'_> {
        let (Some(adapter), driver) = (self.of.adapter.as_listen(), &mut self.driver) else {
            return no_longer_offered("subscriptions");
        };
        Box::pin(async move {
            match call {
                ListenCall::Subscribe(topics) => adapter.subscribe(driver, &topics).await,
                ListenCall::Unsubscribe(topics) => adapter.unsubscribe(driver, &topics).await,
                ListenCall::Ping => adapter.ping(driver).await,
            }
        })
    }

    fn poll_notice(&mut self, cx: &mut Context<'_>) -> Poll<Result<Notice, BoxError>> {
        match self.of.adapter.as_listen() {
            Some(adapter) => adapter.poll_notice(&mut self.driver, cx),
            None => no_longer_offered("subscriptions").as_mut().poll(cx),
        }
    }

    fn rows_taken(&mut self) -> AdapterFuture<'_, u64> {
        match self.of.adapter.as_transact(self.params.get()) {
            Some(adapter) => adapter.rows_taken(&mut self.driver),
            None => no_longer_offered("transactions"),
        }
    }

    fn catalog(&mut self) -> AdapterFuture<'_, Vec<CatalogItem>> {
        match self.of.adapter.as_catalog() {
            Some(catalog) => catalog.list(&mut self.driver),
            None => no_longer_offered("a catalog"),
        }
    }

    fn schema<'a>(&'a mut self, name: &'a str) -> AdapterFuture<'a, Record> {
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
