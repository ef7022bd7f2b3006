//! Putting a broker together.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{Semaphore, SetOnce, watch};

use super::{Handle, MOST_SENT};
use crate::budget::coordination::Coordinator;
use crate::contract::adapter::erased::AnyAdapter;
use crate::contract::names::{NAME_RULE, is_name};
use crate::pool::handle::Route;
use crate::pool::typed::erase;
use crate::routing::pools::{PoolBuilder, by_name, check_options};
use crate::routing::resolver::{Resolve, Resolver};
use crate::routing::types::ResourceType;
use crate::routing::{BrokerState, Routes};
use crate::tree::broker::BrokerActor;
use crate::tree::monitor;
use crate::{Adapter, BoxError, Broker, Error, ErrorKind, Resource, Result, Settings, tree};

/// The adapters, resources and defaults of a broker, from [`Broker::builder`].
#[must_use]
pub struct BrokerBuilder {
    adapters: Vec<Arc<dyn AnyAdapter>>,
    defaults: Settings,
    type_defaults: BTreeMap<String, Settings>,
    resources: Vec<(String, Resource)>,
    budgets: BTreeMap<String, (usize, Option<Box<dyn Coordinator>>)>,
    resolve: Option<Arc<Resolve>>,
    max_direct_pools: usize,
    max_resolved_pools: usize,
    max_metrics_labels: usize,
}

impl BrokerBuilder {
    pub(super) fn new() -> Self {
        Self {
            adapters: Vec::new(),
            defaults: Settings::new(),
            type_defaults: BTreeMap::new(),
            resources: Vec::new(),
            budgets: BTreeMap::new(),
            resolve: None,
            max_direct_pools: 1000,
            max_resolved_pools: 10_000,
            max_metrics_labels: 500,
        }
    }

    /// Adds a resource type, in place of an earlier adapter with the same name. Adapters that
    /// take no URLs may share a name, if their params are of different Rust types.
    pub fn adapter<A: Adapter>(mut self, adapter: A) -> Self {
        let adapter = erase(adapter);
        self.adapters
            .retain(|earlier| !earlier.conflicts_with(&*adapter));
        self.adapters.push(adapter);
        self
    }

    /// Adds a resource. A name is 1 to 64 of `A-Z a-z 0-9 _ . -`.
    pub fn resource(mut self, name: impl Into<String>, resource: Resource) -> Self {
        self.resources.push((name.into(), resource));
        self
    }

    /// Sets defaults for every pool, those of direct URLs included.
    pub fn defaults(mut self, settings: Settings) -> Self {
        self.defaults = settings.over(&self.defaults);
        self
    }

    /// Sets defaults for the pools of one type. They outrank [`defaults`](Self::defaults).
    pub fn type_defaults(mut self, type_name: impl Into<String>, settings: Settings) -> Self {
        let layer = self.type_defaults.entry(type_name.into()).or_default();
        *layer = settings.over(layer);
        self
    }

    /// Adds a limit on the connections of all pools whose [`budget`](Settings::budget) setting
    /// names it, of whatever type. At the limit they take capacity from each other.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Settings};
    /// let builder = Broker::builder().budget("db", 100).defaults(Settings::new().budget("db"));
    /// ```
    pub fn budget(mut self, name: impl Into<String>, max: usize) -> Self {
        self.budgets.insert(name.into(), (max, None));
        self
    }

    /// Adds a [budget](Self::budget) whose `max` is for all the brokers of a fleet together.
    /// `fleet` is a `tollgate::fleet::Fleet`, which has an example.
    pub fn shared_budget(
        mut self,
        name: impl Into<String>,
        max: usize,
        fleet: impl Coordinator,
    ) -> Self {
        (self.budgets).insert(name.into(), (max, Some(Box::new(fleet))));
        self
    }

