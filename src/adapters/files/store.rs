//! The operations that a protocol supplies.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use super::{Download, FilePath, Upload};
use crate::{Cause, Error, ErrorKind};

/// The most bytes that a transfer moves in one step.
pub(crate) const CHUNK: usize = 256 * 1024;

/// The most entries of a folder. A listing is sorted, so all of it is in memory.
const LONGEST_LISTING: usize = 1_000_000;

/// The most that their names may take together, in MiB.
const NAMES_MIB: usize = 128;

/// A tree of files under a root, which no operation may leave.
///
/// Each operation is tried without a look first, so that the usual case costs no extra round trip.
/// Any of them may be dropped at any await. The adapter's reset and disconnect must then bring the
/// store back in step before they call [`Session::roll_back`](super::Session::roll_back).
pub(crate) trait Store: Send {
    /// Whether [`open_files`](Self::open_files) may find any.
    const SEES_WRITERS: bool = false;

    /// Says what is at `path`, through links. For a file, it first [announces](Download::announce)
    /// that and sends the bytes.
    fn read(&mut self, path: &FilePath, to: &mut Download<'_>) -> impl Answer<Stat>;

    /// Makes the new file `path`, from all of `upload`. It reads nothing of that before the file
    /// is open: a refusal until then has the missing folders made, and the write tried again.
    fn write(&mut self, path: &FilePath, upload: &mut Upload<'_>) -> impl Answer<()>;

    /// Makes the new, empty file `path`.
    fn touch(&mut self, path: &FilePath) -> impl Answer<()>;

    /// A folder's entries in any order. With `probe`, it also finds out which of them
    /// [cannot be read](Entry::denied), if it can.
    fn list(&mut self, path: &FilePath, probe: bool) -> impl Answer<Listing>;

    /// What [`read`](Self::read) would say: the two are compared to see whether a file has changed.
    fn stat(&mut self, path: &FilePath) -> impl Answer<Stat>;

    /// Renames a file. Without `replace`, a name that is taken fails as [`Fault::Exists`].
    fn rename(&mut self, from: &FilePath, to: &FilePath, replace: bool) -> impl Answer<()>;

    /// Removes a file.
    fn remove(&mut self, path: &FilePath) -> impl Answer<()>;

    /// Makes one folder, in a folder that is there.
    fn make_folder(&mut self, path: &FilePath) -> impl Answer<()>;

    /// Removes a folder if it is empty.
    fn remove_folder(&mut self, path: &FilePath) -> impl Answer<()>;

    /// What is known of the writers of this folder's files.
    fn open_files(&mut self, _folder: &FilePath) -> impl Answer<OpenFiles> {
        async { Ok(OpenFiles::default()) }
    }
}

/// The files that were open for writing at one time.
#[derive(Default)]
pub(crate) struct OpenFiles {
    pub(crate) identities: HashSet<u64>,
    /// Whether every possible writer was seen.
    pub(crate) is_complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Open,
    None,
    Unknown,
}

impl OpenFiles {
    pub(super) fn writer(&self, file: &Stat) -> Writer {
        match file.identity {
            Some(identity) if self.identities.contains(&identity) => Writer::Open,
            Some(_) if self.is_complete => Writer::None,
            _ => Writer::Unknown,
        }
    }
}

/// What an `async fn` of a [`Store`] returns.
pub(crate) trait Answer<T>: Future<Output = Result<T, Fault>> + Send {}

impl<T, F: Future<Output = Result<T, Fault>> + Send> Answer<T> for F {}

/// Why an operation failed. A text is only the cause: the operation and its path are added to it.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// Nothing has that name.
    Missing,
    /// Something has that name already.
    Exists,
    /// The path leads out of the root through a symbolic link.
    Outside,
    /// Any other refusal. The store is still in step.
    Refused(Error),
    /// The store is out of reach, and the operation was not begun.
    Down(Error),
    /// The link failed, and the operation may have been done.
    Lost(String),
    /// The put's body failed.
    Body(Error),
}

impl Fault {
    pub(crate) fn refused(text: impl Into<String>) -> Self {
        Self::Refused(Error::new(ErrorKind::Request, text))
    }

    pub(crate) fn down(text: impl Into<String>) -> Self {
        Self::Down(Error::new(ErrorKind::Connection, text))
    }

    /// Adds the code of the server's reply, and what it comes to.
    pub(crate) fn coded(self, code: u32, cause: Option<Cause>) -> Self {
        match self {
            Self::Refused(error) => Self::Refused(error.with_code(code).with_cause(cause)),
            Self::Down(error) => Self::Down(error.with_code(code).with_cause(cause)),
            other => other,
        }
    }

    /// Whether the store is of no more use.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Down(_) | Self::Lost(_))
    }

