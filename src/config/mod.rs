//! The settings file. `docs/reference/settings.md` lists its keys.
//!
//! ```
//! use tollgate::config::Config;
//!
//! let config = Config::parse(
//!     r#"
//!     [defaults]
//!     wait_timeout = "5s"
//!
//!     [resources.orders]
//!     url_env = "DATABASE_URL"
//!     max = 16
//!     "#,
//! )?;
//! assert!(config.resource_names().eq(["orders"]));
//! # Ok::<(), tollgate::Error>(())
//! ```

mod budget;
pub(crate) mod entry;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(feature = "flow")]
mod flows;
mod layer;
#[cfg(feature = "cli")]
pub(crate) mod listener;
mod reader;
mod resource;
#[cfg(feature = "registry")]
pub(crate) mod tables;
mod types;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;

use self::budget::Budget;
use self::entry::{Fault, nearest};
use self::layer::Layer;
pub use self::reader::Reader;
use self::resource::Declared;
use self::types::Types;
use crate::{Broker, BrokerBuilder, Error, ErrorKind, Resource, Result};

/// Begins a value that a registry shows encrypted, and gives the version of that form.
pub(crate) const SEALED: &str = "sealed-v1-";

/// Starts a broker with the compiled-in adapters and the resources of a settings file. It waits
/// for no server: [`Broker::ready`] does.
///
/// ```no_run
/// # async fn example() -> tollgate::Result<()> {
/// let broker = tollgate::open("tollgate.toml").await?;
/// let items = broker.get("orders", "select * from item").await?.records().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Settings`](ErrorKind::Settings), with the file and the line.
pub async fn open(path: impl AsRef<Path>) -> Result<Broker> {
    let config = Config::read(path)?;
    let started = config.builder()?.start().await;
    started.map_err(|error| config.locate(error))
}

/// A settings file whose keys and values have been checked. The default one is empty.
///
/// No error of this type quotes a value from the file, since any of them may be a password.
#[derive(Clone, Default)]
pub struct Config {
    path: Option<PathBuf>,
    /// What it was read from, and where a relative `password_file` starts.
    #[cfg(any(feature = "flow", feature = "registry"))]
    source: (secrecy::SecretString, PathBuf),
    types: Types,
    max_direct_pools: Option<usize>,
    max_metrics_labels: Option<usize>,
    budgets: Vec<Budget>,
    #[cfg(feature = "fleet")]
    fleet: Option<crate::fleet::Fleet>,
    #[cfg(feature = "cli")]
    listener: Option<listener::Listener>,
    defaults: Layer,
    type_layers: Vec<(&'static str, Layer)>,
    resources: Vec<Declared>,
    /// Where each name is in `resources`.
    places: HashMap<String, usize>,
}

impl Config {
    /// Reads a file. A relative `password_file` starts at the file's folder. Use a [`Reader`] for
    /// a file that names a type of your own.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings), with the file and the line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Reader::new().read(path)
    }

    /// Parses the text of a file. A relative `password_file` starts at the working directory.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings), with the line.
    pub fn parse(text: &str) -> Result<Self> {
        Reader::new().parse(text)
    }

    /// The resources' names, in the order of the file. Those with `enabled = false` are left out.
    pub fn resource_names(&self) -> impl ExactSizeIterator<Item = &str> {
        let enabled = self.resources.iter().filter(|one| one.enabled);
        Vec::from_iter(enabled.map(|one| one.name.as_str())).into_iter()
    }

    /// One resource with its own settings. Its `url_env` is read now, and no other's.
    ///
    /// # Errors
    ///
    /// [`UnknownTarget`](ErrorKind::UnknownTarget) if there is no such resource, and
    /// [`Settings`](ErrorKind::Settings) if its `url_env` gives no URL of a known type.
    pub fn resource(&self, name: &str) -> Result<Resource> {
        self.resource_with_urls(name, |url| Ok(url.to_owned()))
    }

