//! Numbers as people read them.

use std::time::Duration;

use indicatif::HumanCount;

pub(in crate::load) fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// As in `1 caller` and `1,000 callers`.
pub(in crate::load) fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(number))
}

/// At least three digits of it.
pub(in crate::load) fn amount(number: f64) -> String {
    match number {
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => count(number.round() as u64),
    }
}

pub(in crate::load) fn time(time: Duration) -> String {
    let (number, unit) = in_its_unit(time);
    format!("{} {unit}", amount(number))
}

pub(in crate::load) fn round_time(time: Duration) -> String {
    let (number, unit) = in_its_unit(time);
    format!("{number:.0} {unit}")
}

fn in_its_unit(time: Duration) -> (f64, &'static str) {
    let (scale, unit) = match time.as_nanos() {
        ..999_500 => (1e6, "µs"),
        999_500..999_500_000 => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    (time.as_secs_f64() * scale, unit)
}

/// Rounded down, so that only all of something is 100%.
pub(in crate::load) fn percent(share: f64, decimals: usize) -> String {
    let scale = 10_f64.powi(decimals as i32);
    let floored = (share * 100.0 * scale + 1e-9).floor() / scale;
    format!("{floored:.decimals$}%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_three_digits_in_the_unit_that_fits() {
        for (nanos, shown) in [
            (420, "0.42 µs"),
            (9_996, "10.0 µs"),
            (999_400, "999 µs"),
            (999_600, "1.00 ms"),
            (12_340_000, "12.3 ms"),
            (3_600_000_000_000, "3,600 s"),
        ] {
            assert_eq!(time(Duration::from_nanos(nanos)), shown);
        }
    }

    #[test]
    fn only_everything_is_a_hundred_percent() {
        assert_eq!(percent(0.999_999, 2), "99.99%");
        assert_eq!(percent(0.29, 1), "29.0%");
        assert_eq!(percent(1.0, 1), "100.0%");
    }
}
