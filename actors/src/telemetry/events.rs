//! What happens to a broker's pools, as a stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self};
use tokio::sync::watch;

use super::samples::ProcessCounter;
use crate::{Holder, Result, telemetry};

/// How many events a reader may be behind before it misses some.
const BACKLOG: usize = 1024;

fn rfc_3339<S: serde::Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(
        *time.max(&SystemTime::UNIX_EPOCH),
    ))
}

/// Something that happened to a pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The pool's name, as in [`PoolStats`](crate::PoolStats). Empty for [`EventKind::Missed`].
    pub pool: String,
    /// When it happened.
    #[serde(serialize_with = "rfc_3339")]
    pub time: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// What an [`Event`] is about.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A connection was opened.
    #[non_exhaustive]
    Opened {
        /// Its number.
        connection: u64,
    },
    /// A connection is being closed.
    #[non_exhaustive]
    Closed {
        /// Its number.
        connection: u64,
        /// The `reason` label of `tollgate_connections_closed_total`.
        reason: &'static str,
    },
    /// The server counts as down.
    #[non_exhaustive]
    BreakerOpened {
        /// The latest connect error.
        cause: String,
    },
    /// A connect has worked again.
    #[non_exhaustive]
    BreakerClosed {},
    /// An actor has crashed and is restarted.
    #[non_exhaustive]
    Restarted {
        /// `supervisor`, `pool` or `connection`.
        actor: &'static str,
        /// How it ended.
        cause: String,
    },
    /// A lease has been held for `leak_after`.
    #[non_exhaustive]
    Leak {
        /// Its connection's number.
        connection: u64,
        /// Who holds it.
        holder: Holder,
    },
    /// This reader fell behind, and older events were dropped.
    #[non_exhaustive]
    Missed {
        /// How many.
        count: u64,
    },
}

/// The sending end. It never waits.
#[derive(Clone)]
pub(crate) struct Emitter(broadcast::Sender<Arc<Event>>);

impl Default for Emitter {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

fn event(pool: &str, kind: EventKind) -> Event {
    let (pool, time) = (pool.to_owned(), SystemTime::now());
    Event { pool, time, kind }
}

impl Emitter {
    pub(crate) fn emit(&self, pool: &str, kind: EventKind) {
        if self.0.receiver_count() > 0 {
            let _ = self.0.send(Arc::new(event(pool, kind)));
        }
    }

    /// The events from now until `ended` turns true.
    pub(crate) fn subscribe(&self, ended: watch::Receiver<bool>) -> Events {
        let receivers = (self.0.subscribe(), ended);
        let events = stream::unfold(receivers, async |(mut events, mut ended)| {
            let received = tokio::select! {
                biased;
                received = events.recv() => received,
                // Whatever was sent meanwhile is still in the channel.
                () = async { drop(ended.wait_for(|ended| *ended).await) } => match events.is_empty() {
                    true => return None,
                    false => events.recv().await,
                },
            };
            let event = match received {
                Ok(event) => Arc::unwrap_or_clone(event),
                Err(RecvError::Lagged(count)) => {
                    telemetry::count(ProcessCounter::EventMissed, count);
                    event("", EventKind::Missed { count })
                }
                Err(RecvError::Closed) => return None,
            };
            Some((event, (events, ended)))
        });
        Events(events.fuse().boxed())
    }
}

/// A stream of [`Event`]s, from [`Broker::events`](crate::Broker::events). It ends when the broker
/// has, and does not keep it running.
pub struct Events(BoxStream<'static, Event>);

impl Events {
    /// The next event, or `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no event.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.next().await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(cx)
    }
}

partial_debug!(Events);
