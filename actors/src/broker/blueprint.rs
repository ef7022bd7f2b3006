//! From a resource to a pool. The adapter's `parse` runs here, in the caller.

use std::any::Any;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use secrecy::{ExposeSecret, SecretString};

use crate::adapter::{Address, BoxFuture, Factories, convert};
use crate::error::did_you_mean;
use crate::pool::any::AnyPool;
use crate::pool::core::PoolCore;
use crate::pool::plan::Plan;
use crate::resource::Origin;
use crate::resource_type::ResourceType;
use crate::tally::Tally;
use crate::target::{NAME_RULE, Url, is_name};
use crate::telemetry::{DIRECT, Series};
use crate::{Adapter, Error, ErrorKind, Resource, Result, Settings};

/// An adapter with its type erased.
pub(crate) trait AnyAdapter: Send + Sync {
    fn name(&self) -> &'static str;
    fn schemes(&self) -> &'static [&'static str];
    fn options(&self) -> &'static [&'static str];
    fn start(&self) -> BoxFuture<'_, Result<()>>;
    fn shutdown(&self) -> BoxFuture<'_, Result<()>>;
    fn draw(&self, draft: Draft<'_>) -> Result<Blueprint>;
}

/// A resource with all its layers of settings, before its adapter has seen it.
pub(crate) struct Draft<'a> {
    name: Arc<str>,
    label: String,
    most_labels: usize,
    resource_type: &'a Arc<ResourceType>,
    url: Option<&'a Url<'a>>,
    resource: Resource,
}

/// A pool that is checked and can be built without running adapter code.
pub(crate) struct Blueprint {
    pub(crate) name: Arc<str>,
    pub(crate) key: ParamsKey,
    resource_type: Arc<ResourceType>,
    build: Box<dyn FnOnce() -> Arc<dyn AnyPool> + Send + Sync>,
}

impl Blueprint {
    /// Checks a resource, or with no `name` a direct URL.
    pub(crate) fn new(
        types: &[Arc<ResourceType>],
        most_labels: usize,
        name: Option<&str>,
        mut resource: Resource,
    ) -> Result<Self> {
        let origin = resource.origin.clone();
        let (url, resource_type) = match &origin {
            Origin::Url(text) => {
                let url = Url::split(text.expose_secret())?;
                let resource_type = by_scheme(types, &url.scheme)?;
                (Some(url), resource_type)
            }
            Origin::Params { type_name, .. } => (None, by_name(types, type_name)?),
        };
        check_options(&resource.settings, resource_type.adapter.options())?;
        resource.settings = resource.settings.over(&resource_type.settings);
        let label = resource.settings.metrics_label.as_deref();
        if label.is_some_and(|label| !is_name(label)) {
            return Err(settings_error(format!(
                "`metrics_label` must be {NAME_RULE}"
            )));
        }
        let shown = || url.as_ref().map(Url::display).unwrap_or_default();
        resource_type.adapter.draw(Draft {
            name: name.map_or_else(|| shown().into(), Arc::from),
            label: label.or(name).unwrap_or(DIRECT).to_owned(),
            most_labels,
            resource_type,
            url: url.as_ref(),
            resource,
        })
    }

    /// Builds the pool and hands it to its supervisor.
    pub(crate) fn build(self) -> Arc<dyn AnyPool> {
        let pool = (self.build)();
        self.resource_type.add(pool.clone());
        pool
    }
}

fn settings_error(message: String) -> Error {
    Error::new(ErrorKind::Settings, message)
}

fn no_adapter<'a>(what: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let message = match known.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => format!("no adapter {what}: the broker has none"),
        known => format!("no adapter {what}: the broker has {known}"),
    };
    Error::new(ErrorKind::UnknownTarget, message)
}

fn by_scheme<'a>(types: &'a [Arc<ResourceType>], scheme: &str) -> Result<&'a Arc<ResourceType>> {
    let schemes = types.iter().flat_map(|one| one.adapter.schemes());
    (types.iter().rev())
        .find(|one| one.adapter.schemes().contains(&scheme))
        .ok_or_else(|| no_adapter(&format!("takes `{scheme}:` URLs"), schemes.copied()))
}

