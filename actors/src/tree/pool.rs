//! The pool actor: size, waiters' deadlines, connect backoff, and restarts of its connections.

use std::collections::HashMap;
use std::convert::Infallible;
use std::iter::repeat_n;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::connection::ConnectionActor;
use super::{Behavior, Next};
use crate::budget::MemberLink;
use crate::contract::wait::WaitLimit;
use crate::policy::breaker::Breaker;
use crate::policy::counts::Counts;
use crate::policy::{shedding, sizing};
use crate::pool::update::Generations;
use crate::pool::{Phase, PoolCore};
use crate::shelf::Tier;
use crate::sync::lock;
use crate::telemetry::counters::ActorKind;
use crate::telemetry::samples::Standing;
use crate::time::{HumanDuration, TICK, earliest};
use crate::{Error, ErrorKind, EventKind, Health, tree};

pub(crate) struct PoolActor {
    pool: Arc<PoolCore>,
    link: MemberLink,
    actor_lock: Option<OwnedMutexGuard<()>>,
    /// The slot index and connection number of each child.
    children: HashMap<ActorId, (u32, u64)>,
    /// Connections whose actor has died, and when they get a new one.
    orphans: Vec<(u32, u64)>,
    restart_at: Option<Instant>,
    /// `None` while the pool is quiet.
    next_tick: Option<Instant>,
    next_leak: Option<Instant>,
    next_look: Option<Instant>,
    overload: shedding::OverloadWatch,
}

impl Behavior for PoolActor {
    type Message = Infallible;

    async fn start(&mut self, waker: &Waker) {
        self.actor_lock = Some(self.pool.actor_lock.clone().lock_owned().await);
        self.link.waker = waker.clone();
        self.orphans = self.pool.shelf.set_pool_waker(waker);
        self.next_leak = Some(Instant::now());
        self.next_tick = self.next_leak.filter(|_| !self.pool.shelf.is_quiet());
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let Some((index, number)) = self.children.remove(&child) else {
            return;
        };
        let orphaned = self.pool.shelf.holds(index, number);
        if orphaned || cause != tree::STOPPED {
            let due = self.pool.crashed(ActorKind::Connection, cause);
            if orphaned {
                self.orphans.push((index, number));
                self.restart_at = Some(due);
            }
        }
    }

    async fn act(&mut self, me: &ActorCell) -> Next {
        let now = Instant::now();
        let ticked = self.tick(now);
        if ticked || self.next_tick.is_none() {
            self.turn_away(now);
        }
        if ticked || self.next_leak.is_some_and(|due| due <= now) {
            self.report_leaks(now);
        }
        let deadline = self.time_out(now);
        if self.restart_at.is_none_or(|due| due <= now) {
            self.restart_at = None;
            let orphans = std::mem::take(&mut self.orphans);
            self.spawn_connections(me, orphans).await;
        }
        let ControlFlow::Continue((assigned, retry_at)) = self.size(now) else {
            // A stopped actor's state goes to its supervisor, which may be waiting for this lock.
            self.actor_lock = None;
            return Next::Stop;
        };
        self.spawn_connections(me, assigned).await;
        if ticked || self.next_tick.is_none() {
            let counts = self.pool.shelf.counts(now);
            self.next_look = self.pool.look(&counts, self.next_tick.is_none(), now);
            self.publish(&counts, self.pool.assess_health(&counts, now).0, now);
        }
        Next::Wait(earliest([
            self.next_tick,
            self.next_leak,
            self.next_look.filter(|_| self.next_tick.is_none()),
            deadline,
            retry_at,
            self.restart_at,
            self.pool.next_health_change(now),
        ]))
    }
}

/// The connections to open, and when to look again.
type Supply = (Vec<(u32, u64)>, Option<Instant>);

impl PoolActor {
    pub(crate) fn new(pool: Arc<PoolCore>) -> Self {
        let (weak, waker) = (Arc::downgrade(&pool) as Weak<_>, Waker::noop().clone());
        Self {
            pool,
            link: MemberLink { pool: weak, waker },
            actor_lock: None,
            children: HashMap::new(),
            orphans: Vec::new(),
            restart_at: None,
            next_tick: None,
            next_leak: None,
            next_look: None,
            overload: Default::default(),
        }
    }

