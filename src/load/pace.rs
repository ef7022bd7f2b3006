//! The schedule of an open loop.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// Keeps the timer from spinning at rates beyond what it can time one by one.
const SHORTEST_NAP: Duration = Duration::from_micros(20);

/// When each request is meant to start. A backlog is only a number, so it takes no memory.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) began: Instant,
    pub(super) rate: f64,
    pub(super) total: u64,
}

impl Schedule {
    /// How many requests are meant to start before `time` has passed.
    pub(super) fn total_within(rate: f64, time: Duration) -> u64 {
        // Shaved, because in binary 100 × 1.1 is a little above 110.
        (rate * time.as_secs_f64() * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64
    }

    pub(super) fn start_of(&self, nth: u64) -> Instant {
        self.began + Duration::from_secs_f64(nth as f64 / self.rate)
    }

    pub(super) fn due_by(&self, now: Instant) -> u64 {
        let passed = now.duration_since(self.began).as_secs_f64();
        ((passed * self.rate) as u64 + 1).min(self.total)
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
                let more = (schedule.due_by(Instant::now()) - given).min(room as u64);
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
            let total = Schedule::total_within(100.0, Duration::from_millis(millis));
            assert_eq!(total, millis.div_ceil(10), "{millis} ms");
        }
        assert_eq!(Schedule::total_within(0.001, Duration::from_nanos(1)), 1);
    }
}
