//! The operations on a local folder. `cap-std` keeps each of them under it.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use cap_std::fs::{Dir, File, Metadata, OpenOptions};
use tokio::sync::Mutex;

use crate::adapters::files::{
    CHUNK, Download, Entry, Fault, FilePath, Kind, Listing, Stat, Store, Upload,
};

pub(crate) struct Disk {
    pub(super) root: Arc<Path>,
    sync: bool,
    /// Held by the step that is running. One whose request was dropped runs on, and might make a
    /// temporary file after the reset has looked for it.
    turn: Arc<Mutex<()>>,
}

impl Disk {
    pub(super) fn new(root: &Path, sync: bool) -> Self {
        Self {
            root: root.into(),
            sync,
            turn: Arc::default(),
        }
    }

    /// Waits for the step of a request that was dropped.
    pub(super) async fn catch_up(&mut self) {
        drop(self.turn.lock().await);
    }

    async fn step<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let turn = self.turn.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.map_err(|error| Fault::Lost(error.to_string()))?
    }

    /// The root is opened each time, so that a folder which is replaced or mounted is followed.
    pub(super) async fn in_root<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Dir) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let root = self.root.clone();
        self.step(move || {
            let opened = Dir::open_ambient_dir(&root, cap_std::ambient_authority());
            let cause = |error| format!("cannot open the folder {}: {error}", root.display());
            work(&opened.map_err(|error| Fault::down(cause(error)))?)
        })
        .await
    }
}

impl Store for Disk {
    const SEES_WRITERS: bool = cfg!(target_os = "linux");

    async fn read(&mut self, path: &FilePath, to: &mut Download<'_>) -> Result<Stat, Fault> {
        let path = path.clone();
        let opened = self.in_root(move |root| {
            // Opening a pipe would wait for its writer.
            let found = stat(&root.metadata(local(&path)).map_err(fault)?);
            if found.kind != Kind::File {
                return Ok((found, None));
            }
            let file = root.open(local(&path)).map_err(fault)?;
            let found = stat(&file.metadata().map_err(fault)?);
            Ok((found, Some(read_piece(file, found.size)?)))
        });
        let (stat, mut next) = opened.await?;
        if next.is_some() {
            to.announce(&stat);
        }
        while let Some((file, piece)) = next.take() {
            let is_last = piece.len() < CHUNK;
            if !piece.is_empty() {
                to.send(piece).await;
            }
            if !is_last {
                next = Some(self.step(move || read_piece(file, None)).await?);
            }
        }
        Ok(stat)
    }

    async fn write(&mut self, path: &FilePath, upload: &mut Upload<'_>) -> Result<(), Fault> {
        let (path, destination) = (path.clone(), upload.destination.clone());
        let made = self.in_root(move |root| create(root, &path, &destination).map_err(fault));
        let mut file = Some(made.await?);
        while let Some(mut open) = file {
            let piece = upload.next().await?.unwrap_or_default();
            let (is_last, sync) = (upload.has_ended(), self.sync);
            let written = self.step(move || {
                open.write_all(&piece).map_err(fault)?;
                if is_last && sync {
                    open.sync_all().map_err(fault)?;
                }
                Ok((!is_last).then_some(open))
            });
            file = written.await?;
        }
        Ok(())
    }

    async fn touch(&mut self, path: &FilePath) -> Result<(), Fault> {
        let path = path.clone();
        self.in_root(move |root| root.create(local(&path)).map(drop).map_err(fault))
            .await
    }

    async fn list(&mut self, path: &FilePath, probe: bool) -> Result<Listing, Fault> {
        let path = path.clone();
        self.in_root(move |root| list(root, local(&path), probe))
            .await
    }

    async fn stat(&mut self, path: &FilePath) -> Result<Stat, Fault> {
        let path = path.clone();
        self.in_root(move |root| Ok(stat(&root.metadata(local(&path)).map_err(fault)?)))
            .await
    }

    async fn rename(&mut self, from: &FilePath, to: &FilePath, replace: bool) -> Result<(), Fault> {
        let (from, to, sync) = (from.clone(), to.clone(), self.sync);
        self.in_root(move |root| {
            rename(root, local(&from), local(&to), replace).map_err(fault)?;
            sync_name(root, &to, sync)
        })
        .await
    }

    async fn remove(&mut self, path: &FilePath) -> Result<(), Fault> {
        let path = path.clone();
        self.in_root(move |root| root.remove_file(local(&path)).map_err(fault))
            .await
    }

    async fn make_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        let (path, sync) = (path.clone(), self.sync);
        self.in_root(move |root| {
            root.create_dir(local(&path)).map_err(fault)?;
            sync_name(root, &path, sync)
        })
        .await
    }

    async fn remove_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        let path = path.clone();
        self.in_root(move |root| root.remove_dir(local(&path)).map_err(fault))
            .await
    }

    #[cfg(target_os = "linux")]
    async fn open_files(
        &mut self,
        folder: &FilePath,
    ) -> Result<crate::adapters::files::OpenFiles, Fault> {
        let folder = folder.clone();
        self.in_root(move |root| {
            Ok(super::writers::open_files(
                &root.open_dir(local(&folder)).map_err(fault)?,
            ))
        })
        .await
    }
}

