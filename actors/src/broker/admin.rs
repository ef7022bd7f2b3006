//! Enabling, disabling and renaming resources. It serves `tollgate::registry`, which makes one
//! change to a name at a time.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::Handle;
use crate::adapter::Description;
use crate::contract::adapter::erased::Callback;
use crate::pool::Phase;
use crate::pool::handle::Route;
use crate::pool::spec::PoolSpec;
use crate::routing::pools::Purpose;
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;
use crate::{
    Broker, BrokerBuilder, BudgetStats, Checked, Error, ErrorKind, PoolStats, Resource, Result,
    TransactionLevel,
};

/// What a resource comes to, with every layer of settings.
pub struct Validated {
    /// Its type.
    pub kind: Description,
    /// Its `min` and `max`.
    pub size: (usize, usize),
    /// Its `wait_timeout`.
    pub wait_timeout: Duration,
    /// Its budget, and how much of that it must be left.
    pub budget: Option<(String, usize)>,
}

/// A handle on a broker, for its registry.
pub struct Admin(pub Broker);

/// Pools that have lost their names, and may still have waiters.
#[derive(Default)]
pub struct Closed(Vec<Route>);

impl Closed {
    /// Resolves when they have none. Until then, a resource that took such a name could get them.
    pub async fn drained(self) {
        let drained = self.0.iter().map(|route| {
            let pool = route.pool();
            timeout(
                pool.spec().limits.wait_timeout,
                pool.reached(Phase::Drained),
            )
        });
        join_all(drained).await;
    }
}

/// Closes a pool that was never published.
struct Staged(Option<Route>);

impl Drop for Staged {
    fn drop(&mut self) {
        let error = Error::new(ErrorKind::UnknownTarget, "the resource is not enabled");
        (self.0.iter()).for_each(|route| route.pool().close(&error, CloseReason::Removed));
    }
}

impl Admin {
    /// Checks a resource, under the layers of `builder` if there is one. It changes nothing.
    pub fn validate(
        &self,
        resource: Resource,
        builder: Option<&BrokerBuilder>,
    ) -> Result<Validated> {
        let pools = &self.0.0.shared.pools;
        let layers = builder.map(|builder| |name: &str| builder.layer(name));
        let purpose = Purpose::Validation(layers.as_ref().map(|layers| layers as _));
        let spec = pools.spec(purpose, resource);
        let spec = spec.map_err(|error| error.with_kind(ErrorKind::Settings))?;
        let limits = spec.limits;
        if let (Some(name), None) = (&spec.budget_name, builder) {
            pools.budgets.get(name)?;
        }
        let pools = 1 + lock(&spec.replicas).len();
        Ok(Validated {
            kind: spec.adapter.description().clone(),
            size: (limits.min, limits.max),
            wait_timeout: limits.wait_timeout,
            budget: spec
                .budget_name
                .map(|name| (name, pools * limits.budget_floor())),
        })
    }

    /// Takes over the defaults and the types' layers of `builder`, for the pools that are built
    /// or updated from now on.
    pub fn adopt_layers(&self, builder: &BrokerBuilder) {
        for one in &self.0.0.shared.pools.types {
            *lock(&one.settings) = builder.layer(one.adapter.name());
        }
    }

    /// A handle on which each key of `names` stands for its value, in gets, puts and scopes.
    pub fn with_aliases(&self, names: BTreeMap<String, String>) -> Broker {
        Broker(Arc::new(Handle {
            shared: self.0.0.shared.clone(),
            actor: self.0.0.actor.clone(),
            aliases: Some((names, self.0.clone())),
        }))
    }

    /// Sets what callers are told of a name while it has no pool.
    pub fn explain(&self, name: &str, refusal: Option<Error>) {
        let unavailable = &self.0.0.shared.unavailable;
        match refusal {
            Some(error) => drop(unavailable.insert(name.into(), error.at(&name.into()))),
            None => drop(unavailable.remove(name)),
        }
    }

    /// The statistics of the pool that is published under this name. For the next look, its health is
    /// refreshed if it has a connection to ping or a failure to follow up.
    pub fn stats(&self, name: &str) -> Option<PoolStats> {
        let route = self.0.0.shared.routes.get(name)?.clone();
        let stats = route.pool().stats();
        route.pool().refresh_health();
        Some(stats)
    }

    /// Why the broker takes no callers, once it does not.
    pub fn stop_cause(&self) -> Option<&Error> {
        self.0.0.shared.closed.get()
    }

    /// Waits for a [`stop_cause`](Self::stop_cause).
    pub async fn stopped(&self) -> Error {
        self.0.0.shared.closed.wait().await.clone()
    }

    /// [`Broker::shutdown`], at the end of one that has `left` of its `deadline`.
    pub async fn shutdown(&self, deadline: Duration, left: Duration) -> Result<()> {
        self.0.finish_shutdown(deadline, left).await
    }

