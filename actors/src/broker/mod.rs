//! The broker actor: it decides every route, routes sent requests, balances the budgets and
//! restarts the supervisors.

pub(crate) mod blueprint;
pub(crate) mod builder;
pub(crate) mod handle;
pub mod lifecycle;
pub(crate) mod routes;
#[cfg(feature = "tower")]
pub(crate) mod service;

mod changes;
mod directory;
mod inspecting;
mod keeper;
mod key;
mod resolver;
mod sent;
mod shared;
mod transient;

use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use self::blueprint::Blueprint;
use self::directory::Directory;
use self::routes::Route;
use self::sent::Sent;
use self::shared::Shared;
use crate::Result;
use crate::actor::{self, Next, Role, earliest};
use crate::backoff::Restarts;
use crate::supervisor::TypeSupervisor;
use crate::tally::ActorKind;

pub(crate) enum Message {
    Route(Destination, Caller),
    /// A change of names, which answers its own asker.
    Tend(Box<dyn FnOnce(&mut Directory) + Send>),
    Close,
}

/// A target, as far as its caller could resolve it.
pub(crate) enum Destination {
    Published(Route),
    Url(Box<str>, Blueprint),
    /// One that the resolver may know.
    Name(Box<str>),
}

/// Who wants a route.
pub(crate) enum Caller {
    Awaiting(Asker<Route>),
    Sent(Box<Sent>),
}

/// Somebody who awaits the actor's answer.
pub(crate) struct Asker<T> {
    reply: oneshot::Sender<Result<T>>,
    _permit: OwnedSemaphorePermit,
}

impl<T> Asker<T> {
    fn answer(self, answer: Result<T>) {
        let _ = self.reply.send(answer);
    }
}

impl Caller {
    fn answer(self, route: Result<Route>) {
        match self {
            Self::Awaiting(asker) => asker.answer(route),
            Self::Sent(sent) => sent.run(route),
        }
    }
}

pub(crate) struct BrokerActor {
    shared: Arc<Shared>,
    directory: Directory,
    bell: Waker,
    next_balance: Option<Instant>,
    /// One for each of the types.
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
    fn new(shared: Arc<Shared>) -> Self {
        let due = (Supervisor::Due(Instant::now()), Restarts::default());
        Self {
            directory: Directory::new(shared.clone()),
            bell: Waker::noop().clone(),
            next_balance: None,
            supervisors: vec![due; shared.workshop.types.len()],
            shared,
        }
    }
}

impl Role for BrokerActor {
    type Message = Message;

    async fn start(&mut self, bell: &Waker) {
        self.bell = bell.clone();
        self.shared.workshop.budgets.attend(bell);
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Route(destination, caller) => {
                self.directory.route(destination, caller, &self.bell)
            }
            Message::Tend(change) => change(&mut self.directory),
            Message::Close => self.shared.close("the broker has been shut down"),
        }
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let children = self.supervisors.iter_mut().zip(&self.shared.workshop.types);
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
        self.next_balance = self.shared.workshop.budgets.balance(self.next_balance, now);
        let mut next = earliest([self.directory.tend(now), self.next_balance]);
        let mut finished = true;
        for ((supervisor, _), resource_type) in
            self.supervisors.iter_mut().zip(&self.shared.workshop.types)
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
