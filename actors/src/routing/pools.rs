//! From a resource to a pool's spec, and from that to the pool. The adapter's `parse` runs here, in
//! the caller.

use std::sync::{Arc, Mutex};

use secrecy::{ExposeSecret, SecretString};

use super::types::ResourceType;
use crate::adapter::{Address, Model, Server, Url, UrlSyntax};
use crate::budget::{Budget, Budgets};
use crate::contract::adapter::erased::AnyAdapter;
use crate::contract::names::{NAME_RULE, did_you_mean, is_name};
use crate::contract::params::AnyParams;
use crate::contract::resource::Origin;
use crate::pool::PoolCore;
use crate::pool::hosts::Hosts;
use crate::pool::replicas::close_all;
use crate::pool::spans::Peer;
use crate::pool::spec::PoolSpec;
use crate::sync::lock;
use crate::telemetry::counters::CloseReason;
use crate::telemetry::events::Emitter;
use crate::telemetry::{DIRECT, Series};
use crate::{Error, ErrorKind, Resource, Result, Settings};

/// What a broker has to make pools from.
pub(crate) struct PoolBuilder {
    pub(crate) types: Vec<Arc<ResourceType>>,
    /// Of the types that were added for all.
    pub(crate) syntaxes: Vec<UrlSyntax>,
    pub(crate) budgets: Budgets,
    pub(crate) events: Emitter,
    pub(crate) most_labels: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// A pool with this name, or that of a direct URL.
    Pool(Option<&'a str>),
    /// Only the checks, with these settings for each type in place of the present ones. The spec
    /// joins no budget and takes up no metrics label, so no pool may be built from it.
    Validation(Option<&'a dyn Fn(&str) -> Settings>),
}

impl PoolBuilder {
    pub(crate) fn named_spec(&self, name: &str, resource: Resource) -> Result<PoolSpec> {
        if !is_name(name) {
            // Not quoted: it may be a URL that was given in the wrong place.
            return Err(Error::invalid(format!(
                "the name of a resource must be {NAME_RULE}"
            )));
        }
        let spec = self.spec(Purpose::Pool(Some(name)), resource);
        spec.map_err(|error| error.with_kind(ErrorKind::Settings).at(&name.into()))
    }

    /// A resource's URLs, the fallbacks last, and its type.
    fn urls(
        &self,
        purpose: Purpose<'_>,
        resource: &Resource,
    ) -> Result<(Vec<Url>, &Arc<ResourceType>)> {
        let (mut urls, resource_type) = match &resource.origin {
            Origin::Url(text) => {
                let url = Url::parse(text.expose_secret(), &self.syntaxes)?;
                let resource_type = by_scheme(&self.types, url.scheme())?;
                (vec![url], resource_type)
            }
            Origin::Params(params) => {
                let found = self.own_adapter_type(purpose, resource.adapter.as_deref());
                (
                    Vec::new(),
                    found.map_or_else(|| by_params(&self.types, params), Ok)?,
                )
            }
        };
        let adapter = &resource_type.adapter;
        for (nth, text) in (1..).zip(&resource.fallbacks) {
            let url = Url::parse(text.expose_secret(), &self.syntaxes);
            let url = url.map_err(|error| in_fallback(nth, error))?;
            if !adapter.schemes().contains(&url.scheme()) {
                let message = format!("fallback {nth} is not a `{}` URL", adapter.name());
                return Err(Error::invalid(message).with_settings([FALLBACKS]));
            }
            urls.push(url);
        }
        Ok((urls, resource_type))
    }

    pub(crate) fn servers(&self, url: &Url, with_environment: bool) -> Result<Vec<Server>> {
        let resource = match Resource::new(url.to_string()) {
            resource if with_environment => resource,
            resource => resource.without_environment(),
        };
        let (urls, resource_type) = (
            std::slice::from_ref(url),
            by_scheme(&self.types, url.scheme())?,
        );
        let adapter = &*resource_type.adapter;
        let settings = layered(resource_type, Purpose::Validation(None), &resource, urls)?;
        let params = all_params(adapter, &resource, &settings, urls)?;
        Ok(params.iter().flat_map(|one| adapter.servers(one)).collect())
    }

    /// Puts a resource's settings over its type's, and has its adapter parse its URLs.
    pub(crate) fn spec(&self, purpose: Purpose<'_>, resource: Resource) -> Result<PoolSpec> {
        let primary = self.spec_of(purpose, &resource, "")?;
        for (nth, url) in (1..).zip(&resource.replicas) {
            let replica = Resource {
                origin: Origin::Url(url.clone()),
                fallbacks: Vec::new(),
                adapter_state: None,
                ..resource.clone()
            };
            let spec = self.spec_of(purpose, &replica, &format!("/replica-{nth}"));
            let type_name = primary.adapter.name();
            let spec = spec.and_then(|spec| match spec.adapter.rust_type() {
                other if other != primary.adapter.rust_type() => {
                    Err(Error::invalid(format!("it is not a `{type_name}` URL")))
                }
                _ if !spec.adapter.replicates() => Err(Error::invalid(format!(
                    "the type `{type_name}` has no replicas"
                ))),
                _ => Ok(spec),
            });
            let placed = |error: Error| {
                (error.context(&format!("replica {nth}"))).with_settings(["replicas"])
            };
            lock(&primary.replicas).push(spec.map_err(placed)?);
        }
        Ok(primary)
    }

    /// A replica has a `suffix` on its primary's name and label.
    fn spec_of(&self, purpose: Purpose<'_>, resource: &Resource, suffix: &str) -> Result<PoolSpec> {
        let (urls, resource_type) = self.urls(purpose, resource)?;
        let adapter = &resource_type.adapter;
        let settings = layered(resource_type, purpose, resource, &urls)?;
        let (name, label, budget) = match purpose {
            Purpose::Pool(name) => {
                let label = settings.metrics_label.as_deref().or(name);
                let label = label.map(|label| [label, suffix].concat());
                (name, label, self.budget(&settings)?)
            }
            Purpose::Validation(_) => (None, None, None),
        };
        let limits = settings.resolve()?;
        let params = all_params(&**adapter, resource, &settings, &urls)?;
        if (resource.hook.as_deref()).is_some_and(|hook| !adapter.takes_hook(hook)) {
            let message = format!("the hook is not for the `{}` adapter", adapter.name());
            return Err(Error::invalid(message));
        }
        let factories =
            (resource.adapter_state.as_ref()).map(|state| state.for_params(params.iter().cloned()));
        let hosts = params.iter().map(|one| (one.clone(), adapter.hosts(one)));
        let shown = || urls.first().map(Url::display).unwrap_or_default();
        Ok(PoolSpec {
            name: name
                .map_or_else(shown, |name| [name, suffix].concat())
                .into(),
            series: Series::of(
                adapter.name(),
                label.as_deref().unwrap_or(DIRECT),
                self.most_labels,
            ),
            peer: (urls.first()).map_or_else(Peer::default, |url| {
                Peer::of(url, &adapter.description().model)
            }),
            is_replica: !suffix.is_empty(),
            replicas: Arc::new(Mutex::default()),
            adapter: adapter.clone(),
            started: resource_type.started.clone(),
            hosts: Hosts::new(hosts, factories),
            limits,
            budget,
            budget_name: settings.budget.flatten(),
            on_connect: settings.on_connect.unwrap_or_default(),
            hook: resource.hook.clone(),
            password: resource.password.clone(),
            secrets: urls.iter().flat_map(Url::secrets).collect(),
        })
    }

    /// The type of the adapter that a resource brings, or brought when the broker started.
    fn own_adapter_type(
        &self,
        purpose: Purpose<'_>,
        own: Option<&dyn AnyAdapter>,
    ) -> Option<&Arc<ResourceType>> {
        let own = own?;
        let was_ours = |one: &&Arc<ResourceType>| {
            matches!(purpose, Purpose::Pool(Some(name)) if one.brought_by.as_deref() == Some(name))
                && one.adapter.rust_type() == own.rust_type()
        };
        (self.types.iter().find(|one| one.adapter.is_same(own)))
            .or_else(|| self.types.iter().find(was_ours))
    }

    pub(crate) fn budget(&self, settings: &Settings) -> Result<Option<Arc<Budget>>> {
        let name = settings.budget.as_ref().and_then(Option::as_ref);
        name.map(|name| self.budgets.get(name)).transpose()
    }

    /// Builds the pool and hands it to its supervisor.
    pub(crate) fn build(&self, spec: PoolSpec) -> Result<Arc<PoolCore>> {
        let (resource_type, name) = (self.type_of(&spec), spec.name.clone());
        let pool = PoolCore::new(spec, self.events.clone());
        let pool = pool.map_err(|error| error.at(&name))?;
        resource_type.add(pool.clone());
        let built = self.build_replicas(&pool);
        built.inspect_err(|error| pool.close(error, CloseReason::Removed))?;
        Ok(pool)
    }

    /// Builds those that its present settings name.
    pub(crate) fn build_replicas(&self, primary: &PoolCore) -> Result<()> {
        let (from, mut pools) = (primary.spec().replicas.clone(), Vec::new());
        let specs = std::mem::take(&mut *lock(&from));
        if specs.is_empty() {
            return Ok(());
        }
        for spec in specs {
            let pool = self.build(spec);
            pools.push(pool.inspect_err(|_| close_all(&pools, CloseReason::Removed))?);
        }
        primary.adopt_replicas(pools, &from);
        Ok(())
    }

    /// [`PoolCore::revive`], with a new actor if it needs one.
    pub(crate) fn revive(&self, pool: &Arc<PoolCore>, spec: PoolSpec) -> Result<()> {
        let resource_type = self.type_of(&spec);
        if pool.revive(spec, || resource_type.forget(pool))? {
            resource_type.add(pool.clone());
        }
        self.build_replicas(pool)
    }

    fn type_of(&self, spec: &PoolSpec) -> &ResourceType {
        let found = (self.types.iter()).find(|one| Arc::ptr_eq(&one.adapter, &spec.adapter));
        found.expect("a spec has the adapter of one of the types")
    }
}

/// A resource's settings over those in its first URL, over those of its type.
fn layered(
    of: &ResourceType,
    purpose: Purpose<'_>,
    resource: &Resource,
    urls: &[Url],
) -> Result<Settings> {
    check_options(&resource.settings, &of.adapter.url_syntax().options())?;
    let mut below = match purpose {
        Purpose::Validation(Some(settings_of)) => settings_of(of.adapter.name()),
        _ => lock(&of.settings).clone(),
    };
    if !resource.uses_environment {
        let description = of.adapter.description();
        for secret in description.parameters.iter().filter(|one| one.secret) {
            below.options.remove(secret.name);
        }
        // In any language but SQL, it may log in.
        (below.on_connect).take_if(|_| !matches!(description.model, Model::Tables(_)));
    }
    if let Some(url) = urls.first() {
        below = url.settings()?.over(&below);
    }
    let settings = resource.settings.clone().over(&below);
    match settings.metrics_label.as_deref().is_none_or(is_name) {
        true => Ok(settings),
        false => Err(
            Error::invalid(format!("`metrics_label` must be {NAME_RULE}"))
                .with_settings(["metrics_label"]),
        ),
    }
}

/// The resource's own params, and then those of its fallbacks.
fn all_params(
    adapter: &dyn AnyAdapter,
    resource: &Resource,
    settings: &Settings,
    urls: &[Url],
) -> Result<Vec<AnyParams>> {
    let mut all = Vec::new();
    if let Origin::Params(params) = &resource.origin {
        let is_set = |name: &&str| settings.options.contains_key(*name);
        if let Some(name) = adapter.url_syntax().options().into_iter().find(is_set) {
            return Err(Error::invalid(format!(
                "`{name}` applies to URLs only; set it in the params instead"
            )));
        }
        all.push(params.clone());
    }
    for url in urls {
        let text = SecretString::from(url.to_string());
        let address = Address {
            url: text.expose_secret(),
            parsed: url,
            options: &settings.options,
            uses_environment: resource.uses_environment,
        };
        let params = adapter.parse(&address).map_err(|error| {
            let error = adapter.convert(error, ErrorKind::Settings);
            let secrets = Vec::from_iter(urls.iter().flat_map(Url::secrets));
            let error = error.without(secrets.iter().map(ExposeSecret::expose_secret));
            match all.len() {
                0 => error,
                nth => in_fallback(nth, error),
            }
        });
        all.push(params.map_err(|error| error.with_kind(ErrorKind::Settings))?);
    }
    Ok(all)
}

const FALLBACKS: &str = "fallbacks";

fn in_fallback(nth: usize, error: Error) -> Error {
    (error.context(&format!("fallback {nth}"))).with_settings([FALLBACKS])
}

fn no_adapter<'a>(what: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let message = match known.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => {
            format!("no adapter {what}: the broker has none; add one with `BrokerBuilder::adapter`")
        }
        known => format!("no adapter {what}: the broker has {known}"),
    };
    Error::new(ErrorKind::UnknownTarget, message)
}

