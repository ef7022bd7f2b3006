//! The schedule of an open loop.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::stage::Stages;

/// Keeps the timer from spinning at rates beyond what it can time one by one.
const SHORTEST_NAP: Duration = Duration::from_micros(20);

#[derive(Clone, Copy)]
pub(super) enum Rate {
    Steady(f64),
    Staged(Stages),
}

impl Rate {
    fn requests_within(self, time: Duration) -> f64 {
        match self {
            Self::Steady(rate) => rate * time.as_secs_f64(),
            Self::Staged(stages) => stages.requests_within(time),
        }
    }

    /// How many requests are meant to start before `time` has passed.
    pub(super) fn total_within(self, time: Duration) -> u64 {
        // Shaved, because in binary 100 × 1.1 is a little above 110.
        (self.requests_within(time) * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64
    }
}

/// When each request is meant to start. A backlog is only a number, so it takes no memory.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) began: Instant,
    pub(super) rate: Rate,
    pub(super) total: u64,
}

impl Schedule {
    pub(super) fn start_of(&self, nth: u64) -> Instant {
        self.began
            + match self.rate {
                Rate::Steady(rate) => Duration::from_secs_f64(nth as f64 / rate),
                Rate::Staged(stages) => stages.time_of(nth as f64),
            }
    }

    /// Of a steady rate, unless it is too far off for a clock.
    pub(super) fn end(&self) -> Option<Instant> {
        let Rate::Steady(rate) = self.rate else {
            return None;
        };
        self.began
            .checked_add(Duration::try_from_secs_f64(self.total as f64 / rate).ok()?)
    }

    pub(super) fn due_by(&self, now: Instant) -> u64 {
        let passed = self.rate.requests_within(now.duration_since(self.began)) as u64;
        // In a stage without requests, the next is not due.
        (passed + u64::from(self.start_of(passed) <= now)).min(self.total)
    }
}

/// Gives out one turn for each request as it falls due, and after the last one a turn for each
/// caller to learn that it is over.
///
/// It has a thread of its own, because Tokio's timer rounds up to a millisecond: more than most
/// requests take, and all of it would count as their latency.
pub(super) struct Pacer {
    pub(super) schedule: Schedule,
    turns: Arc<Semaphore>,
    /// Dropping this ends the thread.
    _alive: mpsc::Sender<()>,
}

impl Pacer {
    pub(super) fn start(schedule: Schedule, callers: usize) -> io::Result<Self> {
        let turns = Arc::new(Semaphore::new(0));
        let (alive, dropped) = mpsc::channel();
        let pacer = Self {
            schedule,
            turns: turns.clone(),
            _alive: alive,
        };
        let give_turns = move || {
            let mut given = 0;
            loop {
                let room = Semaphore::MAX_PERMITS - callers - turns.available_permits();
                let more = (schedule.due_by(Instant::now()).saturating_sub(given)).min(room as u64);
                turns.add_permits(more as usize);
                given += more;
                if given == schedule.total {
                    return turns.add_permits(callers);
                }
                let nap = schedule.start_of(given).duration_since(Instant::now());
                if dropped.recv_timeout(nap.max(SHORTEST_NAP)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("tollgate-pacer".into());
        thread.spawn(give_turns).map(|_| pacer)
    }

    pub(super) async fn turn(&self) {
        if let Ok(turn) = self.turns.acquire().await {
            turn.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_holds_rate_times_duration_requests() {
        for millis in 1..=5000 {
            let total = Rate::Steady(100.0).total_within(Duration::from_millis(millis));
            assert_eq!(total, millis.div_ceil(10), "{millis} ms");
        }
        assert_eq!(Rate::Steady(0.001).total_within(Duration::from_nanos(1)), 1);
    }
}
