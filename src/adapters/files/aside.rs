//! Consumed files, kept aside until nobody can still be writing them.
//!
//! A writer's open file follows a rename, so what it adds arrives there. All that is known of such
//! a file is in its name, which one rename changes, so no crash can part the two.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use super::path::random;
use super::rules::Reader;
use super::{Entry, Fault, FilePath, Kind, Session, Stat, Store, Writer};
use crate::adapter::ReplyWriter;

/// In the folder that the files came from.
pub(super) const FOLDER: &str = ".tollgate-aside";

/// The most bytes of a file's own name that fit behind the rest.
pub(super) const LONGEST_NAME: usize = 190;

/// What the name of an entry of that folder says. It is stored, so its form must not change.
#[derive(Debug, PartialEq)]
pub(super) struct Aside {
    /// In milliseconds since 1970.
    until: u64,
    /// The size at which the file was read.
    taken: u64,
    reader: Reader,
    /// A digest of the time at which it was last changed before it was read.
    changed: u32,
    /// The entry is empty, and stands for the file of this name in its reader's `move_to`.
    pub(super) is_moved: bool,
    pub(super) name: String,
}

/// A file that a flow has consumed.
pub(super) struct Watched {
    pub(super) name: String,
    pub(super) taken: u64,
    /// Its entry's path from the folder that it came from, unless it is done with.
    pub(super) path: Option<String>,
    pub(super) stat: Stat,
    pub(super) writer: Writer,
}

impl Aside {
    /// `None` if the store does not say how large it is.
    pub(super) fn new(name: &str, read: &Stat, reader: Reader, linger: Duration) -> Option<Self> {
        Some(Self {
            until: millis(now().saturating_add(linger)),
            taken: read.size?,
            reader,
            changed: digest_of_time(read),
            is_moved: false,
            name: name.to_owned(),
        })
    }

    pub(super) fn at(path: &FilePath) -> Option<Self> {
        Self::parse(path.name()).filter(|_| path.parent().name() == FOLDER)
    }

    fn parse(entry: &str) -> Option<Self> {
        let mut parts = entry.splitn(6, '-');
        Some(Self {
            until: parts.next()?.parse().ok()?,
            taken: parts.next()?.parse().ok()?,
            reader: Reader(u32::from_str_radix(parts.next()?, 16).ok()?),
            changed: u32::from_str_radix(parts.next()?, 16).ok()?,
            is_moved: parts.next()?.starts_with('m'),
            name: (parts
                .next()
                .filter(|name| !matches!(*name, "" | "." | "..")))?
            .to_owned(),
        })
    }

    /// A new path for it, under the folder that it came from.
    pub(super) fn path(&self, folder: &FilePath) -> FilePath {
        let (until, taken, reader, name) = (self.until, self.taken, self.reader.0, &self.name);
        let (kind, mark) = (if self.is_moved { 'm' } else { 'd' }, random() as u32);
        (folder.join(FOLDER)).join(&format!(
            "{until}-{taken}-{reader:08x}-{:08x}-{kind}{mark:08x}-{name}",
            self.changed
        ))
    }

    fn is_as_taken(&self, stat: &Stat) -> bool {
        stat.kind != Kind::File || stat.size.is_none_or(|size| size == self.taken)
    }
}

