//! Changing a pool's settings while it serves.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::any::AnyPool;
use super::core::{PoolCore, Stage};
use super::plan::Plan;
use crate::broker::blueprint::Blueprint;
use crate::budget::Member;
use crate::guard::Span;
use crate::limits::Limits;
use crate::sync::lock;
use crate::tally::{CloseReason, Outcome};
use crate::{Adapter, Error, ErrorKind, Result};

pub(super) struct Live<A: Adapter> {
    pub(super) now: Generation<A>,
    pub(super) update: Option<Update<A>>,
}

/// A plan, and the pool's place in that plan's budget.
pub(super) struct Generation<A: Adapter> {
    pub(super) plan: Arc<Plan<A>>,
    pub(super) member: Option<Arc<Member>>,
}

/// Settings that take over once one connection has been opened with them.
pub(super) struct Update<A: Adapter> {
    pub(super) next: Generation<A>,
    /// That connection's index and number, once it has a slot.
    pub(super) proof: Option<(u32, u64)>,
    outcome: oneshot::Sender<Result<()>>,
}

impl<A: Adapter> Live<A> {
    fn take_update(&mut self, number: u64) -> Option<Update<A>> {
        self.update.take_if(|update| update.is_proven_by(number))
    }
}

impl<A: Adapter> Update<A> {
    fn is_proven_by(&self, number: u64) -> bool {
        self.proof.is_some_and(|(_, proof)| proof == number)
    }
}

impl<A: Adapter> Generation<A> {
    /// Within one budget, both generations are the same member.
    pub(super) fn new(mut plan: Plan<A>, older: Option<&Self>) -> Result<Self> {
        let floor = plan.limits.budget_floor();
        let member = older.and_then(|older| older.member.as_ref());
        let member = match (&plan.budget, member) {
            (None, _) => None,
            (Some(budget), Some(member)) if Arc::ptr_eq(budget, &member.budget) => {
                member.check_floor(floor)?;
                Some(member.clone())
            }
            (Some(budget), _) => Some(budget.join(floor)?),
        };
        older.inspect(|older| plan.hosts.inherit(&older.plan.hosts));
        let plan = Arc::new(plan);
        Ok(Self { plan, member })
    }

    pub(super) fn shares_budget_with(&self, other: &Self) -> bool {
        let members = self.member.as_ref().zip(other.member.as_ref());
        members.is_some_and(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }
}

/// Takes an update back if its caller stops waiting for it.
struct Pending<'a, A: Adapter>(&'a PoolCore<A>);

impl<A: Adapter> Drop for Pending<'_, A> {
    fn drop(&mut self) {
        let pool = self.0;
        let mut live = lock(&pool.live);
        if let Some((index, number)) = live.update.take().and_then(|update| update.proof) {
            pool.shelf.retire(index, number, CloseReason::Changed);
        }
        pool.shelf.make_room(false);
        pool.shelf.ring_pool();
        pool.call_off_retired();
    }
}

impl<A: Adapter> PoolCore<A> {
    pub(super) async fn update(&self, blueprint: Blueprint) -> Result<()> {
        let plan = blueprint.into_plan::<A>()?;
        let hosts = plan.hosts.count() as u32;
        let limits = &plan.limits;
        let limit = self.shelf.limits().wait_timeout + limits.connect_timeout * hosts;
        let outcome = timeout(limit, self.prove(plan)).await.unwrap_or_else(|_| {
            let message = format!("no connection to prove them with within {}", Span(limit));
            Err(Error::new(ErrorKind::Timeout, message))
        });
        self.tally.updates.add(Outcome::of(&outcome));
        self.shelf.ring_pool();
        let pool = &*self.name;
        match &outcome {
            Ok(()) => log!(info, pool, "updated"),
            Err(error) => {
                log!(warn, pool, error = error.message(), "not updated")
            }
        }
        outcome.map_err(|error| error.context("the new settings were not applied"))
    }

