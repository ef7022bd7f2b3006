//! Finding the files to read next.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glob::MatchOptions;
use tokio::time::Instant;

use super::Folder;
use super::mark::Mark;
use super::renamed::Renames;
use super::sequel::Ending;
use crate::flow::plan::Plan;
use crate::flow::source::Base;
use crate::flow::source::inbox::{Version, folders};
use crate::flow::{After, refused, wrong};
use crate::{Record, Reply, Request, Result, Value};

const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// A listing yields this many files, or in a larger folder this share of them. So few are held,
/// and all listings together still take time in proportion to the folder.
const FEWEST_AT_ONCE: usize = 4096;
const SHARE: usize = 8;

/// How long a kept file that is gone is remembered.
const ABSENT_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(PartialEq, Eq)]
pub(super) enum Listing {
    Repeated,
    /// For a replay, which must not meet its own new failures.
    Once,
    Over,
}

#[derive(Clone)]
pub(super) struct File {
    pub(super) name: String,
    /// From the folder. It is the name, unless the file was consumed and has grown since.
    pub(super) path: String,
    pub(super) version: Version,
    pub(super) identity: Option<i64>,
    /// The size at which such a file was consumed.
    pub(super) taken: Option<u64>,
}

impl File {
    fn of(entry: &Record) -> Self {
        let text = |field| entry.get(field).and_then(Value::as_str);
        let number = |field| entry.get(field).and_then(Value::as_i64);
        let name = text("name").unwrap_or_default();
        Self {
            name: name.to_owned(),
            path: text("path").unwrap_or(name).to_owned(),
            version: Version {
                size: number("size").map_or(0, i64::cast_unsigned),
                modified: text("modified").map(str::to_owned),
                is_open: matches!(entry.get("open"), Some(Value::Bool(true))),
            },
            identity: number("identity"),
            taken: number("taken").map(i64::cast_unsigned),
        }
    }
}

/// When a listing is to look at the consumed files too, which costs time for each of them.
#[derive(Default)]
pub(super) struct Sweeps {
    /// `None` for at once.
    due: Option<Instant>,
    /// How many more files may be consumed before that.
    pub(super) credit: usize,
}

impl Folder {
    pub(super) fn listing_request(&self) -> Request {
        Request::new(format!("{}.", self.folder)).meta("flow", &self.base.flow)
    }

    pub(super) async fn entries(&mut self, request: Request) -> Result<Reply> {
        self.base
            .broker
            .get(&self.base.from.resource, request)
            .await
    }

    /// Finds the files that are ready, and says when to look again if there are none.
    pub(super) async fn list(&mut self, plan: &Plan) -> Result<Option<Instant>> {
        // A failure store's folder is made by its first entry.
        if self.listing == Listing::Once && !exists(&self.base, &self.folder).await? {
            return Ok(None);
        }
        let (began, is_repeated) = (Instant::now(), self.listing == Listing::Repeated);
        let is_due = self.sweeps.credit == 0 || self.sweeps.due.is_none_or(|due| due <= began);
        let sweeps = is_due && is_repeated && !self.keeps();
        let request = self.listing_request();
        let request = match &self.after {
            _ if !sweeps => request,
            After::Move(folder) => request.meta("sweep", format!("./{folder}")),
            _ => request.meta("sweep", ""),
        };
        let mut entries = self.entries(request).await?;
        let room = if is_repeated {
            FEWEST_AT_ONCE.max(self.count / SHARE)
        } else {
            usize::MAX
        };
        let (mut files, mut busy) = (Vec::new(), HashSet::new());
        // Of the names in the checkpoint, those that are still there and those that were consumed.
        let (mut present, mut consumed) = (HashSet::new(), HashSet::new());
        let (mut watched, mut has_grown) = (0, false);
        let mut renames = Renames::default();
        self.count = 0;
        while let Some(entry) = entries.next().await {
            let entry = entry?.into_record()?;
            let file = File::of(&entry);
            if let Some(taken) = file.taken {
                let mark: Option<Mark> = self.checkpoint.get(&file.name)?;
                if mark
                    .and_then(|mark| mark.whole)
                    .is_some_and(|was| was.size == taken)
                {
                    consumed.insert(file.name.clone());
                }
                watched += usize::from(file.path != file.name);
                if taken == file.version.size {
                    continue;
                }
                has_grown = true;
            }
            let mark: Option<Mark> = self.checkpoint.get(&file.path)?;
            let is_delivered = (mark.as_ref()).is_some_and(|mark| self.is_delivered(&file, mark));
            if self.checkpoint.values().contains_key(&file.path)
                && (is_delivered || !consumed.contains(&file.path))
            {
                present.insert(file.path.clone());
            }
            if !self.is_wanted(&file, entry.get("kind").and_then(Value::as_str))? {
                continue;
            }
            let keeps_rows =
                self.after == After::Keep && matches!(plan.format_of_file(&file.name), Ok(Some(_)));
            if keeps_rows {
                self.note_name(&file, mark, &mut renames);
            }
            if (is_delivered && self.keeps())
                || self.unreadable.holds_back(&file.path, &file.version)
            {
                continue;
            }
            self.count += 1;
            if files.len() - busy.len() < room {
                // A file that is kept may be open for good, as a log is, and gives its whole rows.
                if file.version.is_open && !keeps_rows {
                    busy.insert(file.path.clone());
                }
                files.push(file);
            }
        }
        self.unreadable.end_listing();
        if self.follow_renames(renames).await? {
            return Ok(Some(began));
        }
        if self.after == After::Keep {
            self.remember_absent(&mut present).await?;
        }
        let is_unseen = |key: &str| Ending::is_key(key) || (key.contains('/') && !sweeps);
        (self
            .checkpoint
            .retain(|key| present.contains(key) || is_unseen(key)))
        .await?;
        if sweeps {
            self.sweeps = Sweeps {
                due: (!has_grown).then(|| began + began.elapsed() * 10),
                credit: watched,
            };
        }
        let versions = files
            .iter()
            .map(|file| (file.path.clone(), file.version.clone()));
        let (ready, next) =
            (self.inbox).sort(versions.collect(), (Instant::now(), SystemTime::now()));
        let ready = HashSet::<String>::from_iter(ready.into_iter().map(|(path, _)| path));
        files.retain(|file| ready.contains(&file.path) && !busy.contains(&file.path));
        self.ready = files.into();
        if !is_repeated {
            self.listing = Listing::Over;
        }
        Ok(next)
    }

