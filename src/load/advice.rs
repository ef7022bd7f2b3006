//! The size that a sweep recommends, how sure that is, and what limits the larger ones.

use super::gates::Gates;
use super::run::{Round, Run};

/// The share of the plateau's throughput that is good enough.
const ENOUGH: f64 = 0.95;
/// Standard errors to either side of a mean.
const REACH: f64 = 2.0;

/// Some of a sweep's runs, by their place in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Advice {
    pub(super) recommended: usize,
    pub(super) best: usize,
    /// The smallest and the largest that the noise could have made the recommended one. `None` after
    /// a single round, which shows no noise.
    pub(super) interval: Option<(usize, usize)>,
    /// The throughput of the sizes that the noise does not tell from the best.
    pub(super) plateau: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bottleneck {
    /// At a set rate that was kept.
    None,
    /// With the smallest size that is clearly faster, and misses one.
    Gates(usize),
    Pool,
    Budget,
    Callers,
    /// With the share of the time in which its threads were busy.
    Tester(f64),
    /// With the size at which they were seen, and how many sessions waited on average.
    Locks(usize, f64),
    Server,
}

/// The runs that are compared. One that Ctrl-C cut short is no measure of its size. Nor is one after
/// the first that reached the `useful` size: it had the same connections, and could win only by noise.
pub(super) fn compared(runs: &[Run], useful: usize) -> &[Run] {
    let smaller = runs.partition_point(|run| run.pools.max() < useful);
    let whole = runs
        .iter()
        .take(smaller + 1)
        .take_while(|run| run.mode.size().is_some() && !run.interrupted);
    &runs[..whole.count()]
}

/// What the advice goes by, for one size.
struct Size<'a> {
    rounds: &'a [Round],
    meets_gates: bool,
}

impl Size<'_> {
    fn mean(&self) -> f64 {
        self.rounds.iter().map(|round| round.rate).sum::<f64>() / self.rounds.len() as f64
    }

    fn share_kept_up(&self) -> f64 {
        self.rounds.iter().filter(|round| round.keeps_up).count() as f64 / self.rounds.len() as f64
    }
}

impl Advice {
    /// `None` if no size is good enough.
    pub(super) fn new(runs: &[Run], gates: &Gates, has_rate: bool) -> Option<Self> {
        let sizes = runs.iter().map(|run| Size {
            rounds: &run.measured.rounds,
            meets_gates: gates.admit(run),
        });
        Self::of_sizes(&Vec::from_iter(sizes), has_rate)
    }

    fn of_sizes(sizes: &[Size<'_>], has_rate: bool) -> Option<Self> {
        let eligible = || {
            sizes
                .iter()
                .enumerate()
                .filter(|(_, size)| size.meets_gates)
        };
        let first = |test: &dyn Fn(&Size<'_>) -> bool| {
            eligible().find(|(_, size)| test(size)).map(|(nth, _)| nth)
        };
        let most = eligible().map(|(_, size)| size.mean()).fold(0.0, f64::max);
        let best = first(&|size| size.mean() >= most)?;
        let noise = noise(sizes.iter().filter(|size| size.mean() >= most / 2.0));
        let reach =
            |size: &Size<'_>| REACH * noise.unwrap_or(0.0) / (size.rounds.len() as f64).sqrt();
        // The best of several equal sizes was lucky, so the plateau is their mean.
        let level = eligible().filter(|(_, size)| {
            size.mean() * (1.0 + reach(size)) >= most * (1.0 - reach(&sizes[best]))
        });
        let level = Vec::from_iter(level.map(|(_, size)| size.mean()));
        let plateau = level.iter().sum::<f64>() / level.len() as f64;
        let [low, recommended, high] = match has_rate {
            true => [f64::MIN_POSITIVE, 0.51, 1.0]
                .map(|share| first(&|size| size.share_kept_up() >= share)),
            false => [1.0, 0.0, -1.0].map(|side| {
                first(&|size| size.mean() * (1.0 + side * reach(size)) >= ENOUGH * plateau)
            }),
        };
        let last = eligible().next_back()?.0;
        Some(Self {
            recommended: recommended?,
            best,
            interval: noise.and(low).map(|low| (low, high.unwrap_or(last))),
            plateau,
        })
    }

    /// Whether further rounds could change it by more than a step.
    pub(super) fn is_undecided(&self) -> bool {
        self.interval.is_some_and(|(low, high)| high > low + 1)
    }
}

/// The standard deviation of a round's rate, as a share of its size's mean, over all these sizes.
fn noise<'a>(sizes: impl Iterator<Item = &'a Size<'a>>) -> Option<f64> {
    let (mut squares, mut freedom) = (0.0, 0);
    for size in sizes {
        squares += size
            .rounds
            .iter()
            .map(|round| (round.rate / size.mean() - 1.0).powi(2))
            .sum::<f64>();
        freedom += size.rounds.len().saturating_sub(1);
    }
    (freedom > 0).then(|| (squares / freedom as f64).sqrt())
}

