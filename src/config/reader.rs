//! From the text of a file to a [`Config`].

use std::io;
use std::path::{self, Path};

use toml::de::DeTable;

use super::Config;
use super::budget::{self, Budget};
use super::entry::{Entry, Fault, Lines, unknown_key};
use super::layer::{Layer, pool_keys};
use super::resource::Declared;
use super::types::Types;
use crate::secret::read_text;
use crate::{Adapter, Error, Result};

/// The newest `version` of the file that this build reads.
const VERSION: usize = 1;

const LARGEST_FILE_MIB: u64 = 16;
const SECTIONS: &[&str] = &[
    "version",
    "broker",
    "budgets",
    "fleet",
    "defaults",
    "types",
    "resources",
    "flows",
    "listener",
];

/// Reads settings that name types beyond the compiled-in ones.
///
/// ```
/// use tollgate::config::Reader;
/// use tollgate::{Adapter, Broker, Result};
///
/// async fn open_with<A: Adapter>(adapter: A) -> Result<Broker> {
///     let config = Reader::new().with_type::<A>().read("tollgate.toml")?;
///     let started = config.builder()?.adapter(adapter).start().await;
///     started.map_err(|error| config.locate(error))
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reader {
    pub(super) types: Types,
}

impl Reader {
    /// A reader that knows the compiled-in types.
    pub fn new() -> Self {
        Self::default()
    }

    /// Accepts the name, schemes and options of `A`. Add the adapter itself to the builder.
    pub fn with_type<A: Adapter>(mut self) -> Self {
        self.types.add::<A>();
        self
    }

    /// Also puts a clone of `adapter` into each builder of the settings that it reads.
    #[cfg(feature = "cli")]
    pub(crate) fn with_adapter<A: Adapter + Clone>(self, adapter: A) -> Self {
        use crate::adapters::built_in::Visitor;

        let types = self.types.with(move || adapter.clone());
        Self { types }
    }

    #[cfg(feature = "registry")]
    pub(crate) fn empty(&self) -> Config {
        Config {
            types: self.types.clone(),
            ..Config::default()
        }
    }

    #[cfg(feature = "registry")]
    pub(crate) fn read_or_empty(&self, path: Option<&Path>) -> Result<Config> {
        path.map_or_else(|| Ok(self.empty()), |path| self.clone().read(path))
    }

    /// [`Config::read`] with this reader's types.
    pub fn read(self, path: impl AsRef<Path>) -> Result<Config> {
        let path = path.as_ref();
        let unreadable = |error: io::Error| {
            let hint = match error.kind() {
                io::ErrorKind::InvalidData => "; save the file as UTF-8",
                _ => "",
            };
            let message = format!("cannot read the settings {}: {error}{hint}", path.display());
            Error::new(crate::open_files::kind_of(&error), message).with_source(error)
        };
        let text = read_text(path, LARGEST_FILE_MIB).map_err(unreadable)?;
        // Absolute, so that the password files are still found if the program changes directory.
        let whole = path::absolute(path).map_err(unreadable)?;
        let config = self.config(&text, whole.parent().unwrap_or(&whole));
        Ok(Config {
            path: Some(path.to_owned()),
            ..config.map_err(|fault| fault.in_file(Some(path)))?
        })
    }

    /// [`Config::parse`] with this reader's types.
    pub fn parse(self, text: &str) -> Result<Config> {
        (self.config(text, Path::new(""))).map_err(|fault| fault.in_file(None))
    }

