//! A resource's params without their Rust type, and the adapter's state that goes with them.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex};

use super::adapter::Factories;
use crate::sync::lock;
use crate::{Adapter, Resource};

/// It also serves as the key of a map.
#[derive(Clone)]
pub(crate) struct AnyParams {
    pub(crate) type_name: &'static str,
    hash: u64,
    params: Arc<dyn Any + Send + Sync>,
    equal: fn(&dyn Any, &dyn Any) -> bool,
}

impl AnyParams {
    pub(crate) fn new<A: Adapter>(params: A::Params) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            type_name: A::NAME,
            hash: HASHER.hash_one(&params),
            params: Arc::new(params),
            equal: |a, b| a.downcast_ref::<A::Params>() == b.downcast_ref(),
        }
    }

    pub(crate) fn rust_type(&self) -> TypeId {
        (*self.params).type_id()
    }

    pub(crate) fn get<P: Any>(&self) -> &P {
        (self.params.downcast_ref()).expect("an adapter is chosen by the type of the params")
    }
}

impl PartialEq for AnyParams {
    fn eq(&self, other: &Self) -> bool {
        self.type_name == other.type_name && (self.equal)(&*self.params, &*other.params)
    }
}

impl Eq for AnyParams {}

impl Hash for AnyParams {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// An adapter's state for one resource. It outlives that resource's pools, and follows it to
/// another name.
#[derive(Clone, Default)]
pub struct AdapterState(Arc<Mutex<FactoriesByParams>>);

type FactoriesByParams = Vec<(AnyParams, Arc<Factories>)>;

impl AdapterState {
    /// Has `resource` use this state wherever its params are the same. Gives the resource's own
    /// copy, and leaves this one as it is.
    pub fn attach(&self, resource: &mut Resource) -> Self {
        let own = Self(Arc::new(Mutex::new(lock(&self.0).clone())));
        resource.adapter_state = Some(own.clone());
        own
    }

    /// The state for each of these params. That for any other is let go.
    pub(crate) fn for_params(&self, keys: impl Iterator<Item = AnyParams>) -> Vec<Arc<Factories>> {
        let mut made = lock(&self.0);
        let find = |key: AnyParams| {
            let found = made.iter().find(|(known, _)| *known == key);
            let factories = found.map(|(_, one)| one.clone()).unwrap_or_default();
            (key, factories)
        };
        *made = keys.map(find).collect();
        made.iter().map(|(_, one)| one.clone()).collect()
    }
}
