//! One pool's operations: lease, get, put, check and change. Its state outlives its actor.

pub(crate) mod acquire;
mod catalog;
mod check;
pub(crate) mod exchange;
pub(crate) mod explain;
pub(crate) mod handle;
mod health;
pub(crate) mod hosts;
pub(crate) mod lease;
mod pipeline;
mod probe;
mod replica_server;
pub(crate) mod replicas;
pub(crate) mod sessions;
mod sharing;
pub(crate) mod spans;
pub(crate) mod spec;
pub(crate) mod subscriber;
mod subscriptions;
pub(crate) mod trouble;
pub(crate) mod typed;
pub(crate) mod update;
mod watchdog;

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use self::lease::Pooled;
use self::replica_server::ReplicaServer;
use self::replicas::Replicas;
use self::sharing::RecentAnswers;
use self::spec::PoolSpec;
use self::trouble::Watch;
use self::update::{Generation, Generations};
use crate::adapter::Sharing;
use crate::budget::{BudgetedPool, Member, MemberKey, Reclaim};
use crate::contract::adapter::erased::AnyAdapter;
use crate::contract::wait::WaitLimit;
use crate::policy::backoff::Restarts;
use crate::policy::breaker::Breaker;
use crate::policy::evidence::Evidence;
use crate::policy::failure::is_lasting;
use crate::policy::fair_share::Holdings;
use crate::shelf::Shelf;
use crate::sync::lock;
use crate::telemetry::Publisher;
use crate::telemetry::counters::{ActorKind, CloseReason, Label, PoolCounters};
use crate::telemetry::events::Emitter;
use crate::time::AtomicDuration;
use crate::{Cause, Error, ErrorKind, EventKind, Result};

const CLOSES_KEPT: usize = 5;

/// Locks are taken in this order: `generations`, `history`, the shelf's, a budget's.
pub(crate) struct PoolCore {
    pub(crate) shelf: Shelf<Pooled>,
    pub(crate) name: Arc<str>,
    pub(crate) adapter: Arc<dyn AnyAdapter>,
    /// `None` for a type whose requests never share.
    sharing: Option<Sharing>,
    /// See [`Lone`](sharing::Lone).
    lone_requests: CachePadded<AtomicUsize>,
    recent_answers: OnceLock<Box<RecentAnswers>>,
    /// The broker's, on which pipelines and the pool's other tasks run.
    runtime: Handle,
    this: Weak<Self>,
    /// Copies of these two settings.
    deadline: AtomicDuration,
    slow_after: AtomicDuration,
    replicas: Mutex<Option<Arc<Replicas>>>,
    replica_server: ReplicaServer,
    /// While a task holds a listening connection.
    subscriptions: Mutex<Option<subscriptions::Commands>>,
    pub(crate) counters: PoolCounters,
    pub(crate) events: Emitter,
    /// Held while connections are assigned, so that none gets the settings of one generation and
    /// the permit of another.
    pub(crate) generations: Mutex<Generations>,
    /// Updates take turns here.
    pub(crate) updating: tokio::sync::Mutex<()>,
    /// Held for as long as the pool's one control connection is open.
    pub(crate) control: tokio::sync::Mutex<()>,
    pub(crate) history: Mutex<History>,
    pub(crate) watch: Mutex<Watch>,
    /// Until then, another answer of the server would add nothing to the evidence.
    pub(crate) answer_due: AtomicCell<Instant>,
    pub(crate) new_evidence: Notify,
    pub(crate) publisher: Mutex<Publisher>,
    /// Held by the pool actor. A kill takes effect a moment later, so a successor waits here.
    pub(crate) actor_lock: Arc<tokio::sync::Mutex<()>>,
    pub(crate) phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Becomes `Drained` once the shelf is closed and nobody waits.
    Serving,
    /// No connection is needed any more. Becomes `Finished` when the last one has closed.
    Drained,
    /// Becomes `Serving`, as `Drained` does, if a removed resource is added again.
    Finished,
}