    /// Has `resolve` supply the resource for a name that the broker does not know, or `None` if
    /// there is none. It is called once for all the callers who ask meanwhile, within the default
    /// `connect_timeout`. Such a resource goes away when unused, as the pool of a direct URL does.
    ///
    /// ```
    /// # use tollgate_actors::{Broker, Resource};
    /// let builder = Broker::builder().resolver(async |name: String| {
    ///     let tenant = name.strip_prefix("tenant-");
    ///     Ok(tenant.map(|tenant| Resource::new(format!("postgres://app@db/{tenant}"))))
    /// });
    /// ```
    pub fn resolver<F>(mut self, resolve: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Resource>, BoxError>> + Send + 'static,
    {
        self.resolve = Some(Arc::new(move |name| resolve(name).boxed()));
        self
    }

    /// Limits the resources from the [`resolver`](Self::resolver), as
    /// [`max_direct_pools`](Self::max_direct_pools) limits direct URLs. Default 10,000.
    pub fn max_resolved_pools(mut self, most: usize) -> Self {
        self.max_resolved_pools = most;
        self
    }

    /// Limits the pools of direct URLs. At the limit, a new URL displaces the pool that has been
    /// unused for longest, and is refused if all are in use. Default 1,000.
    pub fn max_direct_pools(mut self, most: usize) -> Self {
        self.max_direct_pools = most;
        self
    }

    /// Limits the values of the `pool` label in the process; further pools share `(other)`.
    /// Default 500.
    pub fn max_metrics_labels(mut self, most: usize) -> Self {
        self.max_metrics_labels = most;
        self
    }

    /// Checks the settings and starts the broker on the current Tokio runtime. It waits for no
    /// server: [`Broker::ready`] does.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings), naming the resource and the cause.
    pub async fn start(self) -> Result<Broker> {
        let wrong =
            |place: &str, error: Error| error.with_kind(ErrorKind::Settings).at(&place.into());
        let types = self.types();
        let options: Vec<_> = types
            .iter()
            .flat_map(|one| one.adapter.url_syntax().options())
            .collect();
        let pools = PoolBuilder {
            syntaxes: Vec::from_iter(self.adapters.iter().map(|one| one.url_syntax())),
            types,
            budgets: Default::default(),
            events: Default::default(),
            most_labels: self.max_metrics_labels,
        };
        for (name, (max, fleet)) in &self.budgets {
            pools.budgets.set(name, *max, fleet.is_some())?;
            (fleet.iter().try_for_each(|fleet| fleet.check(*max)))
                .map_err(|error| wrong(&format!("budgets.{name}"), error))?;
        }
        let check = |settings, options: &[&str]| {
            check_options(settings, options)?;
            pools.budget(settings).map(drop)
        };
        check(&self.defaults, &options).map_err(|error| wrong("defaults", error))?;
        for (name, settings) in &self.type_defaults {
            by_name(&pools.types, name)
                .and_then(|found| check(settings, &found.adapter.url_syntax().options()))
                .map_err(|error| wrong(&format!("types.{name}"), error))?;
        }

        let routes = Routes::default();
        for (nth, (name, resource)) in (1..).zip(self.resources) {
            if !is_name(&name) {
                // Not quoted: it may be a URL that was given in the wrong place.
                return Err(Error::invalid(format!(
                    "the name of resource {nth} must be {NAME_RULE}"
                )));
            }
            if routes.contains_key(&*name) {
                return Err(Error::invalid(format!("two resources are named `{name}`")));
            }
            let pool = pools.build(pools.named_spec(&name, resource)?)?;
            routes.insert(name.into(), Route::new(pool));
        }

        let limit = self.defaults.connect_limit();
        let shared = Arc::new(BrokerState {
            pools,
            resolver: self.resolve.map(|resolve| Resolver { resolve, limit }),
            routes,
            unavailable: Default::default(),
            most_direct_pools: self.max_direct_pools,
            most_resolved_pools: self.max_resolved_pools,
            admissions: Arc::new(Semaphore::new(MOST_SENT)),
            closed: SetOnce::new(),
            ended: watch::Sender::new(false),
        });
        let spawned = tree::spawn(BrokerActor::new(shared.clone()), None).await;
        let (actor, task) = spawned.ok_or_else(|| shared.stopped())?;
        let fleets =
            (self.budgets.into_iter()).filter_map(|(name, (_, fleet))| Some((name, fleet?)));
        monitor::start(shared.clone(), task, fleets);
        Ok(Broker(Arc::new(Handle {
            shared,
            actor,
            aliases: None,
        })))
    }

    /// Those that were added for all, and then those that resources bring along.
    fn types(&self) -> Vec<Arc<ResourceType>> {
        let of = |adapter: &Arc<dyn AnyAdapter>, brought_by| {
            let layer = self.layer(adapter.name());
            Arc::new(ResourceType::new(adapter.clone(), brought_by, layer))
        };
        let mut types = Vec::from_iter(self.adapters.iter().map(|adapter| of(adapter, None)));
        for (name, resource) in &self.resources {
            if let Some(own) = &resource.adapter
                && !types.iter().any(|one| one.adapter.is_same(&**own))
            {
                types.push(of(own, Some(name.clone())));
            }
        }
        types
    }

    /// A type's layer over the defaults.
    pub(super) fn layer(&self, type_name: &str) -> Settings {
        let own = self.type_defaults.get(type_name).cloned();
        own.unwrap_or_default().over(&self.defaults)
    }
}

partial_debug!(BrokerBuilder);
