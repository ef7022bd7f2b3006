//! Gets and puts on one connection, and what they leave to be settled.

use std::collections::{HashSet, VecDeque};

use super::aside::Aside;
use super::consuming::{Taken, deferred};
use super::rules::{After, Namesake, Reader};
use super::{Download, Fault, FilePath, Kind, Rules, Stat, Store, Upload, Writer, catalog};
use crate::adapter::ReplyWriter;
use crate::adapters::text::bad_request;
use crate::{Request, Result};

/// A store, with the work on it that is not settled.
pub(crate) struct Session<S> {
    pub(crate) store: S,
    rules: Rules,
    /// Tells its root from others, without a secret. A flow's listing has it.
    pub(super) location: String,
    /// Every temporary file that may exist, oldest first. One is noted before it is made and until
    /// it is gone, so that a request which is dropped leaves it to the reset.
    pub(super) staged: VecDeque<Staged>,
    pub(super) scope: Option<Unsettled>,
    /// Temporary files that the store would not remove, for the next error to name.
    pub(super) leftovers: Vec<FilePath>,
    /// How many commits go without a sweep. It grows with what the last one left, so that each
    /// commit's share of the work stays the same.
    pub(super) commits_to_sweep: usize,
}

pub(super) struct Staged {
    pub(super) temporary: FilePath,
    pub(super) destination: FilePath,
    pub(super) replace: bool,
    /// The name that it gets if its own is taken, and its size.
    pub(super) other: Option<(FilePath, u64)>,
    /// Only a file that was written to its end, and is not there already, is given its name.
    pub(super) whole: bool,
}

#[derive(Default)]
pub(super) struct Unsettled {
    pub(super) put: HashSet<FilePath>,
    pub(super) read: Vec<Taken>,
}

impl<S: Store> Session<S> {
    pub(crate) fn new(store: S, rules: Rules, location: String) -> Self {
        Self {
            store,
            location,
            rules,
            staged: VecDeque::new(),
            scope: None,
            leftovers: Vec::new(),
            commits_to_sweep: 0,
        }
    }

    /// Whether [`roll_back`](Self::roll_back) has nothing to do.
    pub(crate) fn is_clean(&self) -> bool {
        self.staged.is_empty() && self.scope.is_none()
    }

    pub(super) async fn get(&mut self, request: &Request, reply: &ReplyWriter) -> Result<()> {
        let path = FilePath::parse(request.what())?;
        let reading = self.rules.for_get(request, self.scope.is_some())?;
        let failed = |fault: Fault| match fault {
            Fault::Missing if path.as_str().contains(char::REPLACEMENT_CHARACTER) => bad_request(
                format!("cannot read {path}: {fault}; a name that is not UTF-8 cannot be used"),
            ),
            fault => fault.harmless(&format!("read {path}")),
        };
        let file = match (Aside::at(&path), &reading.after) {
            (Some(aside), After::Move(folder)) if aside.is_moved => folder.join(&aside.name),
            _ => path.clone(),
        };
        let consumes = reading.after != After::Keep;
        let stat = match path.is_root() {
            true => Ok(Stat::of(Kind::Folder)),
            // A flow has looked for writers when it listed the folder.
            false if consumes && reading.reader == Reader::PLAIN => self.take(&file, reply).await,
            false => self.read(&file, reply).await,
        };
        let stat = stat.map_err(failed)?;
        match (stat.kind, &mut self.scope) {
            (Kind::File, Some(scope)) if consumes => scope.read.push(Taken {
                path,
                file,
                stat,
                reading,
            }),
            (Kind::File, _) => {}
            (Kind::Folder, _) if reading.reader == Reader::PLAIN => self.list(&path, reply).await?,
            (Kind::Folder, _) => self.list_for_flow(&path, &reading, reply).await?,
            _ => return Err(failed(Fault::refused(catalog::NEITHER))),
        }
        Ok(())
    }

    async fn read(&mut self, path: &FilePath, reply: &ReplyWriter) -> Result<Stat, Fault> {
        let digest = None;
        self.store.read(path, &mut Download { reply, digest }).await
    }

    /// Reads a file that is to be consumed.
    async fn take(&mut self, path: &FilePath, reply: &ReplyWriter) -> Result<Stat, Fault> {
        if S::SEES_WRITERS
            && let Some(found) = self.look(path).await?
            && self.store.open_files(&path.parent()).await?.writer(&found) == Writer::Open
        {
            return Err(deferred("it is still open for writing"));
        }
        match self.read(path, reply).await {
            // It may have been consumed, and have grown since.
            Err(Fault::Missing) => self.tidy(&path.parent(), Some(reply)).await?,
            outcome => return outcome,
        }
        self.read(path, reply).await
    }

    /// What is at `path`, if anything can be seen there.
    pub(super) async fn look(&mut self, path: &FilePath) -> Result<Option<Stat>, Fault> {
        match self.store.stat(path).await {
            Err(fault) if fault.is_fatal() => Err(fault.not_begun()),
            found => Ok(found.ok()),
        }
    }

