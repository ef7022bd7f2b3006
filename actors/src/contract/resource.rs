//! A resource as its owner describes it.

use std::any::Any;
use std::fmt;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use secrecy::SecretString;

use super::adapter::BoxFuture;
use super::adapter::erased::AnyAdapter;
use super::params::{AdapterState, AnyParams};
use super::settings::setters;
use crate::{Adapter, BoxError, Reset, Result, Settings};

/// A URL with its settings, to be registered under a name.
///
/// ```
/// # use tollgate_actors::Resource;
/// let orders = Resource::new("postgres://app@db.internal/orders").min(2).max(16);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Resource {
    pub(crate) origin: Origin,
    pub(crate) adapter: Option<Arc<dyn AnyAdapter>>,
    pub(crate) fallbacks: Vec<SecretString>,
    pub(crate) replicas: Vec<SecretString>,
    pub(crate) settings: Settings,
    pub(crate) password: Option<Secret>,
    pub(crate) uses_environment: bool,
    pub(crate) hook: Option<Arc<AnyHook>>,
    pub(crate) adapter_state: Option<AdapterState>,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Url(SecretString),
    Params(AnyParams),
}

type HookFn<C> = dyn for<'a> Fn(&'a mut C) -> BoxFuture<'a, Result<(), BoxError>> + Send + Sync;

pub(crate) struct Hook<C>(pub(crate) Box<HookFn<C>>);

/// A [`Hook`] for any type of connection.
pub(crate) type AnyHook = dyn Any + Send + Sync;

impl Resource {
    /// The resource at this URL, whose scheme picks the adapter.
    pub fn new(url: impl Into<String>) -> Self {
        Self::of(Origin::Url(url.into().into()))
    }

    /// A resource without a URL, such as one built from the driver's own configuration. The
    /// params stand as they are: an [`option`](Self::option), in any layer, is refused.
    pub fn from_params<A: Adapter>(params: impl Into<A::Params>) -> Self {
        Self::of(Origin::Params(AnyParams::new::<A>(params.into())))
    }

    fn of(origin: Origin) -> Self {
        Self {
            origin,
            adapter: None,
            fallbacks: Vec::new(),
            replicas: Vec::new(),
            settings: Settings::new(),
            password: None,
            uses_environment: true,
            hook: None,
            adapter_state: None,
        }
    }

    /// Adds a URL of the same type, which a connect tries when those before it have failed.
    pub fn fallback(mut self, url: impl Into<String>) -> Self {
        self.fallbacks.push(url.into().into());
        self
    }

    /// Adds the URL of a replica, which serves the callers who say that they
    /// [only read](crate::Request::read_only) while it is within `max_lag`. It gets a pool of its own,
    /// `NAME/replica-1` and so on, with this resource's settings, budget and password.
    pub fn replica(mut self, url: impl Into<String>) -> Self {
        self.replicas.push(url.into().into());
        self
    }

    /// Sets everything that `settings` sets.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings.over(&self.settings);
        self
    }

    setters!();

    /// Takes the password from `secret` at each connect, in place of one in the URL.
    pub fn password(mut self, secret: Secret) -> Self {
        self.password = Some(secret);
        self
    }

    /// For a resource that someone other than the process's operator has defined. It takes nothing
    /// from the process's variables or its user's files, such as `PGPASSWORD` and `~/.pgpass`, and
    /// nothing from the broker's defaults or its type's settings that could be a credential.
    pub fn without_environment(mut self) -> Self {
        self.uses_environment = false;
        self
    }

    /// Runs `hook` after each connect and each reset, following the `on_connect` statements.
    /// If it fails, the connection is closed.
    pub fn after_connect<A: Adapter>(
        mut self,
        hook: impl for<'a> Fn(&'a mut A::Connection) -> BoxFuture<'a, Result<(), BoxError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.hook = Some(Arc::new(Hook::<A::Connection>(Box::new(hook))));
        self
    }

    fn layer(&mut self) -> &mut Settings {
        &mut self.settings
    }
}

partial_debug!(Resource: settings);

type Fetch = dyn Fn() -> BoxFuture<'static, Result<SecretString, BoxError>> + Send + Sync;

/// Where a password comes from. It is asked again at each connect, so it can rotate.
#[derive(Clone)]
pub struct Secret(pub(crate) Arc<Fetch>);

impl Secret {
    /// A password that never changes.
    pub fn fixed(password: impl Into<String>) -> Self {
        let password = SecretString::from(password.into());
        Self(Arc::new(move || {
            std::future::ready(Ok(password.clone())).boxed()
        }))
    }

    /// A password from an async function, which runs within the `connect_timeout`. Its errors
    /// count as an adapter's connect errors do.
    pub fn from_fn<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self(Arc::new(move || fetch().map_ok(Into::into).boxed()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
