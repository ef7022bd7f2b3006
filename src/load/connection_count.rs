//! How many connections several pools have together.
//!
//! Each pool knows only its own peak, and under a budget those come at different times.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::{EventKind, Events};

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) open: usize,
    pub(super) peak: usize,
}

pub(super) struct ConnectionCount {
    count: watch::Receiver<Option<Count>>,
    end: Arc<Notify>,
}

impl ConnectionCount {
    /// The events must begin before the first connect.
    pub(super) fn take(mut events: Events) -> Self {
        let (sender, count) = watch::channel(Some(Count::default()));
        let end = Arc::new(Notify::new());
        let ended = end.clone();
        // Unconstrained, so that it catches up each time it has its turn among the callers.
        tokio::spawn(tokio::task::unconstrained(async move {
            while let Some(event) = tokio::select! {
                biased;
                event = events.next() => event,
                () = ended.notified() => None,
            } {
                sender
                    .send_modify(|count| *count = count.and_then(|count| count.after(&event.kind)));
            }
        }));
        Self { count, end }
    }

    /// `None` once an event has been missed.
    pub(super) fn count(&self) -> Option<Count> {
        *self.count.borrow()
    }

    /// Counts the events so far, and no more: the burst of a shutdown could leave it behind.
    pub(super) async fn end(&self) {
        self.end.notify_one();
        let mut count = self.count.clone();
        while count.changed().await.is_ok() {}
    }
}

impl Count {
    fn after(self, event: &EventKind) -> Option<Self> {
        let open = match event {
            EventKind::Opened { .. } => self.open + 1,
            EventKind::Closed { .. } => self.open.checked_sub(1)?,
            EventKind::Missed { .. } => return None,
            _ => self.open,
        };
        let peak = self.peak.max(open);
        Some(Self { open, peak })
    }
}
