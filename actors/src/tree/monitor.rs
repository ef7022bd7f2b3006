//! The task that outlasts the broker actor, to tell callers if it dies and to clean up after it.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::broker::BrokerActor;
use crate::budget::coordination::Coordinator;
use crate::policy::backoff::Restarts;
use crate::routing::BrokerState;
use crate::tree;

/// Dropped unfinished only when the runtime drops its tasks.
struct Monitor(Arc<BrokerState>);

impl Drop for Monitor {
    fn drop(&mut self) {
        if !self.0.ended.send_replace(true) {
            self.0.abort(
                "the Tokio runtime that started the broker has ended; \
                 start a broker in each runtime, such as each `#[tokio::test]`",
            );
        }
    }
}

/// Starts the adapters and the shared budgets' coordinators, and watches over the broker actor's
/// `task`.
pub(crate) fn start(
    shared: Arc<BrokerState>,
    mut task: JoinHandle<()>,
    fleets: impl Iterator<Item = (String, Box<dyn Coordinator>)>,
) {
    let over = watch::Sender::new(false);
    let coordinate = |(name, fleet): (String, Box<dyn Coordinator>)| {
        let share = shared.pools.budgets.share(&name, over.subscribe())?;
        Some(tokio::spawn(fleet.run(share)))
    };
    let coordinators: Vec<_> = fleets.filter_map(coordinate).collect();
    let adapters: Vec<_> = (shared.pools.types.iter())
        .map(|one| tokio::spawn(one.clone().run_adapter()))
        .collect();
    let monitor = Monitor(shared);
    tokio::spawn(async move {
        let shared = &monitor.0;
        let mut restarts = Restarts::default();
        loop {
            if task.await.is_err_and(|error| error.is_cancelled()) {
                return;
            }
            if shared.pools.types.iter().all(|one| *one.released.borrow()) {
                break;
            }
            log!(error, "the broker actor died; closing every connection");
            shared.abort("the broker actor has died");
            // Its descendants died with it. A new tree disconnects what they had opened.
            sleep_until(restarts.crash(Instant::now())).await;
            match tree::spawn(BrokerActor::new(shared.clone()), None).await {
                Some((_, successor)) => task = successor,
                None => return,
            }
        }
        over.send_replace(true);
        for task in adapters.into_iter().chain(coordinators) {
            let _ = task.await;
        }
        shared.pools.budgets.withdraw();
        shared.ended.send_replace(true);
    });
}