    async fn prove(&self, plan: Plan<A>) -> Result<()> {
        let _turn = self.updating.lock().await;
        let (outcome, answer) = oneshot::channel();
        let _pending = Pending(self);
        {
            let mut live = lock(&self.live);
            self.still_open()?;
            let (next, proof) = (Generation::new(plan, Some(&live.now))?, None);
            live.update = Some(Update {
                next,
                proof,
                outcome,
            });
        }
        self.shelf.ring_pool();
        answer
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Stopped, "the pool was closed")))
    }

    /// The settings for connection `number`, and whether it is to prove them.
    pub(crate) fn plan_for(&self, number: u64) -> (Arc<Plan<A>>, bool) {
        let live = lock(&self.live);
        match live
            .update
            .as_ref()
            .filter(|update| update.is_proven_by(number))
        {
            Some(update) => (update.next.plan.clone(), true),
            None => (live.now.plan.clone(), false),
        }
    }

    /// Ends the update that connection `number` was to prove, and says whether it was applied.
    pub(crate) fn conclude(&self, number: u64, proof: Result<()>) -> bool {
        let mut live = lock(&self.live);
        let Some(update) = live.take_update(number) else {
            return false;
        };
        let outcome = proof.and_then(|()| self.adopt(&mut live, update.next, Some(number)));
        let applied = outcome.is_ok();
        let _ = update.outcome.send(outcome);
        applied
    }

    /// Puts `next` in force. Every connection but `proof` retires.
    fn adopt(&self, live: &mut Live<A>, next: Generation<A>, proof: Option<u64>) -> Result<()> {
        let limits = next.plan.limits;
        next.member
            .iter()
            .try_for_each(|member| member.set_floor(limits.budget_floor()))?;
        if let Some(old) = live
            .now
            .member
            .as_ref()
            .filter(|_| !next.shares_budget_with(&live.now))
        {
            old.leave();
            old.withdraw();
        }
        lock(&self.publisher).relabel(&next.plan.series, next.plan.budget_name());
        live.now = next;
        self.clear_breaker();
        self.forget_evidence();
        if proof.is_some() {
            self.answered();
        }
        self.shelf.retire_all(CloseReason::Changed, proof);
        self.shelf.set_limits(limits);
        self.call_off_retired();
        Ok(())
    }

    pub(super) fn resize(&self, min: usize, max: usize) -> Result<()> {
        let live = lock(&self.live);
        self.still_open()?;
        let old = self.shelf.limits();
        let min = if old.pooled { min } else { 0 };
        let limits = Limits { min, max, ..old }.checked()?;
        live.now
            .member
            .iter()
            .try_for_each(|member| member.set_floor(limits.budget_floor()))?;
        self.shelf.set_limits(limits);
        log!(info, pool = &*self.name, min, max, "resized");
        Ok(())
    }

    /// Refuses new callers with `error`, serves the waiters, and then closes every connection.
    pub(super) fn close(&self, error: &Error, reason: CloseReason) {
        let mut live = lock(&self.live);
        self.shelf.close(&error.clone().at(&self.name), reason);
        if let Some(update) = live.update.take() {
            let _ = update.outcome.send(Err(error.clone()));
        }
        live.now.member.iter().for_each(|member| member.leave());
    }

    /// Serves again under new settings, after its resource was removed. That is how a handle
    /// follows its name at no cost to a lease.
    pub(super) fn revive(self: Arc<Self>, blueprint: Blueprint) -> Result<()> {
        let resource_type = blueprint.resource_type.clone();
        let live = &mut *lock(&self.live);
        let next = Generation::new(blueprint.into_plan()?, Some(&live.now))?;
        self.adopt(live, next, None)?;
        self.shelf.reopen();
        let pool: Arc<dyn AnyPool> = self.clone();
        let finished = pool.is_finished();
        if finished {
            // First, or its supervisor would take the end of the old actor for a crash.
            resource_type.forget(&pool);
        }
        self.stage.send_replace(Stage::Serving);
        if finished {
            resource_type.add(pool);
        }
        Ok(())
    }

    fn still_open(&self) -> Result<()> {
        self.shelf.closed().map_or(Ok(()), |(error, _)| Err(error))
    }
}
