//! How many connections a pool should ping and open.

use std::time::Duration;

use tokio::time::Instant;

use super::breaker::{Breaker, Connects};
use super::counts::Counts;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Decision {
    /// Stale connections to ping.
    pub(crate) ping: usize,
    pub(crate) ping_reserve: usize,
    pub(crate) open: usize,
    pub(crate) open_reserve: usize,
    /// Waiters are left without a connect although there is room for one.
    pub(crate) held_back: bool,
    /// When a connect that is held back may begin.
    pub(crate) retry_at: Option<Instant>,
}

/// Unless it `keeps_minimum`, the pool opens connections for its waiters only, and one if it
/// `probes` its health.
pub(crate) fn decide(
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
    let (allowance, mut retry_at) = allowance(counts, now);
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

/// Timers are no finer, and a connect of four times this is quicker than finding out.
const SHORTEST_LOOK: Duration = Duration::from_millis(1);
const LONGEST_LOOK: Duration = Duration::from_millis(50);

/// How many connects may be under way for the waiters, and when to ask again. A connection that
/// arrives after the queue has drained served nobody, and a server pays most for new connections
/// just when it is busy.
///
/// One may at once. After a quarter of a connect's time the queue's trend is known, and those who
/// would still be waiting when a connect ended each get one: at first no more than the pool has
/// connections, and twice as many after each further quarter.
fn allowance(counts: &Counts, now: Instant) -> (usize, Option<Instant>) {
    let (look, established) = (counts.connect_time / 4, counts.common.established());
    let returns_come = established > 0 && counts.limits.pooled;
    let Some(backlog) = counts
        .backlog
        .filter(|_| returns_come && look >= SHORTEST_LOOK)
    else {
        return (usize::MAX, None);
    };
    let (look, age) = (
        look.min(LONGEST_LOOK),
        now.saturating_duration_since(backlog.began),
    );
    let looks = age.div_duration_f64(look) as u32;
    let next = Some(backlog.began + look * looks.saturating_add(1)).filter(|next| *next > now);
    if looks == 0 {
        return (1, next);
    }
    // A queue is not draining if it has been filled twice over, or has shrunk only by the
    // connections that it gained.
    let drained = match backlog.arrivals >= 2 * backlog.most as u64 {
        true => 0.0,
        false => backlog.most.saturating_sub(counts.waiting + counts.gained) as f64,
    };
    let will_drain = drained * counts.connect_time.div_duration_f64(age);
    let left = counts.waiting.saturating_sub(will_drain as usize);
    let ramp = established.saturating_mul(1 << (looks - 1).min(20));
    (left.clamp(1, ramp), next)
}

/// A connect that hangs keeps its permit until `connect_timeout`. So a pool that has not shown that
/// its server answers opens one connection at a time beyond its minimum.
pub(crate) fn spare_the_budget(decision: &mut Decision, counts: &Counts) {
    let most = (counts.limits.floor() - counts.limits.reserved).max(1);
    let most = most.saturating_sub(counts.common.opening);
    if counts.established() == 0 && decision.open > most {
        (decision.open, decision.held_back) = (most, true);
    }
}
