//! Which settings file and which store a command uses.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::{Failure, usage};
use crate::config::{Config, Reader};
use crate::flow::Flow;
use crate::registry::directory::{Snapshot, Stored};

const DEFAULT_FILE: &str = "tollgate.toml";

#[derive(clap::Args, Debug)]
pub struct Settings {
    /// The settings file [default: tollgate.toml, where it exists]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    #[arg(value_parser = usage::file())]
    config: Option<PathBuf>,

    /// The folder of the server's store, and of flows' checkpoints
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    #[arg(default_value = "tollgate-data", value_parser = usage::file())]
    pub data: PathBuf,

    /// The key that the store is encrypted with, made at the server's first start; keep it out of DIR
    /// [default: ~/.config/tollgate/key]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    #[arg(env = "TOLLGATE_KEY_FILE", value_parser = usage::file())]
    key_file: Option<PathBuf>,

    /// Let a target be a stored resource of this user, and not only an admin's
    #[arg(long, global = true, value_name = "USER", display_order = 100)]
    owner: Vec<String>,

    /// It has the program's own adapters.
    #[arg(skip)]
    pub reader: Reader,
}

impl Settings {
    /// The given file, else `tollgate.toml` where it exists, else empty settings.
    pub fn read(&self) -> Result<Config, Failure> {
        self.read_to_stay().map(Config::for_a_visit)
    }

    /// For a command that may run for good.
    pub fn read_to_stay(&self) -> Result<Config, Failure> {
        Ok(self.reader.read_or_empty(self.file())?)
    }

    /// For a command that reads no file.
    pub fn empty(&self) -> Config {
        self.reader.empty()
    }

    pub fn key_file(&self) -> Result<PathBuf, Failure> {
        let usual = || {
            let configured = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
            let folder = (configured.filter(|path| path.is_absolute()))
                .or_else(|| Some(std::env::home_dir()?.join(".config")));
            Some(folder?.join("tollgate").join("key"))
        };
        (self.key_file.clone().or_else(usual))
            .ok_or_else(|| Failure::usage("there is no home folder for the key; give --key-file"))
    }

    pub fn store(&self) -> Result<Snapshot, Failure> {
        // Without a store, no key is read.
        Ok(Snapshot::read(
            &self.data,
            &self.key_file().unwrap_or_default(),
            &self.reader,
        )?)
    }

    /// The stored resource that has this name, or had it.
    pub fn stored(&self, name: &str) -> Result<Option<Stored>, Failure> {
        (self.store()?.find(name, &self.owner).transpose()).map_err(Failure::usage)
    }

    /// The store is read only if one of them needs it.
    pub fn flows(&self, config: &Config) -> Result<Vec<Flow>, Failure> {
        let store = LazyCell::new(|| self.store());
        Ok(Flow::all_with(config, &|name, owners| match &*store {
            Ok(store) => Some(store.find(name, owners)?.map(drop)),
            Err(failure) => Some(Err(format!("`{name}` is not in this file, and {failure}"))),
        })?)
    }

    /// The file that `--config` names.
    pub fn given(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn file(&self) -> Option<&Path> {
        let default = Path::new(DEFAULT_FILE);
        // A link that leads nowhere is there, and is better reported than passed over.
        (self.given()).or_else(|| default.symlink_metadata().is_ok().then_some(default))
    }
}
