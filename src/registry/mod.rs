//! Named resources that can be changed while they serve, and are kept across restarts.
//! `docs/reference/registry.md` describes their life, and `docs/internals/storage.md` their store.
//!
//! ```
//! use tollgate::registry::{Definition, Registry};
//!
//! # #[tokio::main] async fn main() -> tollgate::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let (data, key) = (folder.path().join("data"), folder.path().join("key"));
//! let registry = Registry::builder(data, key).start().await?;
//! registry.register("orders", Definition::new("sqlite::memory:").set("max", 4)).await?;
//! registry.enable("orders").await?;
//!
//! registry.broker().put("orders", "create table item (id integer)").await?;
//! # registry.shutdown(std::time::Duration::from_secs(5)).await }
//! ```

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "a part serves the server alone")
)]

pub(crate) mod address;
pub(crate) mod changes;
pub(crate) mod core;
pub(crate) mod directory;
pub(crate) mod entry;
#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;
pub(crate) mod session;
pub(crate) mod store;

mod builder;
mod definition;
mod file;
mod naming;
mod sealing;
mod starting;
mod transfer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::RegistryBuilder;
use self::core::{Core, Principal};
pub use self::definition::Definition;
pub use self::entry::{Listing, State};
use self::session::Session;
pub use self::transfer::Imported;
use crate::{Broker, Checked, Result};

/// A broker's named resources, and their store. It is cheap to clone.
///
/// A change that has returned `Ok` is on the disk. One that is refused, such as for a name that is
/// taken, fails as [`Settings`](crate::ErrorKind::Settings).
///
/// # Cancel safety
///
/// A change runs to its end even if its future is dropped.
#[derive(Clone)]
pub struct Registry(pub(crate) Arc<Core>);

impl Registry {
    /// The broker, in which each enabled resource is a target. Change those only through the
    /// registry.
    pub fn broker(&self) -> &Broker {
        self.0.broker()
    }

    /// Every resource, in the order of their names.
    pub fn list(&self) -> Vec<Listing> {
        self.0.all().iter().map(|entry| entry.listing()).collect()
    }

    /// The resource with this name.
    pub fn get(&self, name: &str) -> Option<Listing> {
        self.0.get(name).map(|entry| entry.listing())
    }

    /// Adds a resource, which is disabled unless its definition sets `enabled`. If enabling it
    /// fails, it is not added.
    pub async fn register(&self, name: &str, definition: Definition) -> Result<()> {
        self.session().register(name, definition).await?;
        Ok(())
    }

    /// Changes the keys that `change` sets or unsets. A resource that serves proves them first, as
    /// in [`Broker::update`]. Another host needs the password again.
    pub async fn change(&self, name: &str, change: Definition) -> Result<()> {
        self.session().change(name, change, None).await?;
        Ok(())
    }

    /// Fills the resource's pool and lets callers reach it. A failure names its step.
    pub async fn enable(&self, name: &str) -> Result<()> {
        self.session().switch(name, true).await?;
        Ok(())
    }

    /// Refuses new callers, serves those who wait, and gives the leases `wait_timeout` to return.
    pub async fn disable(&self, name: &str) -> Result<()> {
        self.session().switch(name, false).await?;
        Ok(())
    }

    /// Disables a resource and forgets it.
    pub async fn delete(&self, name: &str) -> Result<()> {
        Ok(self.session().delete(name).await?)
    }

    /// Gives a resource another name. Handles stay with the old name, and serve again once another
    /// resource of their type has it.
    pub async fn rename(&self, name: &str, to: &str) -> Result<()> {
        self.session().rename(name, to).await?;
        Ok(())
    }

    /// Exchanges the names of two resources that are both enabled or both disabled. No request
    /// fails for it.
    pub async fn swap(&self, name: &str, with: &str) -> Result<()> {
        self.session().swap(name, with).await?;
        Ok(())
    }

    /// Connects and pings on a connection of its own, whether or not the resource is enabled.
    pub async fn test(&self, name: &str) -> Result<Checked> {
        Ok(self.session().test(name, &Definition::default()).await?)
    }

    /// The stored resources as TOML, without their secrets.
    pub fn export(&self) -> Result<String> {
        self.session().export()
    }

    /// Adds the resources of an [`export`](Self::export), all or none. Names that are taken are
    /// skipped. Those that are enabled start in the background.
    pub async fn import(&self, toml: &str) -> Result<Imported> {
        let definitions = Definition::of_export(toml)?;
        Ok(self.session().import(definitions).await?)
    }

    /// Reads the settings file again. A file with a fault changes nothing.
    ///
    /// # Errors
    ///
    /// That fault; or else each resource whose new settings did not work, and which keeps its old.
    pub async fn reload(&self) -> Result<()> {
        Ok(self.session().reload().await?)
    }

    /// Drains every resource, and shuts the broker down. They stay enabled in the store.
    ///
    /// # Errors
    ///
    /// As for [`Broker::shutdown`].
    pub async fn shutdown(&self, deadline: Duration) -> Result<()> {
        self.0.shutdown(deadline).await
    }

    fn session(&self) -> Session {
        let (core, who) = (self.0.clone(), Principal::program());
        Session { core, who }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
