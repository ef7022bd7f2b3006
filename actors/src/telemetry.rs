//! Publishing through the `metrics` facade.
//!
//! A recorder belongs to the whole process, and so do the totals here: the pools of all brokers
//! add their changes to the series of their label. No handle is kept, so a recorder that is
//! installed late misses nothing but histogram samples.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Key, Label as MetricLabel, Level, Metadata, Recorder};
use tokio::time::Instant;

use crate::settings::Limits;
use crate::shelf::Counts;
use crate::sync::lock;
use crate::tally::{Label, Op, Tally};

/// The `pool` label of all direct URLs, and that of the pools beyond the limit on labels. No
/// resource can have these names.
pub(crate) const DIRECT: &str = "(direct)";
const OTHER: &str = "(other)";

const METADATA: Metadata<'_> = Metadata::new("tollgate", Level::INFO, None);

static SERIES: Mutex<BTreeMap<String, Vec<Arc<Series>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Gauge,
    Counter,
}

struct Metric {
    name: &'static str,
    kind: Kind,
    help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $help:literal;)+) => {
        $(const $constant: &Metric = &Metric { name: $name, kind: Kind::$kind, help: $help };)+
        const METRICS: &[&Metric] = &[$($constant),+];
    };
}

metrics! {
    CONNECTIONS: Gauge "tollgate_connections" "Connections, by state.";
    MIN: Gauge "tollgate_connections_min" "The fewest connections that the pool keeps.";
    MAX: Gauge "tollgate_connections_max" "The most connections that the pool may have.";
    WAITING: Gauge "tollgate_waiting" "Callers who are waiting for a connection.";
    LEASES: Counter "tollgate_leases_total" "Leases handed out, with those of gets and puts.";
    OPENED: Counter "tollgate_connections_opened_total" "Connections opened.";
    CONNECT_ERRORS: Counter "tollgate_connect_errors_total" "Connects that failed.";
    CLOSED: Counter "tollgate_connections_closed_total" "Connections closed, by reason.";
    REFUSED: Counter "tollgate_refused_total" "Callers who got no connection, by reason.";
    PINGS: Counter "tollgate_pings_total" "Pings, by result.";
    REQUESTS: Counter "tollgate_requests_total" "Gets and puts, by result.";
    RESTARTS: Counter "tollgate_actor_restarts_total" "Actors that crashed, by kind.";
}

/// The histograms, in the order of [`HISTOGRAMS`].
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    Wait,
    Hold,
    Connect,
    Request,
}

const HISTOGRAMS: [(&str, &str); 4] = [
    ("tollgate_wait_seconds", "Waits for a connection. Sampled."),
    (
        "tollgate_hold_seconds",
        "How long leases were held. Sampled.",
    ),
    ("tollgate_connect_seconds", "Connects that succeeded."),
    (
        "tollgate_request_seconds",
        "Gets and puts, without the wait. Sampled.",
    ),
];

/// One counter or gauge of a pool or a series.
#[derive(Clone, Copy)]
struct Figure {
    metric: &'static Metric,
    labels: [Option<(&'static str, &'static str)>; 2],
    value: u64,
}

/// All of a pool's figures, always in the same order.
fn figures(counts: &Counts, limits: &Limits, tally: &Tally) -> Vec<Figure> {
    let mut all = Vec::with_capacity(40);
    let mut add = |metric, labels, value| {
        all.push(Figure {
            metric,
            labels,
            value,
        });
    };
    for (metric, value) in [
        (MIN, limits.min as u64),
        (MAX, limits.max as u64),
        (WAITING, counts.waiting as u64),
        (LEASES, counts.leases),
        (OPENED, tally.opened.load(Relaxed)),
        (CONNECT_ERRORS, tally.connect_errors.load(Relaxed)),
    ] {
        add(metric, [None, None], value);
    }
    let mut by = |metric, name, also, values: &mut dyn Iterator<Item = (&'static str, u64)>| {
        values.for_each(|(label, value)| add(metric, [also, Some((name, label))], value));
    };
    let states = [
        ("opening", counts.opening as u64),
        ("idle", counts.idle as u64),
        ("leased", counts.leased as u64),
        ("checking", counts.checking as u64),
        ("closing", counts.closing as u64),
    ];
    by(CONNECTIONS, "state", None, &mut states.into_iter());
    by(CLOSED, "reason", None, &mut tally.closed.iter());
    by(REFUSED, "reason", None, &mut tally.refused.iter());
    by(PINGS, "result", None, &mut tally.pings.iter());
    by(RESTARTS, "actor", None, &mut tally.restarts.iter());
    for (op, results) in Op::VALUES.iter().zip(&tally.requests) {
        by(REQUESTS, "result", Some(("op", *op)), &mut results.iter());
    }
    all
}

