//! Which settings file a command uses.

use std::path::{Path, PathBuf};

use super::{Failure, usage};
use crate::config::{Config, Reader};

const DEFAULT_FILE: &str = "tollgate.toml";

#[derive(clap::Args, Debug)]
pub struct Settings {
    /// The settings file [default: tollgate.toml, where it exists]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    #[arg(value_parser = usage::file())]
    config: Option<PathBuf>,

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
