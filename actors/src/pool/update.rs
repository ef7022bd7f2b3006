//! Changing a pool's settings while it serves.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::spec::PoolSpec;
use super::{Phase, PoolCore};
use crate::budget::{Member, MemberLink, Permit};
use crate::contract::limits::Limits;
use crate::policy::breaker::ConnectFailures;
use crate::policy::evidence::Evidence;
use crate::sync::lock;
use crate::telemetry::counters::{CallResult, CloseReason};
use crate::time::HumanDuration;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Generations {
    pub(crate) current: Generation,
    pub(crate) update: Option<Update>,
}

/// A spec, and the pool's place in that spec's budget.
pub(crate) struct Generation {
    pub(crate) spec: Arc<PoolSpec>,
    pub(crate) member: Option<Arc<Member>>,
}

/// Settings that take over once one connection has been opened with them.
pub(crate) struct Update {
    pub(crate) next: Generation,
    /// That connection's index and number, once it has a slot.
    pub(crate) trial: Option<(u32, u64)>,
    outcome: oneshot::Sender<Result<()>>,
}

impl Update {
    fn is_tried_by(&self, number: u64) -> bool {
        self.trial.is_some_and(|(_, trial)| trial == number)
    }
}

impl Generation {
    /// Within one budget, both generations are the same member.
    pub(crate) fn new(mut spec: PoolSpec, older: Option<&Self>) -> Result<Self> {
        let floor = spec.limits.budget_floor();
        let member = older.and_then(|older| older.member.as_ref());
        let member = match (&spec.budget, member) {
            (None, _) => None,
            (Some(budget), Some(member)) if Arc::ptr_eq(budget, &member.budget) => {
                member.check_floor(floor)?;
                Some(member.clone())
            }
            (Some(budget), _) => Some(budget.join(floor)?),
        };
        older.inspect(|older| spec.hosts.inherit(&older.spec.hosts));
        let spec = Arc::new(spec);
        Ok(Self { spec, member })
    }

    fn set_floor(&self, limits: &Limits) -> Result<()> {
        (self.member.iter()).try_for_each(|member| member.set_floor(limits.budget_floor()))
    }

    fn leave(&self) {
        self.member.iter().for_each(|member| member.leave());
    }

    pub(crate) fn withdraw(&self) {
        self.member.iter().for_each(|member| member.withdraw());
    }

    pub(crate) fn keeps_minimum(&self) -> bool {
        self.member.iter().all(|member| member.keeps_minimum())
    }

    /// Permission to open up to `want` connections: a permit for each, if there is a budget.
    pub(crate) fn permits(
        &self,
        want: usize,
        failures: Option<ConnectFailures>,
        link: &MemberLink,
    ) -> Vec<Option<Permit>> {
        match &self.member {
            Some(member) => member
                .ask(want, failures, link)
                .into_iter()
                .map(Some)
                .collect(),
            None => (0..want).map(|_| None).collect(),
        }
    }

    pub(crate) fn shares_budget_with(&self, other: &Self) -> bool {
        let members = self.member.as_ref().zip(other.member.as_ref());
        members.is_some_and(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }
}

/// Takes an update back if its caller stops waiting for it.
struct UpdateGuard<'a>(&'a PoolCore);

impl Drop for UpdateGuard<'_> {
    fn drop(&mut self) {
        let pool = self.0;
        let mut generations = lock(&pool.generations);
        if let Some((index, number)) = generations.update.take().and_then(|update| update.trial) {
            pool.shelf.retire(index, number, CloseReason::Changed);
        }
        pool.shelf.make_room(false);
        pool.shelf.wake_pool();
        pool.wake_retired();
    }
}

impl PoolCore {
    pub(crate) async fn update(&self, spec: PoolSpec) -> Result<()> {
        self.check_type(&spec)?;
        let hosts = spec.hosts.count() as u32;
        let limits = &spec.limits;
        let limit = self.shelf.limits().wait_timeout + limits.connect_timeout * hosts;
        let outcome = timeout(limit, self.run_trial(spec))
            .await
            .unwrap_or_else(|_| {
                let message = format!(
                    "no connection to prove them with within {}",
                    HumanDuration(limit)
                );
                Err(Error::new(ErrorKind::Timeout, message))
            });
        self.counters.updates.add(CallResult::of(&outcome));
        self.shelf.wake_pool();
        let pool = &*self.name;
        match &outcome {
            Ok(()) => log!(info, pool, "updated"),
            Err(error) => {
                log!(warn, pool, error = error.reason(), "not updated")
            }
        }
        outcome.map_err(|error| error.context("the new settings were not applied"))
    }

