//! Publishing through the `metrics` facade.
//!
//! A recorder belongs to the whole process, and so do the totals here: the pools of all brokers
//! add their changes to the series of their label. No handle is kept, so a recorder that is
//! installed late misses nothing but histogram samples.

#[macro_use]
pub mod log;

pub(crate) mod counters;
pub(crate) mod events;
mod holders;
pub(crate) mod query_text;
pub(crate) mod samples;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use metrics::{Key, Label as MetricLabel, Level, Metadata, Recorder};
use tokio::time::Instant;

use self::counters::PoolCounters;
use self::holders::{Holders, Part};
use self::samples::{HISTOGRAMS, Kind, METRICS, Metric, ProcessCounter, Sample, Standing, Timing};
use crate::BudgetStats;
use crate::policy::counts::Counts;
use crate::sync::lock;

/// The `pool` label of all direct URLs, and that of the pools beyond the limit on labels. No
/// resource can have these names.
pub(crate) const DIRECT: &str = "(direct)";
const OTHER: &str = "(other)";

const METADATA: Metadata<'_> = Metadata::new("tollgate", Level::INFO, None);

static SERIES: Mutex<BTreeMap<String, Vec<Arc<Series>>>> = Mutex::new(BTreeMap::new());

/// Those with a `budget` label, by all their labels.
static BUDGETS: Mutex<BTreeMap<Vec<MetricLabel>, Arc<Series>>> = Mutex::new(BTreeMap::new());

static PROCESS: LazyLock<Series> = LazyLock::new(|| {
    let series = Series::plain(Vec::new());
    lock(&series.totals).samples = samples::of_process();
    series
});

/// A recorder that panics loses its sample, and must not take an actor or a lease with it.
fn with_recorder(record: impl FnOnce(&dyn Recorder)) {
    let _ = catch_unwind(AssertUnwindSafe(|| metrics::with_recorder(record)));
}

pub(crate) fn count(counter: ProcessCounter, times: u64) {
    let mut totals = lock(&PROCESS.totals);
    totals.samples[counter as usize].value += times;
    with_recorder(|recorder| PROCESS.emit_all(recorder, &totals));
}

/// The metrics of one `type` and `pool` label, of one `budget` label, or of the process.
pub(crate) struct Series {
    type_name: &'static str,
    label: Arc<str>,
    labels: Vec<MetricLabel>,
    /// Only pools have any.
    histograms: Vec<Key>,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    samples: Vec<Sample>,
    holders: Holders,
    /// When the recorder was last given every sample, not only the changed ones.
    repeated: Option<Instant>,
}

impl Series {
    /// The series of this label, or the shared one if there are `most` labels already.
    pub(crate) fn of(type_name: &'static str, label: &str, most: usize) -> Arc<Self> {
        let mut all = lock(&SERIES);
        let reserved = [DIRECT, OTHER].into_iter().filter(|l| all.contains_key(*l));
        let fits = all.len() - reserved.count() < most;
        let label = match fits || label == DIRECT || all.contains_key(label) {
            true => label,
            false => OTHER,
        };
        let types = all.entry(label.to_owned()).or_default();
        if let Some(series) = types.iter().find(|series| series.type_name == type_name) {
            return series.clone();
        }
        let label = Arc::<str>::from(label);
        let labels = vec![
            MetricLabel::new("type", type_name),
            MetricLabel::new("pool", label.clone()),
        ];
        let series = Arc::new(Self {
            type_name,
            histograms: HISTOGRAMS
                .map(|(name, _)| Key::from_parts(name, labels.clone()))
                .into(),
            label,
            labels,
            totals: Mutex::default(),
        });
        types.push(series.clone());
        series
    }

    fn plain(labels: Vec<MetricLabel>) -> Self {
        Self {
            type_name: "",
            label: "".into(),
            labels,
            histograms: Vec::new(),
            totals: Mutex::default(),
        }
    }

    /// That of a budget, or of its members that share the series `pools`.
    pub(crate) fn of_budget(name: &str, pools: Option<&Self>) -> Arc<Self> {
        let mut labels = vec![MetricLabel::new("budget", name.to_owned())];
        labels.extend(pools.iter().flat_map(|pools| &pools.labels).cloned());
        let mut all = lock(&BUDGETS);
        let series = all.entry(labels);
        (series.or_insert_with_key(|labels| Arc::new(Self::plain(labels.clone())))).clone()
    }

    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    pub(crate) fn record(&self, timing: Timing, time: Duration) {
        let key = &self.histograms[timing as usize];
        with_recorder(|recorder| {
            let histogram = recorder.register_histogram(key, &METADATA);
            histogram.record(time.as_secs_f64());
        });
    }

    fn emit(&self, recorder: &dyn Recorder, sample: &Sample) {
        let mut labels = self.labels.clone();
        labels.extend(sample.labels.iter().flatten().map(MetricLabel::from));
        let key = Key::from_parts(sample.metric.name, labels);
        match sample.metric.kind {
            Kind::Gauge => (recorder.register_gauge(&key, &METADATA)).set(sample.value as f64),
            Kind::Counter => (recorder.register_counter(&key, &METADATA)).absolute(sample.value),
        }
    }

