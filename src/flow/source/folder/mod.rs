//! A folder, read one file at a time. A file's scope stays open until its last batch is delivered,
//! and its commit deletes or moves the file.

mod bytes;
mod listing;
mod mark;
mod opening;
mod renamed;
mod sequel;
mod unreadable;

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use glob::Pattern;

use self::listing::{File, Listing, Sweeps};
use self::mark::Mark;
use self::sequel::{Ending, Tail};
use self::unreadable::Unreadable;
use super::feed::Feed;
use super::inbox::{Inbox, folders, is_same_folder, split_pattern};
use super::{Base, Identity, OpenSource, Purpose, Remaining, need_data_folder, release};
use crate::adapter::Storage;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::{Access, Checkpoint};
use crate::flow::id::Id;
use crate::flow::{After, Failed, wrong};
use crate::{Cause, Error, ErrorKind, Result, Scope};

pub(super) struct Folder {
    base: Base,
    after: After,
    is_local: bool,
    /// Empty, or with `/` at its end.
    folder: String,
    pattern: Pattern,
    listing: Listing,
    sweeps: Sweeps,
    inbox: Inbox,
    /// How many files the last listing had to read.
    count: usize,
    /// The first is the current one, if there is one.
    ready: VecDeque<File>,
    checkpoint: Checkpoint,
    current: Option<Current>,
    unreadable: Unreadable,
    /// How many files this run has deleted or moved.
    consumed: usize,
}

struct Current {
    file: File,
    id: Id,
    mark: Mark,
    scope: Option<Scope>,
    /// `None` once all of it is in a batch.
    feed: Option<Feed>,
    ending: Option<(Ending, Tail)>,
    is_bytes: bool,
}

