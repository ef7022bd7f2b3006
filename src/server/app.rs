//! What the routes share.

use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::Options;
use super::flows::Flows;
use super::holders::Holders;
use super::latency::Latencies;
use super::scopes::Scopes;
use super::tokens::Tokens;
use super::upgrade::Peers;
use crate::Result;
use crate::registry::Registry;
use crate::registry::core::Core;

pub(super) struct App {
    pub(super) options: Options,
    pub(super) registry: Registry,

    pub(super) tokens: Tokens,
    pub(super) scopes: Arc<Scopes>,
    pub(super) holders: Arc<Holders>,
    pub(super) flows: Flows,
    pub(super) peers: Arc<Peers>,
    pub(super) latencies: Latencies,
    /// For the bodies of the calls under way.
    pub(super) room: Semaphore,
    /// A scrape of thousands of series takes a while, so there is one at a time.
    pub(super) recorder: Arc<tokio::sync::Mutex<PrometheusHandle>>,
    /// Counts the calls under way, the open scopes and the flows. Closed once the server drains.
    pub(super) work: TaskTracker,
}

pub(super) type Shared = axum::extract::State<Arc<App>>;

impl App {
    pub(super) async fn new(
        options: Options,
        recorder: PrometheusHandle,
        registry: Registry,
    ) -> Result<Self> {
        metrics::describe_gauge!("tollgate_resources", "The registry's resources, by state.");
        metrics::describe_gauge!(
            "tollgate_api_scopes",
            "Scopes that are open through the API."
        );
        metrics::describe_gauge!(
            "tollgate_reload_failed",
            "1 if the latest reload had a fault."
        );
        metrics::gauge!("tollgate_reload_failed").set(0.0);
        let work = TaskTracker::new();
        Ok(Self {
            flows: Flows::new(registry.0.clone(), options.data.clone(), work.clone()).await?,
            options,
            tokens: Tokens::load(registry.0.clone()).await?,
            registry,
            scopes: Arc::default(),
            holders: Arc::default(),
            peers: Arc::default(),
            room: Semaphore::new(super::input::ROOM_FOR_BODIES),
            latencies: Latencies::default(),
            recorder: Arc::new(recorder.into()),
            work,
        })
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.registry.0
    }
}
