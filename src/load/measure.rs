//! Counting requests and their latencies.

use std::collections::BTreeMap;
use std::mem;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use super::fault::{Window, Witness};
use super::stage::Stages;
use super::trend::Trend;
use crate::Error;

/// One request that has ended.
pub(super) struct Ended<'a> {
    pub(super) resource: usize,
    /// When it was meant to start.
    pub(super) due: Instant,
    pub(super) at: Instant,
    pub(super) error: Option<&'a Error>,
}

/// Where one request's time went.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) wait: Duration,
    pub(super) hold: Duration,
    pub(super) script: usize,
    /// The timed steps of its script that succeeded, and the one that failed.
    pub(super) steps: Vec<(usize, Duration)>,
    pub(super) failing: Option<usize>,
}

/// What a run's requests are sorted by.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) began: Instant,
    /// For how long requests are started, if that is known.
    pub(super) time: Option<Duration>,
    pub(super) stages: Stages,
    pub(super) fault: Option<Window>,
    pub(super) has_scripts: bool,
}

pub(super) struct Meter {
    /// One for each thread, not each caller: recording neither contends nor grows with the
    /// concurrency.
    threads: Box<[Shard<Totals>]>,
    /// None for a lone resource, whose figures are the total.
    resources: Box<[Shard<Slice>]>,
    frame: Frame,
}

/// Aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard<T>(Mutex<T>);

impl<T: Default> Shard<T> {
    fn several(count: usize) -> Box<[Self]> {
        (0..count).map(|_| Self::default()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }
}

impl Meter {
    pub(super) fn new(threads: usize, resources: usize, frame: Frame) -> Self {
        Self {
            threads: Shard::several(threads),
            resources: Shard::several(if resources > 1 { resources } else { 0 }),
            frame,
        }
    }

    fn mine(&self) -> MutexGuard<'_, Totals> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        self.threads[THREAD.with(|thread| thread % self.threads.len())].lock()
    }

    pub(super) fn record(&self, ended: &Ended<'_>, trace: &Trace) {
        if let Some(resource) = self.resources.get(ended.resource) {
            resource.lock().record(ended);
        }
        let mut totals = self.mine();
        totals.all.record(ended);
        totals.recent.record(ended);
        match ended.error {
            Some(error) => totals.add_errors(error.kind().as_str(), 1, error),
            None => {
                totals.waits.succeed(trace.wait);
                totals.holds.succeed(trace.hold);
            }
        }
        let Frame {
            began,
            time,
            stages,
            fault,
            has_scripts,
        } = self.frame;
        if let Some(time) = time {
            totals.trend.record(began, time, ended);
        }
        if let Some(stage) = stages.index_at(ended.at - began) {
            totals.stages.at(stage).record(ended);
        }
        if has_scripts {
            totals.scripts.at(trace.script).record(ended);
            for (step, time) in &trace.steps {
                totals.steps.at(*step).succeed(*time);
            }
            if let Some(step) = trace.failing {
                totals.steps.at(step).errors += 1;
            }
        }
        if let Some(window) = fault {
            totals.witness.record(window, ended);
        }
    }

    /// Notes how late the timer woke a caller who was free in time.
    pub(super) fn woke_late(&self, lateness: Duration) {
        let mut totals = self.mine();
        totals.wakes += 1;
        totals.lateness += lateness;
    }

    /// The requests that have ended so far, and the errors among them.
    pub(super) fn counts(&self) -> (u64, u64) {
        let shards = self.threads.iter().map(Shard::lock);
        shards.fold((0, 0), |(requests, errors), totals| {
            (requests + totals.all.requests(), errors + totals.all.errors)
        })
    }

    /// The requests that have ended since the last call.
    pub(super) fn take_recent(&self) -> Slice {
        let mut recent = Slice::default();
        for shard in &self.threads {
            let taken = mem::take(&mut shard.lock().recent);
            recent.add(&taken);
        }
        recent
    }

    pub(super) fn take_resources(&self) -> Vec<Slice> {
        (self.resources.iter().map(|one| mem::take(&mut *one.lock()))).collect()
    }

    pub(super) fn total(&self) -> Totals {
        let mut total = Totals::default();
        self.threads.iter().for_each(|one| total.add(&one.lock()));
        total
    }
}

/// How some of a run's requests ended.
pub(super) struct Slice {
    /// The latencies of those that succeeded.
    nanos: Histogram<u64>,
    slowest: Duration,
    pub(super) errors: u64,
}

/// To two digits, since a run may have thousands of them.
impl Default for Slice {
    fn default() -> Self {
        Self::with_digits(2)
    }
}

impl Slice {
    fn with_digits(digits: u8) -> Self {
        Self {
            nanos: Histogram::new(digits).expect("up to five digits are supported"),
            slowest: Duration::ZERO,
            errors: 0,
        }
    }

    pub(super) fn record(&mut self, ended: &Ended<'_>) {
        match ended.error {
            Some(_) => self.errors += 1,
            None => self.succeed(ended.at - ended.due),
        }
    }

    fn succeed(&mut self, latency: Duration) {
        self.slowest = self.slowest.max(latency);
        let recorded = self.nanos.record(latency.as_nanos() as u64);
        recorded.expect("the histogram grows to fit");
    }

    pub(super) fn add(&mut self, other: &Self) {
        let added = self.nanos.add(&other.nanos);
        added.expect("the histogram grows to fit");
        self.slowest = self.slowest.max(other.slowest);
        self.errors += other.errors;
    }

