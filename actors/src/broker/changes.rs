//! Changing a broker while requests run.

use crate::contract::limits::Limits;
use crate::contract::names::{NAME_RULE, is_name};
use crate::routing::callers::ReplyTo;
use crate::routing::directory::Directory;
use crate::sync::lock;
use crate::tree::broker::BrokerMessage;
use crate::{Broker, Error, ErrorKind, Resource, Result};

impl Broker {
    /// Adds a resource. Like [`start`](crate::BrokerBuilder::start), it waits for no server.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings) if the name is taken, a setting is wrong, or the
    /// resource's minimum does not fit its budget.
    pub async fn add(&self, name: &str, resource: Resource) -> Result<()> {
        let spec = self.0.shared.pools.named_spec(name, resource)?;
        self.change(|directory| directory.add(spec)).await
    }

    /// Replaces a resource's URL, password and settings, all together.
    ///
    /// One connection is opened with them first: in spare capacity, or else in place of an idle
    /// one or the next to return. If that works, the older connections retire as they return.
    /// Both generations count against one `max`.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Resource, Result, Secret};
    /// # async fn example(broker: Broker) -> Result<()> {
    /// let moved = Resource::new("postgres://app@new-db/orders").password(Secret::fixed("rotated"));
    /// broker.update("orders", moved.max(16)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// That connect's error, or [`Timeout`](ErrorKind::Timeout) if no connection returned to make
    /// room for it. The old settings then stay.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future takes the update back, unless it has just been applied.
    pub async fn update(&self, name: &str, resource: Resource) -> Result<()> {
        let spec = self.0.shared.pools.named_spec(name, resource)?;
        let route = self.route(name).await?;
        let (pool, replicas) = (route.pool(), lock(&spec.replicas).len());
        pool.check_floors(
            spec.budget.as_ref(),
            1 + replicas,
            spec.limits.budget_floor(),
        )
        .map_err(|error| error.at(&pool.name))?;
        pool.update(spec)
            .await
            .map_err(|error| error.at(&pool.name))?;
        if replicas > 0 {
            let built = self.change(move |directory| directory.build_replicas(route));
            built
                .await
                .map_err(|error| error.context("updated, but left without replicas"))?;
        }
        Ok(())
    }

    /// Removes a resource. New callers are refused and those who wait are served. Idle
    /// connections then close, and leased ones as they return; this does not wait for that.
    pub async fn remove(&self, name: &str) -> Result<()> {
        if !is_name(name) {
            let message = format!("only a resource can be removed, and its name is {NAME_RULE}");
            return Err(Error::new(ErrorKind::UnknownTarget, message));
        }
        let (name, message) = (name.to_owned(), "the resource has been removed");
        let error = Error::new(ErrorKind::UnknownTarget, message);
        let removed = self.change(move |directory| directory.unpublish(&name, &error));
        removed.await.map(drop)
    }

    /// Changes a pool's `min` and `max`, and keeps its connections. Above a lowered `max`, idle
    /// ones close now and leased ones as they return.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings) if the sizes are wrong or `min` does not fit the budget.
    pub async fn resize(&self, target: &str, min: usize, max: usize) -> Result<()> {
        let pools = self.route(target).await?.pool().with_replicas();
        let (primary, limits) = (&pools[0], pools[0].shelf.limits());
        let floor = Limits { min, ..limits }.budget_floor();
        (primary.check_floors(primary.spec().budget.as_ref(), pools.len(), floor))
            .map_err(|error| error.at(&primary.name))?;
        (pools.iter())
            .try_for_each(|pool| pool.resize(min, max).map_err(|error| error.at(&pool.name)))
    }

    /// Has a pool queue its callers, each under its own deadline, and open no connection but for
    /// an [`update`](Self::update). Leases that are out are left alone.
    pub async fn suspend(&self, target: &str) -> Result<()> {
        let pools = self.route(target).await?.pool().with_replicas();
        pools.iter().try_for_each(|pool| pool.suspend(true))
    }

    /// Ends a suspension, and serves the callers in their order.
    pub async fn resume(&self, target: &str) -> Result<()> {
        let pools = self.route(target).await?.pool().with_replicas();
        pools.iter().try_for_each(|pool| pool.suspend(false))
    }

    /// Adds a [budget](crate::BrokerBuilder::budget), or changes its limit. Above a lowered one,
    /// idle connections close now and leased ones as they return. A shared budget stays shared.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings) if the members' minimums would not fit.
    pub async fn set_budget(&self, name: &str, max: usize) -> Result<()> {
        let shared = &self.0.shared;
        shared.check_open()?;
        shared.pools.budgets.set(name, max, false)
    }

    /// Has the broker actor change its directory.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Directory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let message = |reply_to: ReplyTo<T>| {
            BrokerMessage::Change(Box::new(|directory| reply_to.answer(change(directory))))
        };
        self.ask(message).await
    }
}
