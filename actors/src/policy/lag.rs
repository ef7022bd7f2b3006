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
    replicas: Vec<Replica>,
    /// Which one had the last read.
    last: usize,
}

#[derive(Clone, Default)]
struct Replica {
    /// The last that it gave. It outlasts a failure, since a read may still rely on it.
    position: Option<Position>,
    /// `None` if it has failed, or has not answered yet.
    progress: Option<Progress>,
    /// It has what the primary lacks, as after a failover to one that was behind it.
    has_diverged: bool,
    /// When it was last found to lack what it once had, as after a restart.
    went_back: Option<Instant>,
}

#[derive(Clone)]
struct Progress {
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
            replicas: vec![Replica::default(); replicas],
            last: 0,
        }
    }

    /// Notes the answer to a question that was `asked` then.
    pub(crate) fn primary_is_at(&mut self, position: Position, asked: Instant) {
        self.is_primary_down = false;
        for replica in &mut self.replicas {
            if let (Some(its), Some(progress)) = (&replica.position, &replica.progress)
                && progress.answered <= asked
            {
                replica.has_diverged = its.is_beyond(&position);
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
        if (self.position(nth)).is_some_and(|before| position.lacks_part_of(before)) {
            self.replica_went_back(nth, now);
        }
        self.replicas[nth].position = Some(position);
        self.replicas[nth].progress = Some(Progress {
            answered: now,
            sent_by: None,
            committed_by: None,
        });
        self.compare(nth);
    }

    pub(crate) fn replica_has_failed(&mut self, nth: usize) {
        self.replicas[nth].progress = None;
    }

    pub(crate) fn replica_went_back(&mut self, nth: usize, now: Instant) {
        let replica = &mut self.replicas[nth];
        (replica.position, replica.progress, replica.went_back) = (None, None, Some(now));
    }

    /// If so, what was known of it then does not hold.
    pub(crate) fn has_gone_back_since(&self, nth: usize, then: Instant) -> bool {
        self.replicas[nth].went_back >= Some(then)
    }

    pub(crate) fn position(&self, nth: usize) -> Option<&Position> {
        self.replicas[nth].position.as_ref()
    }

    fn compare(&mut self, nth: usize) {
        let replica = &mut self.replicas[nth];
        let (Some(its), Some(replica)) = (&replica.position, &mut replica.progress) else {
            return;
        };
        let latest = |part: fn((bool, bool)) -> bool| {
            let mut positions = self.primary.iter().rev();
            let reached = positions.find(|(_, position)| part(its.reaches(position)));
            reached.map(|(at, _)| *at)
        };
        let (sent, committed) = (latest(|both| both.0), latest(|both| both.1));
        (replica.sent_by, replica.committed_by) = (sent, committed);
    }

    pub(crate) fn is_fit(&self, nth: usize, freshness: Freshness, now: Instant) -> bool {
        let Some(replica) = &self.replicas[nth].progress else {
            return false;
        };
        let is_recent = |at: Instant| {
            let is_last = self.primary.back().is_some_and(|(last, _)| *last == at);
            now <= at + self.max_lag || (is_last && self.is_primary_down)
        };
        now <= replica.answered + LONGEST_SILENCE
            && !self.replicas[nth].has_diverged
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
    fn a_replica_has_gone_back_only_if_it_lacks_what_it_had_even_before_a_failure() {
        let (mut lags, start) = (Lags::new(1, 9 * SECOND), Instant::now());
        let restarted = Position::default().with("another log", 9);
        let positions = [at(5), at(5), at(7), at(6), at(8), restarted];
        let went_back = positions.into_iter().zip(0..).map(|(position, second)| {
            let now = start + SECOND * second;
            lags.replica_has_failed(0);
            lags.replica_is_at(0, position, now);
            lags.has_gone_back_since(0, now)
        });
        let went_back = Vec::from_iter(went_back);
        assert_eq!(went_back, [false, false, false, true, false, true]);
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
