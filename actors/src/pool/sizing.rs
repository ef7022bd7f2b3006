//! How many connections a pool should ping and open.

use tokio::time::Instant;

use super::breaker::{Breaker, Connects};
use super::growth;
use crate::shelf::Counts;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decision {
    /// Stale connections to ping.
    pub(super) ping: usize,
    pub(super) ping_reserve: usize,
    pub(super) open: usize,
    pub(super) open_reserve: usize,
    /// Waiters are left without a connect although there is room for one.
    pub(super) held_back: bool,
    /// When a connect that is held back may begin.
    pub(super) retry_at: Option<Instant>,
}

/// Unless it `keeps_minimum`, the pool opens connections for its waiters only, and one if it
/// `probes` its health.
pub(super) fn decide(
    counts: &Counts,
    keeps_minimum: bool,
    probes: bool,
    breaker: &Breaker,
    now: Instant,
) -> Decision {
    if counts.suspended {
        return Decision {
            held_back: true,
            ..Decision::default()
        };
    }
    let Counts {
        limits,
        common,
        reserve,
        ..
    } = counts;
    // A connect may take long, so it is no reason to leave an idle connection unpinged.
    let unchecked = counts.waiting.saturating_sub(common.checking - counts.slow);
    // One ping that hangs suggests that they all will. Finding that out one at a time would use
    // up the waiters' deadlines, so ping them all and count on none.
    let (ping, trusted) = match counts.slow > 0 && unchecked > 0 {
        true => (common.stale, 0),
        false => (common.stale.min(unchecked), common.stale),
    };
    let unserved = unchecked.saturating_sub(trusted + common.opening);

    let room = limits.max.saturating_sub(counts.occupied());
    let (floor, reserved) = match keeps_minimum {
        true => (limits.floor(), limits.reserved),
        false => (0, 0),
    };
    let mut open_reserve = reserved.saturating_sub(reserve.occupied()).min(room);
    let room = (room - open_reserve).min(limits.common_max().saturating_sub(common.occupied()));
    let below_min = (floor - reserved).saturating_sub(common.opening + common.established());
    let (allowance, mut retry_at) = growth::allowance(counts, now);
    let allowed = unserved.min(allowance.saturating_sub(common.opening));
    let mut open = allowed.max(below_min).max(probes.into()).min(room);
    retry_at = retry_at.filter(|_| open < unserved.min(room));

    if let Connects::Probe { due, owed } = breaker.connects(unserved > 0) {
        let wanted = counts.opening() == 0 && (open + open_reserve > 0 || (owed && room > 0));
        let probe = usize::from(wanted && due <= now);
        // A reserved connection would be of no use to the other waiters.
        (open, open_reserve) = match open_reserve > 0 && (unserved == 0 || room == 0) {
            true => (0, probe),
            false => (probe, 0),
        };
        retry_at = (wanted && due > now).then_some(due);
    }
    Decision {
        ping,
        ping_reserve: if counts.waiting_high > 0 {
            reserve.stale
        } else {
            0
        },
        open,
        open_reserve,
        held_back: open < unserved.min(room),
        retry_at,
    }
}
