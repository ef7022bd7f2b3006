//! From a resource to a pool. The adapter's `parse` runs here, in the caller.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::key::ParamsKey;
use crate::adapter::{Address, BoxFuture, Description, convert, description};
use crate::budget::{Budget, Budgets};
use crate::events::Emitter;
use crate::limits::Limits;
use crate::names::{NAME_RULE, did_you_mean, is_name};
use crate::pool::any::AnyPool;
use crate::pool::core::PoolCore;
use crate::pool::hosts::Hosts;
use crate::pool::plan::{Callback, Plan};
use crate::resource::Origin;
use crate::resource_type::ResourceType;
use crate::sync::lock;
use crate::target::Url;
use crate::telemetry::{DIRECT, Series};
use crate::{
    Adapter, BrokerBuilder, Error, ErrorKind, Resource, Result, Settings, TransactionLevel,
};

/// What a broker has to make pools from.
pub(crate) struct Workshop {
    pub(crate) types: Vec<Arc<ResourceType>>,
    pub(crate) budgets: Budgets,
    pub(crate) events: Emitter,
    pub(crate) most_labels: usize,
}

/// An adapter with its type erased.
pub(crate) trait AnyAdapter: Send + Sync {
    fn name(&self) -> &'static str;
    fn schemes(&self) -> &'static [&'static str];
    fn params_type(&self) -> TypeId;
    fn pool_type(&self) -> TypeId;
    /// Whether all adapters of its Rust type are alike, because it has no fields.
    fn is_stateless(&self) -> bool;
    fn options(&self) -> Vec<&'static str>;
    fn describe(&self) -> Description;
    fn remove_secrets(&self, settings: &mut Settings);
    fn start(&self) -> BoxFuture<'_, Result<()>>;
    fn shutdown(&self) -> BoxFuture<'_, Result<()>>;
    fn draw(&self, draft: Draft<'_>) -> Result<Blueprint>;

    /// Whether a resource could mean either adapter.
    fn rivals(&self, other: &dyn AnyAdapter) -> bool {
        let takes_urls = !self.schemes().is_empty() || !other.schemes().is_empty();
        self.name() == other.name() && (takes_urls || self.params_type() == other.params_type())
    }
}

/// Whether one could stand in for the other unnoticed.
pub(crate) fn is_same(one: &Arc<dyn AnyAdapter>, other: &Arc<dyn AnyAdapter>) -> bool {
    Arc::ptr_eq(one, other) || (one.is_stateless() && one.pool_type() == other.pool_type())
}

/// A resource with all its layers of settings, before its adapter has seen it.
pub(crate) struct Draft<'a> {
    name: Arc<str>,
    label: String,
    most_labels: usize,
    resource_type: &'a Arc<ResourceType>,
    budget: Option<Arc<Budget>>,
    /// The resource's URL, unless it has params instead, and then its fallbacks.
    urls: &'a [Url<'a>],
    resource: Resource,
}

/// A pool that is checked and can be built without running adapter code.
pub(crate) struct Blueprint {
    pub(crate) name: Arc<str>,
    pub(crate) key: ParamsKey,
    pub(crate) resource_type: Arc<ResourceType>,
    pub(crate) budget: Option<String>,
    plan: Box<dyn AnyPlan>,
}

trait AnyPlan: Any + Send + Sync {
    fn into_pool(self: Box<Self>, events: Emitter) -> Result<Arc<dyn AnyPool>>;
    fn call_back(&self, callback: Callback) -> BoxFuture<'_, Result<()>>;
    fn transaction_level(&self) -> TransactionLevel;
    fn limits(&self) -> Limits;
}

impl<A: Adapter> AnyPlan for Plan<A> {
    fn into_pool(self: Box<Self>, events: Emitter) -> Result<Arc<dyn AnyPool>> {
        Ok(Arc::new(PoolCore::new(*self, events)?))
    }

