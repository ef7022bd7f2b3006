//! How many connections several pools have together.
//!
//! Each pool knows only its own peak, and under a budget those come at different times.

use futures_util::StreamExt;
use tokio::sync::watch;
use tollgate::{EventKind, Events};

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) open: usize,
    pub(super) peak: usize,
}

#[derive(Clone)]
pub(super) struct Census(watch::Receiver<Option<Count>>);

impl Census {
    /// The events must begin before the first connect.
    pub(super) fn take(events: Events) -> Self {
        let (sender, receiver) = watch::channel(Some(Count::default()));
        // Unconstrained, so that it catches up each time it has its turn among the callers.
        tokio::spawn(tokio::task::unconstrained(events.for_each(move |event| {
            sender.send_modify(|count| *count = count.and_then(|count| count.after(&event.kind)));
            std::future::ready(())
        })));
        Self(receiver)
    }

    /// `None` once an event has been missed.
    pub(super) fn count(&self) -> Option<Count> {
        *self.0.borrow()
    }

    /// Resolves when the broker has ended and its last event is counted.
    pub(super) async fn complete(mut self) {
        while self.0.changed().await.is_ok() {}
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
