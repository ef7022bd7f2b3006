//! Gets and puts on one connection, and what they leave to be settled.

use std::collections::{HashSet, VecDeque};

use super::rules::After;
use super::{Fault, FilePath, Kind, Rules, Stat, Store, Upload, catalog};
use crate::adapter::ReplyWriter;
use crate::adapters::text::bad_request;
use crate::{Request, Result};

/// A store, with the work on it that is not settled.
pub(crate) struct Session<S> {
    pub(crate) store: S,
    rules: Rules,
    /// Every temporary file that may exist, oldest first. One is noted before it is made and until
    /// it is gone, so that a request which is dropped leaves it to the reset.
    pub(super) staged: VecDeque<Staged>,
    pub(super) scope: Option<Unsettled>,
}

pub(super) struct Staged {
    pub(super) temporary: FilePath,
    pub(super) destination: FilePath,
    pub(super) replace: bool,
    /// Only a file that was written to its end is ever given its name.
    pub(super) whole: bool,
}

#[derive(Default)]
pub(super) struct Unsettled {
    pub(super) put: HashSet<FilePath>,
    /// The files to consume, as they were when they were read.
    pub(super) read: Vec<(FilePath, Stat, After)>,
}

impl<S: Store> Session<S> {
    pub(crate) fn new(store: S, rules: Rules) -> Self {
        Self {
            store,
            rules,
            staged: VecDeque::new(),
            scope: None,
        }
    }

    /// Whether [`roll_back`](Self::roll_back) has nothing to do.
    pub(crate) fn is_clean(&self) -> bool {
        self.staged.is_empty() && self.scope.is_none()
    }

    pub(super) async fn get(&mut self, request: &Request, reply: &ReplyWriter) -> Result<()> {
        let path = FilePath::parse(request.what())?;
        let after = self.rules.for_get(request, self.scope.is_some())?;
        let failed = |fault: Fault| match fault {
            Fault::Missing if path.as_str().contains(char::REPLACEMENT_CHARACTER) => bad_request(
                format!("cannot read {path}: {fault}; a name that is not UTF-8 cannot be used"),
            ),
            fault => fault.harmless(&format!("read {path}")),
        };
        let stat = match path.is_root() {
            true => Stat::of(Kind::Folder),
            false => self.store.read(&path, reply).await.map_err(failed)?,
        };
        match (stat.kind, &mut self.scope) {
            (Kind::File, Some(scope)) if after != After::Keep => {
                scope.read.push((path, stat, after));
            }
            (Kind::File, _) => {}
            (Kind::Folder, _) => catalog::send_listing(&mut self.store, &path, reply).await?,
            _ => return Err(failed(Fault::refused(catalog::NEITHER))),
        }
        Ok(())
    }

    pub(super) async fn put(&mut self, request: &mut Request, reply: &ReplyWriter) -> Result<()> {
        let path = FilePath::parse(request.what())?;
        let replace = self.rules.for_put(request)?;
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
        if !replace && self.is_taken(&path).await.map_err(failed)? {
            return Err(failed(Fault::refused(TAKEN)));
        }
        let temporary = path.temporary();
        self.staged.push_back(Staged {
            temporary: temporary.clone(),
            destination: path.clone(),
            replace,
            whole: false,
        });
        let mut upload = Upload::new(&path, request, reply);
        if let Err(fault) = self.write(&temporary, &mut upload).await {
            if !fault.is_fatal() && self.discard(&temporary).await.is_ok() {
                self.staged.pop_back();
            }
            return Err(failed(fault));
        }
        if let Some(staged) = self.staged.back_mut() {
            staged.whole = true;
        }
        reply.set_meta("size", upload.size.to_string());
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
        match self.store.stat(path).await {
            Err(fault) if fault.is_fatal() => Err(fault),
            found => Ok(found.is_ok()),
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
