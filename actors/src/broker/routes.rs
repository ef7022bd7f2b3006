//! Which pool a target leads to. Once the broker has started, its actor is the only writer.

use std::sync::{Arc, Weak};

use dashmap::DashMap;

use crate::pool::any::AnyPool;

/// The way to a pool. Its own reference count tells the broker whether anyone is on that way.
#[derive(Clone)]
pub(crate) struct Route(pub(super) Arc<Arc<dyn AnyPool>>);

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

/// The way to a removed resource's pool, for as long as a handle keeps it.
pub(super) type OldRoute = Weak<Arc<dyn AnyPool>>;
