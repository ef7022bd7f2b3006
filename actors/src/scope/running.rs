//! A request whose connection belongs to a scope while its reply belongs to the caller.
//!
//! The reply drives the request, as outside a scope. When the scope needs the connection back
//! first, it takes the request over and reads the rest into the reply's memory.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::connection::ScopeConnection;
use crate::adapter::{BoxFuture, ReplyWriter};
use crate::contract::data::request::Op;
use crate::contract::data::writer::MOST_BUFFERED;
use crate::contract::wait::CallSite;
use crate::sync::lock;
use crate::{Error, ErrorKind, Reply, Request, Result};

/// The connection, unless it had to be given up, and how its request ended.
pub(super) type Ended = (Option<Box<ScopeConnection>>, Result<()>);

/// The scope's end. Dropping it ends the request, and fails the rest of the reply.
pub(super) struct RunningRequest {
    shared: Arc<Mutex<Progress>>,
    writer: Arc<ReplyWriter>,
}

struct Progress {
    /// `None` once it has ended, and while the scope drives it.
    work: Option<BoxFuture<'static, Ended>>,
    ended: Option<Ended>,
    reader: Option<Waker>,
}

impl Progress {
    fn poll_for_reader(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(Poll::Ready(ended)) = self.work.as_mut().map(|work| work.as_mut().poll(cx)) {
            (self.work, self.ended) = (None, Some(ended));
        }
        match &self.ended {
            Some((_, outcome)) => Poll::Ready(outcome.clone()),
            None => {
                self.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl RunningRequest {
    pub(super) fn new(
        mut connection: Box<ScopeConnection>,
        op: Op,
        site: CallSite,
        mut request: Request,
    ) -> (Self, Reply) {
        let writer = ReplyWriter::new(op, &mut request);
        let adapters_end = writer.clone();
        let work = async move {
            let outcome = connection.exchange(op, site, request, &adapters_end).await;
            (Some(connection), outcome)
        };
        let shared = Arc::new(Mutex::new(Progress {
            work: Some(Box::pin(work)),
            ended: None,
            reader: None,
        }));
        let readers_end = shared.clone();
        let reading = poll_fn(move |cx| lock(&readers_end).poll_for_reader(cx));
        let reply = Reply::new(Box::pin(reading), writer.clone());
        (Self { shared, writer }, reply)
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.shared).ended.is_some()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.writer.written().drained
    }

    /// Runs the request to its end, whether its reply is being read or not.
    pub(super) async fn finish(self) -> Ended {
        let work = lock(&self.shared).work.take();
        if let Some(mut work) = work {
            self.writer.buffer_all();
            let ended = poll_fn(|cx| match work.as_mut().poll(cx) {
                Poll::Pending if self.writer.written().paused => Poll::Ready((None, Err(unread()))),
                other => other,
            });
            let ended = ended.await;
            lock(&self.shared).ended = Some(ended);
        }
        match &mut lock(&self.shared).ended {
            Some((connection, outcome)) => (connection.take(), outcome.clone()),
            None => (None, Err(abandoned())),
        }
    }
}

impl Drop for RunningRequest {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared);
        let (connection, _) = shared.ended.get_or_insert_with(|| (None, Err(abandoned())));
        let (connection, work, reader) =
            (connection.take(), shared.work.take(), shared.reader.take());
        drop(shared);
        drop((connection, work));
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

fn unread() -> Error {
    let message = format!(
        "the scope needs its connection, and more than {} MiB of an earlier reply are unread; read \
         that reply to its end first, or get it from a second resource",
        MOST_BUFFERED >> 20
    );
    Error::new(ErrorKind::Request, message)
}

fn abandoned() -> Error {
    let message = "the scope gave this reply up before it was read to its end";
    Error::new(ErrorKind::Request, message).with_retry_safe(false)
}
