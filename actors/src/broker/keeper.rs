//! The task that outlasts the broker actor, to tell callers if it dies and to clean up after it.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::BrokerActor;
use super::shared::Shared;
use crate::actor;
use crate::backoff::Restarts;
use crate::coordination::Coordinator;

/// Dropped unfinished only when the runtime drops its tasks.
struct Keeper(Arc<Shared>);

impl Drop for Keeper {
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
pub(crate) fn keep(
    shared: Arc<Shared>,
    mut task: JoinHandle<()>,
    fleets: impl Iterator<Item = (String, Box<dyn Coordinator>)>,
) {
    let over = watch::Sender::new(false);
    let coordinate = |(name, fleet): (String, Box<dyn Coordinator>)| {
        let share = shared.workshop.budgets.share(&name, over.subscribe())?;
        Some(tokio::spawn(fleet.run(share)))
    };
    let coordinators: Vec<_> = fleets.filter_map(coordinate).collect();
    let adapters: Vec<_> = (shared.workshop.types.iter())
        .map(|one| tokio::spawn(one.clone().run_adapter()))
        .collect();
    let keeper = Keeper(shared);
    tokio::spawn(async move {
        let shared = &keeper.0;
        let mut restarts = Restarts::default();
        loop {
            if task.await.is_err_and(|error| error.is_cancelled()) {
                return;
            }
            if shared
                .workshop
                .types
                .iter()
                .all(|one| *one.released.borrow())
            {
                break;
            }
            log!(error, "the broker actor died; closing every connection");
            shared.abort("the broker actor has died");
            // Its descendants died with it. A new tree disconnects what they had opened.
            sleep_until(restarts.crash(Instant::now())).await;
            match actor::spawn(BrokerActor::new(shared.clone()), None).await {
                Some(successor) => task = successor.task,
                None => return,
            }
        }
        over.send_replace(true);
        for task in adapters.into_iter().chain(coordinators) {
            let _ = task.await;
        }
        shared.workshop.budgets.withdraw();
        shared.ended.send_replace(true);
    });
}
