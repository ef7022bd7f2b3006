//! The part of a broker that its handles, its actor and its keeper share.

use std::sync::{Arc, OnceLock};

use tokio::sync::{Semaphore, watch};

use super::routes::Routes;
use crate::pool::any::AnyPool;
use crate::resource_type::ResourceType;
use crate::tally::CloseReason;
use crate::{Error, ErrorKind};

pub(crate) struct Shared {
    pub(crate) types: Vec<Arc<ResourceType>>,
    pub(crate) routes: Routes,
    pub(crate) most_direct_pools: usize,
    pub(crate) most_labels: usize,
    /// One permit for each message in the mailbox or sent request under way.
    pub(crate) admissions: Arc<Semaphore>,
    /// Why new callers are refused. The first cause stands.
    pub(crate) closed: OnceLock<Error>,
    /// Nothing more will happen: the last adapter has shut down, or the runtime has ended.
    pub(crate) ended: watch::Sender<bool>,
}

impl Shared {
    pub(crate) fn pools(&self) -> impl Iterator<Item = Arc<dyn AnyPool>> {
        self.types.iter().flat_map(|one| one.pools())
    }

    /// The error for a caller whose message the actor never answered.
    pub(crate) fn stopped(&self) -> Error {
        let unknown = || Error::new(ErrorKind::Stopped, "the broker has stopped");
        self.closed.get().cloned().unwrap_or_else(unknown)
    }

    /// Refuses new callers, and lets the tree wind down from its leaves.
    pub(crate) fn close(&self, cause: &str) {
        let error = (self.closed).get_or_init(|| Error::new(ErrorKind::Stopped, cause));
        for resource_type in &self.types {
            for pool in resource_type.pools() {
                pool.close(error, CloseReason::Shutdown);
            }
            resource_type.close();
        }
    }

    /// Closes, and fails the waiters as well.
    pub(crate) fn abort(&self, cause: &str) {
        self.close(cause);
        let error = Error::new(ErrorKind::Stopped, cause);
        self.pools().for_each(|pool| pool.fail_waiters(&error));
    }
}
