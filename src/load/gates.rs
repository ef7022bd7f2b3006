//! Whether a run passes.

use std::fmt;

use super::args::GateArgs;
use super::baseline::Baseline;
use super::report::figures::{amount, count, counted, percent, time};
use super::report::json::Shape;
use super::run::Run;
use crate::shell::Failure;

/// The share of an open loop's requests that may find no caller, as when a hiccup meets the end.
const MOST_NOT_STARTED: f64 = 0.01;

#[derive(Clone, Copy)]
pub(super) enum ErrorLimit {
    Count(u64),
    Percent(f64),
}

impl ErrorLimit {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let limit = match text.strip_suffix('%') {
            Some(number) => (number.trim().parse().ok())
                .filter(|n| (0.0..=100.0).contains(n))
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        limit.ok_or("it must be a whole number, or a share such as 0.5%")
    }

    fn allows(self, errors: u64, requests: u64) -> bool {
        match self {
            Self::Count(most) => errors <= most,
            Self::Percent(most) => errors as f64 * 100.0 <= most * requests as f64,
        }
    }
}

impl fmt::Display for ErrorLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(most) => f.write_str(&count(*most)),
            Self::Percent(most) => write!(f, "{most}%"),
        }
    }
}

pub(super) struct Gates<'a> {
    given: &'a GateArgs,
    baseline: Option<Baseline>,
}

impl<'a> Gates<'a> {
    pub(super) fn new(given: &'a GateArgs, shape: &Shape) -> Result<Self, Failure> {
        let baseline = given.baseline.as_ref().map(|path| {
            Baseline::read(path, shape)
                .map_err(|cause| Failure::usage(format!("--baseline {}: {cause}", path.display())))
        });
        Ok(Self {
            given,
            baseline: baseline.transpose()?,
        })
    }

    /// Whether the user has set any, and so takes the exit status for a verdict.
    pub(super) fn are_given(&self) -> bool {
        let GateArgs {
            max_errors,
            max_p99,
            min_rate,
            baseline,
        } = self.given;
        max_errors.is_some() || max_p99.is_some() || min_rate.is_some() || baseline.is_some()
    }

    /// One line for each gate that the run misses.
    pub(super) fn missed_by(&self, run: &Run) -> Vec<String> {
        // Errors and a backlog are what a fault is for.
        let usual = run
            .measured
            .impact
            .is_none()
            .then_some(ErrorLimit::Count(0));
        self.missed_with(run, self.given.max_errors.or(usual))
    }

    /// Whether a sweep may recommend its size. The faster sizes are the likelier to meet a rare error,
    /// so only a limit that the user has set counts.
    pub(super) fn admit(&self, run: &Run) -> bool {
        self.missed_with(run, self.given.max_errors).is_empty()
    }

    fn missed_with(&self, run: &Run, most: Option<ErrorLimit>) -> Vec<String> {
        let (ended, impact) = (run.ended(), run.measured.impact.as_ref());
        let mut misses = Vec::new();
        if let Some(most) = most.filter(|most| !most.allows(ended.errors, ended.requests())) {
            let failed = counted(ended.errors, "request");
            misses.push(match most {
                ErrorLimit::Count(_) => format!("{failed} failed, and --max-errors is {most}"),
                ErrorLimit::Percent(_) => format!(
                    "{failed} failed of {}, and --max-errors is {most}",
                    count(ended.requests())
                ),
            });
        }
        let not_started = run.measured.not_started as f64;
        let share = not_started / (not_started + ended.requests() as f64);
        if impact.is_none() && !run.interrupted && share > MOST_NOT_STARTED {
            misses.push(format!(
                "{} of the requests never started",
                percent(share, 0)
            ));
        }
        let backlog = run
            .measured
            .rounds
            .iter()
            .map(|round| round.backlog)
            .min()
            .flatten();
        if let Some(backlog) = backlog.filter(|_| impact.is_none() && share <= MOST_NOT_STARTED) {
            misses.push(format!("the run fell {} behind its rate", time(backlog)));
        }
        if let Some(most) = self.given.max_p99 {
            match ended.latency(0.99) {
                None => misses.push(format!("no request succeeded, and --max-p99 is {most:?}")),
                Some(p99) if p99 > most => {
                    misses.push(format!("p99 was {}, and --max-p99 is {most:?}", time(p99)));
                }
                Some(_) => {}
            }
        }
        if let Some(least) = self
            .given
            .min_rate
            .filter(|least| run.per_second() < *least)
        {
            let rate = amount(run.per_second());
            misses.push(format!(
                "{rate} requests succeeded a second, and --min-rate is {least}"
            ));
        }
        misses.extend(
            self.baseline
                .iter()
                .flat_map(|baseline| baseline.missed_by(run)),
        );
        if impact.is_some_and(|impact| impact.recovery.is_none()) && !run.interrupted {
            misses.push("the run ended before it had recovered from the fault".into());
        }
        if let Some(leaked @ 1..) = run.leaked {
            let leaked = counted(leaked as u64, "connection");
            misses.push(format!("{leaked} stayed open after the shutdown"));
        }
        if misses.is_empty() && ended.successes() == 0 && !run.interrupted {
            misses.push("no request succeeded".into());
        }
        misses
    }
}
