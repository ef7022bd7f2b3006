//! Shows a load under way on stderr: a bar on a terminal, and otherwise a line now and then.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::drive::Length;
use super::measure::Meter;
use super::report::figures::{amount, count, counted, percent};
use crate::shell::note;

pub(super) const REDRAW: Duration = Duration::from_millis(100);

const STEPS: u64 = 1000;

/// The gap between lines doubles from the first to the longest, so a long run fills no log.
const FIRST_LINE: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(30);

pub(super) struct Progress {
    bar: ProgressBar,
    length: Length,
    began: Instant,
    /// How long after `began` the next line is due.
    next_line: Duration,
}

impl Progress {
    pub(super) fn new(title: String, length: Length) -> Self {
        let style = ProgressStyle::with_template("{prefix:10.bold} {bar:20.cyan} {wide_msg}");
        let bar = ProgressBar::new(STEPS)
            .with_style(style.expect("the template is valid"))
            .with_prefix(title)
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            length,
            began: Instant::now(),
            next_line: FIRST_LINE,
        }
    }

    pub(super) fn show(&mut self, meter: &Meter) {
        let (requests, errors) = meter.counts();
        let passed = self.began.elapsed();
        let done = match self.length {
            Length::Time(time) => passed.div_duration_f64(time).min(1.0),
            Length::Requests(total) => requests as f64 / total as f64,
        };
        let mut message = counted(requests, "request");
        if errors > 0 {
            message += &format!(", {} failed", count(errors));
        }
        let rate = (requests - errors) as f64 / passed.as_secs_f64();
        message += &match done < 1.0 {
            true => format!(", {}/s", amount(rate)),
            false => ", waiting for the last".into(),
        };
        if !self.bar.is_hidden() {
            self.bar.set_message(message);
            self.bar.set_position((done * STEPS as f64) as u64);
        } else if passed >= self.next_line {
            self.next_line += self.next_line.min(LONGEST_GAP);
            let (title, done) = (self.bar.prefix(), percent(done, 0));
            note(format_args!("{title}: {done}, {message}"));
        }
    }
}
