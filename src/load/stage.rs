//! `--stage`: a load that changes over time.

use std::time::Duration;

use super::args::{MOST, some_time};

const FORM: &str = "write a time and callers, such as 30s:64 or 30s:1..64, or a time and a rate, such as \
                    30s:500/s or 30s:0..500/s";

/// A time in which the callers or the rate change evenly.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub(super) time: Duration,
    from: f64,
    to: f64,
    is_rate: bool,
}

impl Stage {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (time, level) = text.split_once(':').ok_or(FORM)?;
        let (level, is_rate) =
            (level.trim().strip_suffix("/s")).map_or((level, false), |rate| (rate, true));
        let number = |text: &str| {
            let fits = |n: &f64| match is_rate {
                true => (0.0..=1e9).contains(n),
                false => (0.0..=MOST as f64).contains(n) && n.fract() == 0.0,
            };
            text.trim().parse().ok().filter(fits).ok_or(FORM)
        };
        let (from, to) = level.split_once("..").unwrap_or((level, level));
        Ok(Self {
            time: some_time(time.trim())?,
            from: number(from)?,
            to: number(to)?,
            is_rate,
        })
    }

    pub(super) fn title(&self) -> String {
        let unit = if self.is_rate { "/s" } else { "" };
        match self.from == self.to {
            true => format!("{:?}:{}{unit}", self.time, self.to),
            false => format!("{:?}:{}..{}{unit}", self.time, self.from, self.to),
        }
    }

    /// The change in a second.
    fn slope(&self) -> f64 {
        (self.to - self.from) / self.time.as_secs_f64()
    }

    fn requests_within(&self, seconds: f64) -> f64 {
        (self.from + self.slope() * seconds / 2.0) * seconds
    }
}

/// One after another. Times are from the start of the first.
#[derive(Clone, Copy, Default)]
pub(super) struct Stages(pub(super) &'static [Stage]);

impl Stages {
    pub(super) fn new(stages: &[Stage]) -> Result<Self, &'static str> {
        // Leaked once, so that a load stays `Copy`.
        let all = Self(stages.to_vec().leak());
        match stages.iter().any(|stage| stage.is_rate != all.are_rates()) {
            true => Err("every --stage must give callers, or every one a rate"),
            false if !stages.is_empty() && all.peak() == 0.0 => Err("every --stage is 0"),
            false => Ok(all),
        }
    }

    pub(super) fn are_rates(self) -> bool {
        self.0.first().is_some_and(|stage| stage.is_rate)
    }

    pub(super) fn are_callers(self) -> bool {
        self.0.first().is_some_and(|stage| !stage.is_rate)
    }

    pub(super) fn time(self) -> Duration {
        self.0.iter().map(|stage| stage.time).sum()
    }

    pub(super) fn peak(self) -> f64 {
        (self.0.iter()).fold(0.0, |peak, stage| stage.from.max(stage.to).max(peak))
    }

    /// Each with its start.
    pub(super) fn timed(self) -> impl Iterator<Item = (Duration, &'static Stage)> {
        self.0.iter().scan(Duration::ZERO, |end, stage| {
            *end += stage.time;
            Some((*end - stage.time, stage))
        })
    }

    /// Each with its part of a run that has lasted `time`. The last has all that is left.
    pub(super) fn within(self, time: Duration) -> impl Iterator<Item = (&'static Stage, Duration)> {
        self.timed().map(move |(start, stage)| {
            let (left, is_last) = (
                time.saturating_sub(start),
                start + stage.time == self.time(),
            );
            (stage, if is_last { left } else { left.min(stage.time) })
        })
    }

    pub(super) fn index_at(self, time: Duration) -> Option<usize> {
        self.timed()
            .take_while(|(start, _)| *start <= time)
            .count()
            .checked_sub(1)
    }

    /// The first time from `now` at which there are more than `nth` callers.
    pub(super) fn turn_of(self, nth: usize, now: Duration) -> Option<Duration> {
        self.timed()
            .filter(|(start, stage)| now < *start + stage.time)
            .find_map(|(start, stage)| {
                // Half a caller more, so that a ramp spends time at both of its ends.
                let (needed, passed) = (nth as f64 + 0.5, now.saturating_sub(start));
                match stage.from + stage.slope() * passed.as_secs_f64() >= needed {
                    true => Some(start + passed),
                    false => (stage.to >= needed).then(|| {
                        start + Duration::from_secs_f64((needed - stage.from) / stage.slope())
                    }),
                }
            })
    }

    pub(super) fn requests_within(self, time: Duration) -> f64 {
        let parts = self.timed().map(|(start, stage)| {
            stage.requests_within(time.saturating_sub(start).min(stage.time).as_secs_f64())
        });
        parts.sum()
    }

    /// The inverse of [`requests_within`](Self::requests_within).
    pub(super) fn time_of(self, mut requests: f64) -> Duration {
        for (start, stage) in self.timed() {
            let all = stage.requests_within(stage.time.as_secs_f64());
            if requests < all {
                let rate = (stage.from.powi(2) + 2.0 * stage.slope() * requests)
                    .max(0.0)
                    .sqrt();
                return start
                    + Duration::try_from_secs_f64(2.0 * requests / (stage.from + rate))
                        .unwrap_or_default();
            }
            requests -= all;
        }
        self.time()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stages(text: &str) -> Stages {
        let stages = text.split(' ').map(|one| Stage::parse(one).unwrap());
        Stages::new(&Vec::from_iter(stages)).unwrap()
    }

    #[test]
    fn a_rate_rises_rests_and_falls() {
        let stages = stages("2s:0..100/s 1s:0/s 1s:50/s 2s:100..0/s");
        for (seconds, requests) in [
            (0, 0.0),
            (1, 25.0),
            (3, 100.0),
            (4, 150.0),
            (5, 225.0),
            (6, 250.0),
        ] {
            let time = Duration::from_secs(seconds);
            assert_eq!(stages.requests_within(time), requests);
            assert_eq!(stages.time_of(requests), time);
        }
    }

    #[test]
    fn callers_join_and_leave_in_order() {
        let stages = stages("4s:0..4 1s:1 2s:3..1");
        let turn = |nth, millis| {
            Some(
                stages
                    .turn_of(nth, Duration::from_millis(millis))?
                    .as_millis(),
            )
        };
        assert_eq!(
            [0, 1, 3, 4].map(|nth| turn(nth, 0)),
            [Some(500), Some(1500), Some(3500), None]
        );
        assert_eq!(
            [0, 1, 3].map(|nth| turn(nth, 4200)),
            [Some(4200), Some(5000), None]
        );
        assert_eq!(
            [0, 1, 2].map(|nth| turn(nth, 6000)),
            [Some(6000), Some(6000), None]
        );
        assert_eq!(turn(0, 7000), None);
    }
}
