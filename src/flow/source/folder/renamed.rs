//! Kept files that get another name, as rotated logs do. What is delivered of them goes with them.

use std::collections::{HashMap, HashSet};

use super::Folder;
use super::listing::File;
use super::mark::Mark;
use super::sequel::Ending;
use crate::Result;
use crate::flow::After;
use crate::flow::source::inbox::Version;

/// What shows a file to be the same under any name.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    identity: Option<i64>,
    /// The size and time. A server's identity may pass from a deleted file to the next.
    version: Option<(u64, String)>,
}

/// The files of one listing, by whether the checkpoint knows them under their names.
#[derive(Default)]
pub(super) struct Renames {
    known: HashSet<String>,
    unknown: HashMap<Likeness, Vec<String>>,
}

impl Folder {
    fn likeness(&self, identity: Option<i64>, whole: Option<&Version>) -> Option<Likeness> {
        let version = match identity {
            Some(_) if self.is_local => None,
            _ => Some((whole?.size, whole?.modified.clone()?)),
        };
        Some(Likeness { identity, version })
    }

    /// Notes a file of rows that the listing shows, with the mark under its name.
    pub(super) fn note_name(&self, file: &File, mark: Option<Mark>, renames: &mut Renames) {
        let is = self.likeness(file.identity, Some(&file.version));
        match (mark, is) {
            (Some(mark), is) if is == self.likeness(mark.identity, mark.whole.as_ref()) => {
                renames.known.insert(file.path.clone());
            }
            (_, Some(is)) => (renames.unknown.entry(is).or_default()).push(file.path.clone()),
            (_, None) => {}
        }
    }

    /// Moves the marks to their files' new names in one step, and gives whether there were any.
    pub(super) async fn follow_renames(&mut self, renames: Renames) -> Result<bool> {
        let mut lost = HashMap::<_, Vec<_>>::new();
        for old in self.checkpoint.values().keys() {
            if renames.unknown.is_empty() || renames.known.contains(old) || Ending::is_key(old) {
                continue;
            }
            let mark: Mark = self.checkpoint.get(old)?.unwrap_or_default();
            let was = self.likeness(mark.identity, mark.whole.as_ref());
            if let Some(was) = was.filter(|was| renames.unknown.contains_key(was)) {
                lost.entry(was).or_default().push((old.clone(), mark));
            }
        }
        let mut moves = HashMap::new();
        for (was, mut marks) in lost {
            // Names with one identity are links to one file. Of others that are alike, none can be told.
            let names = &renames.unknown[&was];
            if let Some((old, mark)) = marks.pop()
                && (was.version.is_none() || (names.len() == 1 && marks.is_empty()))
            {
                moves.insert(old, (names, mark));
            }
        }
        if moves.is_empty() {
            return Ok(false);
        }
        self.checkpoint.unstage();
        for (old, (names, _)) in &moves {
            for new in names.iter().filter(|new| !moves.contains_key(*new)) {
                self.set_aside(new).await?;
            }
            self.checkpoint.stage_removal(old);
        }
        for (names, mut mark) in moves.into_values() {
            // It is read once more, which shows that it does begin with those rows.
            (mark.whole, mark.absent_since) = (None, None);
            (names.iter()).try_for_each(|new| self.checkpoint.stage(new, &mark))?;
        }
        self.checkpoint.advance().await?;
        Ok(true)
    }

    /// For a name that another file has taken. The one that had it may still turn up, so its mark
    /// stays as that of a missing file, under a name that none can have.
    pub(super) async fn set_aside(&mut self, name: &str) -> Result<()> {
        match self.checkpoint.get::<Mark>(name)? {
            Some(mark) if self.after == After::Keep && mark.progress.rows() > 0 => {
                let name = format!("\0{}", mark.id.as_deref().unwrap_or_default());
                self.checkpoint.set(&name, &mark).await
            }
            _ => Ok(()),
        }
    }
}
