//! The task that runs one flow, and restarts it when an error stops it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::history::{History, Now};
use crate::flow::{Counts, Flow, Running, State, Status, publish_state};
use crate::registry::core::Core;
use crate::registry::directory::Directory;
use crate::{Broker, Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// After this many runs in a row that settled no batch, the flow is left stopped. Each may have
/// repeated the records before the one that stops it.
const MOST_FRUITLESS_RUNS: u32 = 5;

/// The present names of a flow's resources. `for_replay`, the source may be missing.
pub(super) async fn names_of(core: &Core, flow: &Flow, for_replay: bool) -> Result<Vec<String>> {
    let in_directory = |directory: &Directory| {
        let find = |name: &str| match core.find(directory, name, &flow.owners) {
            _ if for_replay && !flow.replay_uses(name) => Ok(name.to_owned()),
            found => found.unwrap_or_else(|| Err(format!("no resource is named `{name}`"))),
        };
        let names: Result<_, _> = flow.resources().into_iter().map(find).collect();
        names.map_err(|cause| Error::new(ErrorKind::UnknownTarget, cause))
    };
    // The resources of the settings file need no store.
    match in_directory(&Directory::default()) {
        Ok(names) => Ok(names),
        Err(_) => in_directory(&core.directory().await?),
    }
}

/// On which the flow's own names stand for the present ones.
pub(super) fn broker_for(core: &Core, flow: &Flow, names: &[String]) -> Broker {
    let pairs = flow
        .resources()
        .into_iter()
        .zip(names)
        .filter(|(own, now)| own != now);
    core.admin.with_aliases(
        pairs
            .map(|(own, now)| (own.to_owned(), now.clone()))
            .collect(),
    )
}

pub(super) struct Supervisor {
    pub(super) flow: Flow,
    pub(super) core: Arc<Core>,
    pub(super) history: Arc<Mutex<History>>,
    pub(super) stop: CancellationToken,
}

impl Supervisor {
    /// First a replay, if one is due, and then with `goes_on` the flow itself.
    pub(super) async fn run(self, goes_on: bool) {
        if self.history.lock().is_replaying() {
            self.replay().await;
        }
        if goes_on {
            return self.supervise().await;
        }
        let history = self.history.lock();
        publish_state(
            self.flow.name(),
            (!history.is_paused).then(|| history.now.status().0),
        );
    }

    /// One that is stopped stays due.
    async fn replay(&self) {
        let broker = match self
            .stop
            .run_until_cancelled(self.find_resources(true))
            .await
        {
            Some(Ok(broker)) => broker,
            Some(Err(error)) => {
                self.history.lock().replay =
                    Some(Now::Between(State::Failed, Some(error), Counts::default()));
                return;
            }
            None => return,
        };
        let running = self.flow.clone().replay().start(&broker, ());
        self.history.lock().replay = Some(Now::Running(running.clone()));
        let (status, was_stopped) = self.finish(&running).await;
        self.history.lock().end_replay(&status);
        if was_stopped && status.error.is_none() {
            self.history.lock().replay = Some(Now::Between(State::Waiting, None, status.counts));
        }
    }

    async fn supervise(&self) {
        let name = self.flow.name().to_owned();
        metrics::describe_counter!(
            "tollgate_flow_restarts_total",
            "Restarts of a flow that failed."
        );
        let restarts = metrics::counter!("tollgate_flow_restarts_total", "flow" => name);
        restarts.increment(0);
        let mut fruitless = 0;
        while let Some(broker) = self.stop.run_until_cancelled(self.until_all_are_up()).await {
            let running = self.flow.clone().start(&broker, ());
            self.history.lock().now = Now::Running(running.clone());
            let (status, was_stopped) = self.finish(&running).await;
            self.history.lock().end_run(&status);
            self.history.lock().has_finished = status.state == State::Finished && !was_stopped;
            fruitless = if status.settled > 0 { 1 } else { fruitless + 1 };
            if status.state != State::Failed || was_stopped {
                return;
            }
            if fruitless == MOST_FRUITLESS_RUNS {
                let flow = self.flow.name();
                return tollgate_actors::log!(
                    error,
                    flow,
                    "keeps failing, so it stays stopped until it is restarted"
                );
            }
            let pause = sleep(FIRST_PAUSE * (1 << (fruitless - 1)));
            if self.stop.run_until_cancelled(pause).await.is_none() {
                return;
            }
            self.history.lock().restarts += 1;
            restarts.increment(1);
        }
    }

    /// The failure store too, so that its outage uses up no run.
    async fn find_resources(&self, for_replay: bool) -> Result<Broker> {
        self.history.lock().names = None;
        let names = names_of(&self.core, &self.flow, for_replay).await?;
        self.history.lock().names = (!for_replay).then(|| names.clone());
        let broker = broker_for(&self.core, &self.flow, &names);
        let needed = self
            .flow
            .resources()
            .into_iter()
            .filter(|name| !for_replay || self.flow.replay_uses(name));
        try_join_all(needed.map(|name| broker.ready(name))).await?;
        Ok(broker)
    }

    async fn until_all_are_up(&self) -> Broker {
        let mut is_logged = false;
        loop {
            let error = match self.find_resources(false).await {
                Ok(broker) => return broker,
                Err(error) => error,
            };
            if !std::mem::replace(&mut is_logged, true) {
                tollgate_actors::log!(warn, flow = self.flow.name(), %error, "waits");
            }
            self.history.lock().now = Now::waiting(Some(error));
            publish_state(self.flow.name(), Some(State::Waiting));
            sleep(FIRST_PAUSE).await;
        }
    }

    /// Also says whether it was told to stop.
    async fn finish(&self, running: &Running) -> (Status, bool) {
        let was_stopped = self
            .stop
            .run_until_cancelled(running.wait())
            .await
            .is_none();
        running.stop();
        let _ = running.wait().await;
        (running.status(), was_stopped)
    }
}
