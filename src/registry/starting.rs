//! Resources that are to be enabled, and whose servers have not answered yet.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::core::Core;
use super::entry::{Entry, Phase, next_number};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Core {
    /// Publishes `entry`, and has it started in the background if it ought to serve and does not.
    pub(super) fn settle(self: &Arc<Self>, mut entry: Entry) -> Arc<Entry> {
        if entry.is_serving() || !entry.definition.is_enabled() {
            return self.publish(entry);
        }
        let round = next_number();
        entry.phase = Phase::Starting {
            round,
            make_way: Arc::default(),
            cause: None,
        };
        let entry = self.publish(entry);
        tokio::spawn(keep_trying(Arc::downgrade(self), entry.name.clone(), round));
        entry
    }

    /// Resolves once a resource that is starting has been tried.
    pub(crate) async fn first_try(&self, name: &str) {
        let is_untried =
            |entry: Arc<Entry>| matches!(entry.phase, Phase::Starting { cause: None, .. });
        while self.get(name).is_some_and(is_untried) && self.check_open().is_ok() {
            // The try holds the name's turn, but may not have asked for it yet.
            drop(self.turns(vec![name.to_owned()]).await);
            tokio::task::yield_now().await;
        }
    }

    /// Says whether to try again. Any change of the resource ends its `round`.
    async fn try_to_start(&self, name: &str, round: u64) -> bool {
        let _turn = self.turns(vec![name.to_owned()]).await;
        let Some(mut entry) = self.get(name).as_deref().cloned() else {
            return false;
        };
        let (make_way, earlier) = match entry.phase.clone() {
            Phase::Starting {
                round: ours,
                make_way,
                cause,
            } if ours == round => (make_way, cause),
            _ => return false,
        };
        if self.check_open().is_err() {
            return false;
        }
        let outcome = async {
            if entry.compiled.is_err() {
                entry = self.compile(name, entry.definition.clone(), entry.origin, Some(&entry))?;
            }
            self.enable(&entry).await
        };
        entry.phase = match outcome.await {
            Ok(serving) => {
                tollgate_actors::log!(info, pool = name, "enabled");
                serving
            }
            Err(error) => {
                if earlier.is_none_or(|earlier| earlier.to_string() != error.to_string()) {
                    tollgate_actors::log!(warn, pool = name, %error, "not started; trying again");
                }
                let cause = Some(error);
                Phase::Starting {
                    round,
                    make_way,
                    cause,
                }
            }
        };
        entry.stale = false;
        !self.publish(entry).is_serving()
    }
}

async fn keep_trying(core: Weak<Core>, name: String, round: u64) {
    let mut pause = FIRST_PAUSE;
    loop {
        match core.upgrade() {
            Some(core) if core.try_to_start(&name, round).await => {}
            _ => return,
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
