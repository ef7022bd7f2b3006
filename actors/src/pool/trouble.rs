//! A pool's look at itself: what keeps it from serving, who holds it, and whether it is too small.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::explain::{LONGEST_HOLDERS, holders};
use super::sessions::disconnect_within;
use super::spec::PoolSpec;
use super::{Phase, PoolCore};
use crate::contract::guard::{guarded, within};
use crate::policy::advice::Adviser;
use crate::policy::counts::Counts;
use crate::policy::exhaustion::Exhaustion;
use crate::policy::failure::{is_unreachable, timed_out};
use crate::sync::lock;
use crate::telemetry::counters::Refusal;
use crate::time::TICK;
use crate::{Advice, Result, Trouble};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For a pool in which nothing happens, but that its leases or its callers' waits grow older.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// After this long without a lease, an exhausted pool asks whether its server still answers.
const STALL: Duration = Duration::from_secs(10);
/// Others in its budget wait for the control connection meanwhile.
const LONGEST_ASKING: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_secs(20);

#[cfg(test)]
thread_local! {
    /// How many control connections have been opened on this thread to ask a server, and closed.
    pub(crate) static ASKED: std::cell::Cell<(usize, usize)> = const { std::cell::Cell::new((0, 0)) };
}

/// Its lock is taken last.
#[derive(Default)]
pub(crate) struct Watch {
    exhaustion: Exhaustion,
    adviser: Adviser,
    looked: Option<Instant>,
    was_blocked: bool,
    /// The age of the oldest lease at the last look.
    oldest: Option<Duration>,
    /// What the log was last told.
    reported: Option<Trouble>,
    /// The spec and host of the latest connection, if its type has control connections.
    pub(crate) server: Option<(std::sync::Weak<PoolSpec>, usize)>,
    asked: Option<Instant>,
    pub(crate) is_asking: bool,
}

/// Lets the pool finish, however its question ends.
struct Asking(Arc<PoolCore>);

impl Drop for Asking {
    fn drop(&mut self) {
        lock(&self.0.watch).is_asking = false;
        self.0.shelf.wake_pool();
    }
}

impl PoolCore {
    /// The server's trouble comes first, since it exhausts the pool too.
    pub(crate) fn trouble(&self, counts: &Counts) -> Option<Trouble> {
        let of_server = lock(&self.history).evidence.trouble();
        let of_pool = lock(&self.watch)
            .exhaustion
            .is_exhausted()
            .then_some(Trouble::Exhausted);
        of_server.or(of_pool).filter(|_| !counts.suspended)
    }

    pub(crate) fn advice(&self, counts: &Counts, now: Instant) -> Advice {
        lock(&self.watch).adviser.advise(counts, now)
    }

    /// Whether its budget gives it no more.
    fn is_blocked(&self) -> bool {
        self.member()
            .is_some_and(|member| member.blocked_since().is_some())
    }

    /// For the pool actor, at each tick and whenever a quiet pool wakes. Says when to look again.
    pub(crate) fn look(&self, counts: &Counts, is_quiet: bool, now: Instant) -> Option<Instant> {
        let is_blocked = counts.waiting > 0 && self.is_blocked();
        let refused = [Refusal::Timeout, Refusal::Overloaded, Refusal::Shed];
        let refused = refused
            .map(|reason| self.counters.refused.get(reason))
            .iter()
            .sum();
        let (passed, stalled_for) = {
            let watch = &mut *lock(&self.watch);
            watch.adviser.sample(counts, is_blocked, now);
            let passed = watch.looked.map_or(LOOK_EVERY, |at| now - at);
            let passed = Some(passed).filter(|time| *time + TICK / 2 >= LOOK_EVERY);
            // Callers who soon give up may all come and go between two seconds.
            let is_newly_blocked =
                !std::mem::replace(&mut watch.was_blocked, is_blocked) && is_blocked;
            if passed.is_some() || is_newly_blocked {
                watch.exhaustion.look(counts, refused, is_blocked, now);
            }
            watch.looked = passed.map(|_| now).or(watch.looked);
            (passed, watch.exhaustion.stalled_for(now))
        };
        if passed.is_some() || is_quiet {
            let held = self.shelf.holders(now);
            // A young lease stands for the second in which it was seen.
            let weight = |age: Duration| passed.unwrap_or_default().min(age.max(LOOK_EVERY));
            lock(&self.publisher).publish_holders(&held, weight);
            lock(&self.watch).oldest = held.iter().map(|(_, age)| *age).max();
        }
        // With every connection away, no probe can find out that the server is back either.
        let is_known = lock(&self.history).evidence.trouble().is_some();
        let is_full = counts.leased >= counts.limits.common_max();
        if stalled_for.is_some_and(|time| time >= STALL) || (is_known && is_full) {
            self.ask_server(now);
        }
        self.report_trouble(counts, now);
        let watch = lock(&self.watch);
        let pause = match watch.oldest {
            Some(_) if counts.waiting > 0 => LOOK_EVERY,
            Some(age) => (age / 4).clamp(LOOK_EVERY, LONGEST_PAUSE),
            // Its waiters will exhaust it, or their absence will end that.
            None if (counts.waiting > 0) != watch.exhaustion.is_exhausted() => LONGEST_PAUSE,
            None => return None,
        };
        Some(watch.looked? + pause)
    }