/// What has lately happened to the pool, good and bad.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) breaker: Breaker,
    pub(crate) evidence: Evidence,
    pub(crate) last_connect_error: Option<(Error, Instant)>,
    /// Indexed by [`ActorKind`], each with its latest crash.
    pub(crate) restarts: [(Restarts, String); 3],
    /// The latest closes, the newest first, each with its connection's number.
    pub(crate) closes: VecDeque<(u64, CloseReason, Instant)>,
}

impl PoolCore {
    /// Fails if the pool's minimum does not fit its budget.
    pub(crate) fn new(spec: PoolSpec, events: Emitter) -> Result<Arc<Self>> {
        let current = Generation::new(spec, None)?;
        let spec = current.spec.clone();
        let mut publisher = Publisher::new(spec.series.clone());
        publisher.relabel(&spec.series, spec.budget_name.as_deref());
        let pool = Arc::new_cyclic(|this| Self {
            shelf: Shelf::new(spec.limits, Instant::now()),
            name: spec.name.clone(),
            adapter: spec.adapter.clone(),
            sharing: spec.adapter.sharing(),
            lone_requests: CachePadded::default(),
            recent_answers: OnceLock::new(),
            runtime: Handle::current(),
            this: this.clone(),
            deadline: AtomicDuration::default(),
            slow_after: AtomicDuration::default(),
            replicas: Mutex::default(),
            replica_server: ReplicaServer::default(),
            subscriptions: Mutex::default(),
            counters: PoolCounters::default(),
            events,
            updating: Default::default(),
            control: Default::default(),
            history: Mutex::default(),
            watch: Mutex::default(),
            answer_due: AtomicCell::new(Instant::now()),
            new_evidence: Notify::new(),
            publisher: Mutex::new(publisher),
            actor_lock: Arc::default(),
            phase: watch::Sender::new(Phase::Serving),
            generations: Mutex::new(Generations {
                current,
                update: None,
            }),
        });
        pool.copy_settings(&spec);
        Ok(pool)
    }

    fn copy_settings(&self, spec: &PoolSpec) {
        self.deadline.set(spec.limits.deadline);
        self.slow_after.set(spec.limits.slow_after);
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a pool lives in its `Arc`")
    }

    /// The present settings.
    pub(crate) fn spec(&self) -> Arc<PoolSpec> {
        lock(&self.generations).current.spec.clone()
    }

