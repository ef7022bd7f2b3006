//! A file that appears whole or not at all.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cli::Failure;

/// A temporary file in the folder of its destination. Dropping it removes it.
pub(super) struct TempOutput {
    file: NamedTempFile,
    destination: PathBuf,
}

impl TempOutput {
    pub(super) fn beside(path: &Path) -> Result<Self, Failure> {
        Self::create(path).map_err(|error| Failure::usage(unwritable(path, &error)))
    }

    fn create(path: &Path) -> io::Result<Self> {
        let old = path.metadata().ok();
        if path == Path::new("-") || old.as_ref().is_some_and(is_own_output) {
            return Err(io::Error::other(
                "it is this command's own output; name a file of its own",
            ));
        }
        // The rename would put a file in the place of a device, or of a link.
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let (folder, name) =
            (path.parent().zip(path.file_name())).ok_or(io::ErrorKind::NotFound)?;
        let folder = folder.canonicalize()?;
        // With the permissions of any new file, where `tempfile` would keep it private.
        let file = tempfile::Builder::new().make_in(&folder, |path| File::create_new(path))?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        let destination = folder.join(name);
        Ok(Self { file, destination })
    }

    pub(super) fn destination(&self) -> &Path {
        &self.destination
    }

    pub(super) fn fill(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let mut out = BufWriter::new(self.file.as_file());
        let written = write(&mut out).and_then(|()| out.flush());
        let synced = written.and_then(|()| self.file.as_file().sync_all());
        synced.map_err(|error| Failure::failed(unwritable(&self.destination, &error)))
    }

    pub(super) fn publish(self) -> Result<(), Failure> {
        let persisted = self.file.persist(&self.destination).map(drop);
        persisted.map_err(|failed| Failure::failed(unwritable(&self.destination, &failed.error)))
    }
}

/// `/dev/stdout` can lead to a log that the shell appends to, which the rename would replace.
#[cfg(unix)]
fn is_own_output(file: &Metadata) -> bool {
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    [io::stdout().as_fd(), io::stderr().as_fd()]
        .iter()
        .filter_map(|stream| {
            File::from(stream.try_clone_to_owned().ok()?)
                .metadata()
                .ok()
        })
        .any(|stream| (stream.dev(), stream.ino()) == (file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn is_own_output(_: &Metadata) -> bool {
    false
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
