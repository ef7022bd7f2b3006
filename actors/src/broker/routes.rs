//! Which pool a target leads to. Once the broker has started, its actor is the only writer.

use std::any::Any;
use std::sync::{Arc, Weak};

use dashmap::DashMap;

use crate::pool::any::AnyPool;
use crate::pool::core::PoolCore;
use crate::{Adapter, Error, ErrorKind, Result};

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

    pub(crate) fn of_type<A: Adapter>(&self) -> Result<Arc<PoolCore<A>>> {
        let pool = self.pool();
        (pool.clone() as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(|_| {
                let message = match pool.type_name() {
                    same if same == A::NAME => format!(
                        "its `{same}` adapter is not `{}`",
                        std::any::type_name::<A>()
                    ),
                    other => format!("its type is `{other}`, not `{}`", A::NAME),
                };
                Error::new(ErrorKind::UnknownTarget, message).at(pool.name())
            })
    }
}

/// The published routes, by resource name or by URL as it was written.
pub(crate) type Routes = DashMap<Box<str>, Route>;

/// The way to a removed resource's pool, for as long as a handle keeps it.
pub(super) type OldRoute = Weak<Arc<dyn AnyPool>>;