    fn emit_all(&self, recorder: &dyn Recorder, totals: &Totals) {
        for Metric { name, kind, help } in METRICS {
            match kind {
                Kind::Gauge => recorder.describe_gauge((*name).into(), None, (*help).into()),
                Kind::Counter => recorder.describe_counter((*name).into(), None, (*help).into()),
            }
        }
        for ((name, help), key) in HISTOGRAMS.into_iter().zip(&self.histograms) {
            recorder.describe_histogram(name.into(), None, help.into());
            let _ = recorder.register_histogram(key, &METADATA);
        }
        for sample in &totals.samples {
            self.emit(recorder, sample);
        }
        if !self.histograms.is_empty() {
            totals.holders.emit(recorder, &self.labels);
        }
    }
}

/// One pool's or budget's share of its series.
pub(crate) struct Publisher {
    series: Arc<Series>,
    /// What the pool has added to each of the series' samples.
    shares: Vec<u64>,
    holders: Part,
    /// For a pool in a budget.
    member: Option<Box<Publisher>>,
}

impl Publisher {
    pub(crate) fn new(series: Arc<Series>) -> Self {
        let (shares, holders, member) = Default::default();
        Self {
            series,
            shares,
            holders,
            member,
        }
    }

    /// Goes on under another label. What the pool has counted so far stays with the old one.
    pub(crate) fn relabel(&mut self, series: &Arc<Series>, budget: Option<&str>) {
        let member = budget.map(|name| Series::of_budget(name, Some(series)));
        self.member = member.map(|series| Box::new(Self::new(series)));
        if !Arc::ptr_eq(series, &self.series) {
            self.withdraw();
            self.series = series.clone();
        }
    }

    pub(crate) fn publish_pool(
        &mut self,
        counts: &Counts,
        standing: &Standing,
        counters: &PoolCounters,
        now: Instant,
    ) {
        self.publish(&samples::of_pool(counts, standing, counters), now);
        if let Some(member) = &mut self.member {
            member.publish(&[samples::of_member(counts)], now);
        }
    }

    /// Each of `leases` is a holder and the age of its lease, of which `weight` gives the time to count.
    pub(crate) fn publish_holders(
        &mut self,
        leases: &[(String, Duration)],
        weight: impl Fn(Duration) -> Duration,
    ) {
        let holders = &mut lock(&self.series.totals).holders;
        if holders.update(&mut self.holders, leases, weight) {
            with_recorder(|recorder| holders.emit(recorder, &self.series.labels));
        }
    }

    pub(crate) fn publish_budget(&mut self, stats: &BudgetStats, now: Instant) {
        self.publish(&samples::of_budget(stats), now);
    }

    fn publish(&mut self, samples: &[Sample], now: Instant) {
        self.shares.resize(samples.len(), 0);
        let series = self.series.clone();
        let mut totals = lock(&series.totals);
        let new = samples.iter().skip(totals.samples.len());
        (totals.samples).extend(new.map(|sample| Sample {
            value: 0,
            ..*sample
        }));
        self.update(&mut totals, |index, _| Some(samples[index].value));
        let recent = |at: Instant| now < at + Duration::from_secs(1) && now >= at;
        if !totals.repeated.is_some_and(recent) {
            totals.repeated = Some(now);
            with_recorder(|recorder| series.emit_all(recorder, &totals));
        }
    }

    /// Takes the pool out of the gauges. What it added to the counters stays.
    pub(crate) fn withdraw(&mut self) {
        self.member.iter_mut().for_each(|member| member.withdraw());
        self.publish_holders(&[], |age| age);
        let series = self.series.clone();
        self.update(&mut lock(&series.totals), |_, kind| {
            (kind == Kind::Gauge).then_some(0)
        });
    }

    fn update(&mut self, totals: &mut Totals, value: impl Fn(usize, Kind) -> Option<u64>) {
        let pairs = totals.samples.iter_mut().zip(&mut self.shares);
        for (index, (total, share)) in pairs.enumerate() {
            if let Some(value) = value(index, total.metric.kind).filter(|value| value != share) {
                total.value = total.value - std::mem::replace(share, value) + value;
                with_recorder(|recorder| self.series.emit(recorder, total));
            }
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Gives the current `metrics` recorder every counter and gauge of every broker.
///
/// Call this after installing a recorder later than a broker was started. Without it, a pool
/// appears only when it is next used.
pub fn republish_metrics() {
    let mut all: Vec<_> = lock(&SERIES).values().flatten().cloned().collect();
    all.extend(lock(&BUDGETS).values().cloned());
    for series in all.iter().map(Arc::as_ref).chain([&*PROCESS]) {
        with_recorder(|recorder| series.emit_all(recorder, &lock(&series.totals)));
    }
}
