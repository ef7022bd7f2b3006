//! Parses a stream of bytes on a blocking thread, a little ahead of whoever takes the rows.

use std::fs::File;
use std::pin::pin;
use std::{io, mem, thread};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{self, AbortHandle};

use super::packed::{Packing, damaged};
use super::parser::Parser;
use super::{Fault, Format, Row};
use crate::{Error, ErrorKind, Result, open_files};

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
        format: Format,
        body: impl Stream<Item = Result<Vec<u8>>> + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let reader = tokio::spawn(async move {
            let outcome = read(format, body, &sender).await;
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

async fn read(
    format: Format,
    body: impl Stream<Item = Result<Vec<u8>>>,
    sender: &mpsc::Sender<Message>,
) -> Result<()> {
    let (mut body, mut head) = (pin!(body.fuse()), Vec::new());
    while Packing::is_undecided(&head)
        && let Some(chunk) = body.try_next().await?
    {
        head.extend(chunk);
    }
    let is_plain_workbook = !format.is_writable() && !head.is_empty();
    let packing = Packing::of(&head).or(is_plain_workbook.then_some(Packing::NoWorkbook));
    let body = stream::iter([Ok(head)]).chain(body);
    let Some(packing) = packing else {
        return read_text(Parser::new(&format), body, sender).await;
    };
    let fault = match packing.refusal() {
        Some(fault) => Some(fault),
        None => unpack(packing, spool(body).await?, format, sender.clone()).await?,
    };
    if let Some(fault) = fault {
        let _ = sender.send(Ok(Some(vec![Err(fault)]))).await;
    }
    Ok(())
}

/// A file without a name that holds all of `body`. An archive has its index at its end.
async fn spool(body: impl Stream<Item = Result<Vec<u8>>>) -> Result<File> {
    let file = task::spawn_blocking(tempfile::tempfile).await;
    let mut file = tokio::fs::File::from_std(file.map_err(|_| stopped())?.map_err(no_room)?);
    let mut body = pin!(body);
    while let Some(chunk) = body.try_next().await? {
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    Ok(file.into_std().await)
}

/// Sends the rows, and gives the fault that ended them. The thread is not Tokio's, which would
/// wait for it when the program ends.
async fn unpack(
    packing: Packing,
    file: File,
    format: Format,
    sender: mpsc::Sender<Message>,
) -> Result<Option<Fault>> {
    let (done, outcome) = oneshot::channel();
    let work = move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let read = packing.read(file, &format, &mut |item| {
            bytes += size(&item);
            batch.push(item);
            if batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                return true;
            }
            bytes = 0;
            sender
                .blocking_send(Ok(Some(mem::take(&mut batch))))
                .is_ok()
        });
        if !batch.is_empty() {
            let _ = sender.blocking_send(Ok(Some(batch)));
        }
        let _ = done.send(read.err());
    };
    thread::Builder::new().spawn(work).map_err(no_room)?;
    let crashed = |_| Some(damaged("its reader failed"));
    Ok(outcome.await.unwrap_or_else(crashed))
}

fn no_room(error: io::Error) -> Error {
    let folder = tempfile::env::temp_dir();
    let message = format!("cannot unpack a file in {}: {error}", folder.display());
    Error::new(open_files::kind_of(&error), message).with_source(error)
}

/// No thread is held while this waits for the stream or for the caller.
async fn read_text(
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
            bytes += size(&item);
            batch.push(item);
        }
        self.used = chunk.len() - input.len();
        (batch, bytes)
    }
}

fn size(item: &Result<Row, Fault>) -> usize {
    match item {
        Ok(row) => row.record.size(),
        Err(fault) => fault.text.as_ref().map_or(0, String::len),
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Internal, "the reader stopped before the end")
}