    /// For a step that comes before the one which takes effect.
    pub(crate) fn not_begun(self) -> Self {
        match self {
            Self::Lost(cause) => Self::down(cause),
            fault => fault,
        }
    }

    /// The error of an operation that changes nothing which others see. `doing` completes
    /// "cannot", as in "read `a.csv`".
    pub(crate) fn harmless(self, doing: &str) -> Error {
        let kind = match self {
            Self::Body(error) => return error,
            Self::Down(_) | Self::Lost(_) => ErrorKind::Connection,
            _ => ErrorKind::Request,
        };
        let message = format!("cannot {doing}: {self}");
        self.into_error(kind).with_reason(message)
    }

    /// An error with these words, and the server's code if there is one.
    pub(crate) fn into_error(self, kind: ErrorKind) -> Error {
        let error = Error::new(kind, self.to_string());
        match self {
            Self::Refused(inner) | Self::Down(inner) => error.caused_by(inner).without_source(),
            _ => error,
        }
    }

    /// The error of an operation that others see.
    pub(crate) fn decisive(self, doing: &str) -> Error {
        match self {
            Self::Lost(cause) => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("the attempt to {doing} may or may not have worked: {cause}"),
            ),
            other => other.harmless(doing),
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Missing => "there is no such file or folder",
            Self::Exists => "it is there already",
            Self::Outside => "a symbolic link leads out of the resource's root",
            Self::Lost(cause) => cause,
            Self::Refused(error) | Self::Down(error) | Self::Body(error) => return error.fmt(f),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    /// A symbolic link that is not followed. One that is has the kind of what it leads to.
    Link,
    /// A device, a pipe or a socket.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) kind: Kind,
    pub(crate) size: Option<u64>,
    pub(crate) modified: Option<SystemTime>,
    /// Tells a file from another that has taken its name, as an inode's number does.
    pub(crate) identity: Option<u64>,
}

impl Stat {
    /// For something of which only the kind is known.
    pub(crate) fn of(kind: Kind) -> Self {
        Self {
            kind,
            size: None,
            modified: None,
            identity: None,
        }
    }

    /// In RFC 3339, for the years 1970 to 9999: `humantime` panics on others.
    pub(super) fn time(&self) -> Option<String> {
        const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
        let time = self.modified?;
        let age = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        (age < YEAR_10000).then(|| humantime::format_rfc3339(time).to_string())
    }
}

/// One name in a folder.
#[derive(Debug)]
pub(crate) struct Entry {
    /// As the store has it, which need not be UTF-8.
    pub(crate) name: Vec<u8>,
    pub(crate) stat: Stat,
    /// Why this login cannot read it.
    pub(crate) denied: Option<String>,
    /// Stands for when it was made, since a new file may get the identity of a deleted one.
    pub(crate) birth: u64,
}

impl Entry {
    pub(crate) fn new(name: &[u8], stat: Stat) -> Self {
        let (name, denied) = (name.to_vec(), None);
        Self {
            name,
            stat,
            denied,
            birth: 0,
        }
    }
}

/// A folder's entries so far, within the limits.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) entries: Vec<Entry>,
    /// The words of a server that has left entries out.
    pub(crate) cut: Option<String>,
    name_bytes: usize,
}

impl Listing {
    pub(crate) fn add(&mut self, entry: Entry) -> Result<(), Fault> {
        let beyond = |limit| {
            Err(Fault::refused(format!(
                "it has more than {limit}, which is the limit"
            )))
        };
        if matches!(&*entry.name, b"." | b"..") {
            return Ok(());
        }
        if self.entries.len() >= LONGEST_LISTING {
            return beyond(format!("{LONGEST_LISTING} entries"));
        }
        self.name_bytes += entry.name.len();
        if self.name_bytes > NAMES_MIB << 20 {
            return beyond(format!("{NAMES_MIB} MiB of names"));
        }
        self.entries.push(entry);
        Ok(())
    }
}

/// The permission bits for a file that replaces one of `mode` and has another group: its group and
/// the others may do only what both could before.
pub(crate) fn mode_for_another_group(mode: u32) -> u32 {
    let common = mode & (mode >> 3) & 0o7;
    (mode & 0o700) | (common << 3) | common
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_listing_is_refused_whether_its_names_are_short_or_long() {
        for (length, limit) in [(1, "1000000 entries"), (1 << 20, "128 MiB of names")] {
            let mut listing = Listing::default();
            let entry = || Entry::new(&vec![0; length], Stat::of(Kind::File));
            let fault = std::iter::repeat_with(entry).find_map(|entry| listing.add(entry).err());
            assert!(fault.unwrap().to_string().contains(limit));
        }
    }

    #[test]
    fn another_group_gains_nothing() {
        let modes = [0o640, 0o664, 0o604, 0o755].map(mode_for_another_group);
        assert_eq!(modes, [0o600, 0o644, 0o600, 0o755]);
    }
}
