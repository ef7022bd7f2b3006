//! hyper's connection, driven by the task of whoever uses it. So a request crosses no thread, and
//! an idle connection has no task.

use std::error::Error as StdError;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Method, Request, Response, Version};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::coop::unconstrained;

use super::headers::MOST;
use super::upload::{Progress, Upload};
use crate::adapter::Condition;
use crate::adapters::dial::{self, Transport, Watcher};
use crate::adapters::text::bad_request;
use crate::adapters::tls;
use crate::{Error, ErrorKind, Result};

pub(super) struct Link {
    sender: SendRequest<Upload>,
    driver: Driver,
    state: State,
    /// Of the request that is under way.
    upload: Option<Arc<Progress>>,
    /// Of the last reply. hyper writes the next request in it.
    version: Version,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    /// From the start of a request until the end of both its body and its reply.
    Busy,
    /// It must carry no further request.
    Spent,
}

/// It has one of the two at a time.
struct Driver {
    running: Option<http1::Connection<TokioIo<Box<dyn Transport>>, Upload>>,
    ended: Option<Box<dyn Transport>>,
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>) {
        // Whoever waits for a reply is told of a failure by hyper.
        if (self.running.as_mut()).is_some_and(|http| http.poll_without_shutdown(cx).is_ready()) {
            self.end();
        }
    }

    /// Dropping the rest of hyper's state fails whatever still waits for it.
    fn end(&mut self) {
        if let Some(http) = self.running.take() {
            self.ended = Some(http.into_parts().io.into_inner());
        }
    }

    async fn beside<F: Future>(
        &mut self,
        upload: Option<&Progress>,
        watcher: Watcher<'_>,
        work: F,
    ) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|cx| {
            self.poll(cx);
            if let (Some(upload), Some(watcher)) = (upload, watcher)
                && upload.moved.swap(false, Relaxed)
            {
                watcher.progress();
            }
            work.as_mut().poll(cx)
        })
        .await
    }
}

impl Link {
    pub(super) async fn new(transport: Box<dyn Transport>) -> Result<Self> {
        let mut builder = http1::Builder::new();
        // RFC 9112, section 5.2, has a client unfold them.
        builder.allow_obsolete_multiline_headers_in_responses(true);
        let opened = builder.handshake(TokioIo::new(transport)).await;
        let (sender, http) =
            opened.map_err(|error| Error::from_source(ErrorKind::Connection, error))?;
        Ok(Self {
            sender,
            driver: Driver {
                running: Some(http),
                ended: None,
            },
            state: State::Idle,
            upload: None,
            version: Version::HTTP_11,
        })
    }

    /// It makes a system call only if the runtime has seen something arrive.
    pub(super) fn condition(&mut self) -> Condition {
        match self.state {
            State::Busy => return Condition::Dirty,
            State::Spent => return Condition::Broken,
            State::Idle => {}
        }
        unconstrained(self.driver.beside(None, None, async {})).now_or_never();
        match self.sender.is_ready() {
            true => Condition::Clean,
            false => Condition::Broken,
        }
    }

    pub(super) fn ensure_idle(&mut self) -> Result<()> {
        let cause = match self.condition() {
            Condition::Clean => return Ok(()),
            Condition::Dirty => "an earlier request on the connection is unfinished",
            _ => "the connection was closed before the request was sent",
        };
        Err(Error::new(ErrorKind::Connection, cause))
    }

    pub(super) fn retire(&mut self) {
        self.state = State::Spent;
    }

