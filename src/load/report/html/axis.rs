//! An axis of a plot, with round numbers on it.

use crate::load::report::figures::count;

/// About how many gaps there are between the marks.
const GAPS: f64 = 5.0;

pub(super) struct Axis {
    low: f64,
    high: f64,
    is_log: bool,
    pub(super) marks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to a whole number at or above the largest value.
    pub(super) fn counts(values: impl Iterator<Item = f64>) -> Self {
        let largest = values.fold(1.0, f64::max);
        let step = step(largest).max(1.0);
        Self::linear((largest / step).ceil() * step, step, |mark| {
            count(mark as u64)
        })
    }

    /// From 0 to exactly this many seconds.
    pub(super) fn clock(seconds: f64) -> Self {
        let (unit, name) = match seconds {
            ..1.0 => (1e-3, "ms"),
            ..600.0 => (1.0, "s"),
            ..18_000.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        let seconds = seconds.max(1e-3);
        let label = |mark| format!("{} {name}", plain(mark / unit));
        Self::linear(seconds, step(seconds / unit) * unit, label)
    }

    fn linear(high: f64, step: f64, label: impl Fn(f64) -> String) -> Self {
        let marks = (0..=(high / step + 1e-9) as u32).map(|nth| f64::from(nth) * step);
        Self {
            low: 0.0,
            high,
            is_log: false,
            marks: marks.map(|mark| (mark, label(mark))).collect(),
        }
    }

    /// Whole powers of ten of a second, since a fault changes latency a thousandfold.
    pub(super) fn latencies(seconds: impl Iterator<Item = f64>) -> Self {
        let powers: Vec<_> = seconds.map(|one| one.max(1e-7).log10()).collect();
        let low = (powers.iter().map(|power| power.floor() as i32).min()).unwrap_or(-3);
        let high = (powers.iter().map(|power| power.ceil() as i32)).fold(low + 1, i32::max);
        let marks = (low..=high).map(|power| {
            let (shift, name) = match power {
                ..-3 => (6, "µs"),
                -3..0 => (3, "ms"),
                _ => (0, "s"),
            };
            let label = format!("{} {name}", plain(10_f64.powi(power + shift)));
            (10_f64.powi(power), label)
        });
        Self::logarithmic(marks.collect())
    }

    /// The ascending sizes of a sweep, with a mark at each that has room for its label.
    pub(super) fn sizes(sizes: impl Iterator<Item = usize>) -> Self {
        let marks = sizes.map(|size| (size as f64, size.to_string()));
        let mut axis = Self::logarithmic(marks.collect());
        let (mut marks, mut free) = (std::mem::take(&mut axis.marks), 0.0);
        marks.retain(|(size, label)| {
            let (place, has_room) = (axis.place(*size), axis.place(*size) >= free);
            if has_room {
                free = place + 0.02 * (label.len() + 1) as f64;
            }
            has_room
        });
        Self { marks, ..axis }
    }

    fn logarithmic(marks: Vec<(f64, String)>) -> Self {
        let value = |mark: Option<&(f64, String)>| mark.map_or(1.0, |mark| mark.0);
        Self {
            low: value(marks.first()),
            high: value(marks.last()),
            is_log: true,
            marks,
        }
    }

    /// How far along the axis a value is, from 0 to 1.
    pub(super) fn place(&self, value: f64) -> f64 {
        let place = match self.is_log {
            _ if self.high <= self.low => 0.5,
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => value / self.high,
        };
        place.clamp(0.0, 1.0)
    }
}

/// 1, 2 or 5 times a power of ten.
fn step(range: f64) -> f64 {
    let power = 10_f64.powf((range / GAPS).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps
        .find(|step| step * (GAPS + 1.0) >= range)
        .unwrap_or(10.0 * power)
}

/// Without the noise of binary fractions.
fn plain(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        Vec::from_iter(axis.marks.into_iter().map(|mark| mark.1)).join("|")
    }

    #[test]
    fn the_marks_are_round_and_cover_the_values() {
        assert_eq!(labels(Axis::counts([0.0].into_iter())), "0|1");
        assert_eq!(
            labels(Axis::counts([7.0, 4100.0].into_iter())),
            "0|1,000|2,000|3,000|4,000|5,000"
        );
        assert_eq!(labels(Axis::clock(1.01)), "0 s|0.2 s|0.4 s|0.6 s|0.8 s|1 s");
        assert_eq!(labels(Axis::clock(900.0)), "0 min|5 min|10 min|15 min");
        assert_eq!(
            labels(Axis::latencies([3e-4, 0.2].into_iter())),
            "100 µs|1 ms|10 ms|100 ms|1 s"
        );
    }

    #[test]
    fn every_value_has_a_place_even_on_an_axis_without_length() {
        assert_eq!(Axis::sizes([4].into_iter()).place(4.0), 0.5);
        assert_eq!(Axis::sizes([1, 4, 16].into_iter()).place(4.0), 0.5);
        assert_eq!(Axis::latencies([0.0].into_iter()).place(0.0), 0.0);
        assert_eq!(Axis::clock(0.0).place(0.0), 0.0);
    }
}