    /// Ticks if one is due, and says whether it was.
    fn tick(&mut self, now: Instant) -> bool {
        let shelf = &self.pool.shelf;
        let due = self.next_tick.is_some_and(|at| at <= now);
        if due {
            self.next_tick = shelf.tick(now).then_some(now + TICK);
        } else if !shelf.is_quiet() {
            self.next_tick.get_or_insert(now + TICK);
        }
        due
    }

    /// Sends away the waiters who are not to go on waiting: under overload, for a budget, and
    /// for sessions that the server has yet to end.
    fn turn_away(&mut self, now: Instant) {
        let pool = &self.pool;
        let member = pool.member();
        let blocked_since = member.as_ref().and_then(|member| member.blocked_since());
        let counts = pool.shelf.counts(now);
        if (self.overload).look(&counts, blocked_since.is_some(), now) {
            log!(warn, pool = &*pool.name, "overloaded; shedding callers");
            pool.shelf.start_shedding(&pool.shed_error(), now);
        }
        if let Some(denial) = blocked_since.and(member).and_then(|member| member.denial()) {
            let error = Error::new(ErrorKind::Connection, denial).with_retry_safe(true);
            (pool.shelf).fail(&error.at(&pool.name), |waiter| {
                waiter.wait_limit != WaitLimit::Deadline
            });
        }
        let held_up =
            counts.lingering > 0 && counts.leased + counts.lingering >= counts.limits.common_max();
        if held_up || blocked_since.is_some_and(|since| since + TICK <= now) {
            pool.shelf.fail(&Error::busy(), |waiter| {
                waiter.wait_limit == WaitLimit::NoLease
            });
        }
    }

    fn report_leaks(&mut self, now: Instant) {
        let (leaks, next) = self.pool.shelf.leaks(now);
        self.next_leak = next;
        for leak in leaks {
            let Some(holder) = leak.holder else { continue };
            let (pool, connection) = (&*self.pool.name, leak.number);
            log!(warn, pool, connection, session = leak.session, site = holder.site,
                label = holder.label, held = %HumanDuration(holder.held), "a lease may have leaked"
            );
            self.pool.counters.leaks.fetch_add(1, Relaxed);
            self.pool
                .events
                .emit(pool, EventKind::Leak { connection, holder });
        }
    }

    /// Fails the overdue waiters, all with one error, and gives the next deadline.
    fn time_out(&self, now: Instant) -> Option<Instant> {
        let pool = &self.pool;
        if pool.shelf.next_deadline()? <= now {
            let error = pool.timeout_error(pool.shelf.limits().wait_timeout);
            pool.shelf.time_out(now, &error);
        }
        pool.shelf.next_deadline()
    }

    /// Supplies what the waiters and `min` need. Once the pool is closed and nobody waits, it
    /// winds the pool down instead, and breaks when that is done.
    fn size(&self, now: Instant) -> ControlFlow<(), Supply> {
        let pool = &self.pool;
        let generations = &mut *lock(&pool.generations);
        // In this order: once the shelf is closed, only a pipeline can add a waiter.
        let (closed, counts) = (pool.shelf.closed(), pool.shelf.counts(now));
        let Some((error, reason)) = closed.filter(|_| counts.waiting == 0) else {
            return ControlFlow::Continue(pool.supply(generations, &counts, &self.link, now));
        };
        if counts.may_hand_back {
            pool.shelf.close_all_idle(reason);
            return ControlFlow::Continue(Supply::default());
        }
        if *pool.phase.borrow() == Phase::Serving {
            generations.current.withdraw();
            pool.shelf.retire_all(reason, None);
            pool.phase.send_replace(Phase::Drained);
        }
        if counts.occupied() > 0 || !self.children.is_empty() || lock(&pool.watch).is_asking {
            return ControlFlow::Continue(Supply::default());
        }
        self.publish(&counts, Health::Stopped(error.to_string()), now);
        lock(&pool.publisher).withdraw();
        pool.phase.send_replace(Phase::Finished);
        ControlFlow::Break(())
    }

