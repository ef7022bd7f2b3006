//! The task of a flow, and the handle on it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;

use super::status::StatusBoard;
use super::waits::Waits;
use super::worker::Worker;
use super::{Flow, State, Status, Step, about};
use crate::{Broker, Error, ErrorKind, Result};

/// A flow that has been started. Dropping the last clone [stops](Self::stop) it.
#[derive(Clone, Debug)]
#[must_use = "dropping it stops the flow"]
pub struct Running {
    stop: Arc<watch::Sender<bool>>,
    status: watch::Receiver<Status>,
}

impl Running {
    pub(super) fn start(flow: Flow, broker: Broker, mut step: impl Step) -> Self {
        let (stop, stopped) = watch::channel(false);
        let (board, status) = StatusBoard::new(&flow.name);
        tokio::spawn(async move {
            let worked = guarded(async {
                step.start(&broker).await?;
                let waits = Waits::new(&board, stopped, flow.outage_timeout);
                Worker::run(&flow, &broker, &mut step, &board, waits).await
            });
            let worked = worked.await;
            let ended = guarded(async { step.shutdown().map(Ok).await }).await;
            match worked.and(ended) {
                Ok(()) => board.state(State::Finished, None),
                Err(error) => board.state(State::Failed, Some(about(&flow.name, error))),
            }
        });
        let stop = Arc::new(stop);
        Self { stop, status }
    }

    /// Has the flow finish its batch and end. One that waits out an outage gives the batch back.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    /// How it is doing.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Waits until it has ended and its step is shut down. Cancel safe.
    ///
    /// # Errors
    ///
    /// What stopped it. The source keeps what was not delivered, and [`status`](Self::status) has
    /// the counts.
    pub async fn wait(&self) -> Result<Status> {
        let mut status = self.status.clone();
        let Ok(status) = status.wait_for(|status| status.state.is_over()).await else {
            let cause = "the runtime of the flow has ended";
            return Err(Error::new(ErrorKind::Stopped, cause));
        };
        status.error.clone().map_or_else(|| Ok(status.clone()), Err)
    }
}

/// Turns a panic into an error.
pub(super) async fn guarded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|panic: Box<dyn Any + Send>| {
        let text = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied());
        let message = format!("a panic: {}", text.unwrap_or("without a message"));
        Err(Error::new(ErrorKind::Internal, message))
    })
}
