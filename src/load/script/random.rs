//! The random numbers and hashes of expressions. Each distribution gives a number from 0 to below
//! `size`, and has the parameter of pgbench's function of that name.

use std::f64::consts::TAU;

use fastrand::Rng;

fn scaled(share: f64, size: i64) -> i64 {
    ((share * size as f64) as i64).min(size - 1)
}

pub(super) fn exponential(random: &mut Rng, size: i64, rate: f64) -> Result<i64, String> {
    if rate.is_nan() || rate <= 0.0 {
        return Err("the parameter of random_exponential must be above 0".into());
    }
    Ok(scaled(
        -(random.f64() * (-rate).exp_m1()).ln_1p() / rate,
        size,
    ))
}

/// `reach` is the number of standard deviations from the middle to either end.
pub(super) fn gaussian(random: &mut Rng, size: i64, reach: f64) -> Result<i64, String> {
    if reach.is_nan() || reach < 2.0 {
        return Err("the parameter of random_gaussian must be at least 2".into());
    }
    loop {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        if normal.abs() < reach {
            return Ok(scaled(0.5 + normal / reach / 2.0, size));
        }
    }
}

/// Draws from the continuous power law, and rejects in proportion to how far that favours a rank.
pub(super) fn zipfian(random: &mut Rng, size: i64, exponent: f64) -> Result<i64, String> {
    if !(1.001..=1000.0).contains(&exponent) {
        return Err("the parameter of random_zipfian must be from 1.001 to 1000".into());
    }
    let power = 1.0 - exponent;
    let whole = (power * (size as f64).ln_1p()).exp_m1();
    let favour = |rank: f64| -rank * (power * rank.recip().ln_1p()).exp_m1();
    loop {
        let rank = ((random.f64() * whole).ln_1p() / power).exp().floor();
        if random.f64() * favour(rank) <= favour(1.0) {
            return Ok((rank as i64).clamp(1, size) - 1);
        }
    }
}

pub(super) fn fnv1a(value: i64, seed: i64) -> i64 {
    let start = 0xcbf2_9ce4_8422_2325 ^ seed as u64;
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    value.to_le_bytes().into_iter().fold(start, step) as i64
}

/// MurmurHash64A of the value's eight bytes.
pub(super) fn murmur2(value: i64, seed: i64) -> i64 {
    let times = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |word: u64| word ^ (word >> 47);
    let block = times(fold(times(value as u64)));
    fold(times(fold(times(seed as u64 ^ times(8) ^ block)))) as i64
}

/// Shuffles the numbers of as many bits, until the result is in range.
pub(super) fn permute(value: i64, size: i64, seed: i64) -> Result<i64, String> {
    if size <= 0 {
        return Err("the size of permute must be above 0".into());
    }
    let bits = (size as u64).next_power_of_two().ilog2().max(1);
    let mut number = value.rem_euclid(size) as u64;
    loop {
        for round in 0..4 {
            let key = murmur2(round, seed) as u64;
            number =
                number.wrapping_mul(key | 1).wrapping_add(key >> 1) & (u64::MAX >> (64 - bits));
            number ^= number >> bits.div_ceil(2);
        }
        if number < size as u64 {
            return Ok(number as i64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Weight<'a> = &'a dyn Fn(f64) -> f64;
    type Draw = fn(&mut Rng, i64, f64) -> Result<i64, String>;

    #[test]
    fn each_distribution_gives_each_number_its_share() {
        let bell = |nth: f64| {
            let steps = (0..100).map(|step| (nth + (f64::from(step) + 0.5) / 100.0) / 2.0 - 2.5);
            steps.map(|x| (-x * x / 2.0).exp()).sum()
        };
        let cases: [(Draw, f64, Weight<'_>); 4] = [
            (exponential, 3.0, &|nth| (-0.3 * nth).exp()),
            (gaussian, 2.5, &bell),
            (zipfian, 1.001, &|nth| (nth + 1.0).powf(-1.001)),
            (zipfian, 2.5, &|nth| (nth + 1.0).powf(-2.5)),
        ];
        for (draw, parameter, weight) in cases {
            let (mut random, mut counts) = (Rng::with_seed(1), [0.0; 10]);
            for _ in 0..100_000 {
                counts[draw(&mut random, 10, parameter).unwrap() as usize] += 1.0;
            }
            let all: f64 = (0..10).map(f64::from).map(weight).sum();
            for (nth, count) in (0..).zip(counts) {
                let expected = 100_000.0 * weight(f64::from(nth)) / all;
                assert!(
                    (count - expected).abs() < 4.0 * expected.sqrt(),
                    "{parameter}: {counts:?}"
                );
            }
        }
    }

    #[test]
    fn a_permutation_has_each_number_once() {
        for size in (1..70).chain([1000, 1025]) {
            let mut all = Vec::from_iter((0..size).map(|n| permute(n, size, 7).unwrap()));
            assert!(size < 10 || !all.is_sorted());
            all.sort_unstable();
            assert!(all.into_iter().eq(0..size), "{size}");
        }
        assert!(permute(-1, i64::MAX, 7).unwrap() >= 0);
    }
}
