//! A pool with its adapter's type erased, as the broker and the supervisors see it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use ractor::{ActorCell, ActorId};
use tokio::time::Instant;

use super::PoolActor;
use super::acquire::{Site, Terms};
use super::core::{PoolCore, Stage};
use super::held::{AnyHeld, Held, Regime};
use crate::adapter::{BoxFuture, CatalogItem, Get, Transact};
use crate::broker::blueprint::Blueprint;
use crate::budget::{Budget, Call, MemberKey, Stock};
use crate::sync::lock;
use crate::tally::{ActorKind, CloseReason, Op};
use crate::{
    Adapter, Checked, Error, Health, PoolStats, Record, Reply, Request, Result, TransactionLevel,
    actor,
};

pub(crate) trait AnyPool: Any + Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn type_name(&self) -> &'static str;
    fn stats(&self) -> PoolStats;
    fn probed_health(&self) -> BoxFuture<'_, Health>;
    fn refresh_health(&self);

    fn exchange(self: Arc<Self>, op: Op, site: Site, request: Request) -> Reply;
    fn ping(&self, site: Site, hold: Duration) -> BoxFuture<'_, Result<()>>;
    fn ready(&self, site: Site) -> BoxFuture<'_, Result<()>>;
    fn check(&self, site: Site) -> BoxFuture<'_, Result<Checked>>;
    fn fill(&self, site: Site) -> BoxFuture<'_, Result<()>>;
    fn reset(&self);
    fn catalog(&self, site: Site) -> BoxFuture<'_, Result<Vec<CatalogItem>>>;
    fn schema<'a>(&'a self, site: Site, name: &'a str) -> BoxFuture<'a, Result<Record>>;

    /// A scope's place at this pool, without a connection yet.
    fn hold(self: Arc<Self>, regime: Regime) -> Box<dyn AnyHeld>;
    fn transaction_level(&self) -> TransactionLevel;
    fn acknowledges(&self) -> bool;
    fn is_queue(&self) -> bool;
    fn budget(&self) -> Option<Arc<Budget>>;
    fn wait_timeout(&self) -> Duration;

    fn update(&self, blueprint: Blueprint) -> BoxFuture<'_, Result<()>>;
    fn revive(self: Arc<Self>, blueprint: Blueprint) -> Result<()>;
    fn resize(&self, min: usize, max: usize) -> Result<()>;
    fn suspend(&self, suspended: bool) -> Result<()>;

    /// How many connections it would use now, if no budget held it back.
    fn demand(&self, now: Instant) -> usize;
    fn stock(&self, member: MemberKey, spares_new: bool, now: Instant) -> Stock;
    fn give_up_floor(&self);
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
    fn is_open(&self) -> bool;
    fn reached(&self, stage: Stage) -> BoxFuture<'_, ()>;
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

    fn probed_health(&self) -> BoxFuture<'_, Health> {
        Box::pin(self.probed_health())
    }

    fn refresh_health(&self) {
        self.refresh_health();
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

    fn fill(&self, site: Site) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.fill(site))
    }

    fn reset(&self) {
        self.reset();
    }

    fn catalog(&self, site: Site) -> BoxFuture<'_, Result<Vec<CatalogItem>>> {
        Box::pin(self.catalog(site))
    }

    fn schema<'a>(&'a self, site: Site, name: &'a str) -> BoxFuture<'a, Result<Record>> {
        Box::pin(self.schema(site, name))
    }

    fn hold(self: Arc<Self>, regime: Regime) -> Box<dyn AnyHeld> {
        Box::new(Held::new(self, regime))
    }

    fn transaction_level(&self) -> TransactionLevel {
        self.plan().transaction_level()
    }

    fn acknowledges(&self) -> bool {
        self.plan().transact(0).is_some_and(Transact::acknowledges)
    }

    fn is_queue(&self) -> bool {
        self.adapter.as_get().is_some_and(Get::is_queue)
    }

    fn budget(&self) -> Option<Arc<Budget>> {
        self.plan().budget.clone()
    }

    fn wait_timeout(&self) -> Duration {
        self.plan().limits.wait_timeout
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
        log!(info, pool = &*self.name, "{state}");
        Ok(())
    }

    fn demand(&self, now: Instant) -> usize {
        let counts = self.shelf.counts(now);
        let waiting = if counts.suspended { 0 } else { counts.waiting };
        (counts.limits.reserved + counts.leased + waiting).min(counts.limits.max)
    }

    fn stock(&self, member: MemberKey, spares_new: bool, now: Instant) -> Stock {
        self.shelf.stock(member, spares_new, now)
    }

    fn give_up_floor(&self) {
        (lock(&self.live).now.member.iter()).for_each(|member| member.leave());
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

    fn is_open(&self) -> bool {
        self.shelf.closed().is_none()
    }

    fn reached(&self, stage: Stage) -> BoxFuture<'_, ()> {
        let mut stages = self.stage.subscribe();
        Box::pin(async move { drop(stages.wait_for(|now| *now >= stage).await) })
    }

    fn is_finished(&self) -> bool {
        *self.stage.borrow() == Stage::Finished
    }
}
