//! The broker actor: it decides every route, routes sent requests and restarts the supervisors.

pub(crate) mod blueprint;
pub(crate) mod builder;
pub(crate) mod handle;
pub(crate) mod routes;

mod keeper;
mod sent;
mod shared;

use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use self::blueprint::Blueprint;
use self::routes::{DirectPools, Route};
use self::sent::Sent;
use self::shared::Shared;
use crate::Result;
use crate::actor::{self, Next, Role, earliest};
use crate::backoff::Restarts;
use crate::supervisor::TypeSupervisor;
use crate::tally::ActorKind;

pub(crate) enum Message {
    Route(
        Destination,
        oneshot::Sender<Result<Route>>,
        OwnedSemaphorePermit,
    ),
    Request(Destination, Box<Sent>),
    Close,
}

/// A target, as far as its caller could resolve it.
pub(crate) enum Destination {
    Published(Route),
    Url(Box<str>, Blueprint),
}

pub(crate) struct BrokerActor {
    shared: Arc<Shared>,
    /// The named resources, until they are published.
    resources: Vec<Blueprint>,
    direct: DirectPools,
    /// One for each of `shared.types`.
    supervisors: Vec<(Supervisor, Restarts)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Supervisor {
    /// Becomes `Running` at this time.
    Due(Instant),
    /// Becomes `Due` after a crash, or `Finished`.
    Running(ActorId),
    Finished,
}

impl BrokerActor {
    fn new(shared: Arc<Shared>, resources: Vec<Blueprint>) -> Self {
        let due = (Supervisor::Due(Instant::now()), Restarts::default());
        Self {
            resources,
            direct: DirectPools::new(shared.most_direct_pools),
            supervisors: vec![due; shared.types.len()],
            shared,
        }
    }

    fn route(&mut self, destination: Destination) -> Result<Route> {
        let closed = &self.shared.closed;
        match destination {
            Destination::Published(route) => Ok(route),
            Destination::Url(..) if closed.get().is_some() => Err(self.shared.stopped()),
            Destination::Url(url, blueprint) => {
                let route = self.direct.route(&self.shared.routes, url, blueprint)?;
                // The keeper, on another thread, may have missed a pool that is this new.
                closed.get().map_or(Ok(route), |error| Err(error.clone()))
            }
        }
    }
}

impl Role for BrokerActor {
    type Message = Message;

    async fn start(&mut self, _: &Waker) {
        for blueprint in std::mem::take(&mut self.resources) {
            let name = Box::from(&*blueprint.name);
            (self.shared.routes).insert(name, Route::new(blueprint.build()));
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Route(destination, reply, _permit) => {
                let _ = reply.send(self.route(destination));
            }
            Message::Request(destination, sent) => sent.run(self.route(destination)),
            Message::Close => self.shared.close("the broker has been shut down"),
        }
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let children = self.supervisors.iter_mut().zip(&self.shared.types);
        for ((supervisor, restarts), resource_type) in children {
            if *supervisor != Supervisor::Running(child) {
                continue;
            }
            if *resource_type.released.borrow() {
                *supervisor = Supervisor::Finished;
                continue;
            }
            *supervisor = Supervisor::Due(restarts.crash(Instant::now()));
            for pool in resource_type.pools() {
                pool.crashed(ActorKind::Supervisor, cause);
            }
        }
    }

    async fn act(&mut self, me: &ActorCell) -> Next {
        let now = Instant::now();
        self.direct.sweep(&self.shared.routes, now);
        let mut next = self.direct.next_sweep;
        let mut finished = true;
        for ((supervisor, _), resource_type) in self.supervisors.iter_mut().zip(&self.shared.types)
        {
            finished &= *supervisor == Supervisor::Finished;
            let Supervisor::Due(due) = *supervisor else {
                continue;
            };
            if due > now {
                next = earliest([next, Some(due)]);
                continue;
            }
            let role = TypeSupervisor::new(resource_type.clone());
            if let Some(child) = actor::spawn(role, Some(me)).await {
                *supervisor = Supervisor::Running(child.actor.get_id());
            }
        }
        match finished && self.shared.closed.get().is_some() {
            true => Next::Stop,
            false => Next::Wait(next),
        }
    }
}
