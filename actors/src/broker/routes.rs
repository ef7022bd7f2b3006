//! Which pool a target leads to. The broker actor is the only writer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::time::Instant;

use super::blueprint::{Blueprint, ParamsKey};
use crate::pool::any::AnyPool;
use crate::tally::CloseReason;
use crate::{Error, ErrorKind, Result};

/// How long the pool of a direct URL stays unused before it goes, if `idle_timeout` is off.
const LINGER: Duration = Duration::from_secs(600);

/// How many spellings of one URL are published. Further ones go through the mailbox each time.
const MOST_SPELLINGS: usize = 8;

/// The way to a pool. Its own reference count tells the broker whether anyone is on that way.
#[derive(Clone)]
pub(crate) struct Route(Arc<Arc<dyn AnyPool>>);

impl Route {
    pub(crate) fn new(pool: Arc<dyn AnyPool>) -> Self {
        Self(Arc::new(pool))
    }

    pub(crate) fn pool(&self) -> &Arc<dyn AnyPool> {
        &self.0
    }
}

/// The published routes, by resource name or by URL as it was written.
pub(crate) type Routes = DashMap<Box<str>, Route>;

/// The pools of direct URLs.
pub(crate) struct DirectPools {
    pools: HashMap<ParamsKey, Direct>,
    most: usize,
    /// No pool can have been unused for long enough before this time.
    pub(crate) next_sweep: Option<Instant>,
}

struct Direct {
    route: Route,
    spellings: Vec<Box<str>>,
}

impl Direct {
    fn linger(&self) -> Duration {
        self.route.pool().idle_timeout().unwrap_or(LINGER)
    }

    /// Since when it has had no handle, lease or request.
    fn unused_since(&self) -> Option<Instant> {
        let only_ours = Arc::strong_count(&self.route.0) == 1 + self.spellings.len();
        self.route.pool().unused_since().filter(|_| only_ours)
    }

    /// Closes the pool, unless somebody has just begun to use it.
    fn try_close(&mut self, routes: &Routes) -> bool {
        // Unpublished first, so that nobody can get the route once it has been found unused.
        for spelling in self.spellings.drain(..) {
            routes.remove(&spelling);
        }
        let alone = Arc::get_mut(&mut self.route.0).is_some();
        let unused = alone && self.unused_since().is_some();
        if unused {
            let error = Error::new(ErrorKind::Stopped, "the pool was closed as unused");
            self.route.pool().close(&error, CloseReason::Idle);
        }
        unused
    }
}

impl DirectPools {
    pub(crate) fn new(most: usize) -> Self {
        Self {
            pools: HashMap::new(),
            most,
            next_sweep: None,
        }
    }

    /// The route for a URL, to the pool that has its params or else to a new one.
    pub(crate) fn route(
        &mut self,
        routes: &Routes,
        url: Box<str>,
        plan: Blueprint,
    ) -> Result<Route> {
        if !self.pools.contains_key(&plan.key) && self.pools.len() >= self.most {
            self.make_room(routes)
                .map_err(|error| error.at(&plan.name))?;
        }
        let direct = self
            .pools
            .entry(plan.key.clone())
            .or_insert_with(|| Direct {
                route: Route::new(plan.build()),
                spellings: Vec::new(),
            });
        if direct.spellings.len() < MOST_SPELLINGS && !direct.spellings.contains(&url) {
            routes.insert(url.clone(), direct.route.clone());
            direct.spellings.push(url);
        }
        let due = Instant::now() + direct.linger();
        self.next_sweep = Some(self.next_sweep.map_or(due, |next| next.min(due)));
        Ok(direct.route.clone())
    }

    /// Closes the pool that has been unused for longest.
    fn make_room(&mut self, routes: &Routes) -> Result<()> {
        let unused = (self.pools.iter_mut())
            .filter_map(|(key, direct)| Some((direct.unused_since()?, key, direct)));
        let oldest = unused.min_by_key(|(since, ..)| *since);
        let closed =
            oldest.and_then(|(_, key, direct)| direct.try_close(routes).then(|| key.clone()));
        match closed.and_then(|key| self.pools.remove(&key)) {
            Some(_) => Ok(()),
            None => Err(Error::new(
                ErrorKind::Overloaded,
                format!(
                    "no pool for this URL: `max_direct_pools` is {}, and that many are in use",
                    self.most
                ),
            )),
        }
    }

    /// Closes the pools that have been unused for their `idle_timeout`.
    pub(crate) fn sweep(&mut self, routes: &Routes, now: Instant) {
        if self.next_sweep.is_none_or(|due| now < due) {
            return;
        }
        let mut next = None::<Instant>;
        self.pools.retain(|_, direct| {
            let linger = direct.linger();
            let due = direct.unused_since().unwrap_or(now) + linger;
            let keep = due > now || !direct.try_close(routes);
            if keep {
                // A sweep looks at every pool, so pools that fall due close together share one.
                let due = due.max(now + linger / 10);
                next = Some(next.map_or(due, |next| next.min(due)));
            }
            keep
        });
        self.next_sweep = next;
    }
}
