//! A folder, read one file at a time. A file's scope stays open until its last batch is delivered,
//! and its commit deletes or moves the file.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::feed::{Feed, whole};
use super::inbox::{Inbox, Version, folders, is_same_folder, split_pattern};
use super::progress::Progress;
use super::{Base, Identity, OpenSource, Purpose, Remaining, need_data_folder, release};
use crate::adapter::Storage;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::{Access, Checkpoint};
use crate::flow::id::Id;
use crate::flow::parcel::{FILE_NAME, Label, Meta};
use crate::flow::{After, Parcel, refused, wrong};
use crate::{Error, ErrorKind, Record, Request, Result, Scope, Value};

const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub(super) struct Folder {
    base: Base,
    after: After,
    /// Empty, or with `/` at its end.
    folder: String,
    pattern: Pattern,
    listing: Listing,
    inbox: Inbox,
    ready: VecDeque<(String, Version)>,
    checkpoint: Checkpoint,
    current: Option<Current>,
    /// The last file whose get was refused. That may mean that it has gone or
    /// changed, so it stops the flow only if the next listing has it as it was.
    suspect: Option<(String, Version, Error)>,
}

#[derive(PartialEq, Eq)]
enum Listing {
    Repeated,
    /// For a replay, which must not meet its own new failures.
    Once,
    Over,
}

/// What is delivered of one file.
#[derive(Default, Serialize, Deserialize)]
struct Mark {
    progress: Progress,
    /// What it was when it was delivered to its end.
    whole: Option<Version>,
    /// The file's id, which must not change as the file grows.
    id: Option<String>,
}

struct Current {
    name: String,
    version: Version,
    id: Id,
    scope: Option<Scope>,
    /// `None` once all of it is in a batch.
    feed: Option<Feed>,
    progress: Progress,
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
            suspect: None,
            base,
        })
    }

    /// Finds the files that are ready, and says when to look again if there are none.
    async fn list(&mut self) -> Result<Option<Instant>> {
        // A failure store's folder is made by its first entry.
        if self.listing == Listing::Once && !exists(&self.base, &self.folder).await? {
            return Ok(None);
        }
        let entries = entries(&self.base, &self.folder).await?;
        let (mut names, mut files) = (HashSet::new(), Vec::new());
        for entry in &entries {
            let text = |field| entry.get(field).and_then(Value::as_str);
            let name = text("name").unwrap_or_default();
            names.insert(name);
            match text("kind") {
                Some("folder") if name == self.pattern.as_str() => {
                    return Err(wrong(format!(
                        "`what` is a folder; write `{name}/` for its files"
                    )));
                }
                _ if !self.pattern.matches_with(name, MATCHING) => continue,
                Some("misnamed") => {
                    let cause = "its name is not UTF-8, so it cannot be read; rename it";
                    return Err(refused(format!("{}: {cause}", self.origin(name))));
                }
                Some("file") => {}
                _ => continue,
            }
            let version = Version {
                size: (entry.get("size").and_then(Value::as_i64)).map_or(0, i64::cast_unsigned),
                modified: text("modified").map(str::to_owned),
            };
            if !(self.keeps() && self.is_delivered(name, &version)?) {
                files.push((name.to_owned(), version));
            }
        }
        if let Some((name, version, error)) = self.suspect.take()
            && files.contains(&(name, version))
        {
            return Err(error);
        }
        self.checkpoint.retain(|name| names.contains(name)).await?;
        let (ready, next) = self.inbox.sort(files, (Instant::now(), SystemTime::now()));
        self.ready = ready.into();
        if self.listing == Listing::Once {
            self.listing = Listing::Over;
        }
        Ok(next)
    }

    fn is_delivered(&self, name: &str, version: &Version) -> Result<bool> {
        let mark: Option<Mark> = self.checkpoint.get(name)?;
        Ok(mark.is_some_and(|mark| mark.whole.as_ref() == Some(version)))
    }

    fn keeps(&self) -> bool {
        self.after == After::Keep || self.base.purpose == Purpose::Preview
    }

    /// A file's id, and what is delivered of it. One that was to be deleted or moved and is not the
    /// same now is another file, however it begins.
    async fn recall(&mut self, name: &str, version: &Version) -> Result<(Id, Progress)> {
        let is_it = |mark: &Mark| {
            self.after == After::Keep || mark.whole.as_ref().is_none_or(|was| was == version)
        };
        let mut mark = (self.checkpoint.get(name)?.filter(is_it)).unwrap_or_default();
        if let Some(id) = mark.id.as_deref().and_then(Id::parse) {
            return Ok((id, mark.progress));
        }
        let id = Id::of(self.origin(name)).and(version.size.to_le_bytes());
        let id = id.and(version.modified.as_deref().unwrap_or_default());
        mark.id = Some(id.to_string());
        self.checkpoint.set(name, &mark).await?;
        Ok((id, mark.progress))
    }

    fn origin(&self, name: &str) -> String {
        format!("{}/{}{name}", self.base.from.resource, self.folder)
    }

    /// Opens the first of the ready files, and passes over what is delivered of it.
    async fn begin(&mut self, name: String, version: Version, batch: &mut Batch<'_>) -> Result<()> {
        let request = Request::new(format!("{}{name}", self.folder));
        let request = match &self.after {
            After::Delete => request.meta("after", "delete"),
            After::Move(folder) => request.meta("after", "move").meta("move_to", folder),
            After::Keep => request.meta("after", "keep"),
        };
        let mut scope = self.base.scope();
        let reply = match scope.get(&self.base.from.resource, request).await {
            Err(error) if error.kind() == ErrorKind::Request => {
                self.suspect = Some((name, version, error));
                self.look_again();
                return Ok(());
            }
            reply => reply?,
        };
        let size = reply
            .metadata()
            .get("size")
            .and_then(|size| size.parse().ok());
        if size.is_some_and(|size: u64| size != version.size) {
            // It is being written again, and must settle anew.
            self.look_again();
            return Ok(());
        }
        let meta = Meta::from([(FILE_NAME.to_owned(), name.clone())]);
        let label = Label::new(self.origin(&name), meta);
        let (mut feed, (id, progress)) = (None, self.recall(&name, &version).await?);
        // A kept file that has changed is delivered anew.
        let whole_id = id.and(serde_json::to_vec(&version).unwrap_or_default());
        let is_large = version.size > batch.flow.batch_bytes as u64;
        match (batch.plan.format_of_file(&name)?, self.base.purpose) {
            (Some(format), _) => {
                let rows = feed.insert(Feed::new(format, label, reply));
                if !progress.pass_over(rows).await? {
                    // Another file under the same name, or the same with its rows changed.
                    drop(feed);
                    release(&mut Some(scope)).await;
                    return self.checkpoint.remove(&name).await;
                }
            }
            // Only its deletion or its move is left to do.
            (None, _) if self.is_delivered(&name, &version)? => {}
            (None, Purpose::Deliver { streams: true } | Purpose::Preview) if is_large => {
                batch.large = Some((reply, Parcel::unread(&label, whole_id)));
            }
            (None, _) => batch.add_bytes(whole(reply, &label.origin).await?, &label, whole_id)?,
        }
        let scope = Some(scope);
        self.current = Some(Current {
            name,
            version,
            id,
            scope,
            feed,
            progress,
        });
        Ok(())
    }

    fn look_again(&mut self) {
        self.ready.clear();
        if self.listing == Listing::Over {
            self.listing = Listing::Once;
        }
    }
}

