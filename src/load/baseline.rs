//! `--baseline`: an earlier report that a run must not fall behind.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::files::read_text;
use super::report::figures::{amount, percent, time};
use super::report::json::Shape;
use super::run::Run;
use super::timeline::Noise;

const LARGEST_MIB: u64 = 64;

/// What two runs may differ by however steady each was: of the throughput, and of a latency.
const LEAST_MARGINS: (f64, f64) = (0.05, 0.1);

#[derive(Deserialize)]
struct Report {
    runs: Vec<Baseline>,
    sweep: Option<Sweep>,
    load: Option<Shape>,
}

#[derive(Deserialize)]
struct Sweep {
    recommended: Option<usize>,
}

/// The run that the gates judged.
#[derive(Deserialize)]
pub(super) struct Baseline {
    mode: String,
    max: usize,
    interrupted: bool,
    per_second: f64,
    latency_ms: Latency,
    #[serde(default)]
    noise: Noise,
}

#[derive(Deserialize)]
struct Latency {
    p50: f64,
    p99: f64,
}

impl Baseline {
    pub(super) fn read(path: &Path, wanted: &Shape) -> Result<Self, String> {
        let report: Report = serde_json::from_str(&read_text(path, LARGEST_MIB)?)
            .map_err(|error| format!("it is not a report of `tollgate load --json`: {error}"))?;
        if let Some(shape) = report.load.filter(|shape| shape != wanted) {
            return Err(format!(
                "it was made with {shape}, and this run has {wanted}"
            ));
        }
        let mut runs = report.runs.into_iter();
        let judged = match report.sweep {
            Some(sweep) => runs.find(|run| Some(run.max) == sweep.recommended),
            None => runs.min_by_key(|run| run.mode != "shared"),
        };
        let whole = judged.filter(|run| !run.interrupted && run.per_second > 0.0);
        whole.ok_or_else(|| "it has no whole run in which a request succeeded".into())
    }

    /// One line for each figure that is worse by more than the noise of both runs.
    pub(super) fn missed_by(&self, run: &Run) -> Vec<String> {
        let (noise, mut misses) = (run.measured.noise, Vec::new());
        // A run that has become erratic must not excuse itself by that.
        let margin = |then: f64, now: f64, least: f64| {
            (2.0 * then.hypot(now.min(then.max(least)))).max(least)
        };
        let mut judge = |name: &str, ratio: f64, margin: f64, now: String, then: String| {
            if ratio > 1.0 + margin {
                let margin = percent(margin, 0);
                misses.push(format!(
                    "{name} was {now}, and the baseline's {then}; noise explains {margin}"
                ));
            }
        };
        let rates = [run.per_second(), self.per_second];
        let [now, then] = rates.map(|rate| format!("{} a second", amount(rate)));
        let allowed = margin(self.noise.per_second, noise.per_second, LEAST_MARGINS.0);
        judge("throughput", rates[1] / rates[0], allowed, now, then);
        for (name, quantile, millis, noises) in [
            ("p50", 0.5, self.latency_ms.p50, (self.noise.p50, noise.p50)),
            (
                "p99",
                0.99,
                self.latency_ms.p99,
                (self.noise.p99, noise.p99),
            ),
        ] {
            if let (Some(now), Ok(then)) = (
                run.ended().latency(quantile),
                Duration::try_from_secs_f64(millis / 1e3),
            ) {
                let allowed = margin(noises.0, noises.1, LEAST_MARGINS.1);
                judge(
                    name,
                    now.div_duration_f64(then),
                    allowed,
                    time(now),
                    time(then),
                );
            }
        }
        misses
    }
}
