//! How a timed run went between its start and its end.

use std::time::{Duration, Instant};

use super::measure::Ended;

/// Of the successes that ended, or were due, in parts of the run.
#[derive(Clone, Copy, Default)]
pub(super) struct Trend {
    /// The last that ended in the first tenth, which the start disturbs.
    settled: Option<Instant>,
    /// The last that ended while callers still made requests, and how many there were since then.
    last: Option<Instant>,
    count: u64,
    /// The least latency of those due in the first quarter, and in the last.
    quickest: [Option<Duration>; 2],
}

impl Trend {
    pub(super) fn record(&mut self, began: Instant, time: Duration, ended: &Ended<'_>) {
        if ended.error.is_some() {
            return;
        }
        match ended.at - began {
            at if at < time / 10 => self.settled = self.settled.max(Some(ended.at)),
            at if at <= time => {
                (self.last, self.count) = (self.last.max(Some(ended.at)), self.count + 1)
            }
            _ => {}
        }
        let quickest = match ended.due - began {
            due if due < time / 4 => &mut self.quickest[0],
            due if due > time / 4 * 3 => &mut self.quickest[1],
            _ => return,
        };
        *quickest = least(*quickest, Some(ended.at - ended.due));
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.settled = self.settled.max(other.settled);
        self.last = self.last.max(other.last);
        self.count += other.count;
        self.quickest = [0, 1].map(|nth| least(self.quickest[nth], other.quickest[nth]));
    }

    /// Successes a second without the start, and without the end, in which ever fewer callers are left.
    pub(super) fn steady_rate(&self) -> Option<f64> {
        let time = self.last? - self.settled?;
        (self.count >= 10).then(|| self.count as f64 / time.as_secs_f64())
    }

    /// How much longer the quickest request took at the end than at the start.
    pub(super) fn backlog(&self) -> Duration {
        match self.quickest {
            [Some(first), Some(last)] => last.saturating_sub(first),
            _ => Duration::ZERO,
        }
    }

    /// Whether a queue grew: where it empties now and then, the quickest request stays as quick.
    pub(super) fn is_falling_behind(&self) -> bool {
        matches!(self.quickest, [Some(first), Some(last)] if last > first + first / 10 + Duration::from_millis(2))
    }
}

fn least(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}