pub(crate) fn by_name<'a>(
    types: &'a [Arc<ResourceType>],
    name: &str,
) -> Result<&'a Arc<ResourceType>> {
    let names = types.iter().map(|one| one.adapter.name());
    (types.iter().find(|one| one.adapter.name() == name))
        .ok_or_else(|| no_adapter(&format!("is named `{name}`"), names))
}

pub(crate) fn check_options(settings: &Settings, known: &[&str]) -> Result<()> {
    match (settings.options.keys()).find(|name| !known.contains(&name.as_str())) {
        None => Ok(()),
        Some(name) => {
            let hint = did_you_mean(name, known.iter().copied());
            Err(settings_error(format!(
                "`{name}` is not a setting of this type{hint}"
            )))
        }
    }
}

impl<A: Adapter> AnyAdapter for Arc<A> {
    fn name(&self) -> &'static str {
        A::NAME
    }

    fn schemes(&self) -> &'static [&'static str] {
        A::SCHEMES
    }

    fn options(&self) -> &'static [&'static str] {
        A::OPTIONS
    }

    fn start(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let outcome = A::start(self).await;
            outcome.map_err(|error| convert(&**self, error, ErrorKind::Settings))
        })
    }

    fn shutdown(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            A::shutdown(self).await;
            Ok(())
        })
    }

    fn draw(&self, draft: Draft<'_>) -> Result<Blueprint> {
        let Draft { name, resource, .. } = draft;
        let limits = resource.settings.resolve()?;
        let secrets = draft.url.map(Url::secrets).unwrap_or_default();
        let foreign =
            |what| settings_error(format!("the {what} not for the `{}` adapter", A::NAME));
        let params = match resource.origin {
            Origin::Params { params, .. } => {
                params.downcast().map_err(|_| foreign("params are"))?
            }
            Origin::Url(_) => {
                let url = SecretString::from(draft.url.map(Url::normalized).unwrap_or_default());
                let address = Address {
                    url: url.expose_secret(),
                    options: &resource.settings.options,
                };
                Arc::new(self.parse(&address).map_err(|error| {
                    let error = convert(&**self, error, ErrorKind::Settings);
                    let error = error.with_kind(ErrorKind::Settings);
                    error.without(secrets.iter().map(ExposeSecret::expose_secret))
                })?)
            }
        };
        let hook = resource.hook.map(Arc::downcast).transpose();
        let hook = hook.map_err(|_| foreign("hook is"))?;
        let (adapter, started) = (self.clone(), draft.resource_type.started());
        Ok(Blueprint {
            name: name.clone(),
            key: ParamsKey::new::<A>(params.clone()),
            resource_type: draft.resource_type.clone(),
            build: Box::new(move || {
                Arc::new(PoolCore::new(Plan {
                    name,
                    adapter,
                    started,
                    params,
                    limits,
                    on_connect: resource.settings.on_connect.unwrap_or_default(),
                    hook,
                    password: resource.password,
                    secrets,
                    factories: Factories::default(),
                    tally: Tally::default(),
                    series: Series::of(A::NAME, &draft.label, draft.most_labels),
                }))
            }),
        })
    }
}

/// Params of any type, as the key of a map.
#[derive(Clone)]
pub(crate) struct ParamsKey {
    type_name: &'static str,
    hash: u64,
    params: Arc<dyn Any + Send + Sync>,
    equal: fn(&dyn Any, &dyn Any) -> bool,
}

impl ParamsKey {
    fn new<A: Adapter>(params: Arc<A::Params>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            type_name: A::NAME,
            hash: HASHER.hash_one(&params),
            params,
            equal: |a, b| a.downcast_ref::<A::Params>() == b.downcast_ref(),
        }
    }
}

impl PartialEq for ParamsKey {
    fn eq(&self, other: &Self) -> bool {
        self.type_name == other.type_name && (self.equal)(&*self.params, &*other.params)
    }
}

impl Eq for ParamsKey {}

impl Hash for ParamsKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
