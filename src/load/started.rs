//! A target with the broker of one run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::connection_count::ConnectionCount;
use super::fault::Relay;
use super::lock_waits::LockMonitor;
use super::run::Pools;
use super::timeline::Gauges;
use crate::shell::Failure;
use crate::{Broker, PoolStats, UntypedLease};

const PINGS_AT_ONCE: usize = 32;
/// The server may allow fewer connections.
const LONGEST_FILLING: Duration = Duration::from_secs(3);

pub(super) struct Started {
    pub(super) broker: Broker,
    pub(super) names: Arc<[String]>,
    /// Only with several resources.
    pub(super) connection_count: Option<ConnectionCount>,
    pub(super) relay: Option<Relay>,
    pub(super) lock_monitor: Option<LockMonitor>,
}

impl Started {
    /// Pings each resource once.
    pub(super) async fn ready(&self) -> Result<(), Failure> {
        let pings = stream::iter(&*self.names).map(|name| self.broker.ready(name));
        let outcome = pings.buffer_unordered(PINGS_AT_ONCE).try_collect().await;
        // Through a relay, the broker sees only that its connection was closed.
        outcome.map_err(|error| match self.relay.as_ref().and_then(Relay::trouble) {
            Some((trouble, _)) => Failure::from(error).and(&trouble),
            None => error.into(),
        })
    }

    /// Opens a lone resource's connections, so that a short run measures its size and not its growth.
    /// Gives the number of leases that this took.
    pub(super) async fn fill(&self, size: usize) -> u64 {
        let [name] = &*self.names else {
            return 0;
        };
        if let Some(monitor) = &self.lock_monitor {
            monitor.count_others().await;
        }
        let leases = stream::iter(0..size).map(|_| UntypedLease::take(&self.broker, name));
        let leases = leases
            .buffer_unordered(PINGS_AT_ONCE)
            .take_until(tokio::time::sleep(LONGEST_FILLING));
        leases.collect::<Vec<_>>().await.iter().flatten().count() as u64
    }

    /// How many connections each pool has closed so far.
    pub(super) fn closed(&self) -> HashMap<String, u64> {
        let closed = |pool: &PoolStats| (pool.name.clone(), pool.closed.values().sum());
        self.broker.stats().pools().map(closed).collect()
    }

    pub(super) fn gauges(&self) -> Gauges {
        let stats = self.broker.stats();
        let sum = |figure: fn(&PoolStats) -> usize| stats.pools().map(figure).sum();
        let counted = self
            .connection_count
            .as_ref()
            .and_then(ConnectionCount::count);
        Gauges {
            open: counted.map_or_else(|| sum(|p| p.idle + p.leased + p.checking), |c| c.open),
            waiting: sum(|pool| pool.waiting),
        }
    }

    pub(super) fn pools(&self) -> Result<Pools, Failure> {
        let mut stats = self.broker.stats();
        let mut by_name = HashMap::new();
        for one in stats.types {
            by_name
                .extend((one.pools.into_iter()).map(|pool| (pool.name.clone(), (one.name, pool))));
        }
        let each = self.names.iter().map(|name| {
            let lost = || Failure::failed(format!("the broker has lost the figures of {name}"));
            by_name.remove(name).ok_or_else(lost)
        });
        let each: Vec<_> = each.collect::<Result<_, _>>()?;
        (stats.budgets).retain(|budget| {
            each.iter()
                .any(|one| one.1.budget.as_ref() == Some(&budget.name))
        });
        Ok(Pools {
            peak: match &self.connection_count {
                Some(connection_count) => connection_count.count().map(|count| count.peak),
                None => Some(each[0].1.peak),
            },
            each,
            budgets: stats.budgets,
        })
    }

    /// Closes every connection, taking at most twice `patience`.
    pub(super) async fn close(&self, patience: Duration) -> crate::Result<()> {
        // A shutdown drops the connects under way, which the server would count and we would not.
        let connects = async {
            while self.broker.stats().pools().any(|pool| pool.opening > 0) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(patience, connects).await;
        if let Some(connection_count) = &self.connection_count {
            connection_count.end().await;
        }
        if let Some(monitor) = &self.lock_monitor {
            monitor.broker.shutdown(patience).await?;
        }
        self.broker.shutdown(patience).await
    }
}
