//! Pools that come with their first request and go when unused: those of direct URLs, and those
//! from the resolver.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Routes;
use crate::pool::handle::Route;
use crate::telemetry::counters::CloseReason;
use crate::time::earliest;
use crate::{Error, ErrorKind, Result};

/// How long a pool stays unused before it goes, if `idle_timeout` is off.
const LINGER: Duration = Duration::from_secs(600);

/// How many spellings of one URL are published. Further ones go through the mailbox each time.
const MOST_SPELLINGS: usize = 8;

pub(crate) struct TransientPools<K> {
    pools: HashMap<K, Transient>,
    most: usize,
    /// Pools that were unused at the last look, with since when; the longest unused last.
    candidates: Vec<(Instant, K)>,
    /// The name of the setting that `most` comes from.
    setting: &'static str,
    /// No pool can have been unused for long enough before this time.
    pub(crate) next_sweep: Option<Instant>,
}

struct Transient {
    route: Route,
    spellings: Vec<Box<str>>,
}

impl Transient {
    fn linger(&self) -> Duration {
        self.route
            .pool()
            .shelf
            .limits()
            .idle_timeout
            .unwrap_or(LINGER)
    }

    /// Since when it has had no handle, lease or request.
    fn unused_since(&self) -> Option<Instant> {
        let only_ours = Arc::strong_count(&self.route.0) == 1 + self.spellings.len();
        self.route.pool().shelf.unused_since().filter(|_| only_ours)
    }

    fn publish(&mut self, routes: &Routes, spelling: &str) -> Route {
        let known = self.spellings.iter().any(|known| **known == *spelling);
        if self.spellings.len() < MOST_SPELLINGS && !known {
            routes.insert(spelling.into(), self.route.clone());
            self.spellings.push(spelling.into());
        }
        self.route.clone()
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

impl<K: Clone + Eq + Hash> TransientPools<K> {
    pub(crate) fn new(setting: &'static str, most: usize) -> Self {
        Self {
            pools: HashMap::new(),
            most,
            candidates: Vec::new(),
            setting,
            next_sweep: None,
        }
    }

    /// The route to the pool with this key, published under one more spelling.
    pub(crate) fn find(&mut self, routes: &Routes, key: &K, spelling: &str) -> Option<Route> {
        Some(self.pools.get_mut(key)?.publish(routes, spelling))
    }

    /// As [`find`](Self::find), or else adds the pool that `open` makes, if there is room for it.
    pub(crate) fn find_or_insert(
        &mut self,
        routes: &Routes,
        key: K,
        spelling: &str,
        open: impl FnOnce() -> Result<Route>,
    ) -> Result<Route> {
        if let Some(route) = self.find(routes, &key, spelling) {
            return Ok(route);
        }
        if self.pools.len() >= self.most {
            self.make_room(routes)?;
        }
        let (route, spellings) = (open()?, Vec::new());
        let one = self
            .pools
            .entry(key)
            .or_insert(Transient { route, spellings });
        self.next_sweep = earliest([self.next_sweep, Some(Instant::now() + one.linger())]);
        Ok(one.publish(routes, spelling))
    }

    /// Forgets a pool, without closing or unpublishing it.
    pub(crate) fn remove(&mut self, key: &str) -> Option<Route>
    where
        K: Borrow<str>,
    {
        self.pools.remove(key).map(|one| one.route)
    }

    /// Closes the pool that has been unused for longest.
    fn make_room(&mut self, routes: &Routes) -> Result<()> {
        for looked in [false, true] {
            while let Some((since, key)) = self.candidates.pop() {
                let untouched = self
                    .pools
                    .get_mut(&key)
                    .filter(|one| one.unused_since() == Some(since));
                if untouched.is_some_and(|one| one.try_close(routes)) {
                    self.pools.remove(&key);
                    return Ok(());
                }
            }
            if !looked {
                // A look locks every pool, so one serves many displacements.
                let unused =
                    |(key, one): (&K, &Transient)| Some((one.unused_since()?, key.clone()));
                self.candidates = self.pools.iter().filter_map(unused).collect();
                self.candidates
                    .sort_by_key(|(since, _)| std::cmp::Reverse(*since));
            }
        }
        let (setting, most) = (self.setting, self.most);
        let message = format!("no pool for it: `{setting}` is {most}, and that many are in use");
        Err(Error::new(ErrorKind::Overloaded, message))
    }

    /// Closes the pools that have been unused for their `idle_timeout`.
    pub(crate) fn sweep(&mut self, routes: &Routes, now: Instant) {
        if self.next_sweep.is_none_or(|due| now < due) {
            return;
        }
        let mut next = None::<Instant>;
        self.pools.retain(|_, one| {
            let linger = one.linger();
            let due = one.unused_since().unwrap_or(now) + linger;
            let keep = due > now || !one.try_close(routes);
            if keep {
                // A sweep looks at every pool, so pools that fall due close together share one.
                next = earliest([next, Some(due.max(now + linger / 10))]);
            }
            keep
        });
        self.next_sweep = next;
    }
}
