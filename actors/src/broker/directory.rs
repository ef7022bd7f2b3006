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

pub(super) struct Directory {
    shared: Arc<Shared>,
    direct: TransientPools<ParamsKey>,
    resolved: TransientPools<Box<str>>,
    resolutions: Resolutions,
    removed: Removed,
}

/// Removed resources whose handles may still be in use, by name and type.
#[derive(Default)]
struct Removed(HashMap<(Arc<str>, TypeId), OldRoute>);

impl Removed {
    fn insert(&mut self, route: &Route) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, old| old.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let pool: &dyn Any = &**route.pool();
        let key = (route.pool().name().clone(), pool.type_id());
        self.0.insert(key, Arc::downgrade(&route.0));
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
        let name = Box::<str>::from(&*blueprint.name);
        if self.named(&name).is_some() {
            let message = format!("a resource is already named `{name}`");
            return Err(Error::new(ErrorKind::Settings, message));
        }
        let route = self.while_open(|this| this.removed.reopen(&this.shared, blueprint))?;
        tracing::info!(parent: None, pool = &*name, "added");
        self.shared.routes.insert(name, route);
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Result<()> {
        let published = self.shared.routes.remove(name).map(|(_, route)| route);
        let route = self.resolved.remove(name).or(published);
        let route = route.ok_or_else(|| self.shared.unknown(name))?;
        let error = Error::new(ErrorKind::UnknownTarget, "the resource has been removed");
        route.pool().close(&error, CloseReason::Removed);
        self.removed.insert(&route);
        tracing::info!(parent: None, pool = name, "removed");
        Ok(())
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
