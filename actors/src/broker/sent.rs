//! A get or put that was sent as a message.

use tokio::sync::OwnedSemaphorePermit;

use super::routes::Route;
use crate::pool::acquire::Site;
use crate::tally::Op;
use crate::{Broker, Reply, Request, Result};

pub(crate) struct Sent {
    pub(super) op: Op,
    pub(super) site: Site,
    pub(super) request: Request,
    pub(super) callback: Callback,
}

/// Is called exactly once: if it is dropped before that, with the reason why the broker stopped.
pub(super) struct Callback {
    pub(super) call: Option<Box<dyn FnOnce(Result<Reply>) + Send>>,
    /// Keeps the broker running until the request is done.
    pub(super) broker: Broker,
    pub(super) _permit: OwnedSemaphorePermit,
}

impl Sent {
    /// Queues for a connection here, so that requests keep the order they were sent in. The
    /// adapter and the callback run in a task of their own.
    pub(super) fn run(self, route: Result<Route>) {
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
                Ok((reply, _route)) => reply.start().await,
                Err(error) => Err(error),
            };
            callback.finish(outcome);
        });
    }
}

impl Callback {
    fn finish(&mut self, outcome: Result<Reply>) {
        if let Some(call) = self.call.take() {
            call(outcome);
        }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        if self.call.is_some() {
            // The request may have been under way.
            let error = self.broker.0.shared.stopped().with_retry_safe(false);
            self.finish(Err(error));
        }
    }
}