    pub(super) async fn put(&mut self, request: &mut Request, reply: &ReplyWriter) -> Result<()> {
        let path = FilePath::parse(request.what())?;
        let namesake = self.rules.for_put(request)?;
        if path.is_root() || request.what().ends_with('/') {
            let message = format!("a put needs a file's name, and {path} stands for a folder");
            return Err(bad_request(message));
        }
        if !request.has_body() {
            let message = "a put of a file needs a body; an empty one makes an empty file";
            return Err(bad_request(message));
        }
        let failed = |fault: Fault| fault.harmless(&format!("write {path}"));
        // The rename decides. This look spares the transfer, and tells a scope before its commit.
        if namesake == Namesake::Refuse && self.is_taken(&path).await.map_err(failed)? {
            return Err(failed(Fault::refused(TAKEN)));
        }
        let temporary = path.temporary();
        self.staged.push_back(Staged {
            temporary: temporary.clone(),
            destination: path.clone(),
            replace: namesake == Namesake::Replace,
            other: None,
            whole: false,
        });
        let mut upload = Upload::new(&path, request, reply);
        if matches!(
            namesake,
            Namesake::RefuseUnlessEqual | Namesake::KeepBothUnlessEqual
        ) {
            upload.digest = Some(Box::default());
        }
        let written = self.write(&temporary, &mut upload).await;
        let (size, digest) = (
            upload.size,
            upload.digest.take().map(|digest| digest.digest128()),
        );
        let is_there = match (written, digest) {
            (Ok(()), Some(digest)) => self.holds(&path, size, digest, reply).await,
            (written, _) => written.map(|()| false),
        };
        let is_there = match is_there {
            Ok(is_there) => is_there,
            Err(fault) => {
                if !fault.is_fatal() && self.discard(&temporary).await.is_ok() {
                    self.staged.pop_back();
                }
                return Err(self.with_leftovers(failed(fault)));
            }
        };
        if let Some(staged) = self.staged.back_mut() {
            staged.whole = !is_there;
            let digest = digest.filter(|_| namesake == Namesake::KeepBothUnlessEqual);
            staged.other = digest.map(|digest| (path.for_digest(digest), size));
        }
        reply.set_meta("size", size.to_string());
        match &mut self.scope {
            Some(scope) => drop(scope.put.insert(path)),
            None => self.commit().await?,
        }
        Ok(())
    }

    async fn is_taken(&mut self, path: &FilePath) -> Result<bool, Fault> {
        if (self.scope.as_ref()).is_some_and(|scope| scope.put.contains(path)) {
            return Ok(true);
        }
        Ok(self.look(path).await?.is_some())
    }

    /// Whether the file at `path` can be shown to have this content.
    async fn holds(
        &mut self,
        path: &FilePath,
        size: u64,
        digest: u128,
        reply: &ReplyWriter,
    ) -> Result<bool, Fault> {
        let is_alike = |found: Stat| found.kind == Kind::File && found.size == Some(size);
        if !self.look(path).await?.is_some_and(is_alike) {
            return Ok(false);
        }
        let mut found = Download {
            reply,
            digest: Some(Box::default()),
        };
        match self.store.read(path, &mut found).await {
            Err(fault) if fault.is_fatal() => Err(fault),
            read => Ok(read.is_ok() && found.digest.is_some_and(|one| one.digest128() == digest)),
        }
    }

    async fn write(&mut self, path: &FilePath, upload: &mut Upload<'_>) -> Result<(), Fault> {
        match self.store.write(path, upload).await {
            // FTP has one reply for a missing folder and for other refusals.
            Err(Fault::Missing | Fault::Refused(_))
                if upload.is_untouched() && !path.parent().is_root() =>
            {
                self.make_folders(&path.parent()).await?;
                self.store.write(path, upload).await
            }
            outcome => outcome,
        }
    }

    /// Makes `folder` and those above it, where they are missing.
    pub(super) async fn make_folders(&mut self, folder: &FilePath) -> Result<(), Fault> {
        let mut path = FilePath::default();
        for name in folder.as_str().split_terminator('/') {
            path = path.join(name);
            let fault = match self.store.make_folder(&path).await {
                Ok(()) => continue,
                Err(fault) if fault.is_fatal() => return Err(fault),
                Err(fault) => fault,
            };
            let cause = match self.store.stat(&path).await {
                Ok(stat) if stat.kind == Kind::Folder => continue,
                Ok(_) => format!("{path} is not a folder"),
                Err(Fault::Missing | Fault::Refused(_)) => {
                    format!("the folder {path} cannot be made: {fault}")
                }
                Err(fault) => return Err(fault),
            };
            return Err(Fault::refused(cause));
        }
        Ok(())
    }
}

pub(super) const TAKEN: &str = "it is there already, and `overwrite` is false";