impl Folder {
    pub(super) async fn open(
        base: Base,
        storage: Storage,
        access: &Access,
        is_replay: bool,
    ) -> Result<Self> {
        base.takes_only("a folder", &["after", "settle"])?;
        let from = &base.from;
        let after = from.after.clone().ok_or_else(|| {
            wrong(r#"`from` is a folder, so it needs `after`: "delete", "move" or "keep""#)
        })?;
        let (folder, pattern) = split_pattern(&from.what);
        match &after {
            After::Keep => need_data_folder(access, r#"`after = "keep"`"#)?,
            After::Move(to) if is_same_folder(to, folder) => {
                return Err(wrong("`move_to` is the folder that `from` reads"));
            }
            _ => {}
        }
        if folder.contains('*') {
            return Err(wrong("only the last part of `what` can be a pattern"));
        }
        let pattern = Pattern::new(pattern)
            .map_err(|error| wrong(format!("`what` is no valid pattern: {}", error.msg)))?;
        let settle = from.settle.unwrap_or(Duration::from_secs(1));
        Ok(Self {
            after,
            is_local: storage == Storage::Local,
            folder: folder.to_owned() + if folder.is_empty() { "" } else { "/" },
            pattern,
            listing: if is_replay {
                Listing::Once
            } else {
                Listing::Repeated
            },
            inbox: Inbox::new(settle, storage == Storage::Local),
            ready: VecDeque::new(),
            checkpoint: Checkpoint::open(access, format!("folder {} {folder}", from.resource))
                .await?,
            current: None,
            sweeps: Sweeps::default(),
            count: 0,
            unreadable: Unreadable::default(),
            consumed: 0,
            base,
        })
    }

    fn keeps(&self) -> bool {
        self.after == After::Keep || self.base.purpose == Purpose::Preview
    }

    fn origin(&self, name: &str) -> String {
        format!("{}/{}{name}", self.base.from.resource, self.folder)
    }

    /// Reads on in the first of the ready files.
    async fn read(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let Some(Current { feed, mark, id, .. }) = &mut self.current else {
            if let Some(file) = self.ready.front().cloned() {
                self.begin(file, batch).await?;
            }
            return Ok(match &self.current {
                Some(current) if current.feed.is_none() => Remaining::Closed,
                _ => Remaining::More,
            });
        };
        if let Some(rows) = feed
            && rows.refill().await?
        {
            rows.pour(batch, |row| mark.identify_row(row, *id))?;
            return Ok(Remaining::More);
        }
        *feed = None;
        Ok(Remaining::Closed)
    }

    fn pass_over(&mut self, file: &File, error: &Error) {
        let origin = self.origin(&file.name);
        (self.unreadable).note(&file.path, &file.version, origin, error);
    }

    /// Deletes or moves a file that is delivered.
    async fn consume(&mut self, mut current: Current) -> Result<()> {
        let committed = match current.scope.take() {
            Some(scope) => scope.commit().await,
            None => Ok(()),
        };
        let path = &current.file.path;
        match committed {
            Ok(()) => {
                self.unreadable.forget(path);
                self.checkpoint.remove(path).await?;
                self.sweeps.credit = self.sweeps.credit.saturating_sub(1);
                self.consumed += 1;
                match self.consumed % sequel::NAMES {
                    1 => sequel::forget_old(&mut self.checkpoint).await,
                    _ => Ok(()),
                }
            }
            // It has changed meanwhile, and is known to be there still.
            Err(error) if error.cause() == Some(Cause::Deferred) => {
                self.pass_over(&current.file, &error);
                if current.is_bytes {
                    return self.checkpoint.remove(path).await;
                }
                current.mark.whole = None;
                self.checkpoint.set(path, &current.mark).await
            }
            Err(error) => {
                // Only a listing with a sweep shows what has become of it.
                self.sweeps = Sweeps::default();
                if self.listing == Listing::Repeated {
                    self.ready.clear();
                }
                Err(error)
            }
        }
    }
}

#[async_trait]
impl OpenSource for Folder {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let mut next = None;
        if self.ready.is_empty() && self.listing != Listing::Over {
            next = self.list(batch.plan).await?;
        }
        if self.ready.is_empty() {
            return Ok(next.map_or(Remaining::Empty, Remaining::NotBefore));
        }
        match self.read(batch).await {
            // The entries of a replay keep their order.
            Err(error) if error.kind() == ErrorKind::Request && !batch.flow.is_replay => {
                batch.clear();
                self.give_back().await;
                if let Some(file) = self.ready.pop_front() {
                    self.pass_over(&file, &error);
                }
                Ok(Remaining::More)
            }
            outcome => outcome,
        }
    }

    fn take_unreadable(&mut self) -> Vec<Failed> {
        self.unreadable.take_news()
    }

    fn left_unread(&self) -> Option<Error> {
        self.unreadable.error()
    }

    fn checkpoint(&mut self) -> Option<&mut Checkpoint> {
        Some(&mut self.checkpoint)
    }

    fn has_place(&self) -> Result<bool> {
        let names = self.checkpoint.values().keys();
        for name in names.filter(|name| !Ending::is_key(name)) {
            let mark: Mark = self.checkpoint.get(name)?.unwrap_or_default();
            if mark.progress.rows() > 0 || mark.whole.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn stage(&mut self) -> Result<()> {
        let Some(current) = &mut self.current else {
            return Ok(());
        };
        let (file, is_whole) = (&current.file, current.feed.is_none());
        current.mark.whole = is_whole.then(|| file.version.clone());
        current.mark.identity = file.identity;
        if let Some((ending, tail)) = current.ending.as_ref().filter(|_| is_whole) {
            (self.checkpoint).stage(&Ending::key(&file.name), &ending.with(tail))?;
        }
        self.checkpoint.stage(&file.path, &current.mark)
    }

    async fn identity(&mut self) -> Result<Identity> {
        // A failure store's folder may not be there yet.
        if self.listing != Listing::Repeated {
            return Ok(Identity::Local);
        }
        let mut entries = self.entries(self.listing_request()).await?;
        while entries.next().await.transpose()?.is_some() {}
        let host = self.is_local.then(gethostname::gethostname);
        Ok(match entries.metadata().get("location") {
            Some(location) => {
                let path = Vec::from_iter(folders(location).chain(folders(&self.folder))).join("/");
                Identity::Shared(format!("{:?} {path}", host.unwrap_or_default()))
            }
            None => Identity::Local,
        })
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(mut current) = self.current.take_if(|one| one.feed.is_none()) else {
            return Ok(());
        };
        self.ready.pop_front();
        self.inbox.forget(&current.file.path);
        if self.keeps() {
            self.unreadable.forget(&current.file.path);
            release(&mut current.scope).await;
            return Ok(());
        }
        self.consume(current).await
    }

    async fn give_back(&mut self) {
        if let Some(Current {
            mut scope, feed, ..
        }) = self.current.take()
        {
            drop(feed);
            release(&mut scope).await;
        }
    }
}