    /// Sends a request and waits for the head of its reply.
    pub(super) async fn send(
        &mut self,
        request: Request<Upload>,
        watcher: Watcher<'_>,
    ) -> Result<Response<Incoming>> {
        if self.state != State::Idle {
            self.ensure_idle()?;
        }
        // hyper would leave the body out, and the server would act on an empty one.
        if self.version == Version::HTTP_10 && request.body().whole().is_none() {
            return Err(bad_request(
                "the server speaks HTTP/1.0, which has no chunks; give a body of more than \
                 256 KiB in one piece",
            ));
        }
        let method = request.method().clone();
        (self.state, self.upload) = (State::Busy, request.body().progress.clone());
        let sending = self.sender.try_send_request(request);
        let upload = self.upload.as_deref();
        let mut failure = match self.driver.beside(upload, watcher, sending).await {
            Ok(response) => {
                self.version = response.version();
                return Ok(response);
            }
            Err(failure) => failure,
        };
        self.retire();
        if let Some(Err(error)) = self.upload_outcome() {
            return Err(error.with_retry_safe(method.is_idempotent()));
        }
        Err(match failure.take_message() {
            Some(_) => lost(None, "before the request was sent", failure.into_error()),
            None => lost(Some(&method), "before its reply came", failure.into_error()),
        })
    }

    /// The next piece of a reply's body.
    pub(super) async fn next(
        &mut self,
        body: &mut Incoming,
        watcher: Watcher<'_>,
    ) -> Result<Option<Bytes>, hyper::Error> {
        let data = poll_fn(|cx| {
            loop {
                let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()? else {
                    return Poll::Ready(Ok(None));
                };
                if let Ok(data) = frame.into_data() {
                    return Poll::Ready(Ok(Some(data)));
                }
            }
        });
        let upload = self.upload.as_deref();
        let data = self.driver.beside(upload, watcher, data).await;
        if let Some(watcher) = watcher {
            watcher.progress();
        }
        data.inspect_err(|_| self.retire())
    }

    /// Follows the end of a reply. A server may answer before it has read the request's body, so
    /// this waits until that is out.
    pub(super) async fn finish(&mut self, watcher: Watcher<'_>) -> Result<()> {
        let (upload, ready) = (self.upload.as_deref(), self.sender.ready());
        let is_reusable = self.driver.beside(upload, watcher, ready).await.is_ok();
        let outcome = self.upload_outcome();
        self.upload = None;
        self.state = if is_reusable {
            State::Idle
        } else {
            State::Spent
        };
        match outcome {
            Some(outcome) => outcome.map_err(|error| error.with_retry_safe(false)),
            None => Err(Error::new(
                ErrorKind::OutcomeUnknown,
                "the server answered and closed the connection before it had all of the body",
            )),
        }
    }

    /// `None` while some of the request's body is left.
    pub(super) fn upload_outcome(&self) -> Option<Result<()>> {
        (self.upload.as_ref()).map_or(Some(Ok(())), |upload| upload.outcome.get().cloned())
    }

    pub(super) async fn close(mut self) {
        self.driver.end();
        if let Some(transport) = self.driver.ended {
            dial::close(transport).await;
        }
    }
}

/// The error of a connection that failed `when`. `sent` is the method, if the request has left.
pub(super) fn lost(sent: Option<&Method>, when: &str, error: hyper::Error) -> Error {
    let first: &(dyn StdError + 'static) = &error;
    let causes = || std::iter::successors(Some(first), |&cause| cause.source());
    let io = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
    let cause = match io {
        Some(io) if io.kind() != io::ErrorKind::UnexpectedEof => io.to_string(),
        _ if error.is_parse_too_large() => {
            format!("the reply has more than {MOST} headers, or they are too long")
        }
        _ if error.is_parse() => format!("the reply is not HTTP/1.1 ({error})"),
        _ => "the server closed it".to_owned(),
    };
    let message = format!("the connection failed {when}: {cause}");
    let ours = match (io.and_then(tls::refusal), sent) {
        (Some(kind), _) => Error::new(kind, format!("the TLS handshake failed: {cause}")),
        (None, Some(method)) if !method.is_safe() => {
            let message = format!("{message}; the outcome of the {method} is unknown");
            Error::new(ErrorKind::OutcomeUnknown, message).with_retry_safe(method.is_idempotent())
        }
        // Another connection would get the same reply.
        (None, _) if error.is_parse_too_large() => bad_request(cause),
        (None, _) => Error::new(ErrorKind::Connection, message),
    };
    ours.with_source(error)
}
