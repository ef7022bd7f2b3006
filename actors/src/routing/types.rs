//! The part of a resource type that outlives its supervisor: the adapter and the list of pools.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures_util::FutureExt;
use tokio::sync::{SetOnce, watch};

use crate::adapter::BoxFuture;
use crate::contract::adapter::erased::AnyAdapter;
use crate::contract::guard::{guarded, within};
use crate::pool::PoolCore;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, Settings};

pub(crate) struct ResourceType {
    pub(crate) adapter: Arc<dyn AnyAdapter>,
    /// The resource that brought the adapter along, unless it was added for all.
    pub(crate) brought_by: Option<String>,
    /// The type's layer over the broker's defaults.
    pub(crate) settings: Mutex<Settings>,
    pub(crate) list: Mutex<PoolList>,
    pub(crate) started: Arc<SetOnce<Result<()>>>,
    /// The last connection is closed and no pool will come, so the adapter may shut down.
    pub(crate) released: watch::Sender<bool>,
}

#[derive(Default)]
pub(crate) struct PoolList {
    /// By id. Ids only grow, so a supervisor can tell which pools are new to it.
    pub(crate) pools: BTreeMap<u64, Arc<PoolCore>>,
    next_id: u64,
    /// Every pool is being closed, and none will be added.
    pub(crate) closed: bool,
    /// Wakes the supervisor.
    pub(crate) waker: Option<Waker>,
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
            list: Mutex::default(),
            started: Arc::default(),
            released: watch::Sender::new(false),
        }
    }

    pub(crate) fn pools(&self) -> Vec<Arc<PoolCore>> {
        lock(&self.list).pools.values().cloned().collect()
    }

    pub(crate) fn add(&self, pool: Arc<PoolCore>) {
        self.change(|list| {
            list.pools.insert(list.next_id, pool);
            list.next_id += 1;
        });
    }

    /// Forgets a pool that has finished, if its supervisor has not yet.
    pub(crate) fn forget(&self, pool: &Arc<PoolCore>) {
        lock(&self.list)
            .pools
            .retain(|_, listed| !Arc::ptr_eq(listed, pool));
    }

    pub(crate) fn close(&self) {
        self.change(|list| list.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut PoolList)) {
        let mut list = lock(&self.list);
        change(&mut list);
        if let Some(waker) = &list.waker {
            waker.wake_by_ref();
        }
    }

    /// The adapter's whole life. It is one task beside the actors, so no restart can repeat or
    /// skip a step of it.
    pub(crate) async fn run_adapter(self: Arc<Self>) {
        let limit = lock(&self.settings).connect_limit();
        let name = self.adapter.name();
        let run = async |what, work: BoxFuture<'_, Result<()>>| {
            let outcome = guarded(what, within(limit, what, work)).await;
            outcome.inspect_err(|error| {
                log!(error, r#type = name, %error, "the adapter's {what} failed");
            })
        };
        let adapter = &*self.adapter;
        let start = async {
            (adapter.start().await).map_err(|error| adapter.convert(error, ErrorKind::Settings))
        };
        let started = run("start", Box::pin(start)).await;
        let context = format!("the `{name}` adapter did not start");
        let failed = |error: Error| error.context(&context).with_kind(ErrorKind::Settings);
        let _ = self.started.set(started.map_err(failed));
        let _ = self.released.subscribe().wait_for(|done| *done).await;
        let shutdown = async { adapter.shutdown().map(Ok).await };
        let _ = run("shutdown", Box::pin(shutdown)).await;
    }
}