    /// Connects that fail and the breaker have their own lines.
    fn report_trouble(&self, counts: &Counts, now: Instant) {
        let (pool, trouble) = (&*self.name, self.trouble(counts));
        let before = std::mem::replace(&mut lock(&self.watch).reported, trouble);
        match (before, trouble) {
            _ if before == trouble => {}
            (_, Some(Trouble::Hung)) => log!(warn, pool, "the server does not answer"),
            (_, Some(Trouble::Exhausted)) => {
                let (waiting, blocked_by) = (counts.waiting, self.obstacle(counts));
                let longest_held = holders(&self.shelf.connections(now), LONGEST_HOLDERS);
                log!(
                    warn,
                    pool,
                    waiting,
                    blocked_by,
                    longest_held,
                    "the pool is exhausted"
                );
            }
            (Some(Trouble::Hung), None) => log!(info, pool, "the server answers again"),
            (Some(Trouble::Exhausted), None) => log!(info, pool, "the pool is no longer exhausted"),
            _ => {}
        }
    }

    /// A server that hangs keeps every connection away, as slow holders do. Only another
    /// connection can tell the two apart.
    fn ask_server(&self, now: Instant) {
        let watch = &mut *lock(&self.watch);
        let is_due = !watch.is_asking && watch.asked.is_none_or(|at| at + ASK_EVERY <= now);
        let Some((spec, host)) = watch.server.as_ref().filter(|_| is_due) else {
            return;
        };
        let (Some(spec), host) = (spec.upgrade(), *host) else {
            return;
        };
        if *self.phase.borrow() != Phase::Serving {
            return;
        }
        (watch.asked, watch.is_asking) = (Some(now), true);
        let pool = self.shared();
        self.runtime.spawn(async move {
            let Asking(pool) = &Asking(pool);
            match Box::pin(pool.ping_on_control(&spec, host)).await {
                Some(Ok(())) => pool.answered(),
                Some(Err(error)) if timed_out(&error) => pool.pinged(&Err(error), now),
                Some(Err(error)) if is_unreachable(&error) => {
                    let (limit, ended) = (spec.limits.connect_timeout, Instant::now());
                    pool.learn(ended, |evidence| {
                        evidence.miss_server(error, limit, now, ended)
                    });
                }
                // It has had no turn, and has waited for that.
                None if now + STALL <= Instant::now() => lock(&pool.watch).asked = None,
                // A server that turns one more connection away has answered, but serves nobody by that.
                _ => {}
            }
        });
    }

    /// `None` if it had no turn.
    async fn ping_on_control(&self, spec: &PoolSpec, host: usize) -> Option<Result<()>> {
        let _in_pool = self.control.try_lock().ok()?;
        let _in_budget = match &spec.budget {
            Some(budget) => Some(timeout(STALL, budget.control.lock()).await.ok()?),
            None => None,
        };
        let (what, limit) = (
            "control connection",
            spec.limits.connect_timeout.min(LONGEST_ASKING),
        );
        let connected = tokio::select! {
            connected = guarded(what, within(limit, what, spec.connect_control(host))) => connected,
            () = self.reached(Phase::Drained) => return None,
        };
        let mut control = match connected {
            Ok(control) => control,
            Err(error) => return Some(Err(error)),
        };
        #[cfg(test)]
        ASKED.set((ASKED.get().0 + 1, ASKED.get().1));
        let answer = guarded("ping", spec.ping(&mut *control)).await;
        let _ = disconnect_within(spec, control).await;
        #[cfg(test)]
        ASKED.set((ASKED.get().0, ASKED.get().1 + 1));
        Some(answer)
    }
}
