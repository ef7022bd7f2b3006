//! How many requests may be in flight on one shared connection.
//!
//! Requests in flight are beyond priorities and deadlines, so there should be no more than keep the
//! link and the server busy. The limit grows while the last request of a full pipeline is answered
//! about as soon as a lone one, and shrinks when a request takes longer than that.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: usize = 32;
const FEWEST: usize = 2;
const MOST: usize = 1024;

/// What a request may wait for those before it, beyond one round trip.
const SLACK: Duration = Duration::from_millis(5);

/// The most that one sample alone is believed of a round trip.
const LONGEST_FIRST: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Depth {
    limit: usize,
    /// What a request takes with none before it, smoothed.
    round_trip: Option<Duration>,
    /// Requests that were sent before this say nothing of the present limit.
    changed: Instant,
}

/// The answer to one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) sent: Instant,
    pub(crate) answered: Instant,
    /// How many were in flight before it.
    pub(crate) ahead: usize,
}

impl Depth {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            limit: FIRST,
            round_trip: None,
            changed: now,
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// A pipeline whose oldest request is older than this takes no more.
    pub(crate) fn patience(&self) -> Duration {
        2 * self.round_trip.unwrap_or_default() + SLACK
    }

    pub(crate) fn note(&mut self, sample: Sample) {
        let took = sample.answered.saturating_duration_since(sample.sent);
        if sample.ahead == 0 {
            // One slow request must not pass for a slow link.
            let smoothed = |old: Duration| (old * 7 + took.min(self.patience())) / 8;
            self.round_trip = Some(self.round_trip.map_or(took.min(LONGEST_FIRST), smoothed));
            return;
        }
        let limit = match took > self.patience() {
            _ if sample.sent < self.changed => return,
            true => self.limit - self.limit / 4 - 1,
            false if sample.ahead + 1 >= self.limit => self.limit + self.limit / 2,
            false => return,
        };
        (self.limit, self.changed) = (limit.clamp(FEWEST, MOST), sample.answered);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit after full pipelines on a link and a server of these speeds.
    fn settled(round_trip: Duration, service: Duration) -> usize {
        let mut now = Instant::now();
        let mut depth = Depth::new(now);
        for _ in 0..100 {
            let sent = now;
            for ahead in [0, depth.limit() - 1] {
                let answered = sent + round_trip + service * (ahead as u32 + 1);
                depth.note(Sample {
                    sent,
                    answered,
                    ahead,
                });
                now = answered;
            }
        }
        depth.limit()
    }

    #[test]
    fn the_limit_follows_what_the_server_does_in_a_round_trip() {
        let (millis, micros) = (Duration::from_millis, Duration::from_micros);
        assert_eq!(settled(millis(5), micros(1)), MOST);
        assert!((70..=160).contains(&settled(millis(5), micros(100))));
        assert!((4..=10).contains(&settled(micros(50), millis(1))));
        assert!(settled(micros(50), millis(20)) <= 3);
    }

    #[test]
    fn one_slow_request_hardly_lengthens_the_patience() {
        let sent = Instant::now();
        let mut depth = Depth::new(sent);
        for millis in [1, 1000] {
            let answered = sent + Duration::from_millis(millis);
            depth.note(Sample {
                sent,
                answered,
                ahead: 0,
            });
        }
        assert!(depth.patience() < Duration::from_millis(9));
    }
}
