//! What the load is aimed at: one resource, or all those of a settings file.

use std::sync::OnceLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;

use super::Args;
use super::connection_count::ConnectionCount;
use super::fault::{Plan, Relay};
use super::lock_waits::LockMonitor;
use super::report::figures::counted;
use super::run::{Mode, ceiling};
use super::started::Started;
use super::work::Work;
use crate::adapter::Model;
use crate::config::Config;
use crate::shell::target::{Named, frugal, held_back, named, rehearse};
use crate::shell::{Failure, Settings, printable};
use crate::{Broker, Resource};

/// The resource's name when the target has none.
const UNNAMED: &str = "load";

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

pub(super) struct Target {
    config: Config,
    /// Never empty.
    pub(super) names: Vec<String>,
    origin: Origin,
    max: Option<usize>,
    /// The most connections that the budgets leave any one of the pools.
    pub(super) ceiling: usize,
    /// Unless the resources are of several types.
    pub(super) model: Option<Model>,
    /// That of the first.
    pub(super) type_name: &'static str,
}

enum Origin {
    Name(Named),
    File(String),
    Url(String),
    Temporary { url: String, _folder: TempDir },
}

impl Target {
    /// Checks the settings, and connects to nothing.
    pub(super) async fn new(args: &Args, settings: &Settings) -> Result<Self, Failure> {
        let (config, origin) = match (&args.target, settings.given()) {
            (Some(target), _) => {
                let config = settings.read()?;
                match named(settings, &config, target)? {
                    Some(named) => (config, Origin::Name(named)),
                    None => (config, Origin::Url(target.clone())),
                }
            }
            (None, Some(file)) => (settings.read()?, Origin::File(file.display().to_string())),
            (None, None) if args.skew.is_some() || args.each.is_some() => {
                return Err(Failure::usage(
                    "--skew and --each are for the resources of a file: name it with --config FILE",
                ));
            }
            // No settings file is read: the bare command does the same in every folder.
            (None, None) => (settings.empty(), Origin::temporary()?),
        };
        let names = match &origin {
            Origin::Name(_) => Vec::from_iter(args.target.clone()),
            Origin::File(file) if config.resource_names().len() == 0 => {
                return Err(Failure::usage(format!(
                    "{file} has no [resources.NAME] to load"
                )));
            }
            Origin::File(_) => config.resource_names().map(String::from).collect(),
            Origin::Url(_) | Origin::Temporary { .. } => vec![UNNAMED.to_owned()],
        };
        let mut target = Self {
            config,
            names,
            origin,
            max: args.max,
            ceiling: usize::MAX,
            model: None,
            type_name: "",
        };
        let first = args.sweep.as_ref().map_or(Mode::Pooled, |_| Mode::Sized(1));
        // The adapters judge each URL as it was written, before a relay takes it apart.
        let stats = rehearse(&target.config, async |broker| {
            for name in &target.names {
                let resource = held_back(target.resource(name, first, None)?);
                (broker.add(name, resource).await).map_err(|error| target.locate(error))?;
            }
            Ok((
                broker.stats(),
                broker.describe(&target.names[0]).await?.clone(),
            ))
        });
        let (stats, first) = stats.await?;
        target.type_name = first.name;
        let types = stats.types.iter().filter(|one| !one.pools.is_empty());
        target.model = (types.count() == 1).then_some(first.model);
        target.ceiling = ceiling(stats.pools(), &stats.budgets);
        Ok(target)
    }

    /// Refuses gets that take data away, since the load would throw that away.
    pub(super) async fn refuse_consuming(&self, work: &Work) -> Result<(), Failure> {
        rehearse(&self.config, async |broker| {
            for name in self.names.iter().filter(|_| work.is_get()) {
                let resource = self.resource(name, Mode::Sized(1), None)?;
                broker
                    .add(name, resource.metrics_label("rehearsal"))
                    .await?;
                if work.consumes(broker, name).await? {
                    let whom = self.whom(name);
                    return Err(Failure::usage(format!(
                        "each of these gets may take data away from {whom}, and the load would \
                         throw it away; give --consume to allow that"
                    )));
                }
                broker.reset(name).await?;
            }
            Ok(())
        })
        .await
    }

    pub(super) fn is_temporary(&self) -> bool {
        matches!(self.origin, Origin::Temporary { .. })
    }