    async fn run_trial(&self, spec: PoolSpec) -> Result<()> {
        let _turn = self.updating.lock().await;
        let (outcome, answer) = oneshot::channel();
        let _guard = UpdateGuard(self);
        {
            let mut generations = lock(&self.generations);
            self.still_open()?;
            let (next, trial) = (Generation::new(spec, Some(&generations.current))?, None);
            generations.update = Some(Update {
                next,
                trial,
                outcome,
            });
        }
        self.shelf.wake_pool();
        answer
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Stopped, "the pool was closed")))
    }

    /// The settings for connection `number`, and whether it is their trial.
    pub(crate) fn spec_for(&self, number: u64) -> (Arc<PoolSpec>, bool) {
        let generations = lock(&self.generations);
        match &generations.update {
            Some(update) if update.is_tried_by(number) => (update.next.spec.clone(), true),
            _ => (generations.current.spec.clone(), false),
        }
    }

    /// Ends the update that connection `number` was the trial of, and says whether it was applied.
    pub(crate) fn end_trial(&self, number: u64, trial: Result<()>) -> bool {
        let mut generations = lock(&self.generations);
        let Some(update) = generations.update.take_if(|one| one.is_tried_by(number)) else {
            return false;
        };
        let outcome = trial.and_then(|()| self.apply(&mut generations, update.next, Some(number)));
        let applied = outcome.is_ok();
        let _ = update.outcome.send(outcome);
        applied
    }

    /// Puts `next` in force. Every connection but `trial` retires.
    fn apply(
        &self,
        generations: &mut Generations,
        next: Generation,
        trial: Option<u64>,
    ) -> Result<()> {
        let limits = next.spec.limits;
        next.set_floor(&limits)?;
        if !next.shares_budget_with(&generations.current) {
            generations.current.leave();
            generations.current.withdraw();
        }
        lock(&self.publisher).relabel(&next.spec.series, next.spec.budget_name.as_deref());
        self.copy_settings(&next.spec);
        self.close_replicas(CloseReason::Changed);
        generations.current = next;
        self.clear_breaker();
        self.learn(Instant::now(), Evidence::forget);
        if trial.is_some() {
            self.answered();
        }
        self.shelf.retire_all(CloseReason::Changed, trial);
        self.shelf.set_limits(limits);
        self.wake_retired();
        Ok(())
    }

    pub(crate) fn resize(&self, min: usize, max: usize) -> Result<()> {
        let generations = lock(&self.generations);
        self.still_open()?;
        let old = self.shelf.limits();
        let min = if old.pooled { min } else { 0 };
        let limits = Limits { min, max, ..old }.checked()?;
        generations.current.set_floor(&limits)?;
        self.shelf.set_limits(limits);
        log!(info, pool = &*self.name, min, max, "resized");
        Ok(())
    }

    /// Refuses new callers with `error`, serves the waiters, and then closes every connection.
    pub(crate) fn close(&self, error: &Error, reason: CloseReason) {
        let mut generations = lock(&self.generations);
        self.shelf.close(&error.clone().at(&self.name), reason);
        if let Some(update) = generations.update.take() {
            let _ = update.outcome.send(Err(error.clone()));
        }
        generations.current.leave();
        self.close_replicas(reason);
    }

    /// Serves again under new settings, after its resource was removed. That is how a handle
    /// follows its name at no cost to a lease.
    ///
    /// Says whether it had finished, and so needs a new actor. Then it calls `unlist` first, or its
    /// supervisor would take the end of the old actor for a crash.
    pub(crate) fn revive(&self, spec: PoolSpec, unlist: impl FnOnce()) -> Result<bool> {
        let generations = &mut *lock(&self.generations);
        let next = Generation::new(spec, Some(&generations.current))?;
        self.apply(generations, next, None)?;
        self.shelf.reopen();
        let finished = self.is_finished();
        if finished {
            unlist();
        }
        self.phase.send_replace(Phase::Serving);
        Ok(finished)
    }

    pub(crate) fn suspend(&self, suspended: bool) -> Result<()> {
        self.shelf.suspend(suspended)?;
        let state = if suspended { "suspended" } else { "resumed" };
        log!(info, pool = &*self.name, "{state}");
        Ok(())
    }

    /// Handles and leases count on a pool keeping its adapter's Rust type.
    fn check_type(&self, spec: &PoolSpec) -> Result<()> {
        let (old, new) = (self.adapter.name(), spec.adapter.name());
        let new = match old == new {
            _ if self.adapter.rust_type() == spec.adapter.rust_type() => return Ok(()),
            true => "one of another Rust type".to_owned(),
            false => format!("a `{new}` one"),
        };
        let message =
            format!("a `{old}` resource cannot become {new}; remove it, and add the new one");
        Err(Error::invalid(message))
    }

    fn still_open(&self) -> Result<()> {
        self.shelf.closed().map_or(Ok(()), |(error, _)| Err(error))
    }
}
