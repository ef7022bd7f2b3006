//! A resource's replicas: pools of their own, the task that follows their lag, and the reads that
//! go to them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::PoolCore;
use super::acquire::Acquire;
use super::lease::AnyLease;
use super::probe::Probe;
use super::spec::PoolSpec;
use crate::adapter::Position;
use crate::budget::Budget;
use crate::contract::data::request::Op;
use crate::contract::wait::{CallSite, Freshness, WaitLimit, WaitOptions};
use crate::policy::failure::is_lost;
use crate::policy::lag::Lags;
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;
use crate::{Cause, Error, ErrorKind, Reply, Request, Result};

/// The pause between two questions to a server, unless `max_lag` needs a shorter one.
const PROBE_EVERY: Duration = Duration::from_millis(200);

/// For how long after the last read they are asked.
const INTEREST: Duration = Duration::from_secs(60);

/// How long the reads that end a quiet time wait for the first answers.
const FIRST_ANSWERS: Duration = Duration::from_secs(1);

/// After this long without a position from a replica, the reads that wait for it go to the primary.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Replicas {
    pools: Vec<Arc<PoolCore>>,
    max_lag: Duration,
    /// `None` while no task follows them.
    watch: Mutex<Option<Watch>>,
    news: Notify,
}

struct Watch {
    lags: Lags,
    began: Instant,
    last_read: Instant,
    /// How many more answers each replica needs for a first verdict.
    awaited: Vec<u8>,
    /// When each last gave its position.
    answered: Vec<Instant>,
}

impl Replicas {
    /// A replica, and when it was found fit. `None` if the primary is to serve the read.
    async fn choose(
        self: &Arc<Self>,
        primary: &PoolCore,
        freshness: Freshness,
        deadline: Option<Instant>,
    ) -> Option<(usize, Instant)> {
        loop {
            let (news, now) = (self.news.notified(), Instant::now());
            let until = {
                let mut watch = lock(&self.watch);
                let watch = watch.get_or_insert_with(|| self.start(primary, now));
                watch.last_read = now;
                let chosen = watch.lags.choose(freshness, now);
                // At most half of its time, so that the primary can still serve it.
                let patience = deadline.map(|end| watch.began + (end - watch.began) / 2);
                let until = patience
                    .into_iter()
                    .fold(watch.began + FIRST_ANSWERS, Ord::min);
                if chosen.is_some() || now >= until || watch.awaited.iter().all(|left| *left == 0) {
                    return chosen.map(|nth| (nth, now));
                }
                until
            };
            let _ = timeout_at(until, news).await;
        }
    }

    fn start(self: &Arc<Self>, primary: &PoolCore, now: Instant) -> Watch {
        let (this, pool) = (self.clone(), primary.shared());
        primary.runtime.spawn(async move {
            let replicas = (0..this.pools.len()).map(|nth| this.follow_replica(nth));
            let all = join(this.follow_primary(&pool), join_all(replicas));
            tokio::select! {
                _ = all => {}
                () = this.lose_interest() => {}
            }
        });
        Watch {
            lags: Lags::new(self.pools.len(), self.max_lag),
            began: now,
            last_read: now,
            // The first may be older than the primary's first.
            awaited: vec![2; self.pools.len()],
            answered: vec![now; self.pools.len()],
        }
    }

    async fn lose_interest(&self) {
        let is_closed = || self.pools.iter().any(|pool| pool.shelf.closed().is_some());
        // A primary that is down could not tell the next watch its position.
        let is_idle =
            |watch: &Watch| watch.last_read.elapsed() >= INTEREST && !watch.lags.is_primary_down;
        let is_over = |watch: &mut Watch| is_idle(watch) || is_closed();
        while lock(&self.watch).take_if(is_over).is_none() {
            sleep(PROBE_EVERY).await;
        }
    }

    fn note<T>(&self, note: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        let noted = lock(&self.watch).as_mut().map(note);
        self.news.notify_waiters();
        noted
    }

    /// The last that this replica has given.
    pub(super) fn position(&self, nth: usize) -> Option<Position> {
        lock(&self.watch).as_ref()?.lags.position(nth).cloned()
    }

    /// Voids the reads that rely on what this replica has answered so far.
    pub(super) fn went_back(&self, nth: usize) {
        self.note(|watch| watch.lags.replica_went_back(nth, Instant::now()));
    }

