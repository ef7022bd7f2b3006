//! Asking the user's resolver for unknown names: once for each name, and outside the actor.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::JoinSet;

use super::BrokerState;
use super::callers::Caller;
use crate::adapter::BoxFuture;
use crate::contract::guard::{catching, within};
use crate::pool::spec::PoolSpec;
use crate::telemetry::samples::ProcessCounter;
use crate::{BoxError, Error, ErrorKind, Resource, Result, telemetry};

pub(crate) type Resolve =
    dyn Fn(String) -> BoxFuture<'static, Result<Option<Resource>, BoxError>> + Send + Sync;

pub(crate) struct Resolver {
    pub(crate) resolve: Arc<Resolve>,
    pub(crate) limit: Duration,
}

/// The names that are being resolved. Each has a caller, and callers are admitted, which bounds them.
#[derive(Default)]
pub(crate) struct Resolutions {
    callers: HashMap<Box<str>, Vec<Caller>>,
    tasks: JoinSet<(Box<str>, Result<PoolSpec>)>,
}

impl Resolutions {
    pub(crate) fn join(&mut self, shared: &Arc<BrokerState>, name: Box<str>, caller: Caller) {
        let callers = self.callers.entry(name.clone()).or_default();
        callers.push(caller);
        if callers.len() > 1 {
            return;
        }
        let shared = shared.clone();
        self.tasks.spawn(async move {
            let outcome = catching(resolve(&shared, &name)).await;
            let outcome = outcome
                .unwrap_or_else(|panic| Err(panic.to_error("resolver").with_resource(&name)));
            let counter = match outcome.as_ref().map_err(Error::kind) {
                Ok(_) => ProcessCounter::Resolved,
                Err(ErrorKind::UnknownTarget) => ProcessCounter::Unknown,
                Err(_) => ProcessCounter::ResolverFailed,
            };
            telemetry::count(counter, 1);
            (name, outcome)
        });
    }

    /// A name with its outcome, and its callers in the order they came. After `None`, `waker` is
    /// woken when there is one.
    pub(crate) fn next_finished(
        &mut self,
        waker: &Waker,
    ) -> Option<(Box<str>, Result<PoolSpec>, Vec<Caller>)> {
        let finished = self.tasks.poll_join_next(&mut Context::from_waker(waker));
        let Poll::Ready(Some(Ok((name, outcome)))) = finished else {
            return None;
        };
        let callers = self.callers.remove(&name)?;
        Some((name, outcome, callers))
    }
}

async fn resolve(shared: &BrokerState, name: &str) -> Result<PoolSpec> {
    let unknown = || shared.unknown(name);
    let resolver = shared.resolver.as_ref().ok_or_else(unknown)?;
    let call = async {
        (resolver.resolve)(name.to_owned()).await.map_err(|error| {
            let error = error.downcast().map_or_else(
                |theirs| Error::from_source(ErrorKind::Connection, theirs),
                |ours| *ours,
            );
            error.context("the resolver failed")
        })
    };
    let resource = within(resolver.limit, "resolver", call).await;
    let resource = resource.map_err(|error| error.at(&name.into()))?;
    shared.pools.named_spec(name, resource.ok_or_else(unknown)?)
}
