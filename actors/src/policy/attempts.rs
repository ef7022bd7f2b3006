//! How often a transaction is run again after a conflict, and after what pause.

use std::time::Duration;

use tokio::time::Instant;

const MOST: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The attempts at one transaction.
#[derive(Debug)]
pub struct Attempts {
    made: u32,
    deadline: Option<Instant>,
}

impl Attempts {
    /// None begins after the deadline.
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { made: 0, deadline }
    }

    /// After one that has failed, unless that was the last. The pause is random, so that the rivals part.
    pub fn next_pause(&mut self) -> Option<Duration> {
        self.made += 1;
        let pause = Duration::from_millis(1 << self.made.min(MOST)).min(LONGEST_PAUSE);
        let pause = pause.mul_f64(fastrand::f64());
        let is_in_time = self.deadline.is_none_or(|end| Instant::now() + pause < end);
        (self.made < MOST && is_in_time).then_some(pause)
    }
}