    pub(super) fn successes(&self) -> u64 {
        self.nanos.len()
    }

    pub(super) fn requests(&self) -> u64 {
        self.successes() + self.errors
    }

    /// Counts only successes, since failing is often the faster way.
    pub(super) fn per_second(&self, time: Duration) -> f64 {
        match time.is_zero() {
            true => 0.0,
            false => self.successes() as f64 / time.as_secs_f64(),
        }
    }

    /// `None` if nothing succeeded.
    pub(super) fn latency(&self, quantile: f64) -> Option<Duration> {
        let latency = || Duration::from_nanos(self.nanos.value_at_quantile(quantile));
        (self.successes() > 0).then(|| latency().min(self.slowest))
    }

    /// Each latency that occurred, with how often, fastest first.
    pub(super) fn latencies(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.nanos.iter_recorded().map(|step| {
            let latency = Duration::from_nanos(step.value_iterated_to());
            (latency.min(self.slowest), step.count_at_value())
        })
    }
}

/// One for each stage, script or step that has had a request, and for those before it.
#[derive(Default)]
pub(super) struct Slices(Vec<Slice>);

impl Slices {
    fn at(&mut self, nth: usize) -> &mut Slice {
        if nth >= self.0.len() {
            self.0.resize_with(nth + 1, Slice::default);
        }
        &mut self.0[nth]
    }

    fn add(&mut self, other: &Self) {
        (other.0.iter().enumerate()).for_each(|(nth, slice)| self.at(nth).add(slice));
    }

    /// Without end.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Slice> {
        static EMPTY: LazyLock<Slice> = LazyLock::new(Slice::default);
        self.0.iter().chain(std::iter::repeat(&*EMPTY))
    }
}

/// How all of a run's requests ended.
pub(super) struct Totals {
    pub(super) all: Slice,
    /// How long the successes waited for a connection, and how long they had it.
    pub(super) waits: Slice,
    pub(super) holds: Slice,
    pub(super) stages: Slices,
    pub(super) scripts: Slices,
    pub(super) steps: Slices,
    pub(super) trend: Trend,
    pub(super) errors_by_kind: BTreeMap<&'static str, Errors>,
    pub(super) witness: Witness,
    recent: Slice,
    wakes: u64,
    lateness: Duration,
}

#[derive(Serialize)]
pub(super) struct Errors {
    pub(super) count: u64,
    pub(super) example: String,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            all: Slice::with_digits(3),
            waits: Slice::default(),
            holds: Slice::default(),
            stages: Slices::default(),
            scripts: Slices::default(),
            steps: Slices::default(),
            trend: Trend::default(),
            errors_by_kind: BTreeMap::new(),
            witness: Witness::default(),
            recent: Slice::default(),
            wakes: 0,
            lateness: Duration::ZERO,
        }
    }
}

impl Totals {
    pub(super) fn add(&mut self, other: &Self) {
        self.all.add(&other.all);
        self.waits.add(&other.waits);
        self.holds.add(&other.holds);
        self.stages.add(&other.stages);
        self.scripts.add(&other.scripts);
        self.steps.add(&other.steps);
        self.trend.add(&other.trend);
        self.witness.add(&other.witness);
        self.wakes += other.wakes;
        self.lateness += other.lateness;
        for (kind, errors) in &other.errors_by_kind {
            self.add_errors(kind, errors.count, &errors.example);
        }
    }

    fn add_errors(&mut self, kind: &'static str, count: u64, example: &impl ToString) {
        let errors = self.errors_by_kind.entry(kind).or_insert_with(|| Errors {
            count: 0,
            example: example.to_string(),
        });
        errors.count += count;
    }

    /// How late the timer of an open loop was on average.
    pub(super) fn timer_lateness(&self) -> Option<Duration> {
        (self.wakes > 0).then(|| self.lateness.div_f64(self.wakes as f64))
    }
}

#[cfg(test)]
mod tests {
    use crate::ErrorKind;

    use super::*;

    #[test]
    fn the_totals_of_all_threads_add_up_to_three_digits() {
        let due = Instant::now();
        let frame = Frame {
            began: due,
            time: None,
            stages: Stages::default(),
            fault: None,
            has_scripts: false,
        };
        let meter = Meter::new(3, 2, frame);
        let record = |resource, millis, error: Option<&Error>| {
            let at = due + Duration::from_millis(millis);
            meter.record(
                &Ended {
                    resource,
                    due,
                    at,
                    error,
                },
                &Trace::default(),
            );
        };
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    (1..=250).for_each(|millis| record(0, thread * 250 + millis, None));
                    record(1, 0, Some(&Error::new(ErrorKind::Timeout, "late")));
                });
            }
        });
        assert_eq!(meter.counts(), (1004, 4));
        let total = meter.total();
        for (quantile, seconds) in [(0.5, 0.5), (0.99, 0.99), (0.999, 0.999)] {
            let ratio = total.all.latency(quantile).unwrap().as_secs_f64() / seconds;
            assert!((1.0..=1.001).contains(&ratio), "{quantile}: {ratio}");
        }
        assert_eq!(total.all.latency(1.0), Some(Duration::from_secs(1)));
        assert_eq!(total.errors_by_kind["timeout"].example, "late");
        let resources = meter.take_resources();
        assert!(resources.iter().map(Slice::requests).eq([1000, 4]));
        assert_eq!([(); 2].map(|()| meter.take_recent().requests()), [1004, 0]);
    }
}