    /// Adds the kept files that are gone and may come back, as when a volume is mounted again.
    async fn remember_absent(&mut self, present: &mut HashSet<String>) -> Result<()> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let names = self.checkpoint.values().keys();
        let absent = names.filter(|name| !present.contains(*name) && !Ending::is_key(name));
        for name in Vec::from_iter(absent.cloned()) {
            let mut mark: Mark = self.checkpoint.get(&name)?.unwrap_or_default();
            if mark.absent_since.is_none() {
                mark.absent_since = Some(now);
                self.checkpoint.set(&name, &mark).await?;
            }
            let is_recent = |since: u64| now.saturating_sub(since) < ABSENT_FOR.as_secs();
            present.extend(mark.absent_since.is_some_and(is_recent).then_some(name));
        }
        Ok(())
    }

    fn is_wanted(&mut self, file: &File, kind: Option<&str>) -> Result<bool> {
        let name = &file.name;
        match kind {
            Some("folder") if name == self.pattern.as_str() => Err(wrong(format!(
                "`what` is a folder; write `{name}/` for its files"
            ))),
            _ if file.taken.is_some() => Ok(true),
            // Excel keeps `~$NAME` beside a workbook that is open.
            _ if !self.pattern.matches_with(name, MATCHING) || name.starts_with("~$") => Ok(false),
            Some("misnamed") => {
                if !self.unreadable.holds_back(name, &file.version) {
                    let origin = self.origin(name);
                    let cause = "its name is not UTF-8, so it cannot be read; rename it";
                    let error = refused(format!("{origin}: {cause}"));
                    self.unreadable.note(name, &file.version, origin, &error);
                    self.unreadable.holds_back(name, &file.version);
                }
                Ok(false)
            }
            kind => Ok(kind == Some("file")),
        }
    }

    fn is_delivered(&self, file: &File, mark: &Mark) -> bool {
        mark.absent_since.is_none()
            && mark.whole.as_ref() == Some(&file.version)
            && (mark.identity == file.identity || !self.is_local)
    }
}

async fn exists(base: &Base, folder: &str) -> Result<bool> {
    let mut path = String::new();
    for name in Vec::from_iter(folders(folder)) {
        let entries = base.broker.get(&base.from.resource, format!("{path}."));
        let is_it = |entry: &Record| entry.get("name").and_then(Value::as_str) == Some(name);
        if !entries.await?.records().await?.iter().any(is_it) {
            return Ok(false);
        }
        path.extend([name, "/"]);
    }
    Ok(true)
}
