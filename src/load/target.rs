//! What the load is aimed at, and the broker that each run gets.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tempfile::TempDir;
use tollgate::config::Config;
use tollgate::{Broker, PoolStats, Resource};

use super::Args;
use crate::cli::target::{frugal, resource};
use crate::cli::{Failure, Settings};

/// The resource's name when the target has none.
const UNNAMED: &str = "load";

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

/// Whether a run reuses connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Pooled,
    Unpooled,
}

impl Mode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pooled => "pooled",
            Self::Unpooled => "unpooled",
        }
    }
}

pub(super) struct Target {
    config: Config,
    name: String,
    resource: Resource,
    origin: Origin,
}

enum Origin {
    Name,
    Url,
    Temporary { _folder: TempDir },
}

impl Target {
    pub(super) fn new(args: &Args, settings: &Settings) -> Result<Self, Failure> {
        let mut target = match &args.target {
            Some(target) => Self::given(target, settings)?,
            None => Self::temporary()?,
        };
        if let Some(max) = args.max {
            target.resource = target.resource.settings(frugal()).max(max);
        }
        Ok(target)
    }

    fn given(target: &str, settings: &Settings) -> Result<Self, Failure> {
        let config = settings.read()?;
        let (name, resource, origin) = match resource(settings, &config, target)? {
            Some(resource) => (target, resource, Origin::Name),
            None => (UNNAMED, Resource::new(target), Origin::Url),
        };
        Ok(Self {
            config,
            name: name.into(),
            resource,
            origin,
        })
    }

    /// Reads no settings file: the bare command does the same in every folder.
    fn temporary() -> Result<Self, Failure> {
        let folder = TempDir::with_prefix("tollgate-load-").map_err(|error| {
            Failure::failed(format!("cannot make a temporary database: {error}"))
        })?;
        let path = folder.path().join("load.db");
        let path = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED_IN_PATH);
        Ok(Self {
            config: Config::default(),
            name: UNNAMED.into(),
            resource: Resource::new(format!("sqlite:{path}?mode=rwc")),
            origin: Origin::Temporary { _folder: folder },
        })
    }

    /// The target in words. A URL is never shown: it may hold a password.
    pub(super) fn describe(&self, type_name: &str) -> String {
        match self.origin {
            Origin::Name => format!("{} ({type_name})", self.name),
            Origin::Url => type_name.into(),
            Origin::Temporary { .. } => "a temporary SQLite database".into(),
        }
    }

    /// Starts a broker that has this resource and no other.
    pub(super) async fn start(&self, mode: Mode) -> Result<Started, Failure> {
        let resource = self.resource.clone();
        let resource = match mode {
            Mode::Pooled => resource.pooled(true),
            // A label has at most 64 characters.
            Mode::Unpooled => {
                (resource.pooled(false)).metrics_label(format!("{:.55}-unpooled", self.name))
            }
        };
        let builder = self.config.base_builder().resource(&self.name, resource);
        Ok(Started {
            broker: builder.start().await.map_err(|e| self.config.locate(e))?,
            name: self.name.clone(),
        })
    }
}

/// A target with a broker of its own.
#[derive(Clone)]
pub(super) struct Started {
    pub(super) broker: Broker,
    pub(super) name: String,
}

impl Started {
    /// The resource's type and the figures of its pool.
    pub(super) fn stats(&self) -> (&'static str, PoolStats) {
        let mut types = self.broker.stats().types.into_iter();
        let found = types.find_map(|mut one| Some((one.name, one.pools.pop()?)));
        found.expect("a broker has the pool of its resource")
    }

    /// Closes every connection, taking at most twice `patience`.
    pub(super) async fn close(&self, patience: Duration) -> tollgate::Result<()> {
        // A shutdown drops the connects under way, which the server would count and we would not.
        let connects = async {
            while self.stats().1.opening > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(patience, connects).await;
        self.broker.shutdown(patience).await
    }
}