    fn config(self, text: &str, folder: &Path) -> Result<Config, Fault> {
        let text = &*as_meant(text);
        let lines = Lines::of(text);
        let root = DeTable::parse(text).map_err(|error| Fault::of_syntax(text, &error))?;
        let entries = lines.entries(root.get_ref());
        // First, because the keys of a newer version would be reported as unknown.
        if let Some(version) = entries.iter().find(|entry| entry.key == "version") {
            check_version(version)?;
        }
        let mut config = Config {
            types: self.types,
            #[cfg(any(feature = "flow", feature = "registry"))]
            source: (text.into(), folder.to_owned()),
            ..Config::default()
        };
        for entry in &entries {
            config.read_section(entry, folder)?;
        }
        let layers = (config.type_layers.iter().map(|(_, layer)| layer))
            .chain(config.resources.iter().map(|one| &one.layer))
            .chain([&config.defaults]);
        budget::check_members(&config.budgets, layers)?;
        let shared = config.budgets.iter().find_map(|budget| budget.shared);
        match (shared, entries.iter().find(|one| one.key == "fleet")) {
            (Some(shared), None) => Err(Fault::new(
                shared.line,
                "`shared` needs a [fleet] table, with its `etcd` and `name`".to_owned(),
            )),
            // Each broker would take all of a `max` that was meant for the fleet.
            (None, Some(fleet)) => Err(fleet.fault("[fleet] needs a budget with `shared = true`")),
            _ => Ok(config),
        }
    }
}

fn check_version(entry: &Entry<'_>) -> Result<(), Fault> {
    match entry.count()? {
        0 => Err(entry.must_be("at least 1")),
        1..=VERSION => Ok(()),
        newer => Err(entry.fault(format!(
            "these settings are version {newer}, and this Tollgate reads up to version \
             {VERSION}; upgrade it"
        ))),
    }
}

impl Config {
    fn read_section(&mut self, section: &Entry<'_>, folder: &Path) -> Result<(), Fault> {
        let unknown = |known| unknown_key(section.key, section.line, "at the top level", known);
        match section.key {
            "version" => {}
            "broker" => self.read_broker(section)?,
            "budgets" => {
                let tables = section.table()?;
                self.budgets = tables.iter().map(Budget::read).collect::<Result<_, _>>()?;
            }
            "defaults" => {
                let options = self.types.options();
                self.defaults = Layer::read(&section.table()?, "[defaults]", &options, &[])?;
            }
            "types" => {
                for table in section.table()? {
                    let named = self.types.named(table.key);
                    let found = named.map_err(|cause| table.fault(cause))?;
                    let (heading, options) =
                        (format!("[types.{}]", found.name), found.syntax.options());
                    let layer = Layer::read(&table.table()?, &heading, &options, &[])?;
                    self.type_layers.push((found.name, layer));
                }
            }
            "resources" => {
                for table in section.table()? {
                    let declared = Declared::read(&table, &self.types, folder)?;
                    self.places
                        .insert(declared.name.clone(), self.resources.len());
                    self.resources.push(declared);
                }
            }
            #[cfg(feature = "fleet")]
            "fleet" => self.fleet = Some(super::fleet::read(section, folder)?),
            #[cfg(not(feature = "fleet"))]
            "fleet" => {
                return Err(section.fault(
                    "[fleet] needs the cargo feature `fleet`, and this Tollgate was built without \
                     it; install `protoc`, and build with `--features fleet`",
                ));
            }
            #[cfg(feature = "cli")]
            "listener" => self.listener = Some(super::listener::read(section)?),
            #[cfg(not(feature = "cli"))]
            "listener" => drop(section.table()?),
            "flows" => drop(section.table()?),
            "budget" if section.table().is_ok() => return Err(unknown(&["budgets"])),
            key if pool_keys().any(|known| known == key) => {
                return Err(section.fault(format!(
                    "`{key}` belongs under [defaults], [types.TYPE] or [resources.NAME]"
                )));
            }
            _ => return Err(unknown(SECTIONS)),
        }
        Ok(())
    }

    fn read_broker(&mut self, section: &Entry<'_>) -> Result<(), Fault> {
        for entry in section.table()? {
            match entry.key {
                "max_direct_pools" => self.max_direct_pools = Some(entry.count()?),
                "max_metrics_labels" => self.max_metrics_labels = Some(entry.count()?),
                key => {
                    let known = ["max_direct_pools", "max_metrics_labels"];
                    return Err(unknown_key(key, entry.line, "in [broker]", &known));
                }
            }
        }
        Ok(())
    }
}

/// Without a Markdown fence around it, and with LF for a lone CR. Each line keeps its number.
fn as_meant(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let inner = text
        .trim()
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    match inner {
        Some(inner) => format!("{}#{inner}", &text[..text.len() - text.trim_start().len()]),
        None => text,
    }
}
