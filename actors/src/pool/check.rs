//! Pings that callers ask for.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::PoolCore;
use super::acquire::Acquire;
use super::lease::AnyLease;
use crate::adapter::Encryption;
use crate::contract::adapter::description::version_warning;
use crate::contract::guard::guarded;
use crate::contract::wait::{CallSite, WaitLimit, WaitOptions};
use crate::{Checked, Priority, Result};

/// A health check must get through a flood, and must not outwait a server that is down.
pub(super) fn probing() -> WaitOptions {
    WaitOptions {
        priority: Priority::High,
        wait_limit: WaitLimit::OneConnect,
        ..WaitOptions::default()
    }
}

impl PoolCore {
    /// A `wait_timeout` that is set for a warm pool's callers may be shorter than a connect.
    fn proving(&self) -> WaitOptions {
        let limits = self.shelf.limits();
        WaitOptions {
            timeout: Some(limits.wait_timeout.max(limits.connect_timeout)),
            ..probing()
        }
    }

    /// Leases a connection and pings it. Gives the lease and the time of the round trip.
    pub(crate) async fn ping(
        &self,
        site: CallSite,
        wait_options: WaitOptions,
    ) -> Result<(AnyLease, Duration)> {
        let mut lease = Acquire::new(self, site, wait_options).await?;
        let (pooled, began) = (lease.pooled(), Instant::now());
        pooled.mark_dirty();
        let outcome = guarded("ping", pooled.spec.ping(pooled.connection.get())).await;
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

    pub(crate) async fn ready(&self, site: CallSite) -> Result<()> {
        self.ping(site, probing()).await.map(drop)
    }

    /// Proves as many connections as the pool keeps, and at least one. Without pooling, that one
    /// has closed when this returns. A share need not have room for more than one.
    pub(crate) async fn fill(&self, site: CallSite) -> Result<()> {
        let limits = self.shelf.limits();
        let share = (self.spec().budget.as_ref()).and_then(|budget| budget.read_share(|_| 1));
        let wanted = share.unwrap_or(limits.floor().max(1));
        try_join_all((0..wanted).map(|_| self.ping(site, self.proving()))).await?;
        while !limits.pooled && self.shelf.counts(Instant::now()).closing() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub(crate) async fn check(&self, site: CallSite) -> Result<Checked> {
        let (mut lease, ping) = self.ping(site, self.proving()).await?;
        let pooled = lease.pooled();
        pooled.mark_dirty();
        let spec = &pooled.spec;
        let version = pooled.connection.get().server_version();
        let version = spec.briefly("version request", version).await;
        let server_version = version.map_err(|error| error.at(&spec.name))?;
        let transaction_level = spec.transaction_level();
        let warn = |server: &String| version_warning(spec.adapter.description().versions, server);
        let warnings = (server_version.as_ref().and_then(warn).into_iter())
            .chain(pooled.connection.get().warning());
        let warning = warnings.reduce(|first, second| format!("{first}; {second}"));
        let encryption = pooled.connection.get().encryption();
        pooled.mark_finished();
        Ok(Checked {
            encrypted: encryption.map(|link| link != Encryption::Off),
            verified: encryption.map(|link| link == Encryption::Verified),
            warning,
            transaction_level,
            name: self.name.to_string(),
            type_name: self.adapter.name(),
            server_version,
            ping,
        })
    }
}
