//! A run's figures over time, in bounded memory: as it goes on, neighbouring samples are merged.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::measure::Slice;

const FIRST_STEP: Duration = Duration::from_millis(50);
/// That of normal noise, in standard deviations.
const MEDIAN_BEND: f64 = 0.826;
const MOST_SAMPLES: usize = 240;

/// The pools at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauges {
    pub(super) open: usize,
    pub(super) waiting: usize,
}

/// One step of a run.
pub(super) struct Point {
    pub(super) until: Duration,
    pub(super) successes_a_second: f64,
    pub(super) errors_a_second: f64,
    pub(super) p50: Option<Duration>,
    pub(super) p99: Option<Duration>,
    pub(super) gauges: Gauges,
}

/// How much a figure varied between the tenths of a run: its standard deviation, as a share of it.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Noise {
    pub(super) per_second: f64,
    pub(super) p50: f64,
    pub(super) p99: f64,
}

/// What ended since the sample before.
struct Sample {
    until: Duration,
    ended: Slice,
    gauges: Gauges,
}

pub(super) struct Timeline {
    samples: Vec<Sample>,
    step: Duration,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self {
            samples: Vec::new(),
            step: FIRST_STEP,
        }
    }

    /// How long after the run's start the next sample is due.
    pub(super) fn next(&self) -> Duration {
        self.samples
            .last()
            .map_or(Duration::ZERO, |last| last.until)
            + self.step
    }

    pub(super) fn add(&mut self, until: Duration, ended: Slice, gauges: Gauges) {
        let mut sample = Sample {
            until,
            ended,
            gauges,
        };
        // The run's last moments are too short a time to take a rate over.
        let is_sliver = until + self.step / 2 < self.next();
        if let Some(last) = self.samples.pop_if(|_| is_sliver) {
            sample.ended.add(&last.ended);
            sample.gauges = last.gauges;
        }
        self.samples.push(sample);
        if self.samples.len() == MOST_SAMPLES {
            let mut samples = std::mem::take(&mut self.samples).into_iter();
            while let (Some(earlier), Some(mut later)) = (samples.next(), samples.next()) {
                later.ended.add(&earlier.ended);
                self.samples.push(later);
            }
            self.step *= 2;
        }
    }

    /// Leaves out the first tenth and the last, which the start and the end disturb.
    pub(super) fn noise(&self) -> Noise {
        let mut from = Duration::ZERO;
        let parts = self
            .samples
            .chunks(self.samples.len().div_ceil(10).max(1))
            .map(|samples| {
                let (mut ended, until) = (Slice::default(), samples[samples.len() - 1].until);
                samples.iter().for_each(|sample| ended.add(&sample.ended));
                (ended, until - std::mem::replace(&mut from, until))
            });
        let mut parts = Vec::from_iter(parts.skip(1));
        parts.pop();
        let of = |figure: &dyn Fn(&Slice, Duration) -> Option<f64>| {
            let values = Vec::from_iter(
                parts
                    .iter()
                    .filter_map(|(ended, time)| figure(ended, *time)),
            );
            // How far each lies off the line between its neighbours, so that a ramp is no noise. The
            // median passes over the step to a new stage.
            let bend = |three: &[f64]| ((three[0] + three[2]) / 2.0 / three[1] - 1.0).abs();
            let mut bends =
                Vec::from_iter(values.windows(3).map(bend).filter(|one| one.is_finite()));
            bends.sort_by(f64::total_cmp);
            bends
                .get(bends.len().saturating_sub(1) / 2)
                .map_or(0.0, |median| median / MEDIAN_BEND)
        };
        Noise {
            per_second: of(&|ended, time| Some(ended.per_second(time))),
            p50: of(&|ended, _| Some(ended.latency(0.5)?.as_secs_f64())),
            p99: of(&|ended, _| Some(ended.latency(0.99)?.as_secs_f64())),
        }
    }

    pub(super) fn points(&self) -> Vec<Point> {
        let mut from = Duration::ZERO;
        let points = self.samples.iter().map(|sample| {
            let (until, ended) = (sample.until, &sample.ended);
            let time = until - std::mem::replace(&mut from, until);
            Point {
                until,
                successes_a_second: ended.per_second(time),
                errors_a_second: ended.errors as f64 / time.as_secs_f64(),
                p50: ended.latency(0.5),
                p99: ended.latency(0.99),
                gauges: sample.gauges,
            }
        });
        points.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_keeps_its_rate_in_a_bounded_number_of_points() {
        let (mut timeline, mut now) = (Timeline::new(), Duration::ZERO);
        let mut advance = |timeline: &mut Timeline, until: Duration| {
            let mut ended = Slice::default();
            ended.errors = (until - std::mem::replace(&mut now, until)).as_millis() as u64;
            timeline.add(
                until,
                ended,
                Gauges {
                    open: 1,
                    waiting: 0,
                },
            );
        };
        let end = Duration::from_secs(86_400);
        while timeline.next() < end {
            let next = timeline.next();
            advance(&mut timeline, next);
        }
        advance(&mut timeline, end);
        let points = timeline.points();
        assert!((MOST_SAMPLES / 2..MOST_SAMPLES).contains(&points.len()));
        assert_eq!(points.last().unwrap().until, end);
        assert!(
            points
                .iter()
                .all(|point| (point.errors_a_second - 1000.0).abs() < 1e-6)
        );
    }
}
