//! Callers whose Redis keys show a reply that was another's, and a write that ran twice.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tollgate::{Broker, Request};
use tollgate_test_support::Crowd;

use super::text;

const KEYS: u64 = 200;

pub struct Ledger {
    broker: Broker,
    pub crowd: Crowd,
    failures: Arc<AtomicUsize>,
}

/// What the callers have met, and what the server has.
pub struct Totals {
    pub calls: usize,
    pub failures: usize,
    pub stored: usize,
}

impl Ledger {
    /// Each call appends a number of its own to a key, and reads that key's name from beside it.
    pub async fn start(broker: &Broker) -> Self {
        for key in 0..KEYS {
            broker
                .put("db", format!("SET name:{key} {key}"))
                .await
                .unwrap();
        }
        let (next, failures) = (Arc::<AtomicU64>::default(), Arc::<AtomicUsize>::default());
        let (caller, failed) = (broker.clone(), failures.clone());
        let crowd = Crowd::start(50, move || {
            let (broker, failed, number) =
                (caller.clone(), failed.clone(), next.fetch_add(1, SeqCst));
            async move {
                let key = number % KEYS;
                let append = Request::new("APPEND").arg(format!("log:{key}"));
                let written = broker.put("db", append.arg(format!("{number} "))).await;
                let name = text(&broker, format!("GET name:{key}")).await;
                name.iter()
                    .for_each(|name| assert_eq!(*name, key.to_string()));
                if written.is_err() || name.is_err() {
                    failed.fetch_add(1, SeqCst);
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                }
            }
        });
        crowd.calls(2 * KEYS as usize).await;
        let broker = broker.clone();
        Self {
            broker,
            crowd,
            failures,
        }
    }

    /// Waits until every key has been served without a failure among them.
    pub async fn until_serving(&self) {
        tollgate_test_support::eventually("all are served", async || {
            let before = self.failures.load(SeqCst);
            self.crowd.calls(2 * KEYS as usize).await;
            self.failures.load(SeqCst) == before
        })
        .await;
    }

    /// Panics if any write is there twice, or under another key.
    pub async fn audit(self) -> Totals {
        let (calls, mut numbers) = (self.crowd.stop().await, std::collections::HashSet::new());
        for key in 0..KEYS {
            let log = text(&self.broker, format!("GET log:{key}")).await.unwrap();
            for number in log
                .split_whitespace()
                .map(|one| one.parse::<u64>().unwrap())
            {
                assert!(
                    number % KEYS == key && numbers.insert(number),
                    "{number} in {key}"
                );
            }
        }
        let (failures, stored) = (self.failures.load(SeqCst), numbers.len());
        Totals {
            calls,
            failures,
            stored,
        }
    }
}
