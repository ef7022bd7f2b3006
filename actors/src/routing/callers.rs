//! Who asks the broker actor for a route, and to where.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::BrokerState;
use crate::contract::data::request::Op;
use crate::contract::wait::CallSite;
use crate::pool::handle::Route;
use crate::pool::spec::PoolSpec;
use crate::{Reply, Request, Result};

/// A target, as far as its caller could resolve it.
pub(crate) enum Destination {
    Published(Route),
    Url(Box<str>, Box<PoolSpec>),
    /// One that the resolver may know.
    Name(Box<str>),
}

/// Who wants a route.
pub(crate) enum Caller {
    Awaiting(ReplyTo<Route>),
    Sent(Box<Sent>),
}

/// Somebody who awaits the actor's answer.
pub(crate) struct ReplyTo<T> {
    pub(crate) reply: oneshot::Sender<Result<T>>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl<T> ReplyTo<T> {
    pub(crate) fn answer(self, answer: Result<T>) {
        let _ = self.reply.send(answer);
    }
}

impl Caller {
    pub(crate) fn answer(self, route: Result<Route>) {
        match self {
            Self::Awaiting(reply_to) => reply_to.answer(route),
            Self::Sent(sent) => sent.run(route),
        }
    }
}

/// A get or put that was sent as a message.
pub(crate) struct Sent {
    pub(crate) op: Op,
    pub(crate) site: CallSite,
    pub(crate) request: Request,
    pub(crate) callback: SentCallback,
}

/// Is called exactly once: if it is dropped before that, with the reason why the broker stopped.
pub(crate) struct SentCallback {
    pub(crate) call: Option<Box<dyn FnOnce(Result<Reply>) + Send>>,
    /// Keeps the broker running until the request is done.
    pub(crate) _broker: Arc<dyn Send + Sync>,
    pub(crate) shared: Arc<BrokerState>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl Sent {
    /// Queues for a connection here, so that requests keep the order they were sent in. The
    /// adapter and the callback run in a task of their own.
    pub(crate) fn run(self, route: Result<Route>) {
        let mut callback = self.callback;
        let started = route.map(|route| {
            let reply = route
                .pool()
                .clone()
                .exchange(self.op, self.site, self.request);
            (reply, route)
        });
        tokio::spawn(async move {
            let outcome = match started {
                Ok((reply, _route)) => reply.await,
                Err(error) => Err(error),
            };
            callback.finish(outcome);
        });
    }
}

impl SentCallback {
    fn finish(&mut self, outcome: Result<Reply>) {
        if let Some(call) = self.call.take() {
            call(outcome);
        }
    }
}

impl Drop for SentCallback {
    fn drop(&mut self) {
        if self.call.is_some() {
            // The request may have been under way.
            let error = self.shared.stopped().with_retry_safe(false);
            self.finish(Err(error));
        }
    }
}
