//! Whether a run passes.

use super::args::Gates;
use super::report::figures::{amount, count, counted, time};
use super::run::Run;

impl Gates {
    /// One line for each gate that the run misses.
    pub(super) fn missed_by(&self, run: &Run) -> Vec<String> {
        let (ended, impact) = (run.ended(), run.measured.impact.as_ref());
        let mut misses = Vec::new();
        // Errors are what a fault is for.
        let most = self.max_errors.or(impact.is_none().then_some(0));
        if let Some(most) = most.filter(|most| ended.errors > *most) {
            let (failed, most) = (counted(ended.errors, "request"), count(most));
            misses.push(format!("{failed} failed, and --max-errors is {most}"));
        }
        if let Some(most) = self.max_p99 {
            match ended.latency(0.99) {
                None => misses.push(format!("no request succeeded, and --max-p99 is {most:?}")),
                Some(p99) if p99 > most => {
                    misses.push(format!("p99 was {}, and --max-p99 is {most:?}", time(p99)));
                }
                Some(_) => {}
            }
        }
        if let Some(least) = self.min_rate.filter(|least| run.per_second() < *least) {
            let rate = amount(run.per_second());
            misses.push(format!(
                "{rate} requests succeeded a second, and --min-rate is {least}"
            ));
        }
        if impact.is_some_and(|impact| impact.recovery.is_none()) && !run.interrupted {
            misses.push("the run ended before it had recovered from the fault".into());
        }
        if let Some(leaked @ 1..) = run.leaked {
            let leaked = counted(leaked as u64, "connection");
            misses.push(format!("{leaked} stayed open after the shutdown"));
        }
        misses
    }
}