    /// Refused credentials are rarely tried again, since servers lock accounts.
    async fn pause_after(&self, answer: &Result<Position>) {
        sleep(match answer {
            Err(error) if super::is_lasting(error) => Duration::from_secs(15),
            _ => PROBE_EVERY.min(self.max_lag / 4),
        })
        .await;
    }

    async fn follow_primary(&self, pool: &PoolCore) {
        let (mut probe, mut has_failed) = (Probe::new(pool), false);
        loop {
            let asked = Instant::now();
            let answer = probe.position().await;
            self.note(|watch| match &answer {
                Ok(position) => watch.lags.primary_is_at(position.clone(), asked),
                Err(error) => {
                    watch.awaited.fill(0);
                    is_lost(error).then(|| watch.lags.primary_is_down());
                }
            });
            if let (Err(error), false) =
                (&answer, std::mem::replace(&mut has_failed, answer.is_err()))
            {
                let (pool, error) = (&*pool.name, error.reason());
                log!(warn, pool, error, "cannot tell how far the replicas lag");
            }
            self.pause_after(&answer).await;
        }
    }

    async fn follow_replica(&self, nth: usize) {
        let (pool, mut was_fit) = (&*self.pools[nth], true);
        let mut probe = Probe::new(pool);
        loop {
            let asked = Instant::now();
            let answer = probe.position().await.and_then(|position| {
                pool.move_to(Some(position.server()), None)?;
                Ok(position)
            });
            let verdict = self.note(|watch| {
                let now = Instant::now();
                match &answer {
                    // It may be from the server as it was before.
                    Ok(_) if watch.lags.has_gone_back_since(nth, asked) => {}
                    Ok(position) => watch.lags.replica_is_at(nth, position.clone(), now),
                    Err(_) => watch.lags.replica_has_failed(nth),
                }
                if answer.is_ok() {
                    watch.answered[nth] = now;
                }
                let awaited = &mut watch.awaited[nth];
                *awaited = awaited.saturating_sub(1) * u8::from(answer.is_ok());
                let is_fit = watch.lags.is_fit(nth, Freshness::WithinLag, now);
                (is_fit || *awaited == 0).then_some(is_fit)
            });
            if let Some(is_fit) = verdict.flatten().filter(|is_fit| *is_fit != was_fit) {
                let cause = answer.as_ref().err().map(Error::reason);
                let cause =
                    cause.unwrap_or("it is not known to be within `max_lag` of its primary");
                match is_fit {
                    true => log!(info, pool = &*pool.name, "the replica gets reads again"),
                    false => log!(warn, pool = &*pool.name, cause, "the replica gets no reads"),
                }
                was_fit = is_fit;
            }
            self.pause_after(&answer).await;
        }
    }

