//! The operations on a server's folder.
//!
//! The server resolves a path before it is used, which shows a link that leads out of the root.

use std::collections::HashMap;

use bytes::{Buf, Bytes};

use super::packet::{AS_NEW, Field, Op, Reply};
use super::wire::{Ticket, Wire};
use crate::adapters::files::{
    CHUNK, Download, Fault, FilePath, Kind, Listing, Stat, Store, Upload,
};

const LIMITS: &[u8] = b"limits@openssh.com";

/// The size of a read or write that every server takes.
const SMALL_PIECE: usize = 32 * 1024;

pub(crate) struct Remote {
    pub(super) wire: Wire,
    /// As the server resolved it.
    pub(super) root: Bytes,
    /// The most bytes in one read or write.
    pub(super) piece: usize,
    /// The name under which an old file may have stepped aside, and its own.
    pub(super) aside: Option<(FilePath, FilePath)>,
    /// The server has shown that it takes renames.
    pub(super) renames: bool,
    /// The temporary files that are [on this machine](super::in_place).
    pub(super) held: HashMap<FilePath, tokio::fs::File>,
}

/// The two questions about a path: where it leads, and what is there.
pub(super) struct PathLookup(Ticket, Ticket);

impl Remote {
    pub(super) async fn enter(mut wire: Wire, root: &str) -> Result<Self, Fault> {
        let limits = (wire.offers(LIMITS)).then(|| wire.ask_about(Op::Extended, LIMITS));
        let resolved = wire.ask_about(Op::RealPath, root.as_bytes());
        let mut remote = Self {
            root: wire.name(resolved).await?,
            wire,
            piece: SMALL_PIECE,
            aside: None,
            renames: false,
            held: HashMap::new(),
        };
        if let Some(limits) = limits
            && let Ok(Reply::Extended(mut limits)) = remote.wire.reply(limits).await
            && let [_, Ok(read @ 1..), Ok(write @ 1..)] = [(); 3].map(|()| limits.try_get_u64())
        {
            remote.piece = read.min(write).min(CHUNK as u64) as usize;
        }
        remote.find_root().await.map(|()| remote)
    }

    pub(super) async fn find_root(&mut self) -> Result<(), Fault> {
        let found = self.wire.ask_about(Op::Stat, &self.root);
        match self.wire.attributes(found).await?.stat.kind {
            Kind::Folder => Ok(()),
            _ => Err(Fault::refused("it is not a folder")),
        }
    }

    pub(super) fn full(&self, path: &FilePath) -> Vec<u8> {
        match path.is_root() {
            true => self.root.to_vec(),
            false => join(&self.root, path.as_str().as_bytes()),
        }
    }

    pub(super) fn look(&mut self, full: &[u8]) -> PathLookup {
        let resolved = self.wire.ask_about(Op::RealPath, full);
        PathLookup(resolved, self.wire.ask_about(Op::Stat, full))
    }

    pub(super) async fn see(
        &mut self,
        PathLookup(resolved, found): PathLookup,
    ) -> Result<Stat, Fault> {
        self.confine(resolved).await?;
        Ok(self.wire.attributes(found).await?.stat)
    }

    async fn confine(&mut self, resolved: Ticket) -> Result<(), Fault> {
        let resolved = self.wire.name(resolved).await?;
        match resolved.strip_prefix(&*self.root) {
            Some([] | [b'/', ..]) => Ok(()),
            Some(_) if self.root.ends_with(b"/") => Ok(()),
            _ => Err(Fault::Outside),
        }
    }

    /// Proves that the folder of `path` is under the root.
    pub(super) async fn confine_parent(&mut self, path: &FilePath) -> Result<(), Fault> {
        let folder = path.parent();
        if folder.is_root() {
            return Ok(());
        }
        let resolved = self.wire.ask_about(Op::RealPath, &self.full(&folder));
        self.confine(resolved).await
    }

    /// Ends an operation, with no reply unread and no handle open. Its outcome stands even if the
    /// link fails now.
    async fn finish<T>(&mut self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        let _ = self.wire.settle().await;
        outcome
    }
}

impl Store for Remote {
    async fn read(&mut self, path: &FilePath, to: &mut Download<'_>) -> Result<Stat, Fault> {
        let outcome = self.download(path, to).await;
        self.finish(outcome).await
    }

    async fn write(&mut self, path: &FilePath, upload: &mut Upload<'_>) -> Result<(), Fault> {
        let outcome = self.upload(path, upload).await;
        self.finish(outcome).await
    }

    async fn touch(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.confine_parent(path).await?;
        let full = self.full(path);
        let opened = (self.wire).ask(Op::Open, &[Field::Text(&full), AS_NEW, Field::Mode(None)]);
        let handle = self.wire.handle(opened).await?;
        let closed = self.wire.close(&handle);
        self.wire.done(closed).await
    }

    async fn list(&mut self, path: &FilePath, probe: bool) -> Result<Listing, Fault> {
        let outcome = self.entries(path, probe).await;
        self.finish(outcome).await
    }

    async fn stat(&mut self, path: &FilePath) -> Result<Stat, Fault> {
        let look = self.look(&self.full(path));
        let outcome = self.see(look).await;
        self.finish(outcome).await
    }

    async fn rename(&mut self, from: &FilePath, to: &FilePath, replace: bool) -> Result<(), Fault> {
        self.wire.check()?;
        if self.held.contains_key(from) {
            return self.write_in_place(from, to, replace).await;
        }
        // Only a temporary file stays in its folder, and its write has checked that.
        if from.parent() != to.parent() {
            self.confine_parent(from).await.map_err(Fault::not_begun)?;
            self.confine_parent(to).await.map_err(Fault::not_begun)?;
        }
        match replace {
            true => self.rename_over(from, to).await,
            false => self.rename_to_free(from, to).await,
        }
    }

    async fn remove(&mut self, path: &FilePath) -> Result<(), Fault> {
        if self.held.remove(path).is_some() {
            return Ok(());
        }
        self.confine_parent(path).await.map_err(Fault::not_begun)?;
        let removed = self.wire.ask_about(Op::Remove, &self.full(path));
        self.wire.done(removed).await
    }

    async fn make_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.confine_parent(path).await?;
        let full = self.full(path);
        let made = (self.wire).ask(Op::MakeFolder, &[Field::Text(&full), Field::Mode(None)]);
        self.wire.done(made).await
    }

    async fn remove_folder(&mut self, path: &FilePath) -> Result<(), Fault> {
        self.confine_parent(path).await?;
        let removed = self.wire.ask_about(Op::RemoveFolder, &self.full(path));
        self.wire.done(removed).await
    }
}

pub(super) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder.strip_suffix(b"/").unwrap_or(folder), b"/", name].concat()
}
