//! Pings that callers ask for.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::acquire::{Acquire, Patience, Site, Terms};
use super::core::PoolCore;
use crate::adapter::Encryption;
use crate::adapter::description::version_warning;
use crate::guard::catching;
use crate::{Adapter, Checked, Lease, Priority, Result};

/// A health check must get through a flood, and must not outwait a server that is down.
fn probing() -> Terms {
    Terms {
        priority: Priority::High,
        patience: Patience::NotForRetries,
        ..Terms::default()
    }
}

impl<A: Adapter> PoolCore<A> {
    /// Leases a connection and pings it. Gives the lease and the time of the round trip.
    pub(crate) async fn ping(&self, site: Site, terms: Terms) -> Result<(Lease<A>, Duration)> {
        let mut lease = Acquire::new(self, site, terms).await?;
        let (pooled, began) = (lease.pooled(), Instant::now());
        pooled.mark_dirty();
        let outcome = catching(pooled.plan.ping(&mut pooled.connection)).await;
        let outcome = outcome.unwrap_or_else(|panic| Err(panic.to_error("ping")));
        self.pinged(&outcome, began);
        match outcome {
            Ok(()) => pooled.mark_finished(),
            Err(error) => {
                pooled.mark_broken(&error);
                return Err(error.with_retry_safe(true).at(&self.name));
            }
        }
        Ok((lease, began.elapsed()))
    }

    pub(crate) async fn ready(&self, site: Site) -> Result<()> {
        self.ping(site, probing()).await.map(drop)
    }

    /// Proves as many connections as the pool keeps, and at least one. Without pooling, that one
    /// has closed when this returns. A share need not have room for more than one.
    pub(crate) async fn fill(&self, site: Site) -> Result<()> {
        let limits = self.shelf.limits();
        let share = (self.plan().budget.as_ref()).and_then(|budget| budget.read_share(|_| 1));
        try_join_all(
            (0..share.unwrap_or(limits.floor().max(1))).map(|_| self.ping(site, probing())),
        )
        .await?;
        while !limits.pooled && self.shelf.counts(Instant::now()).closing() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub(crate) async fn check(&self, site: Site) -> Result<Checked> {
        let (mut lease, ping) = self.ping(site, probing()).await?;
        let pooled = lease.pooled();
        pooled.mark_dirty();
        let plan = &pooled.plan;
        let version = plan.adapter.server_version(&mut pooled.connection);
        let version = plan.briefly("version request", version).await;
        let server_version = version.map_err(|error| error.at(&plan.name))?;
        let transaction_level = plan.transaction_level();
        let warn = |server: &String| version_warning(A::VERSIONS, server);
        let warnings = (server_version.as_ref().and_then(warn).into_iter())
            .chain(plan.adapter.warning(&pooled.connection));
        let warning = warnings.reduce(|first, second| format!("{first}; {second}"));
        let params = &plan.hosts.get(pooled.host).params;
        let encryption = plan.adapter.encryption(params, &pooled.connection);
        pooled.mark_finished();
        Ok(Checked {
            encrypted: encryption.map(|link| link != Encryption::Off),
            verified: encryption.map(|link| link == Encryption::Verified),
            warning,
            transaction_level,
            name: self.name.to_string(),
            type_name: A::NAME,
            server_version,
            ping,
        })
    }
}
