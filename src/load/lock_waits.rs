//! How many of the server's sessions wait for a lock during a run of a sweep.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Broker, Item, Value};

const EVERY: Duration = Duration::from_millis(100);

/// Asks on a connection of its own, which the pool under test does not count.
pub(super) struct LockMonitor {
    pub(super) broker: Broker,
    pub(super) query: &'static str,
    /// Those who waited before the load, and so are other clients.
    pub(super) others: OnceLock<f64>,
}

/// The sum of the samples and their number. Dropping it ends the sampling.
pub(super) struct Sampling(
    watch::Receiver<(f64, u32)>,
    #[expect(dead_code, reason = "it aborts the task")] JoinSet<()>,
);

impl LockMonitor {
    pub(super) const NAME: &str = "lock-monitor";

    pub(super) async fn count_others(&self) {
        let waiting = tokio::time::timeout(10 * EVERY, sample(&self.broker, self.query)).await;
        let _ = self.others.set(waiting.ok().flatten().unwrap_or(0.0));
    }

    pub(super) fn start(&self) -> Sampling {
        let others = self.others.get().copied().unwrap_or(0.0);
        let (sender, sums) = watch::channel((0.0, 0));
        let (broker, query, mut task) = (self.broker.clone(), self.query, JoinSet::new());
        task.spawn(async move {
            loop {
                tokio::time::sleep(EVERY).await;
                // A server that will not say leaves the bottleneck less exactly named.
                let Some(waiting) = sample(&broker, query).await else {
                    return;
                };
                sender.send_modify(|(sum, count)| {
                    (*sum, *count) = (*sum + (waiting - others).max(0.0), *count + 1)
                });
            }
        });
        Sampling(sums, task)
    }
}

impl Sampling {
    pub(super) fn mean(&self) -> Option<f64> {
        let (sum, count) = *self.0.borrow();
        (count > 0).then(|| sum / f64::from(count))
    }
}

async fn sample(broker: &Broker, query: &'static str) -> Option<f64> {
    let mut reply = broker.get(LockMonitor::NAME, query).await.ok()?;
    let mut waiting = None;
    while let Some(Ok(Item::Record(record))) = reply.next().await {
        waiting = match record.values().last()? {
            Value::Int(count) => Some(*count as f64),
            other => other.as_str()?.parse().ok(),
        };
    }
    waiting
}
