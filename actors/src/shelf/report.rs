//! What a shelf says about itself. Warm leases go on meanwhile, so `idle` and `leased` are a
//! sample; their sum is exact.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::Slot;
use super::state::{SlotInfo, SlotState, Tier};
use crate::policy::counts::Counts;
use crate::sync::lock;
use crate::time::earliest;
use crate::{ConnectionState, ConnectionStats, Holder, Priority};

/// A ping, reset or close that takes this long is no longer counted on to serve a waiter.
const SLOW_CHECK: Duration = Duration::from_millis(250);

impl<T> Shelf<T> {
    pub(crate) fn counts(&self, now: Instant) -> Counts {
        let shelf = &self.slow_path.lock().shelf;
        let priorities = [Priority::High, Priority::Normal, Priority::Low];
        let mut counts = Counts {
            limits: shelf.limits,
            common: shelf.common,
            reserve: shelf.reserve,
            leased: 0,
            in_flight: 0,
            may_hand_back: shelf.pipelines.may_hand_back(),
            slow: 0,
            lingering: 0,
            gained: 0,
            peak: shelf.peak,
            leases: 0,
            connect_time: shelf.connect_time,
            waiting: shelf.queue.len(),
            waiting_high: shelf.queue.len_of(Priority::High),
            backlog: shelf.queue.backlog(),
            oldest_wait: earliest(priorities.map(|one| shelf.queue.first_since(one))),
            suspended: shelf.suspended,
            shedding: shelf.shed_until.is_some_and(|until| now < until),
            breaker_open: shelf.breaker.is_some(),
            last_refused: shelf.last_refused,
        };
        for (slot, info) in self.slots.iter().zip(&shelf.infos) {
            counts.leases += slot.leases.load(Relaxed);
            counts.in_flight += slot.in_flight.load(Relaxed);
            let is_new = counts
                .backlog
                .is_some_and(|backlog| info.opened.max(info.pinged) >= backlog.began);
            counts.gained += usize::from(is_new && info.state == SlotState::Open);
            let slow = || slot.tier == Tier::Common && info.busy_since + SLOW_CHECK <= now;
            match info.state {
                SlotState::Open if slot.is_leased() => counts.leased += 1,
                SlotState::Checking(_) if slow() => counts.slow += 1,
                SlotState::Closing(_) if slow() => counts.lingering += 1,
                _ => {}
            }
        }
        counts
    }

    /// Since when nobody has used the pool; `None` while somebody holds or awaits a lease.
    pub(crate) fn unused_since(&self) -> Option<Instant> {
        let shelf = &self.slow_path.lock().shelf;
        let in_use = shelf.queue.len() > 0 || self.slots.leased().next().is_some();
        (!in_use && !shelf.suspended).then_some(shelf.used)
    }

    pub(crate) fn connections(&self, now: Instant) -> Vec<ConnectionStats> {
        let shelf = &self.slow_path.lock().shelf;
        let slots = self.slots.iter().zip(&shelf.infos);
        slots
            .filter_map(|(slot, info)| self.describe(slot, info, now))
            .collect()
    }

    /// The leases that have newly passed `leak_after`, and when the next one would.
    pub(crate) fn leaks(&self, now: Instant) -> (Vec<ConnectionStats>, Option<Instant>) {
        let (mut locked, mut leaks, mut next) = (self.slow_path.lock(), Vec::new(), None);
        let Some(after) = locked.shelf.limits.leak_after else {
            return (leaks, next);
        };
        for slot in self.slots.iter() {
            let (turns, info) = (slot.turns(), locked.shelf.info(slot.index));
            // A lease that no tick has dated yet is younger than a tick.
            if turns % 2 == 0 || turns == info.leaked || turns != slot.seen.load(Relaxed) {
                continue;
            }
            if info.used + after <= now {
                info.leaked = turns;
                leaks.extend(self.describe(slot, info, now));
            } else {
                next = earliest([next, Some(info.used + after)]);
            }
        }
        (leaks, next)
    }

    /// The present lease of this slot is meant to last.
    pub(crate) fn excuse_from_leaks(&self, index: u32) {
        let (mut locked, turns) = (self.slow_path.lock(), self.slots.slot(index).turns());
        let info = locked.shelf.info(index);
        (info.leaked, info.lasting) = (turns, turns);
    }

    /// The present connection of this slot is not to end at `max_lifetime`.
    pub(crate) fn excuse_from_lifetime(&self, index: u32) {
        self.slow_path.lock().shelf.info(index).end_of_life = None;
    }

    /// The label, or else the call site, and the age of each lease that is not meant to last.
    pub(crate) fn holders(&self, now: Instant) -> Vec<(String, Duration)> {
        let shelf = &self.slow_path.lock().shelf;
        let slots = self.slots.iter().zip(&shelf.infos);
        let passing = slots.filter(|(slot, info)| slot.turns() != info.lasting);
        let holders = passing.filter_map(|(slot, _)| self.holder(slot, now));
        (holders.map(|holder| (holder.label.unwrap_or(holder.site), holder.held))).collect()
    }

    fn holder(&self, slot: &Slot<T>, now: Instant) -> Option<Holder> {
        let site = slot.site.load().filter(|_| slot.is_leased())?;
        Some(Holder {
            site: format!("{}:{}", site.file(), site.line()),
            label: lock(&slot.label).as_deref().map(str::to_owned),
            held: now.saturating_duration_since(self.slow_path.last_ok(slot)),
        })
    }

    fn describe(
        &self,
        slot: &Slot<T>,
        info: &SlotInfo<T>,
        now: Instant,
    ) -> Option<ConnectionStats> {
        let holder = self.holder(slot, now);
        let state = match info.state {
            SlotState::Vacant => return None,
            SlotState::Assigned | SlotState::Opening => ConnectionState::Opening,
            SlotState::Open if holder.is_some() => ConnectionState::Leased,
            SlotState::Open | SlotState::Stale => ConnectionState::Idle,
            SlotState::Checking(_) => ConnectionState::Checking,
            SlotState::Closing(_) => ConnectionState::Closing,
        };
        Some(ConnectionStats {
            number: info.number,
            session: info.session.clone(),
            state,
            age: now.saturating_duration_since(info.born),
            uses: slot
                .leases
                .load(Relaxed)
                .saturating_sub(info.earlier_leases),
            in_flight: slot.in_flight.load(Relaxed),
            holder,
        })
    }
}
