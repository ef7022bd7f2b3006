//! Which pools exist, and which one a target leads to.

pub(crate) mod callers;
pub(crate) mod directory;
pub(crate) mod pools;
pub(crate) mod resolver;
mod transient;
pub(crate) mod types;

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Semaphore, SetOnce, watch};

use self::pools::PoolBuilder;
use self::resolver::Resolver;
use crate::contract::names::{did_you_mean, is_name};
use crate::pool::PoolCore;
use crate::pool::handle::Route;
use crate::telemetry::counters::CloseReason;
use crate::{Error, ErrorKind, Result};

/// The published routes, by resource name or by URL as it was written. Once the broker has started,
/// its actor is the only writer.
pub(crate) type Routes = DashMap<Box<str>, Route, foldhash::fast::RandomState>;

/// What a broker's handles, its actor and its monitor share.
pub(crate) struct BrokerState {
    pub(crate) pools: PoolBuilder,
    pub(crate) resolver: Option<Resolver>,
    pub(crate) routes: Routes,
    /// Why these names, which a registry knows, have no pool.
    pub(crate) unavailable: DashMap<Box<str>, Error>,
    pub(crate) most_direct_pools: usize,
    pub(crate) most_resolved_pools: usize,
    /// One permit for each message in the mailbox or sent request under way.
    pub(crate) admissions: Arc<Semaphore>,
    /// Why new callers are refused. The first cause stands.
    pub(crate) closed: SetOnce<Error>,
    /// Nothing more will happen: the last adapter has shut down, or the runtime has ended.
    pub(crate) ended: watch::Sender<bool>,
}

impl BrokerState {
    pub(crate) fn pools(&self) -> impl Iterator<Item = Arc<PoolCore>> {
        self.pools.types.iter().flat_map(|one| one.pools())
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.closed.get().cloned().map_or(Ok(()), Err)
    }

    /// The error for a caller whose message the actor never answered.
    pub(crate) fn stopped(&self) -> Error {
        let unknown = || Error::new(ErrorKind::Stopped, "the broker has stopped");
        self.closed.get().cloned().unwrap_or_else(unknown)
    }

    pub(crate) fn unknown(&self, name: &str) -> Error {
        if let Some(refusal) = self.unavailable.get(name) {
            return refusal.clone();
        }
        // With a resolver the other names are tenants, which are none of this caller's business.
        let keys = self.routes.iter().take_while(|_| self.resolver.is_none());
        let names: Vec<_> = keys
            .map(|entry| entry.key().clone())
            .filter(|key| is_name(key))
            .collect();
        let hint = did_you_mean(name, names.iter().map(|name| &**name));
        Error::new(
            ErrorKind::UnknownTarget,
            format!("no resource is named `{name}`{hint}"),
        )
    }

    /// Refuses new callers, and lets the tree wind down from its leaves.
    pub(crate) fn close(&self, cause: &str) {
        let _ = self.closed.set(Error::new(ErrorKind::Stopped, cause));
        let error = &self.stopped();
        for resource_type in &self.pools.types {
            // First, so that a pool which finishes at once stays in the statistics.
            resource_type.close();
            for pool in resource_type.pools() {
                pool.close(error, CloseReason::Shutdown);
            }
        }
    }

    /// Closes, and fails the waiters as well.
    pub(crate) fn abort(&self, cause: &str) {
        self.close(cause);
        let error = Error::new(ErrorKind::Stopped, cause);
        for pool in self.pools() {
            pool.shelf.abort(&error.clone().at(&pool.name));
        }
    }
}
