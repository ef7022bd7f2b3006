//! The file of `--html`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::load::report::Report;
use crate::shell::Failure;

/// A place that is known to take the report, before the time for a run is spent. Until the report
/// is saved an older one is left as it is, and a new file goes away with this.
pub(in crate::load) struct File {
    path: PathBuf,
    is_placeholder: bool,
}

impl File {
    pub(in crate::load) fn reserve(path: &Path) -> Result<Self, Failure> {
        let is_page = (path.extension()).is_some_and(|extension| {
            extension.eq_ignore_ascii_case("html") || extension.eq_ignore_ascii_case("htm")
        });
        // With its FILE forgotten, --html would take the name of a database or the settings.
        if !is_page
            && path
                .metadata()
                .is_ok_and(|old| old.is_file() && old.len() > 0)
        {
            return Err(Failure::usage(format!(
                "--html {}: the file exists, and only one named *.html is overwritten",
                path.display()
            )));
        }
        let is_placeholder = path.symlink_metadata().is_err();
        let opened = fs::File::options().append(true).create(true).open(path);
        opened.map_err(|error| Failure::usage(unwritable(path, &error)))?;
        let path = path.to_owned();
        Ok(Self {
            path,
            is_placeholder,
        })
    }

    pub(in crate::load) fn save(mut self, report: &Report<'_>) -> Result<(), Failure> {
        let written = fs::write(&self.path, super::page(report).into_string());
        written.map_err(|error| Failure::failed(unwritable(&self.path, &error)))?;
        self.is_placeholder = false;
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_placeholder {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("--html {}: {error}", path.display())
}