impl<S: Store> Session<S> {
    /// Removes what nobody can add to any more, and gives the files of `reader`. One that a plain
    /// get has consumed and that has changed goes back to its folder.
    pub(super) async fn sweep(
        &mut self,
        folder: &FilePath,
        (reader, move_to): (Reader, Option<&FilePath>),
        reply: Option<&ReplyWriter>,
    ) -> Result<Vec<Watched>, Fault> {
        let home = folder.join(FOLDER);
        if !(self.look(&home).await?).is_some_and(|found| found.kind == Kind::Folder) {
            return Ok(Vec::new());
        }
        let parse = |entry: Entry| {
            let name = String::from_utf8(entry.name).ok()?;
            Some((Aside::parse(&name)?, name, entry.stat))
        };
        let entries = self.store.list(&home, false).await?.entries;
        let mut entries = Vec::from_iter(entries.into_iter().filter_map(parse));
        entries.sort_unstable_by_key(|(aside, ..)| Reverse(aside.until));
        // After the listing, so none of these can be opened by its old name any more.
        let open = self.store.open_files(&home).await?;
        let (mut watched, mut moved, mut left) = (Vec::new(), HashSet::new(), entries.len());
        for (mut aside, entry, listed) in entries {
            reply.inspect(|reply| reply.progress());
            let (path, is_own) = (home.join(&entry), aside.reader == reader);
            let is_over = |writer: Writer| match writer {
                Writer::Unknown => aside.until <= millis(now()),
                writer => writer == Writer::None,
            };
            let found = match (aside.is_moved, move_to.filter(|_| is_own)) {
                (true, None) => continue,
                // Only the latest entry of a name stands for the file that has it now.
                (true, Some(_)) if !moved.insert(aside.name.clone()) => None,
                (true, Some(folder)) => self.look(&folder.join(&aside.name)).await?,
                // Its writer may have added to it and closed it since the listing.
                (false, _) if listed.kind == Kind::File && is_over(open.writer(&listed)) => {
                    match self.look(&path).await? {
                        None => continue,
                        Some(found) => {
                            // A writer that has set its size first changes only its time.
                            if aside.is_as_taken(&found) && aside.changed != digest_of_time(&found)
                            {
                                aside.taken = 0;
                            }
                            Some(found)
                        }
                    }
                }
                (false, _) => Some(listed).filter(|listed| listed.kind == Kind::File),
            };
            let outcome = match &found {
                Some(stat) if !aside.is_as_taken(stat) && is_own && reader == Reader::PLAIN => {
                    Some(self.bring_back(&path, &folder.join(&aside.name)).await)
                }
                Some(stat) if !aside.is_as_taken(stat) || !is_over(open.writer(stat)) => None,
                _ => Some(self.store.remove(&path).await),
            };
            let is_gone = match outcome {
                Some(Err(fault)) if fault.is_fatal() => return Err(fault.not_begun()),
                outcome => matches!(outcome, Some(Ok(()))),
            };
            left -= usize::from(is_gone);
            if let Some(stat) = found.filter(|_| is_own && reader != Reader::PLAIN) {
                let stat = match aside.is_as_taken(&stat) {
                    true => Stat {
                        kind: Kind::File,
                        size: Some(aside.taken),
                        ..stat
                    },
                    false => stat,
                };
                watched.push(Watched {
                    name: aside.name,
                    taken: aside.taken,
                    path: (!is_gone).then(|| format!("{FOLDER}/{entry}")),
                    writer: open.writer(&stat),
                    stat,
                });
            }
        }
        self.commits_to_sweep = left / 8;
        if left == 0
            && let Err(fault) = self.store.remove_folder(&home).await
            && fault.is_fatal()
        {
            return Err(fault.not_begun());
        }
        watched.reverse();
        Ok(watched)
    }

    /// The sweep that goes with a plain request, which fails for it only with the link.
    pub(super) async fn tidy(
        &mut self,
        folder: &FilePath,
        reply: Option<&ReplyWriter>,
    ) -> Result<(), Fault> {
        match self.sweep(folder, (Reader::PLAIN, None), reply).await {
            Err(fault) if fault.is_fatal() => Err(fault),
            _ => Ok(()),
        }
    }

    async fn bring_back(&mut self, path: &FilePath, to: &FilePath) -> Result<(), Fault> {
        match self.store.rename(path, to, false).await {
            Err(Fault::Exists) => self.store.rename(path, &to.stamped(), false).await,
            outcome => outcome,
        }
    }

    /// Makes the entry `path` of the file `from`, or else an empty one.
    pub(super) async fn set_aside(
        &mut self,
        from: Option<&FilePath>,
        path: &FilePath,
    ) -> Result<(), Fault> {
        let mut tries = 0..2;
        let fault = loop {
            let outcome = match from {
                Some(from) => self.store.rename(from, path, true).await,
                None => self.store.touch(path).await,
            };
            match outcome {
                // Another sweep may remove the folder again, as long as it is empty.
                Err(Fault::Missing | Fault::Refused(_)) if tries.next().is_some() => {
                    if let Err(fault) = self.make_folders(&path.parent()).await {
                        break fault;
                    }
                }
                Err(fault) => break fault,
                Ok(()) => return Ok(()),
            }
        };
        Err(match fault {
            Fault::Refused(error) => {
                let reason = format!(
                    "it cannot be watched for a slow writer in {}: {error}; allow that, or set \
                     the resource's `linger` to \"0s\"",
                    path.parent()
                );
                Fault::Refused(error.with_reason(reason))
            }
            fault => fault,
        })
    }
}

fn digest_of_time(stat: &Stat) -> u32 {
    let since = stat
        .modified
        .and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.unwrap_or_default().as_micros() as u32
}

fn now() -> Duration {
    (SystemTime::UNIX_EPOCH.elapsed()).unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
