//! The part of a pool that outlives its actor.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crossbeam_utils::atomic::AtomicCell;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::acquire::Patience;
use super::breaker::Breaker;
use super::evidence::Evidence;
use super::live::{Generation, Live};
use super::plan::Plan;
use crate::backoff::Restarts;
use crate::events::Emitter;
use crate::lease::Pooled;
use crate::shelf::Shelf;
use crate::sync::lock;
use crate::tally::{ActorKind, CloseReason, Label, Tally};
use crate::telemetry::Publisher;
use crate::{Adapter, Error, ErrorKind, EventKind, Result};

const CLOSES_KEPT: usize = 5;

/// Locks are taken in this order: `live`, `troubles`, the shelf's, a budget's.
pub(crate) struct PoolCore<A: Adapter> {
    pub(crate) shelf: Shelf<Pooled<A>>,
    pub(crate) name: Arc<str>,
    pub(crate) adapter: Arc<A>,
    pub(crate) tally: Tally,
    pub(crate) events: Emitter,
    /// Held while connections are assigned, so that none gets the settings of one generation and
    /// the permit of another.
    pub(super) live: Mutex<Live<A>>,
    /// Updates take turns here.
    pub(super) updating: tokio::sync::Mutex<()>,
    /// Held for as long as the pool's one control connection is open.
    pub(crate) control: tokio::sync::Mutex<()>,
    pub(crate) troubles: Mutex<Troubles>,
    /// Until then, another answer of the server would add nothing to the evidence.
    pub(super) answer_due: AtomicCell<Instant>,
    pub(super) new_evidence: Notify,
    pub(crate) publisher: Mutex<Publisher>,
    /// Held by the pool actor. A kill takes effect a moment later, so a successor waits here.
    pub(crate) seat: Arc<tokio::sync::Mutex<()>>,
    pub(crate) stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Becomes `Drained` once the shelf is closed and nobody waits.
    Serving,
    /// No connection is needed any more. Becomes `Finished` when the last one has closed.
    Drained,
    /// Becomes `Serving`, as `Drained` does, if a removed resource is added again.
    Finished,
}

/// What has been going wrong, or lately has not.
#[derive(Default)]
pub(crate) struct Troubles {
    pub(crate) breaker: Breaker,
    pub(super) evidence: Evidence,
    pub(crate) last_connect_error: Option<(Error, Instant)>,
    /// Indexed by [`ActorKind`], each with its latest crash.
    pub(crate) restarts: [(Restarts, String); 3],
    /// The latest closes, the newest first, each with its connection's number.
    pub(crate) closes: VecDeque<(u64, CloseReason, Instant)>,
}

/// Whether a connect that failed so would fail again, however long one waited.
pub(super) fn is_lasting(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Authentication | ErrorKind::Settings
    )
}

impl<A: Adapter> PoolCore<A> {
    /// Fails if the pool's minimum does not fit its budget.
    pub(crate) fn new(plan: Plan<A>, events: Emitter) -> Result<Self> {
        let mut publisher = Publisher::new(plan.series.clone());
        publisher.relabel(&plan.series, plan.budget_name());
        Ok(Self {
            shelf: Shelf::new(plan.limits, Instant::now()),
            name: plan.name.clone(),
            adapter: plan.adapter.clone(),
            tally: Tally::default(),
            events,
            updating: Default::default(),
            control: Default::default(),
            troubles: Mutex::default(),
            answer_due: AtomicCell::new(Instant::now()),
            new_evidence: Notify::new(),
            publisher: Mutex::new(publisher),
            seat: Arc::default(),
            stage: watch::Sender::new(Stage::Serving),
            live: Mutex::new(Live {
                now: Generation::new(plan, None)?,
                update: None,
            }),
        })
    }

    /// The present settings.
    pub(crate) fn plan(&self) -> Arc<Plan<A>> {
        lock(&self.live).now.plan.clone()
    }

    /// Resolves when a connect under way is of no more use, because its slot has been retired.
    pub(crate) async fn called_off(&self, index: u32) -> CloseReason {
        let mut stage = self.stage.subscribe();
        loop {
            if let Some(reason) = self.shelf.retired(index) {
                return reason;
            }
            let _ = stage.changed().await;
        }
    }

    /// Has the connects of retired slots given up.
    pub(super) fn call_off_retired(&self) {
        self.stage.send_modify(|_| ());
    }

    /// Forgets the failures, after a connect has worked or the settings have changed.
    pub(crate) fn clear_breaker(&self) {
        let old = std::mem::take(&mut lock(&self.troubles).breaker);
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
        let (before, after, last) = {
            let troubles = &mut *lock(&self.troubles);
            let before = troubles.breaker;
            troubles.breaker.fail(&counts, lasting, began, now);
            let last = troubles.last_connect_error.replace((error.clone(), now));
            (before, troubles.breaker, last)
        };
        self.not_connected(error.clone(), counts.limits.connect_timeout, now);
        if !before.is_failing() || last.is_none_or(|(last, _)| last.message() != error.message()) {
            log!(warn, pool, error = error.message(), "cannot connect");
        }
        if after.has_tripped() && !before.has_tripped() {
            let cause = error.message().to_owned();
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
            !counts.suspended && (hopeless || waiter.patience != Patience::Full)
        });
    }

    /// Retires every connection, because the server of this one takes no writes.
    pub(crate) fn leave_host(&self, demoted: &Pooled<A>) {
        let _one_at_a_time = lock(&self.live);
        if self.shelf.retired(demoted.index).is_none() {
            log!(
                warn,
                pool = &*self.name,
                "the server is read-only; leaving it"
            );
            demoted.plan.hosts.demote(demoted.host);
            self.shelf.retire_all(CloseReason::Demoted, None);
            self.call_off_retired();
        }
    }

    /// Counts and reports a close.
    pub(crate) fn closing(&self, connection: u64, reason: CloseReason) {
        self.tally.closed.add(reason);
        {
            let closes = &mut lock(&self.troubles).closes;
            closes.truncate(CLOSES_KEPT - 1);
            closes.push_front((connection, reason, Instant::now()));
        }
        let reason = reason.as_str();
        (self.events).emit(&self.name, EventKind::Closed { connection, reason });
    }

    /// Counts and reports a crash, and says when to restart the actor.
    pub(crate) fn crashed(&self, actor: ActorKind, cause: &str) -> Instant {
        let now = Instant::now();
        let cause = self.plan().error(cause.into(), ErrorKind::Internal);
        let cause = format!("a {} actor {cause}", actor.as_str());
        self.tally.restarts.add(actor);
        let (due, looping) = {
            let (restarts, latest) = &mut lock(&self.troubles).restarts[actor.index()];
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
        self.shelf.retire_all(CloseReason::PoolReset, None);
    }
}
