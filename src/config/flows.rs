//! The `[flows.NAME]` tables, handed to the module that knows their keys.

use secrecy::ExposeSecret;
use toml::de::DeTable;

use super::Config;
use super::entry::{Entry, Fault, Lines};
use crate::Result;
use crate::names::is_name;

impl Config {
    pub(crate) fn read_flows<T>(
        &self,
        read: impl Fn(&Entry<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>> {
        let (text, _) = &self.source;
        let text = text.expose_secret();
        // It has been parsed before, so there is no error to recover from.
        let (lines, (root, _)) = (Lines::of(text), DeTable::parse_recoverable(text));
        let sections = lines.entries(root.get_ref());
        let tables = sections
            .iter()
            .find(|one| one.key == "flows")
            .map_or(Ok(Vec::new()), Entry::table);
        (tables.and_then(|tables| tables.iter().map(read).collect()))
            .map_err(|fault| fault.in_file(self.path.as_deref()))
    }

    pub(crate) fn check_declared(&self, resource: &str) -> Result<(), String> {
        match () {
            () if self.declares(resource) => Ok(()),
            () if is_name(resource) => Err(self.no_resource(resource).to_string()),
            () => Err("`resource` must be the NAME of a [resources.NAME], not a URL".to_owned()),
        }
    }

    /// Whether the file has this resource, enabled or not.
    pub(crate) fn declares(&self, resource: &str) -> bool {
        self.declared(resource).is_some()
    }
}
