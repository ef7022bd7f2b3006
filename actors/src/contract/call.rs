//! A get or put that may share a connection, between its caller and the task that sends it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use tracing::Span;

use super::adapter::WholeReply;
use super::data::request::Op;
use super::wait::CallSite;
use crate::sync::lock;
use crate::{Request, Result};

pub(crate) struct SharedCall {
    pub(crate) op: Op,
    pub(crate) site: CallSite,
    state: Mutex<CallState>,
}

pub(crate) struct CallState {
    /// `None` once the caller has taken it back, or has gone.
    pub(crate) request: Option<Request>,
    /// Whether a pipeline has queued it for the server.
    pub(crate) is_sent: bool,
    /// For how long it was queued before that.
    pub(crate) waited: Duration,
    pub(crate) end: Option<CallEnd>,
    pub(crate) waker: Option<Waker>,
    /// The span of its wait, which ends when it is sent.
    pub(crate) wait: Option<Box<Span>>,
}

pub(crate) enum CallEnd {
    Answered(Result<WholeReply>),
    /// It has had no effect, and is to queue again.
    HandedBack {
        /// It needs a connection to itself. Otherwise its pipeline has closed before sending it.
        is_alone: bool,
        /// Until this is dropped, a pool that closes still takes it.
        _pass: Arc<dyn Send + Sync>,
    },
}

impl SharedCall {
    pub(crate) fn new(op: Op, site: CallSite, request: Request) -> Self {
        let state = CallState {
            request: Some(request),
            is_sent: false,
            waited: Duration::ZERO,
            end: None,
            waker: None,
            wait: None,
        };
        Self {
            op,
            site,
            state: Mutex::new(state),
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> MutexGuard<'_, CallState> {
        lock(&self.state)
    }

    /// Wakes the caller.
    pub(crate) fn end(&self, end: CallEnd) {
        let waker = {
            let mut state = self.state();
            state.end = Some(end);
            state.waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
    }
}
