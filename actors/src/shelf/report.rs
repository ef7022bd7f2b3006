//! What a shelf says about itself. Warm leases go on meanwhile, so `idle` and `leased` are a
//! sample; their sum is exact.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::Shelf;
use super::ledger::{Line, State};
use super::slot::Slot;
use crate::sync::lock;
use crate::{ConnectionStats, Holder};

/// A ping or reset that takes this long is no longer counted on to serve a waiter.
const SLOW_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) opening: usize,
    pub(crate) idle: usize,
    pub(crate) leased: usize,
    pub(crate) checking: usize,
    pub(crate) closing: usize,
    /// Those of `idle` that need a ping first.
    pub(crate) stale: usize,
    /// Those of `checking` that are taking long.
    pub(crate) slow: usize,
    pub(crate) waiting: usize,
    pub(crate) peak: usize,
    pub(crate) leases: u64,
}

impl Counts {
    /// Connections that are open and not on their way out.
    pub(crate) fn established(&self) -> usize {
        self.idle + self.leased + self.checking
    }

    /// The permits in use.
    pub(crate) fn occupied(&self) -> usize {
        self.opening + self.established() + self.closing
    }
}

impl<T> Shelf<T> {
    pub(crate) fn counts(&self, now: Instant) -> Counts {
        let ledger = &self.desk.lock().ledger;
        let census = ledger.census;
        let mut counts = Counts {
            opening: census.opening,
            checking: census.checking,
            closing: census.closing,
            stale: census.stale,
            waiting: ledger.queue.len(),
            peak: ledger.peak,
            ..Counts::default()
        };
        for (slot, line) in self.rack.iter().zip(&ledger.lines) {
            counts.leases += slot.leases.load(Relaxed);
            match line.state {
                State::Open if slot.is_leased() => counts.leased += 1,
                State::Open | State::Stale => counts.idle += 1,
                State::Checking(_) if line.checking_since + SLOW_CHECK <= now => counts.slow += 1,
                _ => {}
            }
        }
        counts
    }

    /// Since when nobody has used the pool; `None` while somebody holds or awaits a lease.
    pub(crate) fn unused_since(&self) -> Option<Instant> {
        let ledger = &self.desk.lock().ledger;
        (ledger.queue.len() == 0 && self.rack.leased() == 0).then_some(ledger.used)
    }

    pub(crate) fn connections(&self, now: Instant) -> Vec<ConnectionStats> {
        let ledger = &self.desk.lock().ledger;
        let describe = |(slot, line): (&Arc<Slot<T>>, &Line<T>)| {
            let site = slot.site.load().filter(|_| slot.is_leased());
            let state = match line.state {
                State::Vacant => return None,
                State::Reserved | State::Opening => "opening",
                State::Open if site.is_some() => "leased",
                State::Open | State::Stale => "idle",
                State::Checking(_) => "checking",
                State::Closing(_) => "closing",
            };
            Some(ConnectionStats {
                number: line.number,
                state,
                age: now.saturating_duration_since(line.born),
                holder: site.map(|site| Holder {
                    site: format!("{}:{}", site.file(), site.line()),
                    label: lock(&slot.label).as_deref().map(str::to_owned),
                    held: now.saturating_duration_since(self.desk.proven(slot)),
                }),
            })
        };
        let slots = self.rack.iter().zip(&ledger.lines);
        slots.filter_map(describe).collect()
    }
}