/// The metrics of one `type` and `pool` label.
pub(crate) struct Series {
    type_name: &'static str,
    label: Arc<str>,
    histograms: [Key; 4],
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    figures: Vec<Figure>,
    /// When the recorder was last given every figure, not only the changed ones.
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
        let key = |(name, _)| Key::from_parts(name, base_labels(type_name, &label));
        let series = Arc::new(Self {
            type_name,
            histograms: HISTOGRAMS.map(key),
            label,
            totals: Mutex::default(),
        });
        types.push(series.clone());
        series
    }

    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    pub(crate) fn record(&self, timing: Timing, time: Duration) {
        let key = &self.histograms[timing as usize];
        metrics::with_recorder(|recorder| {
            let histogram = recorder.register_histogram(key, &METADATA);
            histogram.record(time.as_secs_f64());
        });
    }

    fn emit(&self, recorder: &dyn Recorder, figure: &Figure) {
        let mut labels = base_labels(self.type_name, &self.label);
        labels.extend(figure.labels.iter().flatten().map(MetricLabel::from));
        let key = Key::from_parts(figure.metric.name, labels);
        match figure.metric.kind {
            Kind::Gauge => (recorder.register_gauge(&key, &METADATA)).set(figure.value as f64),
            Kind::Counter => (recorder.register_counter(&key, &METADATA)).absolute(figure.value),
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
        for figure in &totals.figures {
            self.emit(recorder, figure);
        }
    }
}

fn base_labels(type_name: &'static str, label: &Arc<str>) -> Vec<MetricLabel> {
    vec![
        MetricLabel::new("type", type_name),
        MetricLabel::new("pool", label.clone()),
    ]
}

/// One pool's share of its series.
pub(crate) struct Publisher {
    series: Arc<Series>,
    /// What the pool has added to each of the series' figures.
    shares: Vec<u64>,
}

impl Publisher {
    pub(crate) fn new(series: Arc<Series>) -> Self {
        let shares = Vec::new();
        Self { series, shares }
    }

    pub(crate) fn publish(
        &mut self,
        counts: &Counts,
        limits: &Limits,
        tally: &Tally,
        now: Instant,
    ) {
        let figures = figures(counts, limits, tally);
        self.shares.resize(figures.len(), 0);
        let series = self.series.clone();
        let mut totals = lock(&series.totals);
        if totals.figures.is_empty() {
            let zeros = figures.iter().map(|figure| Figure {
                value: 0,
                ..*figure
            });
            totals.figures.extend(zeros);
        }
        self.update(&mut totals, |index, _| Some(figures[index].value));
        let recent = |at: Instant| now < at + Duration::from_secs(1) && now >= at;
        if !totals.repeated.is_some_and(recent) {
            totals.repeated = Some(now);
            metrics::with_recorder(|recorder| series.emit_all(recorder, &totals));
        }
    }

    /// Takes the pool out of the gauges. What it added to the counters stays.
    pub(crate) fn withdraw(&mut self) {
        let series = self.series.clone();
        self.update(&mut lock(&series.totals), |_, kind| {
            (kind == Kind::Gauge).then_some(0)
        });
    }

    fn update(&mut self, totals: &mut Totals, value: impl Fn(usize, Kind) -> Option<u64>) {
        let pairs = totals.figures.iter_mut().zip(&mut self.shares);
        for (index, (total, share)) in pairs.enumerate() {
            if let Some(value) = value(index, total.metric.kind).filter(|value| value != share) {
                total.value = total.value - std::mem::replace(share, value) + value;
                metrics::with_recorder(|recorder| self.series.emit(recorder, total));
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
    let all: Vec<_> = lock(&SERIES).values().flatten().cloned().collect();
    for series in all {
        metrics::with_recorder(|recorder| series.emit_all(recorder, &lock(&series.totals)));
    }
}
