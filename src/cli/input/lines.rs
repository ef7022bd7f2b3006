//! Remembers the line of each record, to name it in an error.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::shell::Failure;

/// Where in the input each record began.
#[derive(Clone)]
pub struct RecordLines {
    pub(super) name: Arc<str>,
    lines: Arc<Mutex<Lines>>,
}

impl RecordLines {
    pub(super) fn new(name: String) -> Self {
        Self {
            name: name.into(),
            lines: Arc::default(),
        }
    }

    /// The lines of the next records.
    pub(super) fn extend(&self, lines: impl Iterator<Item = u64>) {
        let mut known = self.lines.lock();
        lines.for_each(|line| known.push(line));
    }

    /// Adapters count records. This reports a failed put with the file and its lines in their place.
    pub fn locate(&self, failure: &Failure) -> Failure {
        let located = |error: &Error| {
            let line = |number| self.lines.lock().of_record(number);
            let (first, last) = error.records()?.into_inner();
            let mut place = match (line(first)?, line(last)?) {
                (line, _) if first == last => self.of_line(line),
                (first, last) => format!("{}, one of lines {first} to {last}", self.name),
            };
            place.extend(error.column_label().map(|column| format!(", {column}")));
            let (resource, reason) = (error.resource()?, error.reason());
            Some(format!("{resource}: {place}: {reason}"))
        };
        let message = (failure.error().and_then(located)).unwrap_or_else(|| failure.to_string());
        Failure::failed(message).caused_by(failure.error().cloned())
    }

    fn of_line(&self, line: u64) -> String {
        format!("{}, line {line}", self.name)
    }
}

/// Far more records than a put has under way. One from before these is named by its number.
const MOST_RUNS: usize = 1 << 20;

/// The records' lines as runs of equal steps, so that a regular file of any length needs two.
#[derive(Default)]
struct Lines {
    runs: VecDeque<Run>,
    last: u64,
    /// How many records came before the first run, and the line of the last of them.
    forgotten: (u64, u64),
}

struct Run {
    step: u64,
    records: u64,
}

impl Lines {
    fn push(&mut self, line: u64) {
        let step = line - mem::replace(&mut self.last, line);
        match self.runs.back_mut() {
            Some(run) if run.step == step => run.records += 1,
            _ => self.runs.push_back(Run { step, records: 1 }),
        }
        if self.runs.len() == MOST_RUNS
            && let Some(Run { step, records }) = self.runs.pop_front()
        {
            self.forgotten.0 += records;
            self.forgotten.1 += records * step;
        }
    }

    /// `number` counts from 1.
    fn of_record(&self, number: u64) -> Option<u64> {
        let (before, mut line) = self.forgotten;
        let mut number = number.checked_sub(before)?;
        for run in &self.runs {
            if number <= run.records {
                return Some(line + number * run.step);
            }
            line += run.records * run.step;
            number -= run.records;
        }
        None
    }
}