async fn entries(base: &Base, folder: &str) -> Result<Vec<Record>> {
    let reply = base.broker.get(&base.from.resource, format!("{folder}."));
    reply.await?.records().await
}

async fn exists(base: &Base, folder: &str) -> Result<bool> {
    let mut path = String::new();
    for name in Vec::from_iter(folders(folder)) {
        let is_it = |entry: &Record| entry.get("name").and_then(Value::as_str) == Some(name);
        if !entries(base, &path).await?.iter().any(is_it) {
            return Ok(false);
        }
        path.extend([name, "/"]);
    }
    Ok(true)
}

#[async_trait]
impl OpenSource for Folder {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let Some(Current {
            feed, progress, id, ..
        }) = &mut self.current
        else {
            let mut next = None;
            if self.ready.is_empty() && self.listing != Listing::Over {
                next = self.list().await?;
            }
            let Some((name, version)) = self.ready.front().cloned() else {
                return Ok(next.map_or(Remaining::Empty, Remaining::NotBefore));
            };
            self.begin(name, version, batch).await?;
            let is_whole = self.current.as_ref().is_some_and(|one| one.feed.is_none());
            return Ok(if is_whole {
                Remaining::Closed
            } else {
                Remaining::More
            });
        };
        if let Some(rows) = feed
            && rows.refill().await?
        {
            rows.pour(batch, |row| progress.identify(row, *id))?;
            return Ok(Remaining::More);
        }
        *feed = None;
        Ok(Remaining::Closed)
    }

    fn checkpoint(&mut self) -> Option<&mut Checkpoint> {
        Some(&mut self.checkpoint)
    }

    fn stage(&mut self) -> Result<()> {
        let Some(current) = &self.current else {
            return Ok(());
        };
        let mark = Mark {
            progress: current.progress,
            whole: current.feed.is_none().then(|| current.version.clone()),
            id: Some(current.id.to_string()),
        };
        self.checkpoint.stage(&current.name, &mark)
    }

    async fn identity(&mut self) -> Result<Identity> {
        Ok(Identity::Local)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(Current { name, scope, .. }) = self.current.take_if(|one| one.feed.is_none())
        else {
            return Ok(());
        };
        self.ready.pop_front();
        self.inbox.forget(&name);
        if self.keeps() {
            release(&mut { scope }).await;
            return Ok(());
        }
        if let Some(scope) = scope {
            scope.commit().await?;
        }
        self.checkpoint.remove(&name).await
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
