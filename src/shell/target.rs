//! A broker that lives for one command, and knows only that command's target.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::logging::QUIET;
use super::{Failure, Settings};
use crate::config::{Config, Reader};
use crate::names::is_name;
use crate::registry::directory::Stored;
use crate::{Broker, BrokerBuilder, Resource, Secret};

/// How long the connections get to close. The work is over by then, so its outcome stands.
const CLOSING: Duration = Duration::from_secs(3);

/// Runs `work` with a broker for `target` alone.
///
/// `work` should begin with [`Broker::ready`], which reports a server that is down at once, where
/// a request would wait for it until its `wait_timeout`.
pub async fn using<T>(
    settings: &Settings,
    target: &str,
    work: impl AsyncFnOnce(&Broker) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let config = settings.read()?;
    let mut builder = frugal_builder(&config);
    if let Some(resource) = resource(settings, &config, target)? {
        builder = builder.resource(target, resource.settings(frugal()));
    }
    with_broker(&config, builder, work).await
}

/// Opens connections only as they are needed, whatever a service would keep open.
pub fn frugal() -> crate::Settings {
    crate::Settings::new().min(0).reserved(0)
}

/// A builder without resources, in which a URL used directly is [`frugal`].
pub fn frugal_builder(config: &Config) -> BrokerBuilder {
    (config.type_names()).fold(config.base_builder(), |builder, name| {
        builder.type_defaults(name, frugal())
    })
}

/// Runs `work` with a broker that only judges [`held_back`] resources. It logs no progress, which the
/// real one would repeat.
pub async fn rehearse<T>(
    config: &Config,
    work: impl AsyncFnOnce(&Broker) -> Result<T, Failure>,
) -> Result<T, Failure> {
    QUIET.store(true, Relaxed);
    let outcome = with_broker(config, config.base_builder(), work).await;
    QUIET.store(false, Relaxed);
    outcome
}

/// For having its settings judged: a connect begins with the password, which never comes, so no
/// `min` reaches a server.
pub fn held_back(resource: Resource) -> Resource {
    resource.password(Secret::from_fn(std::future::pending))
}

/// The resource that `target` names, or `None` if it is a URL.
pub fn resource(
    settings: &Settings,
    config: &Config,
    target: &str,
) -> Result<Option<Resource>, Failure> {
    let named = named(settings, config, target)?;
    named
        .map(|named| named.resource(config, target, |url| Ok(url.to_owned())))
        .transpose()
}

/// Where a resource is defined.
pub enum Named {
    InFile,
    InStore(Stored, Reader),
}

impl Named {
    /// With each URL replaced.
    pub fn resource(
        &self,
        config: &Config,
        name: &str,
        replace: impl FnMut(&str) -> Result<String, Failure>,
    ) -> Result<Resource, Failure> {
        match self {
            Self::InFile => config.resource_with_urls(name, replace),
            Self::InStore(stored, reader) => stored.resource(reader, name, replace),
        }
    }
}

/// `None` if `target` is a URL.
pub fn named(settings: &Settings, config: &Config, target: &str) -> Result<Option<Named>, Failure> {
    let has_drive = matches!(
        target.as_bytes(),
        [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..]
    ) && !target.contains("://");
    if target.contains([':', '=']) && !has_drive {
        return Ok(None);
    }
    if !config.declares(target) && is_name(target) {
        let stored = settings.stored(target);
        let in_store = |failure: Failure| {
            Failure::usage(format!("`{target}` is not in the settings, and {failure}"))
        };
        if let Some(stored) = stored.map_err(in_store)? {
            return Ok(Some(Named::InStore(stored, settings.reader.clone())));
        }
    }
    config
        .resource(target)
        .map(|_| Some(Named::InFile))
        .map_err(|error| {
            let hint = match settings.file() {
                _ if config.resource_names().any(|name| name == target) => String::new(),
                _ if Path::new(target).is_dir() => format!("; for the folder, write file:{target}"),
                _ if Path::new(target).is_file() => {
                    format!("; for the file, write sqlite:{target}")
                }
                None => {
                    "; there is no tollgate.toml here, so give a URL or --config FILE".to_owned()
                }
                Some(_) => String::new(),
            };
            Failure::usage(format!("{error}{hint}"))
        })
}

/// Runs `work` until it ends or Ctrl-C or SIGTERM comes, and then shuts the broker down, which
/// cancels whatever is still running on the server.
pub async fn with_broker<T>(
    config: &Config,
    builder: BrokerBuilder,
    work: impl AsyncFnOnce(&Broker) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let broker = builder.start().await.map_err(|e| config.locate(e))?;
    let outcome = tokio::select! {
        biased;
        failure = interruption() => Err(failure),
        outcome = work(&broker) => outcome,
    };
    close(&broker).await;
    outcome
}

pub async fn close(broker: &Broker) {
    if let Err(error) = broker.shutdown(CLOSING).await {
        tollgate_actors::log!(warn, %error, "a connection did not close in time");
    }
}

/// Waits for Ctrl-C or SIGTERM, of which the first poll begins to catch those that it can.
pub async fn interruption() -> Failure {
    let sigterm = async {
        #[cfg(unix)]
        {
            use tokio::signal::unix::{SignalKind, signal};
            signal(SignalKind::terminate()).ok()?.recv().await
        }
        #[cfg(not(unix))]
        None::<()>
    };
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Failure::interrupted(),
        Some(()) = sigterm => Failure::terminated(),
        else => std::future::pending().await,
    }
}
