//! Export and import, as TOML.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Definition;
use super::core::{Outcome, check_name, wrong};
use super::entry::{Access, Entry, Origin};
use super::session::Session;
use crate::config::entry::Fault;
use crate::{Error, ErrorKind, Result};

/// That of the settings file, whose form this is.
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Export<T> {
    version: Option<u32>,
    #[serde(default = "BTreeMap::new")]
    resources: BTreeMap<String, T>,
}

/// What [`Registry::import`](super::Registry::import) did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The resources that it added.
    pub added: Vec<String>,
    /// Those that it left out, because their names are taken.
    pub skipped: Vec<String>,
}

impl Definition {
    /// No error quotes the text, which may hold a password.
    pub(crate) fn of_export(text: &str) -> Result<BTreeMap<String, Self>> {
        let fault = |error| Fault::of_syntax(text, &error).in_file(None);
        let root: toml::Table = text.parse().map_err(fault)?;
        if root.is_empty() {
            return Err(wrong("the import is empty"));
        }
        match root.get("version").map(toml::Value::as_integer) {
            Some(None) => return Err(wrong("`version` must be a whole number, without quotes")),
            Some(Some(newer)) if newer > VERSION.into() => {
                return Err(wrong(format!(
                    "this export is version {newer}, and this Tollgate reads up to version {VERSION}"
                )));
            }
            _ => {}
        }
        let is_plain = root
            .keys()
            .all(|key| key == "version" || key == "resources");
        let export: Export<toml::Table> = (root.try_into().ok().filter(|_| is_plain)).ok_or_else(|| {
            wrong(
                "an import holds only `version` and [resources.NAME] tables; budgets and defaults \
                 belong in the settings file",
            )
        })?;
        let define =
            |(name, table): (String, _)| check_name(&name).map(|()| (name, Self::of_table(&table)));
        export.resources.into_iter().map(define).collect()
    }
}

impl Session {
    pub(crate) fn export(&self) -> Result<String> {
        let is_managed = |one: &Entry| one.access(&self.who) == Some(Access::Manage);
        let mut entries = self.core.all();
        entries.retain(|one| one.origin == Origin::Store && is_managed(one));
        let shown = (entries.iter()).map(|one| (one.name.clone(), one.listing().definition));
        let (version, resources) = (Some(VERSION), shown.collect());
        toml::to_string(&Export { version, resources })
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))
    }

    pub(crate) async fn import(
        self,
        definitions: BTreeMap<String, Definition>,
    ) -> Outcome<Imported> {
        let (taken, new): (BTreeMap<_, _>, _) =
            (definitions.into_iter()).partition(|(name, _)| self.core.get(name).is_some());
        self.check_room(new.len())?;
        self.in_turn(new.keys().cloned().collect(), async move |this| {
            let mut entries = Vec::new();
            for (name, definition) in &new {
                this.core.check_vacant(name)?;
                entries.push(this.newcomer(name, definition)?);
            }
            let (added, skipped) = (Vec::from_iter(new.into_keys()), taken.into_keys().collect());
            if !added.is_empty() {
                let note = this.note("import", "").keys(&added);
                let rows = entries.iter().map(Entry::row).collect();
                this.core.store.save(note, rows).await?;
            }
            for entry in entries {
                this.core.settle(entry);
            }
            Ok(Imported { added, skipped })
        })
        .await
    }
}
