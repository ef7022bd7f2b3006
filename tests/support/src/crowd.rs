//! Callers who keep a broker busy while a test changes something.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::task::JoinSet;

use crate::eventually;

/// Tasks that each make one call after another, until they are stopped or dropped.
pub struct Crowd {
    callers: JoinSet<()>,
    calls: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
}

impl Crowd {
    /// Starts `size` callers. A call reports its failure by panicking.
    pub fn start<F>(size: usize, call: impl Fn() -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let (calls, stopped) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let caller = |_| {
            let (call, calls, stopped) = (call.clone(), calls.clone(), stopped.clone());
            async move {
                while !stopped.load(SeqCst) {
                    call().await;
                    calls.fetch_add(1, SeqCst);
                }
            }
        };
        Self {
            callers: (0..size).map(caller).collect(),
            calls,
            stopped,
        }
    }

    /// Waits until `more` further calls have ended.
    pub async fn calls(&self, more: usize) {
        let goal = self.calls.load(SeqCst) + more;
        eventually("calls end", async || self.calls.load(SeqCst) >= goal).await;
    }

    /// Lets the calls under way end, and gives the number of all. Panics if any call did.
    pub async fn stop(self) -> usize {
        self.stopped.store(true, SeqCst);
        self.callers.join_all().await;
        self.calls.load(SeqCst)
    }
}
