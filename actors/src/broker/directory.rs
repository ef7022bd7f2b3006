//! The broker actor's decisions on which pools exist, and under which names.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use super::blueprint::Blueprint;
use super::key::ParamsKey;
use super::resolver::Resolutions;
use super::routes::{OldRoute, Route};
use super::shared::Shared;
use super::transient::TransientPools;
use super::{Caller, Destination};
use crate::actor::earliest;
use crate::tally::CloseReason;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Directory {
    shared: Arc<Shared>,
    direct: TransientPools<ParamsKey>,
    resolved: TransientPools<Box<str>>,
    resolutions: Resolutions,
    removed: Removed,
}

/// Pools without a published name whose handles may still be in use, by name and type.
#[derive(Default)]
struct Removed(HashMap<(Arc<str>, TypeId), OldRoute>);

fn key_of(route: &Route) -> (Arc<str>, TypeId) {
    let pool: &dyn Any = &**route.pool();
    (route.pool().name().clone(), pool.type_id())
}

fn taken(name: &str) -> Error {
    let message = format!("a resource is already named `{name}`");
    Error::new(ErrorKind::Settings, message)
}

impl Removed {
    fn insert(&mut self, route: &Route) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, old| old.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.insert(key_of(route), Arc::downgrade(&route.0));
    }

    /// The pool for a named resource: its old one, if that still has a handle.
    fn reopen(&mut self, shared: &Shared, blueprint: Blueprint) -> Result<Route> {
        let key = (
            blueprint.name.clone(),
            blueprint.resource_type.adapter.pool_type(),
        );
        let Some(route) = self.0.get(&key).and_then(OldRoute::upgrade).map(Route) else {
            return shared.workshop.build(blueprint).map(Route::new);
        };
        if route.pool().is_open() {
            return Err(taken(&key.0));
        }
        route
            .pool()
            .clone()
            .revive(blueprint)
            .map_err(|error| error.at(&key.0))?;
        self.0.remove(&key);
        Ok(route)
    }
}

