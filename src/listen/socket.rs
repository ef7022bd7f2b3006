//! A client's socket with its two buffers, which hold no memory while it is idle.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::message::End;
use crate::postgres::relay::{Stream, WINDOW, release, size};

const READ_SIZE: usize = 32 * 1024;

const TERMINATE: &[u8] = b"X\0\0\0\x04";

pub(super) struct Socket {
    stream: Stream,
    pub(super) input: BytesMut,
    pub(super) output: BytesMut,
    /// The largest message that the client may send.
    pub(super) largest: usize,
    /// It has closed its end after a Terminate, and what came before that is still to be run.
    has_left: bool,
    is_flushed: bool,
}

impl Socket {
    pub(super) fn new(stream: Stream, largest: usize) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            largest,
            has_left: false,
            is_flushed: true,
        }
    }

    /// Reads, unless enough is waiting. Says whether anything has come.
    pub(super) fn fill(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        let first = size(&self.input).filter(|size| *size <= self.largest);
        if self.has_left || self.input.len() >= first.unwrap_or(0).max(WINDOW) {
            return Ok(false);
        }
        let mut room = [MaybeUninit::uninit(); READ_SIZE];
        let mut read = ReadBuf::uninit(&mut room);
        match Pin::new(&mut self.stream).poll_read(cx, &mut read) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Ok(())) if !read.filled().is_empty() => {
                self.input.extend_from_slice(read.filled())
            }
            Poll::Ready(_) if self.input.ends_with(TERMINATE) => self.has_left = true,
            Poll::Ready(_) => return Err(End::Silent),
        }
        Ok(true)
    }

    /// Writes what it can. Says whether anything has gone.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        let before = self.output.len();
        while !self.output.is_empty() {
            match Pin::new(&mut self.stream).poll_write(cx, &self.output) {
                Poll::Pending => return Ok(self.output.len() < before),
                Poll::Ready(Ok(written @ 1..)) => self.output.advance(written),
                Poll::Ready(_) => return Err(End::Silent),
            }
            self.is_flushed = false;
        }
        if !self.is_flushed {
            let flushed = Pin::new(&mut self.stream).poll_flush(cx);
            self.is_flushed = flushed.map_err(|_| End::Silent)?.is_ready();
        }
        Ok(before > 0)
    }

    /// Whether the client has yet to take some of what it was sent.
    pub(super) fn is_behind(&self) -> bool {
        !self.output.is_empty() || !self.is_flushed
    }

    pub(super) fn shrink(&mut self) {
        release(&mut self.input);
        release(&mut self.output);
    }

    /// Writes all that waits.
    pub(super) async fn send(&mut self) -> Result<(), End> {
        poll_fn(|cx| match self.flush(cx) {
            Ok(_) if self.is_behind() => Poll::Pending,
            outcome => Poll::Ready(outcome.map(drop)),
        })
        .await
    }

    /// Reads the rest of a message that is too large, since its sender looks at no answer before that.
    pub(super) async fn skip_oversized(&mut self) {
        let rest = size(&self.input)
            .filter(|size| *size > self.largest)
            .map(|size| size.saturating_sub(self.input.len()));
        let mut rest = (&mut self.stream).take(rest.unwrap_or(0) as u64);
        let _ = tokio::io::copy(&mut rest, &mut tokio::io::sink()).await;
    }

    /// Writes all that waits, and reads until the client has closed its end: to close with input unread
    /// would take the last words from it.
    pub(super) async fn close(mut self) {
        if self.send().await.is_ok() && self.stream.shutdown().await.is_ok() {
            let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
        }
    }
}