impl Bottleneck {
    /// What keeps the sizes after `chosen` from doing better.
    pub(super) fn after(runs: &[Run], chosen: usize, callers: usize, gates: &Gates) -> Self {
        let is_faster = |run: &&Run| ENOUGH * run.steady_rate() > runs[chosen].steady_rate();
        if let Some(run) = runs[chosen..]
            .iter()
            .filter(is_faster)
            .find(|run| !gates.admit(run))
        {
            return Self::Gates(run.pools.max());
        }
        let run = &runs[(chosen + 1).min(runs.len() - 1)];
        let (size, rounds) = (run.pools.max(), &run.measured.rounds);
        let mean = |figure: fn(&Round) -> Option<f64>| {
            let known = Vec::from_iter(rounds.iter().filter_map(figure));
            known.iter().sum::<f64>() / known.len().max(1) as f64
        };
        let (busy, locked) = (
            mean(|round| Some(round.busy)),
            mean(|round| round.lock_waits),
        );
        let largest = &runs[runs.len() - 1];
        let [waited, held] = [
            &largest.measured.totals.waits,
            &largest.measured.totals.holds,
        ]
        .map(|times| times.latency(0.5).unwrap_or_default());
        let held_before = runs[chosen]
            .measured
            .totals
            .holds
            .latency(0.5)
            .unwrap_or_default();
        match () {
            () if locked >= size.min(callers) as f64 / 4.0 => Self::Locks(size, locked),
            () if busy >= 0.8 => Self::Tester(busy),
            () if held > held_before.mul_f64(1.1) => Self::Server,
            () if largest.pools.max() >= callers => Self::Callers,
            () if largest.pools.max() >= largest.pools.ceiling() => Self::Budget,
            () if waited < held / 10 && chosen + 1 < runs.len() => Self::Callers,
            () => Self::Pool,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gates(_) => "gates",
            Self::Pool => "pool",
            Self::Budget => "budget",
            Self::Callers => "callers",
            Self::Tester(_) => "tester",
            Self::Locks(..) => "locks",
            Self::Server => "server",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A negative rate is of a round that fell behind, and a size without rounds misses a gate.
    fn advice(rates: &[&[f64]], has_rate: bool) -> Option<Advice> {
        let round = |rate: &f64| Round {
            rate: rate.abs(),
            keeps_up: *rate > 0.0,
            backlog: None,
            busy: 0.0,
            lock_waits: None,
        };
        let rounds = Vec::from_iter(
            rates
                .iter()
                .map(|rates| Vec::from_iter(rates.iter().map(round))),
        );
        let sizes = rounds.iter().map(|rounds| Size {
            rounds,
            meets_gates: !rounds.is_empty(),
        });
        Advice::of_sizes(&Vec::from_iter(sizes), has_rate)
    }

    #[test]
    fn the_smallest_size_within_five_percent_that_meets_the_gates_is_recommended() {
        let one = advice(&[&[94.9], &[], &[95.0], &[90.0], &[100.0], &[99.0]], false).unwrap();
        assert_eq!((one.recommended, one.best, one.interval), (2, 4, None));
        assert_eq!(advice(&[&[], &[]], false), None);
    }

    #[test]
    fn at_a_set_rate_a_size_must_keep_up_in_most_rounds() {
        let rates: [&[f64]; 4] = [
            &[-79.0; 3],
            &[81.0, -80.0, -80.0],
            &[81.0, 81.0, -80.0],
            &[81.0; 3],
        ];
        let one = advice(&rates, true).unwrap();
        assert_eq!((one.recommended, one.interval), (2, Some((1, 3))));
        assert_eq!(advice(&rates[..2], true), None);
    }

    #[test]
    fn in_noise_the_interval_holds_the_right_size_and_luck_seldom_moves_the_advice() {
        let (mut random, mut near, mut inside) = (fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..1000 {
            let curve = [
                30.0, 55.0, 80.0, 99.0, 100.0, 100.0, 100.0, 100.0, 100.0, 100.0,
            ];
            let rates = curve.map(|rate| [(); 3].map(|()| rate * (0.9 + 0.2 * random.f64())));
            let one = advice(&rates.each_ref().map(|rates| &rates[..]), false).unwrap();
            near += i32::from(one.recommended.abs_diff(3) <= 1);
            inside += i32::from(
                one.interval
                    .is_some_and(|(low, high)| (low..=high).contains(&3)),
            );
        }
        assert!(near >= 950 && inside >= 950, "{near}, {inside}");
    }
}
