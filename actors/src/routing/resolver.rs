//! Asking the user's resolver for unknown names: once for each name, and outside the actor.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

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

type Resolved = (Box<str>, Result<PoolSpec>);

/// The names that are being resolved. Each has a caller, and callers are admitted, which bounds
/// them and the channel.
pub(crate) struct Resolutions {
    pending: HashMap<Box<str>, (AbortHandle, Vec<Caller>)>,
    sender: UnboundedSender<Resolved>,
    finished: UnboundedReceiver<Resolved>,
}

impl Default for Resolutions {
    fn default() -> Self {
        let (pending, (sender, finished)) = (HashMap::new(), unbounded_channel());
        Self {
            pending,
            sender,
            finished,
        }
    }
}

impl Resolutions {
    /// Has `waker` woken when the name is resolved.
    pub(crate) fn join(
        &mut self,
        shared: &Arc<BrokerState>,
        name: Box<str>,
        caller: Caller,
        waker: &Waker,
    ) {
        let (_, callers) = self.pending.entry(name.clone()).or_insert_with(|| {
            let (shared, sender, waker) = (shared.clone(), self.sender.clone(), waker.clone());
            let task = tokio::spawn(async move {
                let outcome = catching(resolve(&shared, &name)).await;
                let outcome = outcome
                    .unwrap_or_else(|panic| Err(panic.to_error("resolver").at(&(*name).into())));
                let counter = match outcome.as_ref().map_err(Error::kind) {
                    Ok(_) => ProcessCounter::Resolved,
                    Err(ErrorKind::UnknownTarget) => ProcessCounter::Unknown,
                    Err(_) => ProcessCounter::ResolverFailed,
                };
                telemetry::count(counter, 1);
                let _ = sender.send((name, outcome));
                waker.wake();
            });
            (task.abort_handle(), Vec::new())
        });
        callers.push(caller);
    }

    /// A name with its outcome, and its callers in the order they came.
    pub(crate) fn next_finished(&mut self) -> Option<(Box<str>, Result<PoolSpec>, Vec<Caller>)> {
        let (name, outcome) = self.finished.try_recv().ok()?;
        let (_, callers) = self.pending.remove(&name)?;
        Some((name, outcome, callers))
    }
}

impl Drop for Resolutions {
    fn drop(&mut self) {
        self.pending.values().for_each(|(task, _)| task.abort());
    }
}

async fn resolve(shared: &BrokerState, name: &str) -> Result<PoolSpec> {
    let resolver = shared
        .resolver
        .as_ref()
        .ok_or_else(|| shared.unknown(name))?;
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
    shared
        .pools
        .named_spec(name, resource.ok_or_else(|| shared.unknown(name))?)
}
