//! Remembers the line of each record, to name it in an error.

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

/// The records' lines as runs of equal steps, so that a regular file of any length needs two.
#[derive(Default)]
struct Lines {
    runs: Vec<Run>,
    last: u64,
}

struct Run {
    step: u64,
    records: u64,
}

impl Lines {
    fn push(&mut self, line: u64) {
        let step = line - mem::replace(&mut self.last, line);
        match self.runs.last_mut() {
            Some(run) if run.step == step => run.records += 1,
            _ => self.runs.push(Run { step, records: 1 }),
        }
    }

    /// `number` counts from 1.
    fn of_record(&self, mut number: u64) -> Option<u64> {
        let mut line = 0;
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
