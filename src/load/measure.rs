//! Counting requests and their latencies.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;
use tollgate::{Error, PoolStats};

use super::target::Mode;

/// One tally for each thread, not each caller: recording neither contends nor grows with the
/// concurrency.
pub(super) struct Meter(Box<[Shard]>);

/// Aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Tally>);

impl Shard {
    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Meter {
    pub(super) fn new() -> Self {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        Self((0..threads).map(|_| Shard::default()).collect())
    }

    fn mine(&self) -> MutexGuard<'_, Tally> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        self.0[THREAD.with(|thread| thread % self.0.len())].lock()
    }

    pub(super) fn succeeded(&self, latency: Duration) {
        let mut tally = self.mine();
        tally.slowest = tally.slowest.max(latency);
        let recorded = tally.nanos.record(latency.as_nanos() as u64);
        recorded.expect("the histogram grows to fit");
    }

    pub(super) fn failed(&self, error: &Error) {
        self.mine().add_errors(error.kind().as_str(), 1, error);
    }

    /// Notes how late the timer woke a caller who was free in time.
    pub(super) fn woke_late(&self, lateness: Duration) {
        let mut tally = self.mine();
        tally.wakes += 1;
        tally.lateness += lateness;
    }

    /// The requests that have ended so far, and the errors among them.
    pub(super) fn counts(&self) -> (u64, u64) {
        let tallies = self.0.iter().map(Shard::lock);
        tallies.fold((0, 0), |(requests, errors), tally| {
            (requests + tally.requests(), errors + tally.errors())
        })
    }

    pub(super) fn total(&self) -> Tally {
        let mut total = Tally::default();
        for tally in self.0.iter().map(Shard::lock) {
            let added = total.nanos.add(&tally.nanos);
            added.expect("the histogram grows to fit");
            total.slowest = total.slowest.max(tally.slowest);
            total.wakes += tally.wakes;
            total.lateness += tally.lateness;
            for (kind, errors) in &tally.errors_by_kind {
                total.add_errors(kind, errors.count, &errors.example);
            }
        }
        total
    }
}

/// How requests ended.
pub(super) struct Tally {
    /// The latencies of those that succeeded, to three digits.
    nanos: Histogram<u64>,
    pub(super) slowest: Duration,
    pub(super) errors_by_kind: BTreeMap<&'static str, Errors>,
    wakes: u64,
    lateness: Duration,
}

#[derive(Serialize)]
pub(super) struct Errors {
    pub(super) count: u64,
    pub(super) example: String,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            nanos: Histogram::new(3).expect("three digits are supported"),
            slowest: Duration::ZERO,
            errors_by_kind: BTreeMap::new(),
            wakes: 0,
            lateness: Duration::ZERO,
        }
    }
}

impl Tally {
    fn add_errors(&mut self, kind: &'static str, count: u64, example: &impl ToString) {
        let errors = self.errors_by_kind.entry(kind).or_insert_with(|| Errors {
            count: 0,
            example: example.to_string(),
        });
        errors.count += count;
    }

    pub(super) fn successes(&self) -> u64 {
        self.nanos.len()
    }

    pub(super) fn errors(&self) -> u64 {
        self.errors_by_kind.values().map(|kind| kind.count).sum()
    }

    pub(super) fn requests(&self) -> u64 {
        self.successes() + self.errors()
    }

    /// Zero if nothing succeeded.
    pub(super) fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.nanos.value_at_quantile(quantile)).min(self.slowest)
    }

    /// Each latency that occurred, with how often, fastest first.
    pub(super) fn latencies(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.nanos.iter_recorded().map(|step| {
            let latency = Duration::from_nanos(step.value_iterated_to());
            (latency.min(self.slowest), step.count_at_value())
        })
    }

    /// How late the timer of an open loop was on average.
    pub(super) fn timer_lateness(&self) -> Option<Duration> {
        (self.wakes > 0).then(|| self.lateness.div_f64(self.wakes as f64))
    }
}

/// What became of a load.
#[derive(Default)]
pub(super) struct Measured {
    pub(super) tally: Tally,
    pub(super) time: Duration,
    /// Requests of an open loop that fell due and found no caller free before the end.
    pub(super) not_started: u64,
    /// Requests that Ctrl-C cancelled.
    pub(super) unfinished: u64,
}

/// All that is known about one run.
pub(super) struct Run {
    pub(super) mode: Mode,
    pub(super) measured: Measured,
    pub(super) interrupted: bool,
    pub(super) type_name: &'static str,
    /// Of the broker's whole life, as the server would count it: the warm-up is in it.
    pub(super) pool: PoolStats,
}

impl Run {
    pub(super) fn tally(&self) -> &Tally {
        &self.measured.tally
    }

    pub(super) fn mode(&self) -> &'static str {
        self.mode.name()
    }

    /// Counts only successes, since failing is often the faster way.
    pub(super) fn per_second(&self) -> f64 {
        match self.tally().successes() {
            0 => 0.0,
            successes => successes as f64 / self.measured.time.as_secs_f64(),
        }
    }

    /// The share of requests that needed no new connection.
    pub(super) fn reuse_ratio(&self) -> f64 {
        // The ping that proves the target before the pooled run is no request.
        let leases = (self.pool.leases).saturating_sub((self.mode == Mode::Pooled).into());
        leases.saturating_sub(self.pool.opened) as f64 / leases.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use tollgate::ErrorKind;

    use super::*;

    #[test]
    fn the_tallies_of_all_threads_add_up_to_three_digits() {
        let meter = Meter((0..3).map(|_| Shard::default()).collect());
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let meter = &meter;
                scope.spawn(move || {
                    for millis in 1..=250 {
                        meter.succeeded(Duration::from_millis(thread * 250 + millis));
                    }
                    meter.failed(&Error::new(ErrorKind::Timeout, "late"));
                });
            }
        });
        assert_eq!(meter.counts(), (1004, 4));
        let total = meter.total();
        for (quantile, seconds) in [(0.5, 0.5), (0.99, 0.99), (0.999, 0.999)] {
            let ratio = total.latency(quantile).as_secs_f64() / seconds;
            assert!((1.0..=1.001).contains(&ratio), "{quantile}: {ratio}");
        }
        assert_eq!(total.latency(1.0), Duration::from_secs(1));
        assert_eq!(total.errors_by_kind["timeout"].example, "late");
    }
}
