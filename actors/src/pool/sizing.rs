//! How many connections a pool should ping and open.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::settings::Limits;
use crate::shelf::Counts;

/// The longest pause between connects while callers wait, and while only `min` is unmet.
const URGENT_RETRY: Duration = Duration::from_millis(500);
const LEISURELY_RETRY: Duration = Duration::from_secs(15);

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Decision {
    /// Stale connections to ping.
    pub(crate) ping: usize,
    pub(crate) open: usize,
    /// When a connect that the backoff holds back may begin.
    pub(crate) retry_at: Option<Instant>,
}

pub(crate) fn decide(
    counts: &Counts,
    limits: &Limits,
    backoff: &Backoff,
    now: Instant,
) -> Decision {
    let coming = counts.opening + counts.checking - counts.slow;
    let unserved = counts.waiting.saturating_sub(coming);
    // One ping that hangs suggests that they all will. Finding that out one at a time would use
    // up the waiters' deadlines, so ping them all and count on none.
    let (ping, unserved) = match counts.slow > 0 && unserved > 0 {
        true => (counts.stale, unserved),
        false => (
            counts.stale.min(unserved),
            unserved.saturating_sub(counts.stale),
        ),
    };
    let below_min = (limits.min).saturating_sub(counts.opening + counts.established());
    let room = limits.max.saturating_sub(counts.occupied());
    let wanted = unserved.max(below_min).min(room);

    let cap = match unserved {
        0 => LEISURELY_RETRY,
        _ => URGENT_RETRY,
    };
    let (open, retry_at) = match backoff.retry_at(cap) {
        None => (wanted, None),
        // After a failure, one connect at a time finds out whether the server is back.
        Some(_) if wanted == 0 || counts.opening > 0 => (0, None),
        Some(due) if due <= now => (1, None),
        Some(due) => (0, Some(due)),
    };
    Decision {
        ping,
        open,
        retry_at,
    }
}
