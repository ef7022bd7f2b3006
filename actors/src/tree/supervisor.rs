//! The type supervisor actor: it runs the pools of one resource type and restarts them.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use super::pool::PoolActor;
use super::{Behavior, Next};
use crate::pool::PoolCore;
use crate::routing::types::ResourceType;
use crate::sync::lock;
use crate::telemetry::counters::ActorKind;
use crate::tree;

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
    fn next_without_actor(&mut self, now: Instant) -> Option<(u64, Arc<PoolCore>)> {
        let list = lock(&self.resource_type.list);
        if let Some((&id, pool)) = list.pools.range(self.first_new..).next() {
            self.first_new = id + 1;
            return Some((id, pool.clone()));
        }
        self.crashed.first().filter(|(due, _)| *due <= now)?;
        let (_, id) = self.crashed.pop_first()?;
        Some((id, list.pools.get(&id)?.clone()))
    }
}

impl Behavior for TypeSupervisor {
    type Message = Infallible;

    async fn start(&mut self, waker: &Waker) {
        lock(&self.resource_type.list).waker = Some(waker.clone());
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let Some(id) = self.children.remove(&child) else {
            return;
        };
        let mut list = lock(&self.resource_type.list);
        let Some(pool) = list.pools.get(&id).cloned() else {
            return;
        };
        if !pool.is_finished() {
            drop(list);
            self.crashed
                .insert((pool.crashed(ActorKind::Pool, cause), id));
        } else if !list.closed {
            // At a shutdown the pools stay, so that their final statistics can be read.
            list.pools.remove(&id);
        }
    }

    async fn act(&mut self, me: &ActorCell) -> Next {
        // Read first: a pool that was added before the list closed is then seen below.
        let closed = lock(&self.resource_type.list).closed;
        while let Some((id, pool)) = self.next_without_actor(Instant::now()) {
            match tree::spawn(PoolActor::new(pool), Some(me)).await {
                Some((child, _)) => self.children.insert(child.get_id(), id),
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
