//! Carries items from the thread that reads them to the put, and remembers their lines.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tollgate::{Body, Error, ErrorKind, Item};

use super::scanner::Fault;
use crate::cli::Failure;

/// A batch holds what one read of the input completed, so this bounds the memory.
const BATCHES_AHEAD: usize = 2;

/// The end is a message of its own, so that a reader that dies cannot pass for a complete input.
enum Message {
    Batch(Vec<Item>),
    End(Result<(), Fault>),
}

/// The reader's end.
pub(super) struct Outbox {
    batch: Vec<Item>,
    sender: mpsc::Sender<Message>,
    places: Places,
}

impl Outbox {
    pub(super) fn push(&mut self, item: Item, line: u64) {
        if let Item::Record(_) = item {
            self.places.lines().push(line);
        }
        self.batch.push(item);
    }

    /// Blocks while the put is behind. `false` once the put has ended.
    pub(super) fn flush(&mut self) -> bool {
        let batch = mem::take(&mut self.batch);
        batch.is_empty() || self.sender.blocking_send(Message::Batch(batch)).is_ok()
    }
}

/// Runs `read` on a thread of its own, and returns when it has an item or has ended.
pub(super) async fn start(
    name: String,
    read: impl FnOnce(&mut Outbox) -> Result<(), Fault> + Send + 'static,
) -> Result<(Body, Places), Failure> {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let places = Places {
        name: name.into(),
        lines: Arc::default(),
    };
    let mut outbox = Outbox {
        batch: Vec::new(),
        sender,
        places: places.clone(),
    };
    let reader = thread::Builder::new().spawn(move || {
        let outcome = read(&mut outbox);
        outbox.flush();
        let _ = outbox.sender.blocking_send(Message::End(outcome));
    });
    reader.map_err(|error| Failure::failed(format!("cannot start reading: {error}")))?;

    let batches = stream::unfold(Some((receiver, places.clone())), async |state| {
        let (mut receiver, places) = state?;
        let cause = match receiver.recv().await {
            Some(Message::Batch(batch)) => {
                let items = batch.into_iter().map(Ok).collect();
                return Some((items, Some((receiver, places))));
            }
            Some(Message::End(Ok(()))) => return None,
            Some(Message::End(Err(Fault { line, cause }))) => {
                format!("{}: {cause}", places.of_line(line))
            }
            None => format!("{}: the reader stopped before the end", places.name),
        };
        Some((vec![Err(Error::new(ErrorKind::Request, cause))], None))
    });
    let mut items = Box::pin(batches.flat_map(stream::iter).peekable());
    Pin::as_mut(&mut items).peek().await;
    Ok((Body::from_stream(items), places))
}

/// Where in the input each record began.
#[derive(Clone)]
pub struct Places {
    name: Arc<str>,
    lines: Arc<Mutex<Lines>>,
}

impl Places {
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
        located().unwrap_or_else(|| message.to_owned())
    }

    /// The line of the record whose number begins `text`, and what follows the number.
    fn leading_record<'a>(&self, text: &'a str) -> Option<(u64, &'a str)> {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        Some((self.lines().of_record(number.parse().ok()?)?, rest))
    }

    fn of_line(&self, line: u64) -> String {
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