impl Directory {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            direct: TransientPools::new("max_direct_pools", shared.most_direct_pools),
            resolved: TransientPools::new("max_resolved_pools", shared.most_resolved_pools),
            resolutions: Resolutions::default(),
            removed: Removed::default(),
            shared,
        }
    }

    pub(super) fn route(&mut self, destination: Destination, caller: Caller, bell: &Waker) {
        match destination {
            Destination::Published(route) => caller.answer(Ok(route)),
            Destination::Url(url, blueprint) => caller.answer(self.while_open(|this| {
                let (
                    Shared {
                        routes, workshop, ..
                    },
                    key,
                ) = (&*this.shared, blueprint.key.clone());
                let name = blueprint.name.clone();
                let open = || workshop.build(blueprint).map(Route::new);
                match this.direct.find(routes, &key, &url) {
                    Some(route) => Ok(route),
                    None => this
                        .direct
                        .insert(routes, key, &url, open)
                        .map_err(|error| error.at(&name)),
                }
            })),
            Destination::Name(name) => match self.named(&name) {
                Some(route) => caller.answer(Ok(route)),
                None => self.resolutions.join(&self.shared, name, caller, bell),
            },
        }
    }

    pub(super) fn add(&mut self, blueprint: Blueprint) -> Result<()> {
        let route = self.stage(blueprint)?;
        self.publish(route)
    }

    /// A pool that no name will lead to.
    pub(super) fn build(&mut self, blueprint: Blueprint) -> Result<Route> {
        self.while_open(|this| this.shared.workshop.build(blueprint).map(Route::new))
    }

    /// The pool for a name, which does not lead to it yet.
    pub(super) fn stage(&mut self, blueprint: Blueprint) -> Result<Route> {
        if self.named(&blueprint.name).is_some() {
            return Err(taken(&blueprint.name));
        }
        let route = self.while_open(|this| this.removed.reopen(&this.shared, blueprint))?;
        self.removed.insert(&route);
        Ok(route)
    }

    pub(super) fn publish(&mut self, route: Route) -> Result<()> {
        let name = route.pool().name().clone();
        if self.named(&name).is_some() {
            return Err(taken(&name));
        }
        self.removed.0.remove(&key_of(&route));
        log!(info, pool = &*name, "added");
        self.shared.routes.insert((*name).into(), route);
        Ok(())
    }

    /// Frees a name and closes its pool, whose handles then give `error`.
    pub(super) fn withdraw(&mut self, name: &str, error: &Error) -> Result<Route> {
        let published = self.shared.routes.remove(name).map(|(_, route)| route);
        let route = self.resolved.remove(name).or(published);
        let route = route.ok_or_else(|| self.shared.unknown(name))?;
        self.retire(&route, error);
        Ok(route)
    }

    fn retire(&mut self, route: &Route, error: &Error) {
        route.pool().close(error, CloseReason::Removed);
        self.removed.insert(route);
        log!(info, pool = &**route.pool().name(), "removed");
    }

    /// Gives each name another resource or none. Gives the pools that this has closed.
    pub(super) fn reassign(
        &mut self,
        names: Vec<(String, Option<Blueprint>)>,
    ) -> Result<Vec<Route>> {
        self.shared.closed.get().cloned().map_or(Ok(()), Err)?;
        // The minimums only change places, but would not fit a tight budget twice.
        for route in names
            .iter()
            .filter_map(|(name, _)| self.shared.routes.get(&**name))
        {
            route.pool().give_up_floor();
        }
        let (mut closed, message) = (Vec::new(), "the resource has another name now");
        let error = Error::new(ErrorKind::UnknownTarget, message);
        for (name, blueprint) in names {
            match (self.named(&name), blueprint) {
                (_, None) => closed.push(self.withdraw(&name, &error)?),
                (None, Some(blueprint)) => self.add(blueprint)?,
                (Some(old), Some(new))
                    if key_of(&old).1 == new.resource_type.adapter.pool_type() =>
                {
                    old.pool().clone().revive(new)?;
                }
                (Some(old), Some(new)) => {
                    let route = self.while_open(|this| this.removed.reopen(&this.shared, new))?;
                    // First, so that the name leads somewhere at every moment.
                    self.shared.routes.insert(name.into(), route);
                    self.retire(&old, &error);
                    closed.push(old);
                }
            }
        }
        Ok(closed)
    }

    /// Answers those whose name has been resolved and closes unused pools. Says when to do so next.
    pub(super) fn tend(&mut self, now: Instant) -> Option<Instant> {
        while let Some((name, blueprint, callers)) = self.resolutions.next_finished() {
            let route = self.named(&name).map(Ok).unwrap_or_else(|| {
                self.while_open(|this| {
                    let (shared, blueprint) = (&*this.shared, blueprint?);
                    let open = || this.removed.reopen(shared, blueprint);
                    let route = this
                        .resolved
                        .insert(&shared.routes, name.clone(), &name, open);
                    route.map_err(|error| error.at(&name.into()))
                })
            });
            callers
                .into_iter()
                .for_each(|caller| caller.answer(route.clone()));
        }
        self.direct.sweep(&self.shared.routes, now);
        self.resolved.sweep(&self.shared.routes, now);
        earliest([self.direct.next_sweep, self.resolved.next_sweep])
    }

    fn named(&mut self, name: &str) -> Option<Route> {
        let routes = &self.shared.routes;
        let published = routes.get(name).map(|route| route.clone());
        published.or_else(|| self.resolved.find(routes, &name.into(), name))
    }

    fn while_open(&mut self, open: impl FnOnce(&mut Self) -> Result<Route>) -> Result<Route> {
        if let Some(error) = self.shared.closed.get() {
            return Err(error.clone());
        }
        let route = open(self)?;
        // Another thread that closed the broker meanwhile may have missed a pool this new.
        let Some(error) = self.shared.closed.get() else {
            return Ok(route);
        };
        route.pool().close(error, CloseReason::Shutdown);
        Err(error.clone())
    }
}
