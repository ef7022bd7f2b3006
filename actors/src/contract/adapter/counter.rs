//! What an adapter counts for its pool.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A pool's `tollgate_transactions_total`. It is for an adapter that sees how the work of a lease's
/// holder ends, which the pool does not. The default counts for no pool.
#[derive(Clone, Debug, Default)]
pub struct TransactionCounter(Arc<[AtomicU64; 2]>);

impl TransactionCounter {
    /// Counts one that has ended. A statement outside any transaction is one too.
    pub fn add(&self, has_failed: bool) {
        self.0[usize::from(has_failed)].fetch_add(1, Relaxed);
    }

    /// Those that have not failed, and those that have.
    pub(crate) fn counts(&self) -> [u64; 2] {
        self.0.each_ref().map(|count| count.load(Relaxed))
    }
}
