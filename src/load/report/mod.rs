//! The report, as [`text`], [`json`] and [`html`]. What they say in the same words is here and in
//! [`tables`].

pub(super) mod figures;
pub(super) mod html;
pub(super) mod json;
mod notes;
mod recommendation;
mod tables;
pub(super) mod text;

use self::figures::{amount, count, counted, time};
use super::Args;
use super::advice::{Advice, Bottleneck};
use super::drive::Load;
use super::fault::Kind;
use super::run::{Mode, Run};
use super::script::Mix;
use super::target::Target;
use super::work::Work;

const DEBUG_BUILD: &str = "This is a debug build. Measure with a release build.";

pub(super) struct Report<'a> {
    pub(super) heading: String,
    pub(super) load: Load,
    /// Never empty.
    pub(super) runs: &'a [Run],
    pub(super) shape: &'a json::Shape,
    pub(super) mix: Option<&'a Mix>,
    pub(super) advice: Option<Advice>,
    pub(super) bottleneck: Option<Bottleneck>,
    /// The run that the gates look at.
    pub(super) judged: &'a Run,
    pub(super) misses: Vec<String>,
}

pub(super) fn heading(args: &Args, load: Load, work: &Work, target: &Target, run: &Run) -> String {
    let pools = &run.pools;
    let mut parts = vec![counted(load.callers as u64, "caller")];
    parts.extend((!args.stage.is_empty()).then(|| counted(args.stage.len() as u64, "stage")));
    parts.extend(args.rate.map(|rate| format!("{rate} a second")));
    if pools.each.len() > 1 {
        let skewed = args.skew.map(|skew| format!("skewed by {skew}"));
        parts.push(skewed.unwrap_or("spread evenly".into()));
    }
    if run.mode.size().is_none() {
        let most = counted(pools.max() as u64, "connection");
        parts.push(match &pools.each[..] {
            [(_, pool)] if pool.reserved > 0 => {
                format!("at most {most} ({} reserved)", pool.reserved)
            }
            [_] => format!("at most {most}"),
            _ => format!("at most {most} a pool"),
        });
    }
    parts.extend(match &pools.budgets[..] {
        [] => None,
        [budget] => Some(format!("a budget of {}", count(budget.max as u64))),
        several => Some(counted(several.len() as u64, "budget")),
    });
    parts.extend(args.hold.map(|time| format!("each held for {time:?}")));
    let target = target.describe(pools.each[0].0);
    format!("{} on {target}: {}", work.noun(), parts.join(", "))
}

impl Report<'_> {
    fn is_sweep(&self) -> bool {
        self.judged.mode.size().is_some()
    }

    /// The runs that are shown in full: of a sweep, only the recommended one.
    fn detailed(&self) -> &[Run] {
        match self.is_sweep() {
            true => std::slice::from_ref(self.judged),
            false => self.runs,
        }
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let notes = self.runs.iter().flat_map(|run| {
            let in_full = !self.is_sweep() || run.mode == self.judged.mode;
            let lines = notes::about(run, self.load, in_full).into_iter();
            lines.map(|line| format!("{} run: {line}", run.mode.title()))
        });
        notes.collect()
    }

    /// What the relay was to do.
    fn fault(&self) -> Option<String> {
        let plan = self.load.fault?;
        let deed = match plan.kind {
            Kind::Cut => "every connection cut".into(),
            Kind::Stall => "every connection stalled".into(),
            Kind::Slow => format!("{:?} added to each round trip", plan.delay),
        };
        Some(format!(
            "Fault: {deed} from {} to {}",
            time(plan.from),
            time(plan.until)
        ))
    }

    /// What the runs say when taken together, in lines for a terminal.
    fn conclusion(&self) -> Option<String> {
        match self.runs {
            _ if self.is_sweep() => Some(recommendation::of(self)),
            runs => {
                let pairs = runs.windows(2);
                let lines =
                    Vec::from_iter(pairs.filter_map(|two| self.comparison(&two[0], &two[1])));
                (!lines.is_empty()).then(|| lines.join("\n"))
            }
        }
    }

    fn comparison(&self, with: &Run, without: &Run) -> Option<String> {
        let medians = (with.ended().latency(0.5)?, without.ended().latency(0.5)?);
        let gain = match self.load.rate {
            // At a set rate, equal throughputs would say nothing.
            Some(_) => format!(
                "a median latency of {} instead of {}",
                time(medians.0),
                time(medians.1)
            ),
            None => format!(
                "{}× the throughput",
                amount(with.per_second() / without.per_second())
            ),
        };
        Some(match with.mode {
            Mode::Shared => format!("Sharing gave {gain}."),
            _ => format!(
                "Pooling gave {gain},\nand opened {} instead of {}.",
                counted(with.pools.opened(), "connection"),
                count(without.pools.opened()),
            ),
        })
    }
}
