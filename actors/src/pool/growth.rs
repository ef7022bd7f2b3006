//! How many connects a queue is worth. A connection that arrives after the queue has drained
//! served nobody, and a server pays most for new connections just when it is busy.

use std::time::Duration;

use tokio::time::Instant;

use crate::shelf::Counts;

/// Timers are no finer, and a connect of four times this is quicker than finding out.
const SHORTEST_LOOK: Duration = Duration::from_millis(1);
const LONGEST_LOOK: Duration = Duration::from_millis(50);

/// How many connects may be under way for the waiters, and when to ask again.
///
/// One may at once. After a quarter of a connect's time the queue's trend is known, and those who
/// would still be waiting when a connect ended each get one: at first no more than the pool has
/// connections, and twice as many after each further quarter.
pub(super) fn allowance(counts: &Counts, now: Instant) -> (usize, Option<Instant>) {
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
