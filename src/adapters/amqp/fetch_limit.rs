//! The bound on the memory that one round trip of a get takes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::link::Link;
use crate::adapters::text::bad_request;
use crate::{Error, ErrorKind, Result};

/// The most messages that are asked for at once.
const WINDOW: usize = 5000;

/// The bytes that they may bring, judged by the largest message so far.
const WINDOW_BYTES: usize = 8 << 20;

/// What a pool has learnt of its messages.
#[derive(Default)]
pub(super) struct Sizes {
    /// Small messages have been followed by more large ones than may be held at once.
    are_uneven: AtomicBool,
}

/// What bounds the memory of one round trip.
pub(super) struct FetchLimit<'a> {
    pub(super) link: &'a Link,
    pub(super) sizes: &'a Sizes,
    pub(super) limit_mib: usize,
}

impl FetchLimit<'_> {
    /// The most messages to ask for, after one of this size. Before any, that is 0.
    pub(super) fn window(&self, largest: usize) -> usize {
        let bytes = WINDOW_BYTES.min(self.limit_mib.saturating_mul(1 << 20) / 2);
        match largest == 0 || self.sizes.are_uneven.load(Relaxed) {
            true => 1,
            false => (bytes / largest).clamp(1, WINDOW),
        }
    }

    /// Awaits up to `count` messages. If it is dropped, the limit holds until the rollback.
    pub(super) async fn bound<T>(
        &self,
        count: usize,
        messages: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = self.limit_mib;
        self.link.limit_reads(Some(limit.saturating_mul(1 << 20)));
        let outcome = messages.await;
        self.link.limit_reads(None);
        if !self.link.is_over_limit() {
            return outcome;
        }
        if count == 1 {
            let message =
                format!("the next message takes more than {limit} MiB; raise `buffer_mib`");
            return Err(bad_request(message));
        }
        self.sizes.are_uneven.store(true, Relaxed);
        let message = format!(
            "more than {limit} MiB of messages came at once, so they go back, and will be taken \
             one at a time"
        );
        Err(Error::new(ErrorKind::Connection, message))
    }
}
