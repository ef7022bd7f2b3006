//! The part of a resource type that outlives its supervisor: the adapter and the list of pools.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use tokio::sync::watch;

use crate::broker::blueprint::AnyAdapter;
use crate::guard::{catching, within};
use crate::pool::any::AnyPool;
use crate::sync::lock;
use crate::{ErrorKind, Result, Settings};

pub(crate) struct ResourceType {
    pub(crate) adapter: Arc<dyn AnyAdapter>,
    /// The resource that brought the adapter along, unless it was added for all.
    pub(crate) brought_by: Option<String>,
    /// The type's layer over the broker's defaults.
    pub(crate) settings: Mutex<Settings>,
    pub(crate) roster: Mutex<Roster>,
    started: watch::Sender<Option<Result<()>>>,
    /// The last connection is closed and no pool will come, so the adapter may shut down.
    pub(crate) released: watch::Sender<bool>,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// By id. Ids only grow, so a supervisor can tell which pools are new to it.
    pub(crate) pools: BTreeMap<u64, Arc<dyn AnyPool>>,
    next_id: u64,
    /// Every pool is being closed, and none will be added.
    pub(crate) closed: bool,
    /// Wakes the supervisor.
    pub(crate) bell: Option<Waker>,
}

/// The outcome of an adapter's `start`.
pub(crate) struct Started(watch::Receiver<Option<Result<()>>>);

impl Started {
    pub(crate) async fn wait(&self) -> Result<()> {
        let mut outcome = self.0.clone();
        let _ = outcome.wait_for(Option::is_some).await;
        outcome.borrow().clone().unwrap_or(Ok(()))
    }
}

impl ResourceType {
    pub(crate) fn new(
        adapter: Arc<dyn AnyAdapter>,
        brought_by: Option<String>,
        settings: Settings,
    ) -> Self {
        Self {
            adapter,
            brought_by,
            settings: Mutex::new(settings),
            roster: Mutex::default(),
            started: watch::Sender::new(None),
            released: watch::Sender::new(false),
        }
    }

    pub(crate) fn started(&self) -> Started {
        Started(self.started.subscribe())
    }

    pub(crate) fn pools(&self) -> Vec<Arc<dyn AnyPool>> {
        lock(&self.roster).pools.values().cloned().collect()
    }

    pub(crate) fn add(&self, pool: Arc<dyn AnyPool>) {
        self.change(|roster| {
            roster.pools.insert(roster.next_id, pool);
            roster.next_id += 1;
        });
    }

    /// Forgets a pool that has finished, if its supervisor has not yet.
    pub(crate) fn forget(&self, pool: &Arc<dyn AnyPool>) {
        lock(&self.roster)
            .pools
            .retain(|_, listed| !Arc::ptr_eq(listed, pool));
    }

    pub(crate) fn close(&self) {
        self.change(|roster| roster.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut Roster)) {
        let mut roster = lock(&self.roster);
        change(&mut roster);
        if let Some(bell) = &roster.bell {
            bell.wake_by_ref();
        }
    }

    /// The adapter's whole life. It is one task beside the actors, so no restart can repeat or
    /// skip a step of it.
    pub(crate) async fn run_adapter(self: Arc<Self>) {
        let limit = lock(&self.settings).connect_limit();
        let name = self.adapter.name();
        let guarded = async |what, work| {
            let outcome = catching(within(limit, what, work)).await;
            let outcome = outcome.unwrap_or_else(|panic| Err(panic.to_error(what)));
            outcome.inspect_err(|error| {
                log!(error, r#type = name, %error, "the adapter's {what} failed");
            })
        };
        let started = guarded("start", self.adapter.start()).await;
        self.started.send_replace(Some(started.map_err(|error| {
            let context = format!("the `{name}` adapter did not start");
            error.context(&context).with_kind(ErrorKind::Settings)
        })));
        let _ = self.released.subscribe().wait_for(|done| *done).await;
        let _ = guarded("shutdown", self.adapter.shutdown()).await;
    }
}