    /// [`resource`](Self::resource), with each URL replaced.
    pub(crate) fn resource_with_urls<E: From<Error>>(
        &self,
        name: &str,
        mut replace: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Resource, E> {
        let declared = self.declared(name).ok_or_else(|| self.no_resource(name))?;
        let urls = declared.urls(&self.types);
        let mut urls = urls.map_err(|fault| fault.in_file(self.path.as_deref()))?;
        for url in &mut urls {
            *url = replace(url.expose_secret())?.into();
        }
        Ok(declared.at(&urls))
    }

    /// For a command that soon ends, and perhaps abruptly: it leaves no floor in a fleet.
    #[cfg(feature = "cli")]
    pub(crate) fn for_a_visit(self) -> Self {
        Self {
            #[cfg(feature = "fleet")]
            fleet: self.fleet.map(crate::fleet::Fleet::visit),
            ..self
        }
    }

    /// Whose brokers reach no etcd, and take a shared budget for their own.
    #[cfg(feature = "cli")]
    pub(crate) fn offline(self) -> Self {
        Self {
            #[cfg(feature = "fleet")]
            fleet: None,
            ..self
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn listener(&self) -> Option<&listener::Listener> {
        self.listener.as_ref()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn type_names(&self) -> impl Iterator<Item = &'static str> {
        self.types.names()
    }

    /// A builder with the compiled-in adapters, `[broker]`, `[budgets]`, `[fleet]`, `[defaults]`
    /// and `[types]`, but no resource.
    pub fn base_builder(&self) -> BrokerBuilder {
        let mut builder = self.types.builder();
        if let Some(most) = self.max_direct_pools {
            builder = builder.max_direct_pools(most);
        }
        if let Some(most) = self.max_metrics_labels {
            builder = builder.max_metrics_labels(most);
        }
        for budget in &self.budgets {
            #[cfg(feature = "fleet")]
            if let Some(fleet) = budget.fleet(self.fleet.as_ref()) {
                builder = builder.shared_budget(&budget.name, budget.max, fleet);
                continue;
            }
            builder = builder.budget(&budget.name, budget.max);
        }
        for (name, layer) in &self.type_layers {
            builder = builder.type_defaults(*name, layer.settings.clone());
        }
        builder.defaults(self.defaults.settings.clone())
    }

    /// [`base_builder`](Self::base_builder) with every resource that is enabled.
    ///
    /// # Errors
    ///
    /// As for [`resource`](Self::resource).
    pub fn builder(&self) -> Result<BrokerBuilder> {
        (self.resource_names()).try_fold(self.base_builder(), |builder, name| {
            Ok(builder.resource(name, self.resource(name)?))
        })
    }

    /// Adds the file and the line to an error of [`BrokerBuilder::start`] or [`Broker::add`]
    /// about one of these resources, such as a bad URL or a `min` above `max`. Any other error is
    /// given back.
    pub fn locate(&self, error: Error) -> Error {
        let declared = error.resource().and_then(|name| self.declared(name));
        let Some(declared) = declared.filter(|_| error.kind() == ErrorKind::Settings) else {
            return error;
        };
        let line = (error.settings().iter()).find_map(|key| self.line_of(declared, key));
        let fault = Fault::new(line.unwrap_or(declared.url_line), error.to_string());
        fault.in_file(self.path.as_deref()).caused_by(error)
    }

    fn line_of(&self, declared: &Declared, key: &str) -> Option<usize> {
        match key {
            "fallbacks" => return declared.fallbacks.line,
            "replicas" => return declared.replicas.line,
            _ => {}
        }
        if let Some(name) = key.strip_prefix("budgets.") {
            return Some(self.budgets.iter().find(|one| one.name == name)?.line);
        }
        let kind = declared.type_name(&self.types);
        let of_type = self.type_layers.iter().find(|one| Some(one.0) == kind);
        let layers = [
            Some(&declared.layer),
            of_type.map(|(_, layer)| layer),
            Some(&self.defaults),
        ];
        layers.iter().flatten().find_map(|one| one.line(key))
    }

    fn declared(&self, name: &str) -> Option<&Declared> {
        self.resources.get(*self.places.get(name)?)
    }

    fn no_resource(&self, name: &str) -> Error {
        let place =
            (self.path.as_ref()).map_or(String::new(), |it| format!(" in {}", it.display()));
        let nearest = nearest(name, self.resource_names());
        let hint = nearest.map_or(String::new(), |name| format!("; did you mean `{name}`?"));
        let message = format!("no resource{place} is named {}{hint}", entry::quoted(name));
        Error::new(ErrorKind::UnknownTarget, message)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("path", &self.path)
            .field("resources", &self.resource_names().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
