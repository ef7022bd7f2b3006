//! Export and import, as TOML.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Definition;
use super::core::{Core, Outcome, Principal, check_name, wrong};
use super::entry::{Access, Origin};
use super::store::AuditEntry;
use crate::config::tables::pasting_hint;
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
        let fault = |error: toml::de::Error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.iter().filter(|byte| **byte == b'\n').count() + 1;
            let hint = pasting_hint(text.lines().nth(line - 1).unwrap_or(""));
            wrong(format!(
                "line {line}: not valid TOML: {}{hint}",
                error.message()
            ))
        };
        let root: toml::Table = text.parse().map_err(fault)?;
        if root.is_empty() {
            return Err(wrong("the import is empty"));
        }
        if root
            .get("version")
            .is_some_and(|version| !version.is_integer())
        {
            return Err(wrong("`version` must be a whole number, without quotes"));
        }
        if let Some(newer) = root.get("version").and_then(toml::Value::as_integer)
            && newer > VERSION.into()
        {
            return Err(wrong(format!(
                "this export is version {newer}, and this Tollgate reads up to version {VERSION}"
            )));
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

impl Core {
    pub(crate) fn export(&self, actor: &Principal) -> Result<String> {
        let mut entries = self.all();
        entries
            .retain(|one| one.origin == Origin::Store && one.access(actor) == Some(Access::Manage));
        let shown = entries
            .iter()
            .map(|one| (one.name.clone(), one.listing().definition));
        let (version, resources) = (Some(VERSION), shown.collect());
        toml::to_string(&Export { version, resources })
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))
    }

    pub(crate) async fn import(
        self: &Arc<Self>,
        actor: &Principal,
        definitions: BTreeMap<String, Definition>,
    ) -> Outcome<Imported> {
        let (taken, new): (BTreeMap<_, _>, _) =
            (definitions.into_iter()).partition(|(name, _)| self.get(name).is_some());
        self.check_room(actor, new.len())?;
        self.in_turn(
            actor,
            new.keys().cloned().collect(),
            async move |core, actor| {
                let mut entries = Vec::new();
                for (name, definition) in &new {
                    core.check_vacant(name)?;
                    entries.push(core.newcomer(&actor, name, definition)?);
                }
                let (added, skipped) =
                    (Vec::from_iter(new.into_keys()), taken.into_keys().collect());
                let rows = entries
                    .iter()
                    .map(|one| (one.name.clone(), Some(one.definition.clone())));
                if !added.is_empty() {
                    core.store
                        .save(
                            AuditEntry::new(&actor, "import", "").keys(&added),
                            rows.collect(),
                        )
                        .await?;
                }
                for entry in entries {
                    core.settle(entry);
                }
                Ok(Imported { added, skipped })
            },
        )
        .await
    }
}