fn local(path: &FilePath) -> &Path {
    Path::new(if path.is_root() { "." } else { path.as_str() })
}

/// Less than [`CHUNK`] only at the end of the file.
fn read_piece(file: File, size: Option<u64>) -> Result<(File, Vec<u8>), Fault> {
    let most = CHUNK as u64;
    let mut piece = Vec::with_capacity(size.unwrap_or(most).min(most) as usize);
    let mut part = file.into_std().take(most);
    part.read_to_end(&mut piece).map_err(fault)?;
    Ok((File::from_std(part.into_inner()), piece))
}

/// The new file is no easier to read than the one that it is to replace.
fn create(root: &Dir, path: &FilePath, destination: &FilePath) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if let Ok(old) = root.metadata(local(destination))
        && old.is_file()
    {
        use std::os::unix::fs::fchown;

        use cap_std::fs::{MetadataExt, OpenOptionsExt, Permissions, PermissionsExt};

        use crate::adapters::files::mode_for_another_group;
        let mut mode = old.mode() & 0o777;
        let file = root.open_with(local(path), options.mode(mode_for_another_group(mode)))?;
        if file.metadata()?.gid() != old.gid() && fchown(&file, None, Some(old.gid())).is_err() {
            mode = mode_for_another_group(mode);
        }
        // This gives back what the umask took, where the file system has modes at all.
        let _ = file.set_permissions(Permissions::from_mode(mode));
        return Ok(file);
    }
    root.open_with(local(path), &options)
}

fn rename(root: &Dir, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    if !replace {
        #[cfg(target_os = "linux")]
        if let Some(outcome) = rename_to_free(root, from, to) {
            return outcome;
        }
        // Unlike a rename, a link fails if the name is taken. Not every file can have one.
        if root.hard_link(from, root, to).is_ok() {
            return (root.remove_file(from)).inspect_err(|_| drop(root.remove_file(to)));
        }
        if root.symlink_metadata(to).is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
    }
    root.rename(from, root, to)
}

/// In one step, so that no crash leaves both names. `None` if the file system cannot.
#[cfg(target_os = "linux")]
fn rename_to_free(root: &Dir, from: &Path, to: &Path) -> Option<io::Result<()>> {
    use rustix::fs::{RenameFlags, renameat_with};
    use rustix::io::Errno;

    let folder = |path: &Path| root.open_dir(Path::new(".").join(path.parent()?)).ok();
    let (old, new) = (from.file_name()?, to.file_name()?);
    match renameat_with(folder(from)?, old, folder(to)?, new, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => None,
        outcome => Some(outcome.map_err(io::Error::from)),
    }
}

/// A name is on the disk once its folder is. A folder that cannot be opened cannot be synced.
fn sync_name(root: &Dir, path: &FilePath, sync: bool) -> Result<(), Fault> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    // Windows syncs no folder. To set a file aside is to delete it, which a power cut may undo.
    let folder =
        (sync && cfg!(unix) && !path.is_aside()).then(|| root.open(local(&path.parent())).ok());
    match folder.flatten().map(|folder| folder.sync_all()) {
        Some(Err(error)) if !matches!(error.kind(), InvalidInput | Unsupported) => {
            Err(Fault::Lost(format!("its folder was not synced: {error}")))
        }
        _ => Ok(()),
    }
}

fn list(root: &Dir, folder: &Path, probe: bool) -> Result<Listing, Fault> {
    let mut listing = Listing::default();
    for entry in root.read_dir(folder).map_err(fault)? {
        let entry = entry.map_err(fault)?;
        let name = entry.file_name();
        let found = match entry.metadata() {
            Ok(link) if link.is_symlink() => root.metadata(folder.join(&name)).unwrap_or(link),
            Ok(found) => found,
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => return Err(fault(error)),
        };
        let refusal = match probe {
            true if found.is_file() => root.open(folder.join(&name)).err(),
            true if found.is_dir() => root.read_dir(folder.join(&name)).err(),
            _ => None,
        };
        let birth = found
            .created()
            .ok()
            .and_then(|time| time.into_std().duration_since(UNIX_EPOCH).ok());
        let entry = Entry {
            birth: birth.map_or(0, |time| time.as_nanos() as u64),
            name: name.into_encoded_bytes(),
            stat: stat(&found),
            denied: refusal.map(|error| error.to_string()),
        };
        listing.add(entry)?;
    }
    Ok(listing)
}

fn stat(found: &Metadata) -> Stat {
    let kind = match found.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Link,
        _ => Kind::Other,
    };
    Stat {
        size: Some(found.len()),
        modified: found.modified().ok().map(|time| time.into_std()),
        #[cfg(unix)]
        identity: Some(identity(
            cap_std::fs::MetadataExt::dev(found),
            cap_std::fs::MetadataExt::ino(found),
        )),
        ..Stat::of(kind)
    }
}

#[cfg(unix)]
pub(super) fn identity(device: u64, inode: u64) -> u64 {
    inode ^ device.reverse_bits()
}

fn fault(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::NotFound => Fault::Missing,
        io::ErrorKind::AlreadyExists => Fault::Exists,
        // This is how `cap-std` refuses; the system's own refusal has a number.
        io::ErrorKind::PermissionDenied if error.raw_os_error().is_none() => Fault::Outside,
        _ => Fault::refused(error.to_string()),
    }
}
