//! A pool with its adapter's type erased, as the broker and the supervisors see it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use super::PoolActor;
use super::acquire::{Site, Terms};
use super::core::{PoolCore, Stage};
use crate::adapter::BoxFuture;
use crate::broker::blueprint::Blueprint;
use crate::budget::{Call, MemberKey, Stock};
use crate::tally::{ActorKind, CloseReason, Op};
use crate::{Adapter, Checked, Error, PoolStats, Reply, Request, Result, actor};

pub(crate) trait AnyPool: Any + Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn type_name(&self) -> &'static str;
    fn stats(&self) -> PoolStats;

    fn exchange(self: Arc<Self>, op: Op, site: Site, request: Request) -> Reply;
    fn ping(&self, site: Site, hold: Duration) -> BoxFuture<'_, Result<()>>;
    fn ready(&self, site: Site) -> BoxFuture<'_, Result<()>>;
    fn check(&self, site: Site) -> BoxFuture<'_, Result<Checked>>;
    fn reset(&self);

    fn update(&self, blueprint: Blueprint) -> BoxFuture<'_, Result<()>>;
    fn revive(self: Arc<Self>, blueprint: Blueprint) -> Result<()>;
    fn resize(&self, min: usize, max: usize) -> Result<()>;
    fn suspend(&self, suspended: bool) -> Result<()>;

    fn stock(&self, member: MemberKey, now: Instant) -> Stock;
    fn give_up(&self, index: u32) -> bool;
    fn lend(&self, keep: usize, call: Arc<Call>);

    fn spawn_actor(self: Arc<Self>, parent: &ActorCell) -> BoxFuture<'_, Option<ActorId>>;
    /// Reports a crash, and says when to restart the actor.
    fn crashed(&self, actor: ActorKind, cause: &str) -> Instant;

    /// Since when nobody has used the pool; `None` while somebody holds or awaits a lease.
    fn unused_since(&self) -> Option<Instant>;
    fn idle_timeout(&self) -> Option<Duration>;
    /// Refuses new callers with `error`, serves the waiters, and then closes every connection.
    fn close(&self, error: &Error, reason: CloseReason);
    fn fail_waiters(&self, error: &Error);
    fn outstanding(&self) -> Option<String>;
    /// Whether it is closed and its last connection is gone.
    fn is_finished(&self) -> bool;
}

impl<A: Adapter> AnyPool for PoolCore<A> {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn type_name(&self) -> &'static str {
        A::NAME
    }

    fn stats(&self) -> PoolStats {
        self.stats()
    }

    fn exchange(self: Arc<Self>, op: Op, site: Site, request: Request) -> Reply {
        self.exchange(op, site, request)
    }

    fn ping(&self, site: Site, hold: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (lease, _) = self.ping(site, Terms::default()).await?;
            lease.hold(hold).await;
            Ok(())
        })
    }

    fn ready(&self, site: Site) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.ready(site))
    }

    fn check(&self, site: Site) -> BoxFuture<'_, Result<Checked>> {
        Box::pin(self.check(site))
    }

    fn reset(&self) {
        self.reset();
    }

    fn update(&self, blueprint: Blueprint) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.update(blueprint))
    }

    fn revive(self: Arc<Self>, blueprint: Blueprint) -> Result<()> {
        self.revive(blueprint)
    }

    fn resize(&self, min: usize, max: usize) -> Result<()> {
        self.resize(min, max)
    }

    fn suspend(&self, suspended: bool) -> Result<()> {
        self.shelf.suspend(suspended)?;
        let state = if suspended { "suspended" } else { "resumed" };
        tracing::info!(parent: None, pool = &*self.name, "{state}");
        Ok(())
    }

    fn stock(&self, member: MemberKey, now: Instant) -> Stock {
        self.shelf.stock(member, now)
    }

    fn give_up(&self, index: u32) -> bool {
        self.shelf.give_up(index)
    }

    fn lend(&self, keep: usize, call: Arc<Call>) {
        self.shelf.lend(keep, call);
    }

    fn spawn_actor(self: Arc<Self>, parent: &ActorCell) -> BoxFuture<'_, Option<ActorId>> {
        Box::pin(async move {
            let spawned = actor::spawn(PoolActor::new(self), Some(parent)).await?;
            Some(spawned.actor.get_id())
        })
    }

    fn crashed(&self, actor: ActorKind, cause: &str) -> Instant {
        self.crashed(actor, cause)
    }

    fn unused_since(&self) -> Option<Instant> {
        self.shelf.unused_since()
    }

    fn idle_timeout(&self) -> Option<Duration> {
        self.shelf.limits().idle_timeout
    }

    fn close(&self, error: &Error, reason: CloseReason) {
        self.close(error, reason);
    }

    fn fail_waiters(&self, error: &Error) {
        self.shelf.fail(&error.clone().at(self.name()), |_| true);
    }

    fn outstanding(&self) -> Option<String> {
        self.outstanding()
    }

    fn is_finished(&self) -> bool {
        *self.stage.borrow() == Stage::Finished
    }
}
