//! Telling a lasting overload from a burst by the queue's delay, as CoDel does.
//!
//! Where CoDel drops packets ever more often and counts on the senders to slow down, callers of a
//! pool do not. So once shedding has begun, newcomers are refused whenever the delay is too long.

use tokio::time::Instant;

use super::counts::{Backlog, Counts};
use crate::contract::limits::Limits;

/// The queue at the start of an interval, if its delay has been too long ever since.
#[derive(Default)]
pub(crate) struct OverloadWatch(Option<(Instant, usize, Backlog)>);

impl OverloadWatch {
    /// Looks at the queue, once each tick, and says whether to begin shedding. A pool is
    /// `confined` while its budget refuses it more connections.
    pub(crate) fn look(&mut self, counts: &Counts, confined: bool, now: Instant) -> bool {
        let limits = &counts.limits;
        // A pool that is suspended or still growing has not shown what it can serve.
        let young = counts
            .backlog
            .is_some_and(|backlog| now < backlog.began + 2 * counts.connect_time);
        let has_room = counts.peak < limits.common_max() && !confined;
        let growing = counts.common.opening > 0 && (young || has_room);
        let judged = !counts.shedding && !counts.suspended && !growing;
        let late = refuse(limits, counts.oldest_wait, now).is_some();
        let Some(backlog) = counts.backlog.filter(|_| judged && late) else {
            self.0 = None;
            return false;
        };
        match self.0.filter(|(.., then)| then.began == backlog.began) {
            Some((since, ..)) if now < since + limits.shed_interval => false,
            earlier => {
                self.0 = Some((now, counts.waiting, backlog));
                // A queue that shrinks, or that nobody joins, is a burst on its way out.
                earlier.is_some_and(|(_, waiting, then)| {
                    counts.waiting >= waiting && backlog.arrivals > then.arrivals
                })
            }
        }
    }
}

/// If a waiter who has waited from `first` has waited too long, says until when to go on shedding.
pub(crate) fn refuse(limits: &Limits, first: Option<Instant>, now: Instant) -> Option<Instant> {
    let after = limits.shed_after?;
    // Refusals come in waves a few delays apart, and the pause between two is no recovery.
    (first? + after <= now).then(|| now + limits.shed_interval + 4 * after)
}
