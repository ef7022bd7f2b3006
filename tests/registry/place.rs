//! A folder with a store, a key and SQLite files.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value as Json;
use tempfile::TempDir;
use tollgate::registry::{Definition, Registry, RegistryBuilder};
use tollgate::{Error, Result};

pub const SECONDS: Duration = Duration::from_secs(10);

pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn builder(&self) -> RegistryBuilder {
        Registry::builder(self.path("data"), self.path("keys/key"))
    }

    pub async fn start(&self) -> Registry {
        self.builder().start().await.unwrap()
    }

    pub async fn restart(&self, registry: Registry) -> Registry {
        registry.shutdown(SECONDS).await.unwrap();
        self.start().await
    }
}

/// An enabled database in memory, which answers [`word`] with `word`.
pub async fn add_word(registry: &Registry, name: &str, word: &str) {
    let definition = Definition::new("sqlite::memory:").set("enabled", true);
    registry.register(name, definition).await.unwrap();
    let create = format!("create table t as select '{word}' as word");
    registry.broker().put(name, create).await.unwrap();
}

pub async fn word(registry: &Registry, name: &str) -> Result<String> {
    let rows = registry
        .broker()
        .get(name, "select word from t")
        .await?
        .records()
        .await?;
    Ok(rows[0].values()[0].as_str().unwrap().to_owned())
}

pub fn shown(registry: &Registry, name: &str) -> Json {
    serde_json::to_value(registry.get(name).unwrap()).unwrap()
}

#[track_caller]
pub fn refused<T>(outcome: Result<T>, words: &str) -> Error {
    let error = outcome
        .err()
        .unwrap_or_else(|| panic!("no error with `{words}`"));
    assert!(
        error.to_string().contains(words),
        "no `{words}` in: {error}"
    );
    error
}
