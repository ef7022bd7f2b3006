//! Shows flows under way on stderr: a line each on a terminal, and otherwise one now and then.

use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::StartedFlow;
use super::summary::counts;
use crate::cli::note;
use crate::flow::{State, Status};

pub(super) const REDRAW: Duration = Duration::from_millis(100);

/// The least time between two lines of one flow, so that a long run fills no log.
const GAP: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    screen: MultiProgress,
    lines: Vec<Line>,
}

struct Line {
    bar: ProgressBar,
    /// The counts as they were last written, and when.
    written: (String, Instant),
    /// When its outage was last told.
    told: Option<Instant>,
    /// How many had failed by then.
    failed: u64,
}

impl Progress {
    pub(super) fn new(flows: &[StartedFlow]) -> Self {
        let screen = MultiProgress::new();
        let style = ProgressStyle::with_template("{spinner:.cyan} {prefix:.bold} {wide_msg}");
        let style = style.expect("the template is valid");
        let line = |started: &StartedFlow| {
            let bar = screen
                .add(ProgressBar::new_spinner())
                .with_style(style.clone());
            Line {
                bar: (bar.with_prefix(format!("{}:", started.flow.name())))
                    .with_finish(ProgressFinish::AndClear),
                written: (counts(Default::default()), Instant::now()),
                told: None,
                failed: 0,
            }
        };
        let lines = flows.iter().map(line).collect();
        Self { screen, lines }
    }

    pub(super) fn note(&self, text: &str) {
        self.screen.suspend(|| note(text));
    }

    pub(super) fn show(&mut self, flows: &[StartedFlow]) {
        for (line, started) in self.lines.iter_mut().zip(flows) {
            let Some(running) = &started.running else {
                continue;
            };
            if let Some(news) = line.show(&running.status()) {
                (self.screen).suspend(|| note(format_args!("{}: {news}", started.flow.name())));
            }
        }
    }
}

impl Line {
    /// Gives what deserves a lasting line.
    fn show(&mut self, status: &Status) -> Option<String> {
        let text = counts(status.counts);
        self.bar.set_message(format!("{text} ({})", status.state));
        self.bar.tick();
        if let (State::Waiting, Some(error)) = (status.state, &status.error) {
            let is_due = self.told.is_none_or(|at| at.elapsed() >= 6 * GAP);
            return is_due.then(|| {
                self.told = Some(Instant::now());
                format!("waiting, and will try again: {error}")
            });
        }
        if self.told.is_some() && status.state != State::Failed {
            self.told = None;
            return Some("going on".to_owned());
        }
        let has_failures = status.counts.failed > self.failed;
        let is_news = has_failures || (self.bar.is_hidden() && text != self.written.0);
        if !is_news || self.written.1.elapsed() < GAP {
            return None;
        }
        (self.written, self.failed) = ((text.clone(), Instant::now()), status.counts.failed);
        Some(match status.failures.last().filter(|_| has_failures) {
            Some(failure) => format!("{text}; the last was {failure}"),
            None => text,
        })
    }
}
