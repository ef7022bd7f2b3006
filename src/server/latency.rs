//! How long each resource's gets and puts take, for the console's charts.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;

use crate::registry::core::Core;

/// In seconds, from 10 µs to three minutes. Each is 9% above the last, which bounds a chart's error.
pub(super) static BOUNDS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    (0..=192)
        .map(|step| 1e-5 * (f64::from(step) / 8.0).exp2())
        .collect()
});

/// By the resource's id: a count for each of the [`BOUNDS`], and one for what is beyond them.
#[derive(Default)]
pub(super) struct Latencies(RwLock<HashMap<u64, Vec<AtomicU64>>>);

impl Latencies {
    pub(super) fn record(&self, core: &Core, id: u64, time: Duration) {
        let bucket = BOUNDS.partition_point(|bound| *bound < time.as_secs_f64());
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
        let zeros = || (0..=BOUNDS.len()).map(|_| AtomicU64::new(0)).collect();
        all.entry(id).or_insert_with(zeros)[bucket].fetch_add(1, Relaxed);
    }

    /// Without the zeros at the end.
    pub(super) fn of(&self, id: u64) -> Vec<u64> {
        let all = self.0.read();
        let mut counts = Vec::from_iter(
            all.get(&id)
                .into_iter()
                .flatten()
                .map(|count| count.load(Relaxed)),
        );
        while counts.pop_if(|count| *count == 0).is_some() {}
        counts
    }
}
