//! Enabling, disabling and renaming resources. It serves `tollgate::registry`, which makes one
//! change to a name at a time, and is no part of the stable interface.

use std::error::Error as _;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::blueprint::Blueprint;
use super::key::ParamsKey;
use super::routes::Route;
use crate::adapter::{Description, Factories};
use crate::budget::NoRoom;
use crate::pool::core::Stage;
use crate::pool::plan::Callback;
use crate::sync::lock;
use crate::tally::CloseReason;
use crate::{
    Broker, BrokerBuilder, BudgetStats, Checked, Error, ErrorKind, PoolStats, Resource, Result,
    TransactionLevel,
};

/// The name of a target's type, and whether it is a queue. It serves `tollgate::flow`.
pub async fn type_of(broker: &Broker, target: &str) -> Result<(&'static str, bool)> {
    let route = broker.route(target).await?;
    Ok((route.pool().type_name(), route.pool().is_queue()))
}

/// Whether a pool was refused because the minimums of its budget's members leave no room for it.
pub fn finds_no_room(error: &Error) -> bool {
    error.source().is_some_and(|source| source.is::<NoRoom>())
}

/// An adapter's state for one resource. It outlives that resource's pools, and follows it to
/// another name.
#[derive(Clone, Default)]
pub struct Factory(Arc<Mutex<Made>>);

type Made = Vec<(ParamsKey, Arc<Factories>)>;

impl Factory {
    /// Has `resource` use this state wherever its params are the same. Gives the resource's own
    /// factory, and leaves this one as it is.
    pub fn lend(&self, resource: &mut Resource) -> Self {
        let own = Self(Arc::new(Mutex::new(lock(&self.0).clone())));
        resource.factory = Some(own.clone());
        own
    }

    /// The state for each of these params. That for any other is let go.
    pub(super) fn serve(&self, keys: impl Iterator<Item = ParamsKey>) -> Vec<Arc<Factories>> {
        let mut made = lock(&self.0);
        let find = |key: ParamsKey| {
            let found = made.iter().find(|(known, _)| *known == key);
            let factories = found.map(|(_, one)| one.clone()).unwrap_or_default();
            (key, factories)
        };
        *made = keys.map(find).collect();
        made.iter().map(|(_, one)| one.clone()).collect()
    }
}

/// What a resource comes to, with every layer of settings.
pub struct Judged {
    /// Its type.
    pub kind: Description,
    /// Its `min` and `max`.
    pub size: (usize, usize),
    /// Its budget, and how much of that it must be left.
    pub budget: Option<(String, usize)>,
}

/// A handle on a broker, for its registry.
pub struct Steward(pub Broker);

/// Pools that have lost their names, and may still have waiters.
#[derive(Default)]
pub struct Closed(Vec<Route>);

