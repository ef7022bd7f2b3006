//! Remembers the line of each record, to name it in an error.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::reading::with_flags;

/// Where in the input each record began.
#[derive(Clone)]
pub struct Places {
    name: Arc<str>,
    lines: Arc<Mutex<Lines>>,
}

impl Places {
    pub(super) fn new(name: String) -> Self {
        Self {
            name: name.into(),
            lines: Arc::default(),
        }
    }

    /// The lines of the next records.
    pub(super) fn extend(&self, lines: impl Iterator<Item = u64>) {
        let mut known = self.lines();
        lines.for_each(|line| known.push(line));
    }

    /// Adapters count records. This turns the `record 7` or `one of records 7 to 9` that follows
    /// the target's name in their message into the file and its lines.
    pub fn locate(&self, message: &str) -> String {
        let located = || {
            let (target, cause) = message.split_once(": ")?;
            if let Some(rest) = cause.strip_prefix("record ") {
                let (line, rest) = self.leading_record(rest)?;
                return Some(format!("{target}: {}{rest}", self.of_line(line)));
            }
            let (first, rest) = self.leading_record(cause.strip_prefix("one of records ")?)?;
            let (last, rest) = self.leading_record(rest.strip_prefix(" to ")?)?;
            let name = &self.name;
            Some(format!(
                "{target}: {name}, one of lines {first} to {last}{rest}"
            ))
        };
        with_flags(located().unwrap_or_else(|| message.to_owned()))
    }

    /// The line of the record whose number begins `text`, and what follows the number.
    fn leading_record<'a>(&self, text: &'a str) -> Option<(u64, &'a str)> {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        Some((self.lines().of_record(number.parse().ok()?)?, rest))
    }

    pub(super) fn of_line(&self, line: u64) -> String {
        format!("{}, line {line}", self.name)
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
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
