//! The part of a pool that outlives its actor.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::time::Instant;

use super::acquire::Patience;
use super::plan::Plan;
use crate::backoff::{Backoff, Restarts};
use crate::lease::Pooled;
use crate::shelf::Shelf;
use crate::sync::lock;
use crate::tally::{ActorKind, CloseReason, Label};
use crate::telemetry::Publisher;
use crate::{Adapter, Error, ErrorKind};

pub(crate) struct PoolCore<A: Adapter> {
    pub(crate) shelf: Shelf<Pooled<A>>,
    pub(crate) plan: Arc<Plan<A>>,
    pub(crate) troubles: Mutex<Troubles>,
    pub(crate) publisher: Mutex<Publisher>,
    /// Held by the pool actor. A kill takes effect a moment later, so a successor waits here.
    pub(crate) seat: Arc<tokio::sync::Mutex<()>>,
    pub(crate) stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Becomes `Drained` once the shelf is closed and nobody waits.
    Serving,
    /// No connection is needed any more. Becomes `Finished` when the last one has closed.
    Drained,
    Finished,
}

/// What has been going wrong.
#[derive(Default)]
pub(crate) struct Troubles {
    /// Of connects. Cleared by one that succeeds.
    pub(crate) backoff: Backoff,
    /// Somebody has asked for the pool's health since a connect last failed, and is owed another.
    pub(crate) recheck: bool,
    pub(crate) last_connect_error: Option<(Error, Instant)>,
    /// Indexed by [`ActorKind`], each with its latest crash.
    pub(crate) restarts: [(Restarts, String); 3],
}

impl<A: Adapter> PoolCore<A> {
    pub(crate) fn new(plan: Plan<A>) -> Self {
        Self {
            shelf: Shelf::new(plan.limits, Instant::now()),
            troubles: Mutex::default(),
            publisher: Mutex::new(Publisher::new(plan.series.clone())),
            seat: Arc::default(),
            stage: watch::Sender::new(Stage::Serving),
            plan: Arc::new(plan),
        }
    }

    /// Resolves when a connect under way has nobody left to serve.
    pub(crate) async fn drained(&self) {
        let mut stage = self.stage.subscribe();
        let _ = stage.wait_for(|stage| *stage != Stage::Serving).await;
    }

    pub(crate) fn connect_succeeded(&self) {
        if std::mem::take(&mut lock(&self.troubles).backoff).rounds() > 0 {
            tracing::info!(parent: None, pool = &*self.plan.name, "connects work again");
        }
    }

    /// Notes the failure of a connect that `began` then, and fails the waiters that it dooms.
    pub(crate) fn connect_failed(&self, error: Error, began: Instant) {
        let (plan, now) = (&self.plan, Instant::now());
        plan.tally.connect_errors.fetch_add(1, Relaxed);
        let is_news = {
            let mut troubles = lock(&self.troubles);
            let was_working = troubles.backoff.rounds() == 0;
            troubles.backoff.fail(began, now);
            troubles.recheck = false;
            let last = troubles.last_connect_error.replace((error.clone(), now));
            was_working || last.is_none_or(|(last, _)| last.message() != error.message())
        };
        if is_news {
            let (pool, error) = (&*plan.name, error.message());
            tracing::warn!(parent: None, pool, error, "cannot connect");
        }

        let lasting = matches!(
            error.kind(),
            ErrorKind::Authentication | ErrorKind::Settings
        );
        // A connection opened before the password changed may still come back to a waiter.
        let hopeless =
            lasting && (!plan.limits.pooled || self.shelf.counts(now).established() == 0);
        let error = match lasting {
            true => error,
            false => error.with_kind(ErrorKind::Connection),
        };
        let error = error.context("cannot connect").with_retry_safe(true);
        self.shelf.fail(&error.at(&plan.name), |patience| {
            hopeless || patience != Patience::Full
        });
    }

    /// Counts and reports a crash, and says when to restart the actor.
    pub(crate) fn crashed(&self, actor: ActorKind, cause: &str) -> Instant {
        let now = Instant::now();
        let cause = self.plan.error(cause.into(), ErrorKind::Internal);
        let cause = format!("a {} actor {cause}", actor.as_str());
        self.plan.tally.restarts.add(actor);
        let (due, looping) = {
            let (restarts, latest) = &mut lock(&self.troubles).restarts[actor.index()];
            latest.clone_from(&cause);
            (restarts.crash(now), restarts.is_looping(now))
        };
        let pool = &*self.plan.name;
        match looping {
            true => tracing::error!(parent: None, pool, cause, "crash loop; still restarting"),
            false => tracing::warn!(parent: None, pool, cause, "crashed; restarting"),
        }
        due
    }

    /// Has a pool whose connects fail try again, even if nobody waits.
    pub(crate) fn recheck(&self) {
        let mut troubles = lock(&self.troubles);
        if troubles.backoff.rounds() > 0 && !std::mem::replace(&mut troubles.recheck, true) {
            drop(troubles);
            self.shelf.ring_pool();
        }
    }

    pub(crate) fn reset(&self) {
        self.shelf.retire_all(CloseReason::PoolReset);
    }
}