    /// Its place in its budget.
    pub(crate) fn member(&self) -> Option<Arc<Member>> {
        lock(&self.generations).current.member.clone()
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    pub(crate) fn is_finished(&self) -> bool {
        *self.phase.borrow() == Phase::Finished
    }

    /// Resolves when this slot has been retired, which ends a connect or a subscription.
    pub(crate) async fn retired(&self, index: u32) -> CloseReason {
        let mut phase = self.phase.subscribe();
        loop {
            if let Some(reason) = self.shelf.retired(index) {
                return reason;
            }
            let _ = phase.changed().await;
        }
    }

    /// Has those who await [`retired`](Self::retired) look again.
    pub(crate) fn wake_retired(&self) {
        self.phase.send_modify(|_| ());
    }

    /// [`Shelf::retire_all`], which also ends the connects that are under way.
    fn retire_all(&self, reason: CloseReason, except: Option<u64>) {
        self.shelf.retire_all(reason, except);
        self.wake_retired();
    }

    /// Forgets the failures, after a connect has worked or the settings have changed.
    pub(crate) fn clear_breaker(&self) {
        let old = std::mem::take(&mut lock(&self.history).breaker);
        if old.is_failing() {
            self.shelf.set_breaker(None);
            log!(info, pool = &*self.name, "connects work again");
        }
        if old.has_tripped() {
            self.events.emit(&self.name, EventKind::BreakerClosed {});
        }
    }

    /// Notes the failure of a connect that `began` then, and fails the waiters that it dooms.
    pub(crate) fn connect_failed(&self, error: Error, began: Instant) {
        let now = Instant::now();
        let (pool, counts) = (&*self.name, self.shelf.counts(now));
        let lasting = is_lasting(&error);
        let cause = Cause::of_shortage(&error).or(error.cause());
        let error = error.with_cause(cause.or((!lasting).then_some(Cause::Down)));
        let (before, after, last) = {
            let history = &mut *lock(&self.history);
            let before = history.breaker;
            history.breaker.fail(&counts, lasting, began, now);
            let last = history.last_connect_error.replace((error.clone(), now));
            (before, history.breaker, last)
        };
        self.learn(now, |evidence| {
            evidence.fail_connect(error.clone(), &counts, began, now)
        });
        if !before.is_failing() || last.is_none_or(|(last, _)| last.reason() != error.reason()) {
            log!(warn, pool, error = error.reason(), "cannot connect");
        }
        if after.has_tripped() && !before.has_tripped() {
            let cause = error.reason().to_owned();
            log!(
                error,
                pool,
                cause,
                "the server is down; the breaker is open"
            );
            self.events.emit(pool, EventKind::BreakerOpened { cause });
        }

        // A connection opened before the password changed may still come back to a waiter.
        let hopeless = lasting && (!counts.limits.pooled || counts.established() == 0);
        let error = match lasting {
            true => error,
            false => error.with_kind(ErrorKind::Connection),
        };
        let error = error.context("cannot connect").with_retry_safe(true);
        self.shelf.fail(&error.at(&self.name), |waiter| {
            !counts.suspended && (hopeless || waiter.wait_limit != WaitLimit::Deadline)
        });
    }

    /// Retires every connection, because the server of this one takes no writes.
    pub(crate) fn leave_host(&self, demoted: &Pooled) {
        let _one_at_a_time = lock(&self.generations);
        if self.shelf.retired(demoted.index).is_none() {
            log!(
                warn,
                pool = &*self.name,
                "the server is read-only; leaving it"
            );
            demoted.spec.hosts.demote(demoted.host);
            self.retire_all(CloseReason::Demoted, None);
        }
    }

    /// Counts and reports a close.
    pub(crate) fn closing(&self, connection: u64, reason: CloseReason) {
        self.counters.closed.add(reason);
        {
            let closes = &mut lock(&self.history).closes;
            closes.truncate(CLOSES_KEPT - 1);
            closes.push_front((connection, reason, Instant::now()));
        }
        let reason = reason.as_str();
        (self.events).emit(&self.name, EventKind::Closed { connection, reason });
    }

    /// Counts and reports a crash, and says when to restart the actor.
    pub(crate) fn crashed(&self, actor: ActorKind, cause: &str) -> Instant {
        let now = Instant::now();
        let cause = self.spec().error(cause.into(), ErrorKind::Internal);
        let cause = format!("a {} actor {cause}", actor.as_str());
        self.counters.restarts.add(actor);
        let (due, looping) = {
            let (restarts, latest) = &mut lock(&self.history).restarts[actor.index()];
            latest.clone_from(&cause);
            (restarts.crash(now), restarts.is_looping(now))
        };
        let pool = &*self.name;
        match looping {
            true => log!(error, pool, cause, "crash loop; still restarting"),
            false => log!(warn, pool, cause, "crashed; restarting"),
        }
        let actor = actor.as_str();
        self.events
            .emit(pool, EventKind::Restarted { actor, cause });
        due
    }

    pub(crate) fn reset(&self) {
        for pool in self.with_replicas() {
            pool.retire_all(CloseReason::PoolReset, None);
        }
    }
}

impl BudgetedPool for PoolCore {
    fn demand(&self, now: Instant) -> usize {
        let counts = self.shelf.counts(now);
        let waiting = if counts.suspended { 0 } else { counts.waiting };
        (counts.limits.reserved + counts.leased + waiting).min(counts.limits.max)
    }

    fn holdings(&self, member: MemberKey, spares_new: bool, now: Instant) -> Holdings {
        self.shelf.holdings(member, spares_new, now)
    }

    fn give_up(&self, index: u32) -> bool {
        self.shelf.give_up(index)
    }

    fn reclaim(&self, keep: usize, reclaim: Arc<Reclaim>) {
        self.shelf.reclaim(keep, reclaim);
    }
}
