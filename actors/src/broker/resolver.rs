//! Asking the user's resolver for unknown names: once for each name, and outside the actor.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::Caller;
use super::blueprint::Blueprint;
use super::shared::Shared;
use crate::adapter::BoxFuture;
use crate::guard::{catching, within};
use crate::telemetry::{self, Happening};
use crate::{BoxError, Error, ErrorKind, Resource, Result};

pub(super) type Resolve =
    dyn Fn(String) -> BoxFuture<'static, Result<Option<Resource>, BoxError>> + Send + Sync;

pub(crate) struct Resolver {
    pub(super) resolve: Arc<Resolve>,
    pub(super) limit: Duration,
}

type Resolved = (Box<str>, Result<Blueprint>);

/// The names that are being resolved. Each has a caller, and callers are admitted, which bounds
/// them and the channel.
pub(super) struct Resolutions {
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
    /// Has `bell` rung when the name is resolved.
    pub(super) fn join(
        &mut self,
        shared: &Arc<Shared>,
        name: Box<str>,
        caller: Caller,
        bell: &Waker,
    ) {
        let (_, callers) = self.pending.entry(name.clone()).or_insert_with(|| {
            let (shared, sender, bell) = (shared.clone(), self.sender.clone(), bell.clone());
            let task = tokio::spawn(async move {
                let outcome = catching(resolve(&shared, &name)).await;
                let outcome = outcome
                    .unwrap_or_else(|panic| Err(panic.to_error("resolver").at(&(*name).into())));
                let happening = match outcome.as_ref().map_err(Error::kind) {
                    Ok(_) => Happening::Resolved,
                    Err(ErrorKind::UnknownTarget) => Happening::Unknown,
                    Err(_) => Happening::ResolverFailed,
                };
                telemetry::count(happening, 1);
                let _ = sender.send((name, outcome));
                bell.wake();
            });
            (task.abort_handle(), Vec::new())
        });
        callers.push(caller);
    }

    /// A name with its outcome, and its callers in the order they came.
    pub(super) fn next_finished(&mut self) -> Option<(Box<str>, Result<Blueprint>, Vec<Caller>)> {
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

async fn resolve(shared: &Shared, name: &str) -> Result<Blueprint> {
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
        .workshop
        .draw_named(name, resource.ok_or_else(|| shared.unknown(name))?)
}