    /// Each budget's statistics.
    pub fn budgets(&self) -> Vec<BudgetStats> {
        self.0.0.shared.pools.budgets.stats()
    }

    /// Connects once with a resource, in a pool of its own that nobody else can reach.
    pub async fn check_once(&self, resource: Resource) -> Result<Checked> {
        let mut resource = resource.min(0).reserved(0);
        (resource.adapter_state, resource.settings.metrics_label) = (None, None);
        resource.replicas.clear();
        let spec = self.0.0.shared.pools.spec(Purpose::Pool(None), resource)?;
        let route = self.0.change(|directory| directory.build(spec)).await?;
        let _staged = Staged(Some(route.clone()));
        route.pool().check(Location::caller()).await
    }

    /// A failure names its step, and comes once the earlier steps are undone. Filling the pool fails
    /// when `give_up` resolves.
    pub async fn enable(
        &self,
        name: &str,
        resource: Resource,
        give_up: impl Future<Output = Error>,
    ) -> Result<TransactionLevel> {
        let failed = |step: &str, error: Error| {
            let context = format!("not enabled, because this step failed: {step}");
            error.context(&context).at(&name.into())
        };
        let spec = || {
            let spec = self.spec(name, resource.clone());
            spec.map_err(|error| failed("applying its parameters", error))
        };
        let (for_callbacks, for_pool) = (spec()?, spec()?);
        let enabled = for_callbacks.call_back(Callback::Enable).await;
        enabled.map_err(|error| failed("the adapter's enable callback", error))?;

        let mut staged = Staged(None);
        let steps = async {
            let level = catch_unwind(AssertUnwindSafe(|| for_callbacks.transaction_level()));
            let level = level.map_err(|_| Error::new(ErrorKind::Internal, "the adapter panicked"));
            let level = level.map_err(|error| ("asking its transaction level", error))?;
            let filled = async {
                let route = self.0.change(|directory| directory.stage(for_pool)).await?;
                let route = staged.0.insert(route).clone();
                let filled = tokio::select! {
                    filled = route.pool().fill(Location::caller()) => filled,
                    error = give_up => Err(error),
                };
                filled.map(|()| route)
            };
            let route = filled.await.map_err(|error| ("filling the pool", error))?;
            let published = self.0.change(|directory| directory.publish(route)).await;
            published.map_err(|error| ("publishing its operations", error))?;
            if let Err(error) = for_callbacks.call_back(Callback::Started).await {
                let _ = self.0.remove(name).await;
                return Err(("the adapter's started callback", error));
            }
            Ok(level)
        };
        let outcome = steps.await;
        let route = match outcome {
            Ok(_) => staged.0.take(),
            Err(_) => staged.0.clone(),
        };
        drop(staged);
        if outcome.is_err() {
            finish_disable(route, &for_callbacks, Duration::MAX).await;
        }
        outcome.map_err(|(step, error)| failed(step, error))
    }

    /// Refuses new callers, serves the waiters, and waits for the leases: as long as a caller would
    /// wait for one, and at most `limit`.
    pub async fn disable(&self, name: &str, resource: Resource, limit: Duration) -> Result<()> {
        let owned = name.to_owned();
        let error = Error::new(ErrorKind::UnknownTarget, "the resource has been disabled");
        let route = (self
            .0
            .change(move |directory| directory.unpublish(&owned, &error)))
        .await?;
        finish_disable(Some(route), &self.spec(name, resource)?, limit).await;
        Ok(())
    }

    /// Gives each name another resource or none, in one step and without a trial. Handles and
    /// waiters stay with their names. Gives the pools that this has closed.
    pub async fn reassign(&self, names: Vec<(&str, Option<Resource>)>) -> Result<Closed> {
        let spec = |(name, resource): (&str, Option<Resource>)| {
            let spec = resource.map(|resource| self.spec(name, resource));
            Ok((name.to_owned(), spec.transpose()?))
        };
        let names = names.into_iter().map(spec).collect::<Result<_>>()?;
        (self.0.change(|directory| directory.reassign(names)).await).map(Closed)
    }

    fn spec(&self, name: &str, resource: Resource) -> Result<PoolSpec> {
        self.0.0.shared.pools.named_spec(name, resource)
    }
}

/// Waits for a closed pool's last connection, and tells the adapter.
async fn finish_disable(route: Option<Route>, spec: &PoolSpec, limit: Duration) {
    let pool = &*spec.name;
    if let Some(route) = route {
        let limit = limit.min(route.pool().spec().limits.wait_timeout);
        let _ = timeout(limit, route.pool().reached(Phase::Finished)).await;
        if let Some(left) = route.pool().outstanding() {
            log!(warn, pool, left, "disabled before its leases came back");
        }
    }
    if let Err(error) = spec.call_back(Callback::Disable).await {
        log!(warn, pool, %error, "the adapter's disable callback failed");
    }
}
