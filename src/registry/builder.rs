//! Starting a registry.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::core::Core;
use super::entry::{Entry, Origin};
use super::file::SettingsFile;
use super::store::Store;
use super::{Definition, Registry};
use crate::config::{Config, Reader};
use crate::{Adapter, BrokerBuilder, Error, ErrorKind, Result};

/// How long the start waits for the resources' first connects.
const HEAD_START: Duration = Duration::from_secs(1);

/// How long a start that has failed waits for its broker to shut down.
const LEAVING: Duration = Duration::from_secs(5);

type AddAdapter = Box<dyn FnOnce(BrokerBuilder) -> BrokerBuilder + Send>;

/// A registry to be started, from [`Registry::builder`].
#[must_use]
pub struct RegistryBuilder {
    data: PathBuf,
    key_file: PathBuf,
    settings_file: Option<PathBuf>,
    reader: Reader,
    adapters: Vec<AddAdapter>,
}

impl Registry {
    /// A registry with the compiled-in adapters, whose store is in the folder `data` and encrypted
    /// with the key in `key_file`. Both are made if there is no store yet. Keep the key out of the
    /// folder and its backups.
    pub fn builder(data: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> RegistryBuilder {
        RegistryBuilder {
            data: data.into(),
            key_file: key_file.into(),
            settings_file: None,
            reader: Reader::new(),
            adapters: Vec::new(),
        }
    }
}

impl RegistryBuilder {
    /// Takes the budgets, the defaults and further resources from this file. The registry does not
    /// change those resources, except in a [`reload`](Registry::reload).
    pub fn settings_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings_file = Some(path.into());
        self
    }

    /// Adds a type of your own.
    pub fn adapter<A: Adapter>(mut self, adapter: A) -> Self {
        self.reader = self.reader.with_type::<A>();
        (self.adapters).push(Box::new(|builder| builder.adapter(adapter)));
        self
    }

    /// Takes the types from `reader`.
    pub(crate) fn reader(self, reader: Reader) -> Self {
        Self { reader, ..self }
    }

    /// Opens the store and enables the resources that were enabled. It waits a second at most for
    /// their servers; those that have not answered go on starting in the background.
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings) if the settings file has a fault or a name of the store's,
    /// if the key is missing or another store's, or if another process has the store open.
    pub async fn start(self) -> Result<Registry> {
        let config = self.reader.read_or_empty(self.settings_file.as_deref())?;
        let (path, tables) = (self.settings_file, config.tables()?);
        let file = SettingsFile { path, tables };
        let (store, stored) = Store::open(self.data, self.key_file).await?;
        let builder = (self.adapters.into_iter()).fold(config.base_builder(), |to, add| add(to));
        let broker = builder
            .start()
            .await
            .map_err(|error| config.locate(error))?;
        let core = Arc::new(Core::new(broker, self.reader, store, file));
        let entries = match core.first_entries(&config, stored) {
            Ok(entries) => entries,
            Err(error) => {
                // Or a floor in a shared budget could stay taken.
                let _ = core.shutdown(LEAVING).await;
                return Err(error);
            }
        };
        let entries = Vec::from_iter(entries.into_iter().map(|entry| core.settle(entry)));
        let first_tries = entries.iter().map(|entry| core.first_try(&entry.name));
        let _ = tokio::time::timeout(HEAD_START, join_all(first_tries)).await;
        Ok(Registry(core))
    }
}

impl Core {
    fn first_entries(
        &self,
        config: &Config,
        stored: impl IntoIterator<Item = (String, Definition)>,
    ) -> Result<Vec<Entry>> {
        let mut entries = self.entries_of(config)?;
        let listed = HashSet::<_>::from_iter(entries.iter().map(|entry| entry.name.clone()));
        for (name, definition) in stored {
            if listed.contains(&name) {
                let message = format!(
                    "`{name}` is both in the settings file and in the store; rename it in the file"
                );
                return Err(Error::new(ErrorKind::Settings, message));
            }
            // One that no longer compiles, as when its variable is unset, must not hold up the rest.
            let entry = self.compile(&name, definition.clone(), Origin::Store, None);
            let unfit = |fault| self.entry(&name, definition, Origin::Store, Err(fault));
            entries.push(entry.unwrap_or_else(unfit));
        }
        Ok(entries)
    }
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").finish_non_exhaustive()
    }
}
