//! The sizes that `--sweep` tries, and in which order.

use super::advice::{Advice, compared};
use super::args::MOST;
use super::gates::Gates;
use super::run::{Mode, Run};
use super::runner::Runner;
use super::target::Target;
use crate::shell::Failure;

/// The rounds that every size gets, and the most for a close call.
const ROUNDS: (usize, usize) = (3, 6);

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
}

/// Both ends, and those of 2, 3, 4, 6, 8, 12, 16 and so on that lie between them.
fn steps(from: usize, to: usize) -> Vec<usize> {
    let ladder = (0..).flat_map(|doublings| [2 << doublings, 3 << doublings]);
    let between = (ladder.take_while(|size| *size < to)).filter(|size| *size > from);
    let mut sizes: Vec<_> = [from].into_iter().chain(between).chain([to]).collect();
    sizes.dedup();
    sizes
}

pub(super) struct Sweep<'a> {
    pub(super) sizes: Sizes,
    pub(super) rounds: Option<usize>,
    pub(super) useful: usize,
    pub(super) has_rate: bool,
    pub(super) gates: &'a Gates<'a>,
}

impl Sweep<'_> {
    pub(super) fn advice(&self, runs: &[Run]) -> Option<Advice> {
        Advice::new(compared(runs, self.useful), self.gates, self.has_rate)
    }

    /// Gives `runs` one for each size, which has all its rounds. They go up and down in turn, so that a
    /// server that warms up or slows down favours no size.
    pub(super) async fn run(
        &self,
        runner: &Runner,
        target: &Target,
        runs: &mut Vec<Run>,
    ) -> Result<(), Failure> {
        let (least, most) = self.rounds.map_or(ROUNDS, |rounds| (rounds, rounds));
        for round in 0..most {
            let from = match self.advice(runs) {
                _ if round < least => 0,
                Some(advice) if advice.is_undecided() => advice.interval.map_or(0, |(low, _)| low),
                _ => break,
            };
            let until = if round == 0 {
                self.sizes.0.len()
            } else {
                compared(runs, self.useful).len()
            };
            let mut order = Vec::from_iter(from..until);
            if round % 2 == 1 {
                order.reverse();
            }
            for nth in order {
                let run = runner.run(target, Mode::Sized(self.sizes.0[nth])).await?;
                match runs.get_mut(nth) {
                    Some(_) if run.interrupted => {}
                    Some(earlier) => earlier.add(run),
                    None => runs.push(run),
                }
                if runner.is_interrupted() {
                    return Ok(());
                }
            }
        }
        Ok(())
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
}
