//! Which files are open for writing, as Linux shows in `/proc`.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use cap_std::fs::Dir;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, fstatfs, makedev, statx};
use rustix::io::Errno;

use super::disk::identity;
use crate::adapters::files::OpenFiles;

/// The namespace that has all of the machine's processes. Its number is fixed in the kernel.
const ALL_PROCESSES: &str = "pid:[4026531836]";

/// File systems that no other machine writes: ext2 to ext4, XFS, Btrfs, tmpfs, ZFS and F2FS.
const UNSHARED: [u32; 6] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0x0102_1994,
    0x2FC1_2FC1,
    0xF2F5_2010,
];

/// That of a container's own files.
const OVERLAY: u32 = 0x794C_7630;

pub(super) fn open_files(folder: &Dir) -> OpenFiles {
    let mut open = OpenFiles::default();
    let Ok(processes) = fs::read_dir("/proc") else {
        return open;
    };
    let is_machine =
        fs::read_link("/proc/self/ns/pid").is_ok_and(|name| name == Path::new(ALL_PROCESSES));
    // Other users' processes may be hidden altogether, and the first is then among them.
    open.is_complete =
        has_only_visible_writers(folder, is_machine) && Path::new("/proc/1/fd").exists();
    for process in processes {
        let outcome = process.and_then(|process| {
            let name = process.file_name();
            // A machine's init opens files only for its children, and may be closed even to root.
            let is_init = is_machine && name == "1";
            match !is_init && name.as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                true => add_files(&process.path(), &mut open.identities),
                false => Ok(()),
            }
        });
        open.is_complete &= outcome.err().is_none_or(|error| is_gone(&error));
    }
    open
}

fn has_only_visible_writers(folder: &Dir, is_machine: bool) -> bool {
    match fstatfs(folder).map(|system| system.f_type as u32) {
        Ok(OVERLAY) => true,
        // The kernel's NFS server writes for other machines, through no process's files.
        Ok(kind) if UNSHARED.contains(&kind) => {
            is_machine && !Path::new("/proc/net/rpc/nfsd").exists()
        }
        _ => false,
    }
}

fn add_files(process: &Path, identities: &mut HashSet<u64>) -> io::Result<()> {
    let mut outcome = Ok(());
    for descriptor in fs::read_dir(process.join("fd"))? {
        match written_file(&descriptor?) {
            Ok(file) => identities.extend(file),
            Err(error) if is_gone(&error) => {}
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

fn written_file(descriptor: &fs::DirEntry) -> io::Result<Option<u64>> {
    // The link's own mode says how the file was opened.
    if descriptor.metadata()?.permissions().mode() & 0o200 == 0 {
        return Ok(None);
    }
    // The flag keeps it from waiting for a file server that does not answer.
    let wanted = StatxFlags::TYPE | StatxFlags::INO;
    let file = statx(CWD, descriptor.path(), AtFlags::STATX_DONT_SYNC, wanted)?;
    let is_file = FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile;
    let device = makedev(file.stx_dev_major, file.stx_dev_minor);
    Ok(is_file.then(|| identity(device, file.stx_ino)))
}

fn is_gone(error: &io::Error) -> bool {
    let gone = [Errno::NOENT, Errno::SRCH, Errno::STALE];
    Errno::from_io_error(error).is_some_and(|code| gone.contains(&code))
}
