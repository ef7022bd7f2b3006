//! How soon a client follows one transaction with the next, and so for how long to keep its connection
//! for that. To keep it saves the question, the reset and the settings.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that a caller waits for a connection that is only being kept.
pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(3);

/// A steady client that falls silent for less has most likely lost its processor.
const LONG_PAUSE: Duration = Duration::from_millis(25);

/// So many transactions in a row make a client steady.
const STEADY: u8 = 16;

#[derive(Default)]
pub(super) struct Pace {
    /// When its last transaction ended, until the next begins.
    rested: Option<Instant>,
    /// How many have followed the one before at once.
    streak: u8,
}

impl Pace {
    pub(super) fn begin(&mut self, now: Instant) {
        if let Some(at) = self.rested.take() {
            let is_quick = now < at + self.pause();
            self.streak = if is_quick {
                self.streak.saturating_add(1)
            } else {
                0
            };
        }
    }

    pub(super) fn end(&mut self, now: Instant) {
        self.rested = Some(now);
    }

    /// Whether its next transaction is likely to begin in a moment.
    pub(super) fn is_expected(&self, now: Instant) -> bool {
        self.streak > 0 && self.rested.is_some_and(|at| now < at + self.pause())
    }

    fn pause(&self) -> Duration {
        if self.streak >= STEADY {
            LONG_PAUSE
        } else {
            SHORT_PAUSE
        }
    }
}
