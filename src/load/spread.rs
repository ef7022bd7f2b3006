//! Which resource each request goes to. That depends on the request's number alone, so every run
//! has the same sequence.

pub(super) enum Spread {
    Even(u64),
    /// The sum of the weights up to and including each resource.
    Skewed(Vec<f64>),
}

impl Spread {
    /// With `skew`, the resource of rank *k* has the weight 1 / *k*^`skew`.
    pub(super) fn new(resources: usize, skew: Option<f64>) -> Self {
        let Some(skew) = skew else {
            return Self::Even(resources as u64);
        };
        let sums = (1..=resources).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-skew);
            Some(*sum)
        });
        Self::Skewed(sums.collect())
    }

    pub(super) fn pick(&self, nth: u64) -> usize {
        match self {
            Self::Even(1) => 0,
            // Each round begins somewhere else. A fixed cycle would tie a resource to some lines
            // of `--args-from`, and always ask for the connection that a budget has just closed.
            Self::Even(all) => ((nth % all + random(nth / all).u64(..all)) % all) as usize,
            Self::Skewed(sums) => {
                let last = sums.len() - 1;
                let point = random(nth).f64() * sums[last];
                sums[..last].partition_point(|sum| *sum <= point)
            }
        }
    }
}

/// Neighbouring seeds would give related first numbers.
fn random(seed: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(spread: &Spread, resources: usize, requests: impl Iterator<Item = u64>) -> Vec<u32> {
        let mut counts = vec![0; resources];
        requests.for_each(|nth| counts[spread.pick(nth)] += 1);
        counts
    }

    #[test]
    fn an_even_spread_is_exact_and_gives_each_line_of_arguments_to_every_resource() {
        let spread = Spread::new(7, None);
        assert_eq!(counts(&spread, 7, 0..700), [100; 7]);
        let first_lines = counts(&spread, 7, (0..7000).step_by(7));
        assert!(
            first_lines.iter().all(|count| *count > 100),
            "{first_lines:?}"
        );
    }

    #[test]
    fn a_skewed_spread_follows_zipfs_law() {
        for skew in [0.0, 0.7, 1.0, 2.0] {
            let counts = counts(&Spread::new(20, Some(skew)), 20, 0..100_000);
            let weight = |rank: i32| f64::from(rank).powf(-skew);
            let all: f64 = (1..=20).map(weight).sum();
            for (rank, count) in (1..).zip(counts) {
                let expected = 100_000.0 * weight(rank) / all;
                let off = (f64::from(count) - expected).abs();
                assert!(off < 4.0 * expected.sqrt(), "{skew}, {rank}: {count}");
            }
        }
    }
}
