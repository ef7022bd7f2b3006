//! Who holds the connections of a series' pools, under a bounded number of `holder` labels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Key, Label, Recorder};

use super::samples::{HELD, HELD_SECONDS, OLDEST_LEASE};
use super::{METADATA, OTHER};

/// The exporter never forgets a series. Half of the labels are kept for holders of long leases, so
/// that one who comes late and does harm still gets its own.
const MOST_LABELS: usize = 32;
const LONG_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LABEL: usize = 64;

/// One pool's part.
#[derive(Default)]
pub(super) struct Part {
    held: BTreeMap<Arc<str>, u64>,
    oldest: Duration,
}

#[derive(Default)]
pub(super) struct Holders {
    /// By label: the connections that it holds, and its seconds so far.
    totals: BTreeMap<Arc<str>, (u64, Duration)>,
    /// How many pools have an oldest lease of each age.
    oldest: BTreeMap<Duration, usize>,
}

impl Holders {
    /// Replaces a pool's `part` by its present `leases`, and says whether there is news.
    pub(super) fn update(
        &mut self,
        part: &mut Part,
        leases: &[(String, Duration)],
        weight: impl Fn(Duration) -> Duration,
    ) -> bool {
        let old = std::mem::take(part);
        for (label, count) in &old.held {
            self.totals.entry(label.clone()).or_default().0 -= count;
        }
        if let Some(count) = self.oldest.remove(&old.oldest).filter(|count| *count > 1) {
            self.oldest.insert(old.oldest, count - 1);
        }
        for (holder, age) in leases {
            let label = self.label(holder, *age);
            let (held, seconds) = self.totals.entry(label.clone()).or_default();
            (*held, *seconds) = (*held + 1, *seconds + weight(*age));
            *part.held.entry(label).or_default() += 1;
            part.oldest = part.oldest.max(*age);
        }
        if !part.oldest.is_zero() {
            *self.oldest.entry(part.oldest).or_default() += 1;
        }
        !(old.held.is_empty() && leases.is_empty())
    }

    /// A call site's end says more than its beginning.
    fn label(&self, holder: &str, age: Duration) -> Arc<str> {
        let holder =
            &holder[holder.ceil_char_boundary(holder.len().saturating_sub(LONGEST_LABEL))..];
        let most = MOST_LABELS / if age >= LONG_LEASE { 1 } else { 2 };
        match self.totals.get_key_value(holder) {
            Some((known, _)) => known.clone(),
            None if self.totals.len() < most => holder.into(),
            None => OTHER.into(),
        }
    }

    pub(super) fn emit(&self, recorder: &dyn Recorder, labels: &[Label]) {
        let oldest = self.oldest.keys().next_back().copied().unwrap_or_default();
        let key = Key::from_parts(OLDEST_LEASE.name, labels.to_vec());
        recorder
            .register_gauge(&key, &METADATA)
            .set(oldest.as_secs_f64());
        for (holder, (held, seconds)) in &self.totals {
            let labels = [labels, &[Label::new("holder", holder.clone())]].concat();
            let key = Key::from_parts(HELD.name, labels.clone());
            recorder.register_gauge(&key, &METADATA).set(*held as f64);
            let key = Key::from_parts(HELD_SECONDS.name, labels);
            recorder
                .register_counter(&key, &METADATA)
                .absolute(seconds.as_secs());
        }
    }
}