    /// The target in words. A URL is never shown: it may hold a password.
    pub(super) fn describe(&self, type_name: &str) -> String {
        match &self.origin {
            Origin::Name(_) => format!("{} ({type_name})", self.names[0]),
            Origin::File(file) => {
                let resources = counted(self.names.len() as u64, "resource");
                format!("{resources} of {}", printable(file))
            }
            Origin::Url(_) => type_name.into(),
            Origin::Temporary { .. } => "a temporary SQLite database".into(),
        }
    }

    /// Starts a broker that has these resources and no other.
    pub(super) async fn start(&self, mode: Mode, fault: Option<Plan>) -> Result<Started, Failure> {
        let mut relay = fault.map(Relay::new);
        let broker = self.config.base_builder().start().await?;
        let resource = |name: &String| self.resource(name, mode, relay.as_mut().zip(Some(&broker)));
        let resources: Vec<_> = self.names.iter().map(resource).collect::<Result<_, _>>()?;
        let connection_count =
            (self.names.len() > 1).then(|| ConnectionCount::take(broker.events()));
        for (name, resource) in self.names.iter().zip(resources) {
            (broker.add(name, resource).await).map_err(|error| self.locate(error))?;
        }
        Ok(Started {
            broker,
            names: self.names.as_slice().into(),
            connection_count,
            relay,
            lock_monitor: self.lock_monitor(mode).await?,
        })
    }

    /// For a size of a sweep, if the one resource's server can say who waits for locks.
    async fn lock_monitor(&self, mode: Mode) -> Result<Option<LockMonitor>, Failure> {
        let (Mode::Sized(_), [name], Some(Model::Tables(dialect))) =
            (mode, &self.names[..], self.model)
        else {
            return Ok(None);
        };
        let Some(query) = dialect.lock_waits else {
            return Ok(None);
        };
        let resource = self
            .resource(name, Mode::Sized(1), None)?
            .metrics_label(LockMonitor::NAME);
        let broker = self
            .config
            .base_builder()
            .resource(LockMonitor::NAME, resource);
        Ok(Some(LockMonitor {
            broker: broker.start().await?,
            query,
            others: OnceLock::new(),
        }))
    }

    /// The file may have a resource called [`UNNAMED`], whose lines are not a URL's.
    fn locate(&self, error: crate::Error) -> crate::Error {
        match self.origin {
            Origin::Name(_) | Origin::File(_) => self.config.locate(error),
            Origin::Url(_) | Origin::Temporary { .. } => error,
        }
    }

    fn whom<'a>(&self, name: &'a str) -> &'a str {
        match self.origin {
            Origin::Name(_) | Origin::File(_) => name,
            Origin::Url(_) | Origin::Temporary { .. } => "the target",
        }
    }

    fn resource(
        &self,
        name: &str,
        mode: Mode,
        mut relay: Option<(&mut Relay, &Broker)>,
    ) -> Result<Resource, Failure> {
        let mut route = |url: &str| match &mut relay {
            Some((relay, broker)) => relay.divert(broker, url).map_err(|cause| {
                let whom = self.whom(name);
                Failure::usage(format!("--fault cannot put a relay before {whom}: {cause}"))
            }),
            None => Ok(url.to_owned()),
        };
        let resource = match &self.origin {
            Origin::Name(named) => named.resource(&self.config, name, route)?,
            Origin::File(_) => self.config.resource_with_urls(name, route)?,
            Origin::Url(url) | Origin::Temporary { url, .. } => Resource::new(route(url)?),
        };
        let resource = match mode.size().or(self.max) {
            Some(max) => resource.settings(frugal()).max(max),
            None => resource,
        };
        // A label has at most 64 characters.
        Ok(match mode {
            Mode::Unpooled => {
                (resource.pooled(false)).metrics_label(format!("{name:.55}-unpooled"))
            }
            Mode::Exclusive => (resource.pooled(true).multiplex(false))
                .metrics_label(format!("{name:.55}-unshared")),
            Mode::Pooled | Mode::Shared | Mode::Sized(_) => resource.pooled(true),
        })
    }
}

impl Origin {
    fn temporary() -> Result<Self, Failure> {
        let folder = TempDir::with_prefix("tollgate-load-").map_err(|error| {
            Failure::failed(format!("cannot make a temporary database: {error}"))
        })?;
        let path = folder.path().join("load.db");
        let path = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED_IN_PATH);
        Ok(Self::Temporary {
            url: format!("sqlite:{path}?mode=rwc"),
            _folder: folder,
        })
    }
}
