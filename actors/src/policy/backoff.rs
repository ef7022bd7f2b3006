//! How long to wait after a failure. Used for connects and for restarts.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(20);

/// A delay that doubles with each round of failures, with jitter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff(Option<Streak>);

#[derive(Clone, Copy, Debug)]
struct Streak {
    rounds: u32,
    last: Instant,
    /// Between a half and one, so that pools which failed together do not retry together.
    jitter: f64,
}

impl Backoff {
    /// Notes the failure of an attempt that `began` then. Attempts that were under way together
    /// are one round, so ten parallel failures do not make the delay a thousand times longer.
    pub(crate) fn fail(&mut self, began: Instant, now: Instant) {
        if self.0.is_none_or(|streak| began > streak.last) {
            self.0 = Some(Streak {
                rounds: self.rounds().saturating_add(1),
                last: now,
                jitter: 0.5 + fastrand::f64() / 2.0,
            });
        }
    }

    pub(crate) fn clear(&mut self) {
        self.0 = None;
    }

    pub(crate) fn rounds(&self) -> u32 {
        self.0.map_or(0, |streak| streak.rounds)
    }

    /// When the next attempt may begin, at most `cap` after the failure. `None` without one.
    pub(crate) fn retry_at(&self, cap: Duration) -> Option<Instant> {
        let streak = self.0?;
        let delay = FIRST.saturating_mul(1 << (streak.rounds - 1).min(20));
        Some(streak.last + delay.min(cap).mul_f64(streak.jitter))
    }
}

/// The backoff of an actor's restarts. There is no success to clear it, so time does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Restarts(Backoff);

impl Restarts {
    /// Waiters' deadlines depend on the pool actor, so it is never away for long.
    const CAP: Duration = Duration::from_secs(1);
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);
    const LOOP_ROUNDS: u32 = 5;

    /// Notes a crash and says when to restart. Crashes before that time join the same round.
    pub(crate) fn crash(&mut self, now: Instant) -> Instant {
        if !self.is_recent(now) {
            self.0.clear();
        }
        if self.0.retry_at(Self::CAP).is_none_or(|due| now >= due) {
            self.0.fail(now, now);
        }
        self.0.retry_at(Self::CAP).unwrap_or(now)
    }

    pub(crate) fn is_looping(&self, now: Instant) -> bool {
        self.is_recent(now) && self.0.rounds() >= Self::LOOP_ROUNDS
    }

    fn is_recent(&self, now: Instant) -> bool {
        let last = self.0.0.map(|streak| streak.last);
        last.is_some_and(|last| now < last + Self::FORGOTTEN_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn the_delay_doubles_up_to_its_cap() {
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        for most in [20, 40, 80, 160, 300, 300] {
            backoff.fail(now, now);
            let due = backoff.retry_at(300 * MS).unwrap();
            assert!((most / 2 * MS..=most * MS).contains(&(due - now)));
            now = due;
        }
    }

    #[test]
    fn attempts_that_were_under_way_together_are_one_round() {
        let (mut backoff, began) = (Backoff::default(), Instant::now());
        for late in 1..10 {
            backoff.fail(began, began + late * MS);
        }
        assert_eq!(backoff.rounds(), 1);
    }

    #[test]
    fn five_rounds_of_crashes_are_a_loop_until_they_are_forgotten() {
        let (mut restarts, mut now) = (Restarts::default(), Instant::now());
        for _ in 0..5 {
            assert!(!restarts.is_looping(now));
            now = restarts.crash(now);
        }
        assert!(restarts.is_looping(now));
        now += Restarts::FORGOTTEN_AFTER;
        assert!(!restarts.is_looping(now));
        assert!(restarts.crash(now) <= now + FIRST);
    }
}
