//! Whether a run passes.

use super::args::Gates;
use super::figures::{amount, count, counted, time};
use super::measure::Run;

impl Gates {
    /// One line for each gate that the run misses.
    pub(super) fn missed_by(&self, run: &Run) -> Vec<String> {
        let tally = run.tally();
        let mut misses = Vec::new();
        if tally.errors() > self.max_errors {
            let (failed, most) = (counted(tally.errors(), "request"), count(self.max_errors));
            misses.push(format!("{failed} failed, and --max-errors is {most}"));
        }
        if let Some(most) = self.max_p99 {
            let p99 = tally.latency(0.99);
            if tally.successes() == 0 {
                misses.push(format!("no request succeeded, and --max-p99 is {most:?}"));
            } else if p99 > most {
                misses.push(format!("p99 was {}, and --max-p99 is {most:?}", time(p99)));
            }
        }
        if let Some(least) = self.min_rate.filter(|least| run.per_second() < *least) {
            let rate = amount(run.per_second());
            misses.push(format!(
                "{rate} requests succeeded a second, and --min-rate is {least}"
            ));
        }
        misses
    }
}