    /// The outcome of `read` on this replica, unless the primary is to serve it after all.
    async fn attempt<T>(
        &self,
        (nth, chosen): (usize, Instant),
        read: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        let is_silent = |watch: &Watch| watch.answered[nth].elapsed() >= GIVE_UP_AFTER;
        let silence = async {
            loop {
                sleep(PROBE_EVERY).await;
                if lock(&self.watch).as_ref().is_some_and(is_silent) {
                    return;
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = read => outcome,
            () = silence => return None,
        };
        let has_gone_back = |watch: &Watch| watch.lags.has_gone_back_since(nth, chosen);
        let is_void = matches!(&outcome, Err(error) if self.gives_way(nth, error))
            || lock(&self.watch).as_ref().is_some_and(has_gone_back);
        (!is_void).then_some(outcome)
    }

    /// Whether a read that has failed so on this replica is to go to the primary.
    fn gives_way(&self, nth: usize, error: &Error) -> bool {
        use ErrorKind::{Stopped, UnknownTarget};
        let is_out = is_lost(error)
            || super::is_lasting(error)
            || matches!(error.kind(), Stopped | UnknownTarget);
        if is_out {
            self.note(|watch| watch.lags.replica_has_failed(nth));
        }
        // A standby cancels the reads that hold its replay up.
        is_out || error.cause() == Some(Cause::SerializationFailure)
    }
}

/// A replica that cannot connect is not waited for, since the primary may serve at once.
fn impatient(options: &mut WaitOptions) {
    if options.wait_limit == WaitLimit::Deadline {
        options.wait_limit = WaitLimit::OneConnect;
    }
}

impl PoolCore {
    pub(super) fn replicas(&self) -> Option<Arc<Replicas>> {
        lock(&self.replicas).clone()
    }

    /// This pool, and then those of its replicas.
    pub(crate) fn with_replicas(&self) -> Vec<Arc<Self>> {
        let replicas = self.replicas().map(|all| all.pools.clone());
        [vec![self.shared()], replicas.unwrap_or_default()].concat()
    }

    /// Closes them instead if the spec that they came `from` is no longer in force.
    pub(crate) fn adopt_replicas(&self, pools: Vec<Arc<Self>>, from: &Arc<Mutex<Vec<PoolSpec>>>) {
        let generations = lock(&self.generations);
        let spec = &generations.current.spec;
        if !Arc::ptr_eq(&spec.replicas, from) || self.shelf.closed().is_some() {
            return close_all(&pools, CloseReason::Changed);
        }
        *lock(&self.replicas) = (!pools.is_empty()).then(|| {
            Arc::new_cyclic(|all| {
                for (nth, pool) in pools.iter().enumerate() {
                    pool.replica_server.among.get_or_init(|| (all.clone(), nth));
                }
                Replicas {
                    pools,
                    max_lag: spec.limits.max_lag,
                    watch: Mutex::default(),
                    news: Notify::new(),
                }
            })
        });
    }

    /// Whether so many pools with this floor would fit `budget` in place of this one and its replicas.
    pub(crate) fn check_floors(
        &self,
        budget: Option<&Arc<Budget>>,
        pools: usize,
        floor: usize,
    ) -> Result<()> {
        let Some(budget) = budget.filter(|_| pools > 1) else {
            return Ok(());
        };
        match self
            .member()
            .filter(|member| Arc::ptr_eq(&member.budget, budget))
        {
            Some(member) => {
                let replicas = self.with_replicas().into_iter().skip(1);
                let held: usize = replicas.map(|one| one.shelf.limits().budget_floor()).sum();
                member.check_floor((pools * floor).saturating_sub(held))
            }
            None => budget.join(pools * floor).map(|member| member.leave()),
        }
    }

    pub(super) fn close_replicas(&self, reason: CloseReason) {
        let replicas = lock(&self.replicas).take();
        replicas.inspect(|replicas| close_all(&replicas.pools, reason));
    }

    pub(super) async fn read(
        self: Arc<Self>,
        replicas: Arc<Replicas>,
        site: CallSite,
        mut request: Request,
    ) -> Result<Reply> {
        let freshness = std::mem::take(&mut request.freshness);
        let chosen = replicas.choose(&self, freshness, request.wait_options.deadline);
        if let Some(chosen @ (nth, _)) = chosen.await {
            let mut copy = request.without_body();
            impatient(&mut copy.wait_options);
            let read = replicas.pools[nth].clone().exchange(Op::Get, site, copy);
            if let Some(outcome) = replicas.attempt(chosen, read).await {
                return outcome;
            }
        }
        self.exchange(Op::Get, site, request).await
    }

    /// A lease from a replica that is fresh enough, or else from this pool. Gives its pool too.
    pub(crate) async fn lease_to_read(
        &self,
        site: CallSite,
        options: WaitOptions,
        freshness: Freshness,
    ) -> Result<(Arc<Self>, AnyLease)> {
        if freshness != Freshness::Latest
            && let Some(replicas) = self.replicas()
            && let Some(chosen @ (nth, _)) =
                replicas.choose(self, freshness, options.deadline).await
        {
            let (pool, mut options) = (&replicas.pools[nth], options.clone());
            impatient(&mut options);
            if let Some(lease) = replicas
                .attempt(chosen, Acquire::new(&**pool, site, options))
                .await
            {
                return Ok((pool.clone(), lease?));
            }
        }
        Ok((self.shared(), Acquire::new(self, site, options).await?))
    }
}

pub(crate) fn close_all(pools: &[Arc<PoolCore>], reason: CloseReason) {
    let error = Error::new(ErrorKind::Stopped, "the replica's pool has been closed");
    pools.iter().for_each(|pool| pool.close(&error, reason));
}