    async fn spawn_connections(&mut self, me: &ActorCell, connections: Vec<(u32, u64)>) {
        for (index, number) in connections {
            let pool = self.pool.clone();
            let behavior = ConnectionActor {
                pool,
                index,
                number,
            };
            if let Some((child, _)) = tree::spawn(behavior, Some(me)).await {
                self.children.insert(child.get_id(), (index, number));
            }
        }
    }

    fn publish(&self, counts: &Counts, health: Health, now: Instant) {
        let (pool, has_tripped) = (&self.pool, lock(&self.pool.history).breaker.has_tripped());
        let standing = Standing {
            health,
            trouble: pool.trouble(counts),
            has_tripped: has_tripped && !counts.suspended,
        };
        lock(&pool.publisher).publish_pool(counts, &standing, &pool.counters, now);
    }
}

impl PoolCore {
    /// Has connections pinged, and assigns slots to those that are to be opened. Gives their
    /// indices and numbers, and when a connect that is held back is due.
    fn supply(
        &self,
        generations: &mut Generations,
        counts: &Counts,
        link: &MemberLink,
        now: Instant,
    ) -> Supply {
        let probes = self.probe(counts, now);
        let breaker = self.consult_breaker(counts, now);
        let keeps_minimum = generations.current.keeps_minimum();
        if !keeps_minimum && counts.reserve.occupied() > 0 {
            self.shelf.give_up_reserve();
        }
        let mut decision = sizing::decide(counts, keeps_minimum, probes, &breaker, now);
        if generations.current.member.is_some() {
            sizing::spare_the_budget(&mut decision, counts);
        }
        self.shelf.ping_stale(Tier::Common, decision.ping);
        self.shelf.ping_stale(Tier::Reserve, decision.ping_reserve);

        if let Some(update) = &mut generations.update
            && update
                .trial
                .is_none_or(|(index, number)| !self.shelf.holds(index, number))
        {
            // Nothing else opens meanwhile, or it would take the room that was made for this.
            if !update.next.shares_budget_with(&generations.current) {
                generations.current.withdraw();
            }
            let has_room = counts.occupied() < counts.limits.max;
            let permit = update.next.permits(has_room.into(), None, link).pop();
            update.trial = permit.and_then(|permit| self.shelf.assign(Tier::Common, permit, now));
            let one_of_ours_helps =
                !has_room || update.next.shares_budget_with(&generations.current);
            self.shelf
                .make_room(update.trial.is_none() && one_of_ours_helps && counts.closing() == 0);
            self.wake_retired();
            return (Vec::from_iter(update.trial), None);
        }

        let want = decision.open_reserve + decision.open;
        let permits = generations.current.permits(want, breaker.failures(), link);
        // Until the first `permits`, the budget could not have told this actor of a change.
        if keeps_minimum != generations.current.keeps_minimum() {
            link.waker.wake_by_ref();
        }
        if breaker.is_failing() && permits.len() < want && counts.occupied() == 0 {
            let breaker = &mut lock(&self.history).breaker;
            breaker.queued = breaker.is_failing();
        }
        self.shelf
            .hold_back(decision.held_back || permits.len() < want);
        let tiers = repeat_n(Tier::Reserve, decision.open_reserve)
            .chain(repeat_n(Tier::Common, decision.open));
        let assign = |(tier, permit)| self.shelf.assign(tier, permit, now);
        (
            tiers.zip(permits).map_while(assign).collect(),
            decision.retry_at,
        )
    }

    /// Makes the shelf refuse callers or not, as the breaker says.
    fn consult_breaker(&self, counts: &Counts, now: Instant) -> Breaker {
        let history = &mut *lock(&self.history);
        let down_for = history.breaker.down_for(counts, now);
        let cause = history.last_connect_error.as_ref().zip(down_for);
        if cause.is_some() || counts.breaker_open {
            self.shelf
                .set_breaker(cause.map(|((cause, _), time)| self.breaker_error(cause, time)));
        }
        history.breaker
    }
}
