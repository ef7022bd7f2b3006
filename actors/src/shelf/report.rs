//! What a shelf says about itself. Warm leases go on meanwhile, so `idle` and `leased` are a
//! sample; their sum is exact.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::ledger::{Line, State, Tier};
use super::slot::Slot;
use super::{Backlog, Census, Shelf};
use crate::actor::earliest;
use crate::limits::Limits;
use crate::sync::lock;
use crate::{ConnectionState, ConnectionStats, Holder, Priority};

/// A ping, reset or close that takes this long is no longer counted on to serve a waiter.
const SLOW_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counts {
    pub(crate) limits: Limits,
    pub(crate) common: Census,
    pub(crate) reserve: Census,
    pub(crate) leased: usize,
    /// Common connections whose check is taking long.
    pub(crate) slow: usize,
    /// Common connections whose close is.
    pub(crate) lingering: usize,
    pub(crate) peak: usize,
    pub(crate) leases: u64,
    pub(crate) connect_time: Duration,
    pub(crate) waiting: usize,
    pub(crate) waiting_high: usize,
    pub(crate) backlog: Option<Backlog>,
    /// Connections that were opened or pinged during the backlog.
    pub(crate) gained: usize,
    /// Since when the longest waiter has waited.
    pub(crate) oldest_wait: Option<Instant>,
    pub(crate) suspended: bool,
    pub(crate) shedding: bool,
    pub(crate) breaker_open: bool,
    /// When the breaker last refused a caller.
    pub(crate) last_refused: Option<Instant>,
}

impl Counts {
    pub(crate) fn opening(&self) -> usize {
        self.common.opening + self.reserve.opening
    }

    pub(crate) fn idle(&self) -> usize {
        self.established() - self.checking() - self.leased
    }

    pub(crate) fn checking(&self) -> usize {
        self.common.checking + self.reserve.checking
    }

    pub(crate) fn closing(&self) -> usize {
        self.common.closing + self.reserve.closing
    }

    /// Connections that are open and not on their way out.
    pub(crate) fn established(&self) -> usize {
        self.common.established() + self.reserve.established()
    }

    /// The permits in use.
    pub(crate) fn occupied(&self) -> usize {
        self.common.occupied() + self.reserve.occupied()
    }
}

impl<T> Shelf<T> {
    pub(crate) fn counts(&self, now: Instant) -> Counts {
        let ledger = &self.desk.lock().ledger;
        let priorities = [Priority::High, Priority::Normal, Priority::Low];
        let mut counts = Counts {
            limits: ledger.limits,
            common: ledger.common,
            reserve: ledger.reserve,
            leased: 0,
            slow: 0,
            lingering: 0,
            gained: 0,
            peak: ledger.peak,
            leases: 0,
            connect_time: ledger.connect_time,
            waiting: ledger.queue.len(),
            waiting_high: ledger.queue.len_of(Priority::High),
            backlog: ledger.queue.backlog(),
            oldest_wait: earliest(priorities.map(|one| ledger.queue.first_since(one))),
            suspended: ledger.suspended,
            shedding: ledger.shed_until.is_some_and(|until| now < until),
            breaker_open: ledger.breaker.is_some(),
            last_refused: ledger.last_refused,
        };
        for (slot, line) in self.rack.iter().zip(&ledger.lines) {
            counts.leases += slot.leases.load(Relaxed);
            let is_new = counts
                .backlog
                .is_some_and(|backlog| line.opened.max(line.pinged) >= backlog.began);
            counts.gained += usize::from(is_new && line.state == State::Open);
            let slow = || slot.tier == Tier::Common && line.busy_since + SLOW_CHECK <= now;
            match line.state {
                State::Open if slot.is_leased() => counts.leased += 1,
                State::Checking(_) if slow() => counts.slow += 1,
                State::Closing(_) if slow() => counts.lingering += 1,
                _ => {}
            }
        }
        counts
    }

    /// Since when nobody has used the pool; `None` while somebody holds or awaits a lease.
    pub(crate) fn unused_since(&self) -> Option<Instant> {
        let ledger = &self.desk.lock().ledger;
        let in_use = ledger.queue.len() > 0 || self.rack.leased().next().is_some();
        (!in_use && !ledger.suspended).then_some(ledger.used)
    }

    pub(crate) fn connections(&self, now: Instant) -> Vec<ConnectionStats> {
        let ledger = &self.desk.lock().ledger;
        let slots = self.rack.iter().zip(&ledger.lines);
        slots
            .filter_map(|(slot, line)| self.describe(slot, line, now))
            .collect()
    }

    /// The leases that have newly passed `leak_after`, and when the next one would.
    pub(crate) fn leaks(&self, now: Instant) -> (Vec<ConnectionStats>, Option<Instant>) {
        let (mut desk, mut leaks, mut next) = (self.desk.lock(), Vec::new(), None);
        let Some(after) = desk.ledger.limits.leak_after else {
            return (leaks, next);
        };
        for slot in self.rack.iter() {
            let (turns, line) = (slot.turns(), desk.ledger.line(slot.index));
            // A lease that no tick has dated yet is younger than a tick.
            if turns % 2 == 0 || turns == line.leaked || turns != slot.seen.load(Relaxed) {
                continue;
            }
            if line.used + after <= now {
                line.leaked = turns;
                leaks.extend(self.describe(slot, line, now));
            } else {
                next = earliest([next, Some(line.used + after)]);
            }
        }
        (leaks, next)
    }

    fn describe(&self, slot: &Slot<T>, line: &Line<T>, now: Instant) -> Option<ConnectionStats> {
        let site = slot.site.load().filter(|_| slot.is_leased());
        let state = match line.state {
            State::Vacant => return None,
            State::Assigned | State::Opening => ConnectionState::Opening,
            State::Open if site.is_some() => ConnectionState::Leased,
            State::Open | State::Stale => ConnectionState::Idle,
            State::Checking(_) => ConnectionState::Checking,
            State::Closing(_) => ConnectionState::Closing,
        };
        Some(ConnectionStats {
            number: line.number,
            session: line.session.clone(),
            state,
            age: now.saturating_duration_since(line.born),
            uses: slot
                .leases
                .load(Relaxed)
                .saturating_sub(line.earlier_leases),
            holder: site.map(|site| Holder {
                site: format!("{}:{}", site.file(), site.line()),
                label: lock(&slot.label).as_deref().map(str::to_owned),
                held: now.saturating_duration_since(self.desk.proven(slot)),
            }),
        })
    }
}
