//! How long each resource's gets and puts take, for the console's charts.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;

use crate::prometheus::BUCKETS;
use crate::registry::core::Core;

/// By the resource's id: a count for each of the [`BUCKETS`], and one for what is beyond them.
#[derive(Default)]
pub(super) struct Latencies(RwLock<HashMap<u64, Vec<AtomicU64>>>);

impl Latencies {
    pub(super) fn record(&self, core: &Core, id: u64, time: Duration) {
        let bucket = BUCKETS.partition_point(|bound| *bound < time.as_secs_f64());
        if let Some(counts) = self.0.read().get(&id) {
            counts[bucket].fetch_add(1, Relaxed);
            return;
        }
        let mut all = self.0.write();
        if all.len() == all.capacity() {
            let alive: HashSet<_> = core.all().iter().map(|entry| entry.id).collect();
            all.retain(|id, _| alive.contains(id));
            all.reserve(alive.len());
        }
        let zeros = || (0..=BUCKETS.len()).map(|_| AtomicU64::new(0)).collect();
        all.entry(id).or_insert_with(zeros)[bucket].fetch_add(1, Relaxed);
    }

    /// Empty until its first request.
    pub(super) fn of(&self, id: u64) -> Vec<u64> {
        let all = self.0.read();
        all.get(&id)
            .into_iter()
            .flatten()
            .map(|count| count.load(Relaxed))
            .collect()
    }
}
