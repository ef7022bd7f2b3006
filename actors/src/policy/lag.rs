//! Which replicas are fit for a read, from the positions that they and their primary have given.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::adapter::Position;
use crate::contract::wait::Freshness;

/// A replica that has not answered for this long gets no reads.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

pub(crate) struct Lags {
    max_lag: Duration,
    /// The primary's positions, oldest first, each with a time at which it was not yet beyond it.
    primary: VecDeque<(Instant, Position)>,
    /// While it is, it commits nothing that a replica could lack.
    pub(crate) is_primary_down: bool,
    /// `None` for one that has failed, or has not answered yet.
    replicas: Vec<Option<Progress>>,
    /// Those that have what the primary lacks, as after a failover to one that was behind them.
    have_diverged: Vec<bool>,
    /// Which one had the last read.
    last: usize,
}

struct Progress {
    position: Position,
    answered: Instant,
    /// It has all that the primary had sent by then.
    sent_by: Option<Instant>,
    /// And all that the primary had committed by then.
    committed_by: Option<Instant>,
}

impl Lags {
    pub(crate) fn new(replicas: usize, max_lag: Duration) -> Self {
        Self {
            max_lag,
            primary: VecDeque::new(),
            is_primary_down: false,
            replicas: (0..replicas).map(|_| None).collect(),
            have_diverged: vec![false; replicas],
            last: 0,
        }
    }

    /// Notes the answer to a question that was `asked` then.
    pub(crate) fn primary_is_at(&mut self, position: Position, asked: Instant) {
        self.is_primary_down = false;
        for (replica, has_diverged) in self.replicas.iter().zip(&mut self.have_diverged) {
            if let Some(replica) = replica.as_ref().filter(|one| one.answered <= asked) {
                *has_diverged = replica.position.is_beyond(&position);
            }
        }
        self.primary.pop_back_if(|(_, last)| *last == position);
        self.primary.push_back((asked, position));
        let is_old = |(at, _): &mut (Instant, _)| *at + self.max_lag < asked;
        while self.primary.pop_front_if(is_old).is_some() {}
        (0..self.replicas.len()).for_each(|nth| self.compare(nth));
    }

    pub(crate) fn primary_is_down(&mut self) {
        self.is_primary_down = true;
    }

    pub(crate) fn replica_is_at(&mut self, nth: usize, position: Position, now: Instant) {
        self.replicas[nth] = Some(Progress {
            position,
            answered: now,
            sent_by: None,
            committed_by: None,
        });
        self.compare(nth);
    }

    pub(crate) fn replica_has_failed(&mut self, nth: usize) {
        self.replicas[nth] = None;
    }

    fn compare(&mut self, nth: usize) {
        let Some(replica) = &mut self.replicas[nth] else {
            return;
        };
        let latest = |part: fn((bool, bool)) -> bool| {
            let mut positions = self.primary.iter().rev();
            let reached = positions.find(|(_, position)| part(replica.position.reaches(position)));
            reached.map(|(at, _)| *at)
        };
        let (sent, committed) = (latest(|both| both.0), latest(|both| both.1));
        (replica.sent_by, replica.committed_by) = (sent, committed);
    }

    pub(crate) fn is_fit(&self, nth: usize, freshness: Freshness, now: Instant) -> bool {
        let Some(replica) = &self.replicas[nth] else {
            return false;
        };
        let is_recent = |at: Instant| {
            let is_last = self.primary.back().is_some_and(|(last, _)| *last == at);
            now <= at + self.max_lag || (is_last && self.is_primary_down)
        };
        now <= replica.answered + LONGEST_SILENCE
            && !self.have_diverged[nth]
            && replica.sent_by.is_some_and(is_recent)
            && match freshness {
                Freshness::Latest => false,
                Freshness::WithinLag => true,
                Freshness::After(write) => replica.committed_by >= Some(write),
            }
    }

    /// Takes the fit ones in turn.
    pub(crate) fn choose(&mut self, freshness: Freshness, now: Instant) -> Option<usize> {
        let count = self.replicas.len();
        let mut turns = (1..=count).map(|step| (self.last + step) % count);
        self.last = turns.find(|nth| self.is_fit(*nth, freshness, now))?;
        Some(self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(offset: u64) -> Position {
        Position::default().with("log", offset)
    }

    #[test]
    fn a_replica_is_left_once_what_it_lacks_is_older_than_the_limit() {
        let (mut lags, start) = (Lags::new(2, 3 * SECOND), Instant::now());
        let reads = Vec::from_iter((0..6).map(|second| {
            let now = start + SECOND * second;
            lags.primary_is_at(at(second.into()), now);
            lags.replica_is_at(0, at(second.into()), now);
            lags.replica_is_at(1, at(0), now);
            [(); 2].map(|()| lags.choose(Freshness::WithinLag, now).unwrap())
        }));
        assert_eq!(reads, [[1, 0], [1, 0], [1, 0], [1, 0], [0, 0], [0, 0]]);
    }

    #[test]
    fn a_write_is_read_only_where_a_later_position_with_its_unsent_part_has_come() {
        let (mut lags, start) = (Lags::new(1, 9 * SECOND), Instant::now());
        let (write, now) = (Freshness::After(start + SECOND), start + 2 * SECOND);
        lags.primary_is_at(at(5), start);
        lags.replica_is_at(0, at(5), now);
        assert_eq!(lags.choose(write, now), None);
        lags.primary_is_at(Position::default().with_unsent("log", 5, 6), now);
        assert_eq!(lags.choose(write, now), None);
        assert_eq!(lags.choose(Freshness::WithinLag, now), Some(0));
        lags.replica_is_at(0, at(6), now);
        assert_eq!(lags.choose(write, now), Some(0));
    }

    #[test]
    fn a_replica_that_is_ahead_of_a_new_primary_follows_another_history() {
        let (mut lags, start) = (Lags::new(1, 9 * SECOND), Instant::now());
        let fit = [(9, 9), (7, 9), (8, 9), (10, 10)].into_iter().zip(0..).map(
            |((primary, replica), second)| {
                let now = start + SECOND * second;
                lags.replica_is_at(0, at(replica), now);
                lags.primary_is_at(at(primary), now);
                lags.is_fit(0, Freshness::After(now), now)
            },
        );
        assert_eq!(Vec::from_iter(fit), [true, false, false, true]);
    }

    #[test]
    fn only_a_replica_that_had_caught_up_outlasts_its_primary() {
        let (mut lags, start) = (Lags::new(3, SECOND), Instant::now());
        let now = start + 60 * SECOND;
        lags.primary_is_at(at(4), start);
        lags.primary_is_at(at(5), start + SECOND / 2);
        let stranger = Position::default().with("another log", 9);
        for (nth, position) in [at(4), at(5), stranger].into_iter().enumerate() {
            lags.replica_is_at(nth, position, now);
        }
        let fit =
            |lags: &Lags, now| [0, 1, 2].map(|nth| lags.is_fit(nth, Freshness::WithinLag, now));
        assert_eq!(fit(&lags, now), [false; 3]);
        lags.primary_is_down();
        assert_eq!(fit(&lags, now), [false, true, false]);
        assert_eq!(fit(&lags, now + 2 * SECOND), [false; 3]);
    }
}
