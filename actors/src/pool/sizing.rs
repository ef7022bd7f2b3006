//! How many connections a pool should ping and open.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::settings::Limits;
use crate::shelf::Counts;

/// The longest pause between connects while callers wait, and otherwise.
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
    recheck: bool,
    now: Instant,
) -> Decision {
    // A connect may take long, so it is no reason to leave an idle connection unpinged.
    let unchecked = (counts.waiting).saturating_sub(counts.checking - counts.slow);
    // One ping that hangs suggests that they all will. Finding that out one at a time would use
    // up the waiters' deadlines, so ping them all and count on none.
    let (ping, trusted) = match counts.slow > 0 && unchecked > 0 {
        true => (counts.stale, 0),
        false => (counts.stale.min(unchecked), counts.stale),
    };
    let unserved = unchecked.saturating_sub(trusted + counts.opening);
    let below_min = (limits.min).saturating_sub(counts.opening + counts.established());
    let room = limits.max.saturating_sub(counts.occupied());
    let recheck = usize::from(recheck && backoff.rounds() > 0);
    let wanted = unserved.max(below_min).max(recheck).min(room);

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
