//! The broker actor's decisions on which pools exist, and under which names.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use tokio::time::Instant;

use super::BrokerState;
use super::callers::{Caller, Destination};
use super::resolver::Resolutions;
use super::transient::TransientPools;
use crate::contract::params::AnyParams;
use crate::pool::PoolCore;
use crate::pool::handle::Route;
use crate::pool::spec::PoolSpec;
use crate::telemetry::counters::CloseReason;
use crate::time::earliest;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Directory {
    shared: Arc<BrokerState>,
    direct: TransientPools<AnyParams>,
    resolved: TransientPools<Box<str>>,
    resolutions: Resolutions,
    removed: Removed,
}

/// Pools without a published name whose handles may still be in use, by name and type.
#[derive(Default)]
struct Removed(HashMap<(Arc<str>, TypeId), Weak<Arc<PoolCore>>>);

fn key_of(route: &Route) -> (Arc<str>, TypeId) {
    (route.pool().name.clone(), route.pool().adapter.rust_type())
}

fn taken(name: &str) -> Error {
    Error::invalid(format!("a resource is already named `{name}`"))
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
    fn reopen(&mut self, shared: &BrokerState, spec: PoolSpec) -> Result<Route> {
        let key = (spec.name.clone(), spec.adapter.rust_type());
        let Some(route) = self.0.get(&key).and_then(Weak::upgrade).map(Route) else {
            return shared.pools.build(spec).map(Route::new);
        };
        if route.pool().shelf.closed().is_none() {
            return Err(taken(&key.0));
        }
        (shared.pools.revive(route.pool(), spec)).map_err(|error| error.at(&key.0))?;
        self.0.remove(&key);
        Ok(route)
    }
}

impl Directory {
    pub(crate) fn new(shared: Arc<BrokerState>) -> Self {
        Self {
            direct: TransientPools::new("max_direct_pools", shared.most_direct_pools),
            resolved: TransientPools::new("max_resolved_pools", shared.most_resolved_pools),
            resolutions: Resolutions::default(),
            removed: Removed::default(),
            shared,
        }
    }

    pub(crate) fn route(&mut self, destination: Destination, caller: Caller) {
        match destination {
            Destination::Published(route) => caller.answer(Ok(route)),
            Destination::Url(url, spec) => caller.answer(self.while_open(|this| {
                let BrokerState { routes, pools, .. } = &*this.shared;
                let (name, key) = (spec.name.clone(), spec.hosts.get(0).params.clone());
                let open = || pools.build(*spec).map(Route::new);
                let route = this.direct.find_or_insert(routes, key, &url, open);
                route.map_err(|error| error.at(&name))
            })),
            Destination::Name(name) => match self.named(&name) {
                Some(route) => caller.answer(Ok(route)),
                None => self.resolutions.join(&self.shared, name, caller),
            },
        }
    }

    pub(crate) fn add(&mut self, spec: PoolSpec) -> Result<()> {
        let route = self.stage(spec)?;
        self.publish(route)
    }

    /// After an update, which has closed the earlier ones.
    pub(crate) fn build_replicas(&mut self, route: Route) -> Result<()> {
        let build = |this: &mut Self| {
            this.shared
                .pools
                .build_replicas(route.pool())
                .map(|()| route)
        };
        self.while_open(build).map(drop)
    }

    /// A pool that no name will lead to.
    pub(crate) fn build(&mut self, spec: PoolSpec) -> Result<Route> {
        self.while_open(|this| this.shared.pools.build(spec).map(Route::new))
    }

    /// The pool for a name, which does not lead to it yet.
    pub(crate) fn stage(&mut self, spec: PoolSpec) -> Result<Route> {
        if self.named(&spec.name).is_some() {
            return Err(taken(&spec.name));
        }
        let route = self.while_open(|this| this.removed.reopen(&this.shared, spec))?;
        self.removed.insert(&route);
        Ok(route)
    }

    pub(crate) fn publish(&mut self, route: Route) -> Result<()> {
        let name = route.pool().name.clone();
        if self.named(&name).is_some() {
            return Err(taken(&name));
        }
        self.removed.0.remove(&key_of(&route));
        log!(info, pool = &*name, "added");
        self.shared.routes.insert((*name).into(), route);
        Ok(())
    }

    /// Frees a name and closes its pool, whose handles then give `error`.
    pub(crate) fn unpublish(&mut self, name: &str, error: &Error) -> Result<Route> {
        let published = self.shared.routes.remove(name).map(|(_, route)| route);
        let route = self.resolved.remove(name).or(published);
        let route = route.ok_or_else(|| self.shared.unknown(name))?;
        self.retire(&route, error);
        Ok(route)
    }

    fn retire(&mut self, route: &Route, error: &Error) {
        route.pool().close(error, CloseReason::Removed);
        self.removed.insert(route);
        log!(info, pool = &*route.pool().name, "removed");
    }

    /// Gives each name another resource or none. Gives the pools that this has closed.
    pub(crate) fn reassign(
        &mut self,
        names: Vec<(String, Option<PoolSpec>)>,
    ) -> Result<Vec<Route>> {
        self.shared.check_open()?;
        // The minimums only change places, but would not fit a tight budget twice.
        for route in names
            .iter()
            .filter_map(|(name, _)| self.shared.routes.get(&**name))
        {
            let pools = route.pool().with_replicas();
            (pools.iter().filter_map(|pool| pool.member())).for_each(|member| member.leave());
        }
        let (mut closed, message) = (Vec::new(), "the resource has another name now");
        let error = Error::new(ErrorKind::UnknownTarget, message);
        for (name, spec) in names {
            match (self.named(&name), spec) {
                (_, None) => closed.push(self.unpublish(&name, &error)?),
                (None, Some(spec)) => self.add(spec)?,
                (Some(old), Some(new)) if key_of(&old).1 == new.adapter.rust_type() => {
                    self.shared.pools.revive(old.pool(), new)?;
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
    pub(crate) fn maintain(&mut self, waker: &Waker, now: Instant) -> Option<Instant> {
        while let Some((name, spec, callers)) = self.resolutions.next_finished(waker) {
            let route = self.named(&name).map(Ok).unwrap_or_else(|| {
                self.while_open(|this| {
                    let (shared, spec) = (&*this.shared, spec?);
                    let open = || this.removed.reopen(shared, spec);
                    let route =
                        this.resolved
                            .find_or_insert(&shared.routes, name.clone(), &name, open);
                    route.map_err(|error| error.with_resource(&name))
                })
            });
            for caller in callers {
                caller.answer(route.clone());
            }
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
        self.shared.check_open()?;
        let route = open(self)?;
        // Another thread that closed the broker meanwhile may have missed a pool this new.
        let close = |error: &Error| route.pool().close(error, CloseReason::Shutdown);
        self.shared.check_open().inspect_err(close)?;
        Ok(route)
    }
}
