//! The type supervisor actor: it runs the pools of one resource type and restarts them.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use crate::actor::{Next, Role};
use crate::pool::any::AnyPool;
use crate::resource_type::ResourceType;
use crate::sync::lock;
use crate::tally::ActorKind;

pub(crate) struct TypeSupervisor {
    resource_type: Arc<ResourceType>,
    /// The pool id of each child.
    children: HashMap<ActorId, u64>,
    /// Pools whose actor has crashed, by when it is restarted.
    crashed: BTreeSet<(Instant, u64)>,
    /// This supervisor has not yet started the pools from this id on.
    first_new: u64,
}

impl TypeSupervisor {
    pub(crate) fn new(resource_type: Arc<ResourceType>) -> Self {
        Self {
            resource_type,
            children: HashMap::new(),
            crashed: BTreeSet::new(),
            first_new: 0,
        }
    }

    /// The next pool that needs an actor now.
    fn unattended(&mut self, now: Instant) -> Option<(u64, Arc<dyn AnyPool>)> {
        let roster = lock(&self.resource_type.roster);
        if let Some((&id, pool)) = roster.pools.range(self.first_new..).next() {
            self.first_new = id + 1;
            return Some((id, pool.clone()));
        }
        self.crashed.first().filter(|(due, _)| *due <= now)?;
        let (_, id) = self.crashed.pop_first()?;
        Some((id, roster.pools.get(&id)?.clone()))
    }
}

impl Role for TypeSupervisor {
    type Message = Infallible;

    async fn start(&mut self, bell: &Waker) {
        lock(&self.resource_type.roster).bell = Some(bell.clone());
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let Some(id) = self.children.remove(&child) else {
            return;
        };
        let mut roster = lock(&self.resource_type.roster);
        let Some(pool) = roster.pools.get(&id).cloned() else {
            return;
        };
        if !pool.is_finished() {
            drop(roster);
            self.crashed
                .insert((pool.crashed(ActorKind::Pool, cause), id));
        } else if !roster.closed {
            // At a shutdown the pools stay, so that their final statistics can be read.
            roster.pools.remove(&id);
        }
    }

    async fn act(&mut self, me: &ActorCell) -> Next {
        // Read first: a pool that was added before the roster closed is then seen below.
        let closed = lock(&self.resource_type.roster).closed;
        while let Some((id, pool)) = self.unattended(Instant::now()) {
            match pool.spawn_actor(me).await {
                Some(child) => self.children.insert(child, id),
                None => return Next::Wait(None),
            };
        }
        if closed && self.children.is_empty() && self.crashed.is_empty() {
            self.resource_type.released.send_replace(true);
            return Next::Stop;
        }
        Next::Wait(self.crashed.first().map(|(due, _)| *due))
    }
}
