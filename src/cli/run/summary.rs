//! What `tollgate run` ends with.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::Args;
use crate::cli::{Failure, note, unless_closed};
use crate::flow::{Counts, Status};

#[derive(Default)]
pub(super) struct Summary {
    /// Those that have started.
    pub(super) flows: Vec<(String, Status)>,
    pub(super) took: Duration,
    pub(super) was_stopped: bool,
}

pub(super) fn counts(counts: Counts) -> String {
    let (read, delivered, failed) = (counts.read, counts.delivered, counts.failed);
    let text = format!("{read} read, {delivered} delivered, {failed} failed");
    match counts.dropped {
        0 => text,
        dropped => format!("{text}, {dropped} dropped"),
    }
}

impl Summary {
    /// A flow that has run before keeps its counts and failures.
    pub(super) fn add(&mut self, ended: impl Iterator<Item = (String, Status)>, took: Duration) {
        self.took += took;
        for (name, mut status) in ended {
            match self.flows.iter_mut().find(|one| one.0 == name) {
                Some((_, earlier)) => {
                    status.counts = status.counts + earlier.counts;
                    status.failures.splice(..0, earlier.failures.drain(..));
                    *earlier = status;
                }
                None => self.flows.push((name, status)),
            }
        }
    }

    pub(super) fn has_failed(&self, flow: &str) -> bool {
        (self.flows.iter()).any(|(name, status)| name == flow && status.error.is_some())
    }

    fn total(&self) -> Counts {
        (self.flows.iter()).fold(Counts::default(), |total, one| total + one.1.counts)
    }

    fn json(&self) -> String {
        let flow = |(name, status): &(String, Status)| {
            let mut flow = json!(status.counts);
            flow["name"] = json!(name);
            flow["state"] = json!(status.state.as_str());
            flow["error"] = json!(status.error.as_ref().map(ToString::to_string));
            flow["failures"] = json!(status.failures);
            flow
        };
        let mut all = json!(self.total());
        all["seconds"] = json!(self.took.as_millis() as f64 / 1000.0);
        all["stopped"] = json!(self.was_stopped);
        all["flows"] = self.flows.iter().map(flow).collect();
        format!("{all}\n")
    }

    fn text(&self) -> String {
        let line =
            |(name, status): &(String, Status)| format!("{name}: {}\n", counts(status.counts));
        self.flows.iter().map(line).collect()
    }

    pub(super) fn report(&self, args: &Args) -> Result<ExitCode, Failure> {
        let mut status = u8::from(self.total().failed > 0);
        for (name, flow) in &self.flows {
            // A flow's error names the files that its source keeps.
            for failure in (flow.failures.iter()).filter(|one| !one.is_kept || flow.error.is_none())
            {
                note(format_args!("{name}: failed: {failure}"));
            }
            if flow.failures.iter().any(|one| !one.is_kept) {
                note(format_args!(
                    "{name}: each failed record is in `failed`; `tollgate run {name} --replay` \
                     tries them again"
                ));
            }
            if let Some(failure) = flow.error.clone().map(Failure::from) {
                failure.report();
                status = status.max(failure.status());
            }
        }
        let summary = if args.json { self.json() } else { self.text() };
        (io::stdout().write_all(summary.as_bytes())).or_else(unless_closed)?;
        if args.expect_data && self.total().read == 0 && status == 0 {
            return Err(nothing_came());
        }
        Ok(status.into())
    }
}

pub(super) fn nothing_came() -> Failure {
    Failure::failed("nothing came, and --expect-data is set")
}
