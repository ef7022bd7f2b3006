//! Parses a stream of bytes on a blocking thread, a little ahead of whoever takes the rows.

use std::pin::pin;

use futures_util::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::{self, AbortHandle};

use super::parser::Parser;
use super::{Fault, Row};
use crate::{Error, ErrorKind, Result};

/// With the size of a batch, this bounds the memory.
const BATCHES_AHEAD: usize = 4;
const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;

type Batch = Vec<Result<Row, Fault>>;

/// The end is a message of its own, so that a reader that dies cannot pass for a complete input.
type Message = Result<Option<Batch>>;

/// The rows of a stream. Dropping it stops the reading and drops the stream.
pub struct Rows {
    receiver: mpsc::Receiver<Message>,
    reader: AbortHandle,
    /// How it ended, once the caller has heard.
    end: Option<Result<()>>,
}

impl Rows {
    pub(super) fn start(
        parser: Parser,
        body: impl Stream<Item = Result<Vec<u8>>> + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let reader = tokio::spawn(async move {
            let outcome = read(parser, body, &sender).await;
            let _ = sender.send(outcome.map(|()| None)).await;
        });
        Self {
            receiver,
            reader: reader.abort_handle(),
            end: None,
        }
    }

    /// The next rows, at least one, or `None` at the end. An error is the stream's own, and the
    /// row that it cut short is not given.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no row.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if let Some(end) = &self.end {
            return end.clone().map(|()| None);
        }
        let message = self.receiver.recv().await.unwrap_or_else(|| Err(stopped()));
        self.end = match &message {
            Ok(Some(_)) => None,
            Ok(None) => Some(Ok(())),
            Err(error) => Some(Err(error.clone())),
        };
        message
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// No thread is held while this waits for the stream or for the caller.
async fn read(
    parser: Parser,
    body: impl Stream<Item = Result<Vec<u8>>>,
    sender: &mpsc::Sender<Message>,
) -> Result<()> {
    let mut body = pin!(body);
    let mut work = Box::new(Work {
        parser,
        chunk: Some(Vec::new()),
        used: 0,
        hungry: true,
    });
    while !work.parser.is_done() {
        if work.hungry {
            (work.chunk, work.used) = (body.try_next().await?, 0);
        }
        let (batch, bytes);
        let parsing = task::spawn_blocking(move || (work.batch(), work));
        ((batch, bytes), work) = parsing.await.map_err(|_| stopped())?;
        if !batch.is_empty() && sender.send(Ok(Some(batch))).await.is_err() {
            break;
        }
        if bytes > BATCHES_AHEAD * BATCH_BYTES {
            // One large row has used up the room of them all, until it is taken.
            let _ = sender.reserve_many(BATCHES_AHEAD).await;
        }
    }
    Ok(())
}

/// What goes to the blocking thread and back.
struct Work {
    parser: Parser,
    /// `None` after the stream's end.
    chunk: Option<Vec<u8>>,
    /// How much of `chunk` the parser has taken.
    used: usize,
    /// No row is left in `chunk`.
    hungry: bool,
}

impl Work {
    /// The next rows, and the memory that they take.
    fn batch(&mut self) -> (Batch, usize) {
        let chunk = self.chunk.as_deref().unwrap_or_default();
        let (mut input, last) = (&chunk[self.used..], self.chunk.is_none());
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.hungry = false;
        while batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let Some(item) = self.parser.next(&mut input, last) else {
                self.hungry = true;
                break;
            };
            bytes += match &item {
                Ok(row) => row.record.size(),
                Err(fault) => fault.text.as_ref().map_or(0, String::len),
            };
            batch.push(item);
        }
        self.used = chunk.len() - input.len();
        (batch, bytes)
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Internal, "the reader stopped before the end")
}
