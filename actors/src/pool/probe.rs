//! Pings that callers ask for.

use std::time::Duration;

use tokio::time::Instant;

use super::acquire::{Acquire, Patience, Site, Terms};
use super::core::PoolCore;
use crate::guard::catching;
use crate::{Adapter, Checked, Lease, Result};

impl<A: Adapter> PoolCore<A> {
    /// Leases a connection and pings it. Gives the lease and the time of the round trip.
    pub(crate) async fn ping(
        &self,
        site: Site,
        patience: Patience,
    ) -> Result<(Lease<A>, Duration)> {
        let terms = Terms {
            patience,
            ..Terms::default()
        };
        let mut lease = Acquire::new(self, site, terms).await?;
        let (pooled, began) = (lease.pooled(), Instant::now());
        pooled.mark_dirty();
        let outcome = catching(self.plan.ping(&mut pooled.connection)).await;
        match outcome.unwrap_or_else(|panic| Err(panic.to_error("ping"))) {
            Ok(()) => pooled.mark_finished(),
            Err(error) => {
                pooled.mark_broken(&error);
                return Err(error.with_retry_safe(true).at(&self.plan.name));
            }
        }
        Ok((lease, began.elapsed()))
    }

    pub(crate) async fn ready(&self, site: Site) -> Result<()> {
        self.ping(site, Patience::NotForRetries).await.map(drop)
    }

    pub(crate) async fn check(&self, site: Site) -> Result<Checked> {
        let plan = &self.plan;
        let (mut lease, ping) = self.ping(site, Patience::NotForRetries).await?;
        let pooled = lease.pooled();
        pooled.mark_dirty();
        let version = plan.adapter.server_version(&mut pooled.connection);
        let version = plan.briefly("version request", version).await;
        let server_version = version.map_err(|error| error.at(&plan.name))?;
        pooled.mark_finished();
        Ok(Checked {
            name: plan.name.to_string(),
            type_name: A::NAME,
            server_version,
            ping,
        })
    }
}
