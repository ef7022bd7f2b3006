//! What tells the pools of direct URLs apart.

use std::any::Any;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use crate::Adapter;

/// Params of any type, as the key of a map.
#[derive(Clone)]
pub(crate) struct ParamsKey {
    type_name: &'static str,
    hash: u64,
    params: Arc<dyn Any + Send + Sync>,
    equal: fn(&dyn Any, &dyn Any) -> bool,
}

impl ParamsKey {
    pub(super) fn new<A: Adapter>(params: Arc<A::Params>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            type_name: A::NAME,
            hash: HASHER.hash_one(&params),
            params,
            equal: |a, b| a.downcast_ref::<A::Params>() == b.downcast_ref(),
        }
    }
}

impl PartialEq for ParamsKey {
    fn eq(&self, other: &Self) -> bool {
        self.type_name == other.type_name && (self.equal)(&*self.params, &*other.params)
    }
}

impl Eq for ParamsKey {}

impl Hash for ParamsKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
