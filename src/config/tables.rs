//! Settings as plain tables, which is how a registry keeps them.

use std::collections::BTreeMap;
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use toml::de::DeTable;
use toml::{Table, Value};

use super::entry::Lines;
use super::resource::Declared;
use super::{Config, Reader};
use crate::adapter::{Parameter, UrlSyntax};
use crate::{Error, ErrorKind, Resource, Result};

/// The sections of a checked file.
#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) resources: BTreeMap<String, Table>,
    pub(crate) budgets: BTreeMap<String, usize>,
    /// `[defaults]` and `[types]`.
    pub(crate) layers: [Option<Value>; 2],
    pub(crate) broker: Option<Value>,
    /// `[fleet]`, and the floor of each shared budget.
    pub(crate) fleet: (Option<Value>, BTreeMap<String, usize>),
}

impl Config {
    /// Each `password_file` is made absolute.
    pub(crate) fn tables(&self) -> Result<Tables> {
        let (text, folder) = &self.source;
        let root = text.expose_secret().parse::<Table>();
        let mut root = root.map_err(|error| Error::new(ErrorKind::Settings, error.message()))?;
        let resources = root.remove("resources").and_then(|all| all.try_into().ok());
        let mut resources: BTreeMap<String, Table> = resources.unwrap_or_default();
        for table in resources.values_mut() {
            if let Some(Value::String(file)) = table.get_mut("password_file") {
                *file = folder.join(&file).to_string_lossy().into_owned();
            }
        }
        let budgets = self.budgets.iter().map(|one| (one.name.clone(), one.max));
        let floors =
            (self.budgets.iter()).filter_map(|one| Some((one.name.clone(), one.shared?.floor)));
        Ok(Tables {
            fleet: (root.remove("fleet"), floors.collect()),
            resources,
            budgets: budgets.collect(),
            layers: ["defaults", "types"].map(|key| root.remove(key)),
            broker: root.remove("broker"),
        })
    }
}

impl Reader {
    /// Reads `table` as `[resources.NAME]`. Also gives all its URLs, its own first.
    pub(crate) fn resource(
        &self,
        name: &str,
        table: Table,
    ) -> Result<(Resource, Vec<SecretString>)> {
        let wrong = |message: &str| Error::new(ErrorKind::Settings, message);
        let text = Table::from_iter([(name.to_owned(), table.into())]).to_string();
        let root = DeTable::parse(&text).map_err(|error| wrong(error.message()))?;
        let lines = Lines::of(&text);
        let table = &lines.entries(root.get_ref())[0];
        let declared = Declared::read(table, &self.types, Path::new(""));
        let declared = declared.map_err(|fault| wrong(&fault.message))?;
        let urls = (declared.urls(&self.types)).map_err(|fault| wrong(&fault.message))?;
        Ok((declared.at(&urls), urls))
    }

    pub(crate) fn syntaxes(&self) -> Vec<UrlSyntax> {
        self.types.syntaxes()
    }

    /// Those of the type that a URL names.
    pub(crate) fn parameters(&self, url: &str) -> &'static [Parameter] {
        self.types
            .of_url(url)
            .map_or(&[], |one| one.syntax.parameters)
    }
}

/// The keys that a resource of any type may have.
#[cfg(all(test, feature = "cli"))]
pub(crate) fn resource_keys() -> impl Iterator<Item = &'static str> {
    super::layer::pool_keys().chain(super::resource::OWN_KEYS.iter().copied())
}