fn by_scheme<'a>(types: &'a [Arc<ResourceType>], scheme: &str) -> Result<&'a Arc<ResourceType>> {
    let for_all = || types.iter().filter(|one| one.brought_by.is_none());
    let schemes = for_all().flat_map(|one| one.adapter.schemes());
    (for_all().rev())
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

fn by_params<'a>(
    types: &'a [Arc<ResourceType>],
    params: &AnyParams,
) -> Result<&'a Arc<ResourceType>> {
    let name = params.type_name;
    by_name(types, name)?;
    let mut named = (types.iter())
        .filter(|one| one.brought_by.is_none() || one.adapter.is_stateless())
        .filter(|one| one.adapter.name() == name);
    let found = named.find(|one| one.adapter.params_type() == params.rust_type());
    found.ok_or_else(|| {
        Error::invalid(format!(
            "the params are not for the `{name}` adapter; add theirs with `BrokerBuilder::adapter`"
        ))
    })
}

pub(crate) fn check_options(settings: &Settings, known: &[&str]) -> Result<()> {
    match (settings.options.keys()).find(|name| !known.contains(&name.as_str())) {
        None => Ok(()),
        Some(name) => {
            let hint = did_you_mean(name, known.iter().copied());
            Err(
                Error::invalid(format!("`{name}` is not a setting of this type{hint}"))
                    .with_settings([name]),
            )
        }
    }
}
