//! The broker actor: it decides every route, routes sent requests, balances the budgets and
//! restarts the supervisors.

use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use super::supervisor::TypeSupervisor;
use super::{Behavior, Next};
use crate::policy::backoff::Restarts;
use crate::routing::BrokerState;
use crate::routing::callers::{Caller, Destination};
use crate::routing::directory::Directory;
use crate::telemetry::counters::ActorKind;
use crate::time::earliest;
use crate::tree;

pub(crate) enum BrokerMessage {
    Route(Destination, Caller),
    /// A change of names, which answers its own asker.
    Change(Box<dyn FnOnce(&mut Directory) + Send>),
    Close,
}

pub(crate) struct BrokerActor {
    shared: Arc<BrokerState>,
    directory: Directory,
    waker: Waker,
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
    pub(crate) fn new(shared: Arc<BrokerState>) -> Self {
        let due = (Supervisor::Due(Instant::now()), Restarts::default());
        Self {
            directory: Directory::new(shared.clone()),
            waker: Waker::noop().clone(),
            next_balance: None,
            supervisors: vec![due; shared.pools.types.len()],
            shared,
        }
    }
}

impl Behavior for BrokerActor {
    type Message = BrokerMessage;

    async fn start(&mut self, waker: &Waker) {
        self.waker = waker.clone();
        self.shared.pools.budgets.set_waker(waker);
    }

    fn receive(&mut self, message: BrokerMessage) {
        match message {
            BrokerMessage::Route(destination, caller) => self.directory.route(destination, caller),
            BrokerMessage::Change(change) => change(&mut self.directory),
            BrokerMessage::Close => self.shared.close("the broker has been shut down"),
        }
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let children = self.supervisors.iter_mut().zip(&self.shared.pools.types);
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
        self.next_balance = self.shared.pools.budgets.balance(self.next_balance, now);
        let mut next = earliest([self.directory.maintain(&self.waker, now), self.next_balance]);
        let mut finished = true;
        for ((supervisor, _), resource_type) in
            self.supervisors.iter_mut().zip(&self.shared.pools.types)
        {
            finished &= *supervisor == Supervisor::Finished;
            let Supervisor::Due(due) = *supervisor else {
                continue;
            };
            if due > now {
                next = earliest([next, Some(due)]);
                continue;
            }
            let behavior = TypeSupervisor::new(resource_type.clone());
            if let Some((child, _)) = tree::spawn(behavior, Some(me)).await {
                *supervisor = Supervisor::Running(child.get_id());
            }
        }
        match finished && self.shared.closed.get().is_some() {
            true => Next::Stop,
            false => Next::Wait(next),
        }
    }
}