    fn call_back(&self, callback: Callback) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.call_back(callback))
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn transaction_level(&self) -> TransactionLevel {
        self.transaction_level()
    }
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    Pool(Option<&'a str>),
    Sketch(Option<&'a BrokerBuilder>),
}

impl Workshop {
    /// Checks a resource that has a name.
    pub(crate) fn draw_named(&self, name: &str, resource: Resource) -> Result<Blueprint> {
        if !is_name(name) {
            // Not quoted: it may be a URL that was given in the wrong place.
            return Err(settings_error(format!(
                "the name of a resource must be {NAME_RULE}"
            )));
        }
        let blueprint = self.draw(Some(name), resource);
        blueprint.map_err(|error| error.with_kind(ErrorKind::Settings).at(&name.into()))
    }

    /// Checks a resource, or with no `name` a direct URL.
    pub(crate) fn draw(&self, name: Option<&str>, resource: Resource) -> Result<Blueprint> {
        self.draw_for(Purpose::Pool(name), resource)
    }

    /// Checks a resource, under the layers of `builder` if there is one. The result joins no
    /// budget and takes up no metrics label, so no pool may be built from it.
    pub(crate) fn sketch(
        &self,
        resource: Resource,
        builder: Option<&BrokerBuilder>,
    ) -> Result<Blueprint> {
        self.draw_for(Purpose::Sketch(builder), resource)
    }

    fn draw_for(&self, purpose: Purpose<'_>, mut resource: Resource) -> Result<Blueprint> {
        let (origin, fallbacks) = (resource.origin.clone(), resource.fallbacks.clone());
        let (mut urls, resource_type) = match &origin {
            Origin::Url(text) => {
                let url = Url::split(text.expose_secret())?;
                let resource_type = by_scheme(&self.types, &url.scheme)?;
                (vec![url], resource_type)
            }
            Origin::Params { type_name, params } => {
                let found = self.brought(purpose, resource.adapter.as_ref());
                let found = found.map_or_else(|| by_params(&self.types, type_name, &**params), Ok);
                (Vec::new(), found?)
            }
        };
        for (nth, text) in (1..).zip(&fallbacks) {
            let url = Url::split(text.expose_secret());
            let url = url.map_err(|error| error.context(&format!("fallback {nth}")))?;
            if !resource_type.adapter.schemes().contains(&&*url.scheme) {
                let type_name = resource_type.adapter.name();
                return Err(settings_error(format!(
                    "fallback {nth} is not a `{type_name}` URL"
                )));
            }
            urls.push(url);
        }
        check_options(&resource.settings, &resource_type.adapter.options())?;
        let mut layer = match purpose {
            Purpose::Sketch(Some(builder)) => builder.layer(resource_type.adapter.name()),
            _ => lock(&resource_type.settings).clone(),
        };
        if !resource.uses_environment {
            resource_type.adapter.remove_secrets(&mut layer);
        }
        resource.settings = resource.settings.over(&layer);
        let label = resource.settings.metrics_label.as_deref();
        if label.is_some_and(|label| !is_name(label)) {
            return Err(settings_error(format!(
                "`metrics_label` must be {NAME_RULE}"
            )));
        }
        let (name, label, budget) = match purpose {
            Purpose::Pool(name) => (name, label.or(name), self.budget(&resource.settings)?),
            Purpose::Sketch(_) => (None, None, None),
        };
        let shown = || urls.first().map(Url::display).unwrap_or_default();
        resource_type.adapter.draw(Draft {
            name: name.map_or_else(|| shown().into(), Arc::from),
            label: label.unwrap_or(DIRECT).to_owned(),
            most_labels: self.most_labels,
            resource_type,
            budget,
            urls: &urls,
            resource,
        })
    }

    /// The type of the adapter that a resource brings, or brought when the broker started.
    fn brought(
        &self,
        purpose: Purpose<'_>,
        own: Option<&Arc<dyn AnyAdapter>>,
    ) -> Option<&Arc<ResourceType>> {
        let own = own?;
        let was_ours = |one: &&Arc<ResourceType>| {
            matches!(purpose, Purpose::Pool(Some(name)) if one.brought_by.as_deref() == Some(name))
                && one.adapter.pool_type() == own.pool_type()
        };
        (self.types.iter().find(|one| is_same(&one.adapter, own)))
            .or_else(|| self.types.iter().find(was_ours))
    }

    pub(crate) fn budget(&self, settings: &Settings) -> Result<Option<Arc<Budget>>> {
        settings
            .budget
            .iter()
            .flatten()
            .map(|name| self.budgets.get(name))
            .next()
            .transpose()
    }

    /// Builds the pool and hands it to its supervisor.
    pub(crate) fn build(&self, blueprint: Blueprint) -> Result<Arc<dyn AnyPool>> {
        let pool = blueprint.plan.into_pool(self.events.clone());
        let pool = pool.map_err(|error| error.at(&blueprint.name))?;
        blueprint.resource_type.add(pool.clone());
        Ok(pool)
    }
}

impl Blueprint {
    pub(crate) fn limits(&self) -> Limits {
        self.plan.limits()
    }

    pub(crate) async fn call_back(&self, callback: Callback) -> Result<()> {
        self.plan.call_back(callback).await
    }

    pub(crate) fn transaction_level(&self) -> Result<TransactionLevel> {
        catch_unwind(AssertUnwindSafe(|| self.plan.transaction_level()))
            .map_err(|_| Error::new(ErrorKind::Internal, "the adapter panicked"))
    }

    /// The settings, for a pool of type `A` that exists already.
    pub(crate) fn into_plan<A: Adapter>(self) -> Result<Plan<A>> {
        let plan = (self.plan as Box<dyn Any>).downcast().map_err(|_| {
            let (old, new) = (A::NAME, self.resource_type.adapter.name());
            let new = match old == new {
                true => "one of another Rust type".to_owned(),
                false => format!("a `{new}` one"),
            };
            settings_error(format!(
                "a `{old}` resource cannot become {new}; remove it, and add the new one"
            ))
        });
        plan.map(|plan| *plan)
    }
}

fn settings_error(message: String) -> Error {
    Error::new(ErrorKind::Settings, message)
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
    name: &str,
    params: &dyn Any,
) -> Result<&'a Arc<ResourceType>> {
    by_name(types, name)?;
    let mut named = (types.iter())
        .filter(|one| one.brought_by.is_none() || one.adapter.is_stateless())
        .filter(|one| one.adapter.name() == name);
    let found = named.find(|one| one.adapter.params_type() == params.type_id());
    found.ok_or_else(|| {
        settings_error(format!(
            "the params are not for the `{name}` adapter; add theirs with `BrokerBuilder::adapter`"
        ))
    })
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

    fn params_type(&self) -> TypeId {
        TypeId::of::<A::Params>()
    }

    fn pool_type(&self) -> TypeId {
        TypeId::of::<PoolCore<A>>()
    }

    fn is_stateless(&self) -> bool {
        size_of::<A>() == 0
    }

    fn options(&self) -> Vec<&'static str> {
        description::settings(A::PARAMETERS)
    }

    fn remove_secrets(&self, settings: &mut Settings) {
        for secret in A::PARAMETERS.iter().filter(|one| one.secret) {
            settings.options.remove(secret.name);
        }
        settings.on_connect.take_if(|_| A::ON_CONNECT_CAN_LOG_IN);
    }

    fn describe(&self) -> Description {
        Description::of(&**self)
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
        let secrets: Vec<_> = draft.urls.iter().flat_map(Url::secrets).collect();
        let foreign =
            |what| settings_error(format!("the {what} not for the `{}` adapter", A::NAME));
        let mut all = Vec::new();
        if let Origin::Params { params, .. } = resource.origin {
            let options = &resource.settings.options;
            if let Some(name) = self
                .options()
                .iter()
                .find(|name| options.contains_key(**name))
            {
                return Err(settings_error(format!(
                    "`{name}` applies to URLs only; set it in the params instead"
                )));
            }
            all.push(params.downcast().map_err(|_| foreign("params are"))?);
        }
        for url in draft.urls {
            let url = SecretString::from(url.normalized());
            let address = Address {
                url: url.expose_secret(),
                options: &resource.settings.options,
                uses_environment: resource.uses_environment,
            };
            let params = self.parse(&address).map_err(|error| {
                let error = convert(&**self, error, ErrorKind::Settings);
                let error = error.without(secrets.iter().map(ExposeSecret::expose_secret));
                match all.len() {
                    0 => error,
                    nth => error.context(&format!("fallback {nth}")),
                }
            });
            all.push(Arc::new(
                params.map_err(|error| error.with_kind(ErrorKind::Settings))?,
            ));
        }
        let hook = resource.hook.map(Arc::downcast).transpose();
        let keys = all.iter().cloned().map(ParamsKey::new::<A>);
        let factories = resource.factory.map(|factory| factory.serve(keys));
        Ok(Blueprint {
            budget: resource.settings.budget.flatten(),
            name: name.clone(),
            key: ParamsKey::new::<A>(all[0].clone()),
            resource_type: draft.resource_type.clone(),
            plan: Box::new(Plan {
                name,
                adapter: self.clone(),
                started: draft.resource_type.started(),
                hosts: Hosts::new(
                    all.iter()
                        .map(|params| (params.clone(), self.hosts(params))),
                    factories,
                ),
                limits,
                budget: draft.budget,
                on_connect: resource.settings.on_connect.unwrap_or_default(),
                hook: hook.map_err(|_| foreign("hook is"))?,
                password: resource.password,
                secrets,
                series: Series::of(A::NAME, &draft.label, draft.most_labels),
            }),
        })
    }
}