impl Closed {
    /// Resolves when they have none. Until then, a resource that took such a name could get them.
    pub async fn drained(self) {
        let drained = self.0.iter().map(|route| {
            let pool = route.pool();
            timeout(pool.wait_timeout(), pool.reached(Stage::Drained))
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

impl Steward {
    /// Checks a resource, under the layers of `builder` if there is one. It changes nothing.
    pub fn judge(&self, resource: Resource, builder: Option<&BrokerBuilder>) -> Result<Judged> {
        let workshop = &self.0.0.shared.workshop;
        let blueprint = workshop.sketch(resource, builder);
        let blueprint = blueprint.map_err(|error| error.with_kind(ErrorKind::Settings))?;
        let limits = blueprint.limits();
        if let (Some(name), None) = (&blueprint.budget, builder) {
            workshop.budgets.get(name)?;
        }
        Ok(Judged {
            kind: blueprint.resource_type.adapter.describe(),
            size: (limits.min, limits.max),
            budget: blueprint.budget.map(|name| (name, limits.budget_floor())),
        })
    }

    /// Takes over the defaults and the types' layers of `builder`, for the pools that are built
    /// or updated from now on.
    pub fn adopt_layers(&self, builder: &BrokerBuilder) {
        for one in &self.0.0.shared.workshop.types {
            *lock(&one.settings) = builder.layer(one.adapter.name());
        }
    }

    /// Sets what callers are told of a name while it has no pool.
    pub fn explain(&self, name: &str, refusal: Option<Error>) {
        let withheld = &self.0.0.shared.withheld;
        match refusal {
            Some(error) => drop(withheld.insert(name.into(), error.at(&name.into()))),
            None => drop(withheld.remove(name)),
        }
    }

    /// The figures of the pool that is published under this name. For the next look, its health is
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

    /// Each budget's figures.
    pub fn budgets(&self) -> Vec<BudgetStats> {
        self.0.0.shared.workshop.budgets.stats()
    }

    /// Connects once with a resource, in a pool of its own that nobody else can reach.
    pub async fn try_out(&self, resource: Resource) -> Result<Checked> {
        let mut resource = resource.min(0).reserved(0);
        (resource.factory, resource.settings.metrics_label) = (None, None);
        let blueprint = self.0.0.shared.workshop.draw(None, resource)?;
        let route = self.0.tend(|directory| directory.build(blueprint)).await?;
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
        let draw = || {
            let blueprint = self.draw(name, resource.clone());
            blueprint.map_err(|error| failed("applying its parameters", error))
        };
        let (ours, pools) = (draw()?, draw()?);
        let enabled = ours.call_back(Callback::Enable).await;
        enabled.map_err(|error| failed("the adapter's enable callback", error))?;

        let mut staged = Staged(None);
        let steps = async {
            let level = ours.transaction_level();
            let level = level.map_err(|error| ("asking its transaction level", error))?;
            let filled = async {
                let route = self.0.tend(|directory| directory.stage(pools)).await?;
                let route = staged.0.insert(route).clone();
                let filled = tokio::select! {
                    filled = route.pool().fill(Location::caller()) => filled,
                    error = give_up => Err(error),
                };
                filled.map(|()| route)
            };
            let route = filled.await.map_err(|error| ("filling the pool", error))?;
            let published = self.0.tend(|directory| directory.publish(route)).await;
            published.map_err(|error| ("publishing its operations", error))?;
            if let Err(error) = ours.call_back(Callback::Started).await {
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
            wind_down(route, &ours, Duration::MAX).await;
        }
        outcome.map_err(|(step, error)| failed(step, error))
    }

    /// Refuses new callers, serves the waiters, and waits for the leases: as long as a caller would
    /// wait for one, and at most `patience`.
    pub async fn disable(&self, name: &str, resource: Resource, patience: Duration) -> Result<()> {
        let owned = name.to_owned();
        let error = Error::new(ErrorKind::UnknownTarget, "the resource has been disabled");
        let route = (self
            .0
            .tend(move |directory| directory.withdraw(&owned, &error)))
        .await?;
        wind_down(Some(route), &self.draw(name, resource)?, patience).await;
        Ok(())
    }

    /// Gives each name another resource or none, in one step and without a proof. Handles and
    /// waiters stay with their names. Gives the pools that this has closed.
    pub async fn reassign(&self, names: Vec<(&str, Option<Resource>)>) -> Result<Closed> {
        let draw = |(name, resource): (&str, Option<Resource>)| {
            let blueprint = resource.map(|resource| self.draw(name, resource));
            Ok((name.to_owned(), blueprint.transpose()?))
        };
        let names = names.into_iter().map(draw).collect::<Result<_>>()?;
        (self.0.tend(|directory| directory.reassign(names)).await).map(Closed)
    }

    fn draw(&self, name: &str, resource: Resource) -> Result<Blueprint> {
        self.0.0.shared.workshop.draw_named(name, resource)
    }
}

/// Waits for a closed pool's last connection, and tells the adapter.
async fn wind_down(route: Option<Route>, blueprint: &Blueprint, patience: Duration) {
    let pool = &*blueprint.name;
    if let Some(route) = route {
        let patience = patience.min(route.pool().wait_timeout());
        let _ = timeout(patience, route.pool().reached(Stage::Finished)).await;
        if let Some(left) = route.pool().outstanding() {
            log!(warn, pool, left, "disabled before its leases came back");
        }
    }
    if let Err(error) = blueprint.call_back(Callback::Disable).await {
        log!(warn, pool, %error, "the adapter's disable callback failed");
    }
}
