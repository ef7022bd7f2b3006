//! Waiting: for an outage to end, for the next poll, and for the word to stop.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::status::StatusBoard;
use super::{State, about};
use crate::{Broker, Cause, Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A resource that is down has a backoff of its own, so asking it often costs its server nothing.
const LONGEST_PAUSE_WHILE_DOWN: Duration = Duration::from_secs(1);

/// Why a flow leaves its loop.
pub(super) enum Halt {
    Asked,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether trying again later may succeed with nothing changed.
pub(super) fn may_pass(error: &Error) -> bool {
    use ErrorKind::{Connection, OutcomeUnknown, Overloaded, Timeout};

    matches!(
        error.kind(),
        Connection | Timeout | Overloaded | OutcomeUnknown
    ) && error.cause() != Some(Cause::EveryRecord)
}

pub(super) struct Waits<'a> {
    board: &'a StatusBoard,
    stopped: watch::Receiver<bool>,
    limit: Option<Duration>,
    /// Since when nothing has succeeded, and the pause before the next try.
    trouble: Option<(Instant, Duration)>,
}

impl<'a> Waits<'a> {
    pub(super) fn new(
        board: &'a StatusBoard,
        stopped: watch::Receiver<bool>,
        limit: Option<Duration>,
    ) -> Self {
        Self {
            board,
            stopped,
            limit,
            trouble: None,
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        *self.stopped.borrow() || self.stopped.has_changed().is_err()
    }

    /// Gives `work` up if the flow is asked to stop first.
    pub(super) async fn unless_stopped<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        let stopped = async { drop(self.stopped.wait_for(|stop| *stop).await) };
        match select(pin!(stopped), pin!(work)).await {
            Either::Left(_) => Err(Halt::Asked),
            Either::Right((outcome, _)) => Ok(outcome),
        }
    }

    /// Whether nothing has succeeded since the last failure.
    pub(super) fn is_in_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    /// Notes a success.
    pub(super) fn clear(&mut self) {
        if self.trouble.take().is_some() {
            self.board.state(State::Running, None);
        }
    }

    /// Pauses after a failure, twice as long each time until there is a success.
    pub(super) async fn back_off(&mut self, error: Error) -> Result<(), Halt> {
        self.pause(error, LONGEST_PAUSE).await
    }

    /// Waits until `resource` answers a ping. Gives whether it did so at once.
    pub(super) async fn until_up(&mut self, broker: &Broker, resource: &str) -> Result<bool, Halt> {
        let mut at_once = true;
        loop {
            match self.unless_stopped(broker.ready(resource)).await? {
                Ok(()) => return Ok(at_once),
                Err(error) if may_pass(&error) => {
                    self.pause(error, LONGEST_PAUSE_WHILE_DOWN).await?;
                }
                Err(error) => return Err(error.into()),
            }
            at_once = false;
        }
    }

    async fn pause(&mut self, error: Error, longest: Duration) -> Result<(), Halt> {
        let (since, mut pause) = self.trouble.unwrap_or((Instant::now(), FIRST_PAUSE));
        self.trouble = Some((since, (pause * 2).min(longest)));
        pause = pause.min(longest).mul_f64(1.0 - fastrand::f64() / 4.0);
        pause = pause.max(error.retry_after().unwrap_or_default());
        if let Some(limit) = self.limit {
            let left = limit.saturating_sub(since.elapsed());
            if left.is_zero() {
                let limit = humantime::format_duration(limit);
                let subject = format!("the outage has lasted the `outage_timeout` of {limit}");
                return Err(about(subject, error).into());
            }
            pause = pause.min(left);
        }
        self.board.state(State::Waiting, Some(error));
        self.unless_stopped(sleep(pause)).await
    }
}
