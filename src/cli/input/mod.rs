//! The body of a put, read from a file or stdin while the put runs.

mod lines;
mod reading;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::thread;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

pub use self::lines::RecordLines;
pub use self::reading::Reading;
use super::{Failure, pipe};
use crate::flow::format::{Format, INCOMPLETE, Rows};
use crate::{Body, Error, ErrorKind, Record};

const ONE_READ: usize = 64 * 1024;

/// An open file or stdin.
pub struct Input {
    path: Option<PathBuf>,
    reader: Box<dyn Read + Send>,
}

impl Input {
    /// `-` is stdin.
    pub async fn open(path: PathBuf) -> Result<Self, Failure> {
        if path == Path::new("-") {
            let reader = Box::new(io::stdin());
            return Ok(Self { path: None, reader });
        }
        let file = open_file(&path).await;
        let file = file
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        Ok(Self {
            path: Some(path),
            reader: Box::new(file),
        })
    }

    /// Records, or without a format the bytes as they are. It waits for the first item: until then
    /// the put would only hold its transaction open and use up its `request_timeout`.
    pub async fn into_body(self, format: Option<Format>) -> Result<(Body, RecordLines), Failure> {
        let lines = RecordLines::new(self.name());
        let chunks = self.into_chunks();
        let chunks = chunks.map_err(|e| Failure::failed(format!("cannot start reading: {e}")))?;
        let body = match format {
            Some(format) => Body::from_stream(records(format.read(chunks), lines.clone())),
            None => Body::from_stream(chunks),
        };
        let mut items = body.peekable();
        Pin::new(&mut items).peek().await;
        Ok((Body::from_stream(items), lines))
    }

    /// An empty input gives one empty chunk: it is a value of no bytes, not a body of no records.
    ///
    /// The thread is not Tokio's, which would wait at the end for a read of stdin to return.
    fn into_chunks(mut self) -> io::Result<impl Stream<Item = Result<Vec<u8>, Error>> + use<>> {
        let (sender, mut receiver) = mpsc::channel(1);
        thread::Builder::new().spawn(move || {
            let (mut is_first, mut tail) = (true, Vec::<u8>::new());
            let marker = [INCOMPLETE, "\n"].concat().into_bytes();
            loop {
                let mut chunk = vec![0; ONE_READ];
                let (chunk, is_last) = match self.reader.read(&mut chunk) {
                    Ok(0) if tail == marker || pipe::was_left_unfinished(self.path.as_deref()) => {
                        let cause = format!("the command that wrote to {} failed", self.name());
                        (Err(Error::new(ErrorKind::Request, cause)), true)
                    }
                    Ok(0) if !is_first => return,
                    Ok(count) => {
                        chunk.truncate(count);
                        tail.extend(&chunk[count.saturating_sub(marker.len())..]);
                        tail.drain(..tail.len().saturating_sub(marker.len()));
                        (Ok(chunk), count == 0)
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Err(error) => {
                        let cause = format!("cannot read {}: {error}", self.name());
                        (Err(Error::new(ErrorKind::Request, cause)), true)
                    }
                };
                if sender.blocking_send(chunk).is_err() || is_last {
                    return;
                }
                is_first = false;
            }
        })?;
        Ok(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
    }

    fn name(&self) -> String {
        (self.path.as_ref()).map_or("stdin".into(), |path| path.display().to_string())
    }
}

async fn open_file(path: &Path) -> io::Result<File> {
    let file = tokio::fs::File::open(path).await?;
    match file.metadata().await?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(file.into_std().await),
    }
}

/// Any bad row is an error, which ends the put.
fn records(rows: Rows, lines: RecordLines) -> impl Stream<Item = Result<Record, Error>> {
    let batches = stream::try_unfold((rows, lines), async |(mut rows, lines)| {
        let Some(batch) = rows.next().await? else {
            return Ok::<_, Error>(None);
        };
        lines.extend(batch.iter().flatten().map(|row| row.line));
        let named = lines.clone();
        let records = batch.into_iter().map(move |row| {
            row.map(|row| row.record)
                .map_err(|fault| Error::new(ErrorKind::Request, fault.in_input(&named.name)))
        });
        Ok(Some((stream::iter(records), (rows, lines))))
    });
    batches.try_flatten()
}
