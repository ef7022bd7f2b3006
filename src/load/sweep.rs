//! The sizes that `--sweep` tries, and the one that it recommends.

use super::args::MOST;
use super::run::{Mode, Run};

/// The share of the best throughput that is good enough.
const ENOUGH: f64 = 0.95;

/// Unasked, a sweep stays below the 100 connections that PostgreSQL allows by default.
const LARGEST_USUAL: usize = 64;
const MOST_SIZES: usize = 64;

const FORM: &str = "write a range such as 2..32 or a list such as 5,10,20, of sizes from 1 to \
                    1000000; TARGET goes before --sweep";

/// Ascending, and never empty.
#[derive(Clone)]
pub(super) struct Sizes(Vec<usize>);

impl Sizes {
    /// `useful` is the size above which no further connection could be used.
    pub(super) fn usual(useful: usize) -> Self {
        Self(steps(1, useful.min(LARGEST_USUAL)))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let size = |text: &str| {
            let size = text.trim().parse().ok();
            size.filter(|size| (1..=MOST).contains(size)).ok_or(FORM)
        };
        let mut sizes = Vec::new();
        for part in text.split(',') {
            match ["..=", "..", "-"]
                .iter()
                .find_map(|mark| part.split_once(mark))
            {
                Some((from, to)) if size(from)? > size(to)? => {
                    return Err("a range goes from the smaller size to the larger".into());
                }
                Some((from, to)) => sizes.extend(steps(size(from)?, size(to)?)),
                None => sizes.push(size(part)?),
            }
        }
        sizes.sort_unstable();
        sizes.dedup();
        match sizes.len() {
            1 => Err("that is one size; use --max for it, or give a range such as 2..32".into()),
            ..=MOST_SIZES => Ok(Self(sizes)),
            _ => Err(format!("a sweep has at most {MOST_SIZES} sizes")),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }
}

/// Both ends, and those of 2, 3, 4, 6, 8, 12, 16 and so on that lie between them.
fn steps(from: usize, to: usize) -> Vec<usize> {
    let ladder = (0..).flat_map(|doublings| [2 << doublings, 3 << doublings]);
    let between = (ladder.take_while(|size| *size < to)).filter(|size| *size > from);
    let mut sizes: Vec<_> = [from].into_iter().chain(between).chain([to]).collect();
    sizes.dedup();
    sizes
}

/// Two of a sweep's runs, by their place in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Advice {
    pub(super) recommended: usize,
    pub(super) best: usize,
}

impl Advice {
    /// A run that Ctrl-C cut short is no measure of its size. Nor is one after the first that
    /// reached the `useful` size: it had the same connections, and could win only by noise.
    pub(super) fn from_runs(runs: &[Run], useful: usize) -> Option<Self> {
        let smaller = runs.partition_point(|run| run.pools.max() < useful);
        let whole = |run: &&Run| matches!(run.mode, Mode::Sized(_)) && !run.interrupted;
        Self::from_rates(&Vec::from_iter(
            runs.iter()
                .take(smaller + 1)
                .take_while(whole)
                .map(Run::per_second),
        ))
    }

    fn from_rates(rates: &[f64]) -> Option<Self> {
        let most = rates.iter().copied().fold(0.0, f64::max);
        let first = |least: f64| rates.iter().position(|rate| *rate >= least && *rate > 0.0);
        Some(Self {
            recommended: first(most * ENOUGH)?,
            best: first(most)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_however_they_are_typed() {
        for text in [
            "5..16",
            "5..=16",
            "5-16",
            " 5 .. 16 ",
            "16, 5,6,8,12,8",
            "5,6..16",
        ] {
            assert_eq!(Sizes::parse(text).unwrap().0, [5, 6, 8, 12, 16], "{text}");
        }
        assert_eq!(Sizes::parse("1..1000000").unwrap().0.len(), 40);
    }

    #[test]
    fn the_usual_sizes_end_where_more_could_not_help() {
        assert_eq!(Sizes::usual(1).0, [1]);
        assert_eq!(Sizes::usual(10).0, [1, 2, 3, 4, 6, 8, 10]);
        assert_eq!(
            Sizes::usual(1000).0,
            [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
        );
    }

    #[test]
    fn the_smallest_size_within_five_percent_of_the_best_is_recommended() {
        let advice = |recommended, best| Some(Advice { recommended, best });
        assert_eq!(
            Advice::from_rates(&[94.9, 95.0, 90.0, 100.0, 99.0]),
            advice(1, 3)
        );
        assert_eq!(Advice::from_rates(&[0.0, 7.0, 7.0]), advice(1, 1));
        assert_eq!(Advice::from_rates(&[0.0, 0.0]), None);
        assert_eq!(Advice::from_rates(&[]), None);
    }
}
