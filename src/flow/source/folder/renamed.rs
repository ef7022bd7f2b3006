//! Kept files that get another name, as rotated logs do. What is delivered of them goes with them.

use std::collections::{HashMap, HashSet};

use super::Folder;
use super::listing::File;
use super::mark::Mark;
use super::sequel::Ending;
use crate::Result;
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
    unknown: HashMap<Likeness, String>,
}

impl Folder {
    fn likeness(&self, identity: Option<i64>, whole: Option<&Version>) -> Option<Likeness> {
        let version = match identity {
            Some(_) if self.is_local => None,
            _ => Some((whole?.size, whole?.modified.clone()?)),
        };
        Some(Likeness { identity, version })
    }

    /// Notes a file of rows that the listing shows.
    pub(super) fn note_name(&self, file: &File, renames: &mut Renames) -> Result<()> {
        let is = self.likeness(file.identity, Some(&file.version));
        let mark = self.checkpoint.get::<Mark>(&file.path)?;
        match (mark, is) {
            (Some(mark), is) if is == self.likeness(mark.identity, mark.whole.as_ref()) => {
                renames.known.insert(file.path.clone());
            }
            (_, Some(is)) => drop(renames.unknown.insert(is, file.path.clone())),
            (_, None) => {}
        }
        Ok(())
    }

    /// Moves the marks to their files' new names in one step, and gives whether there were any.
    pub(super) async fn follow_renames(&mut self, mut renames: Renames) -> Result<bool> {
        let mut moves = Vec::new();
        for old in self.checkpoint.values().keys() {
            if renames.unknown.is_empty() || renames.known.contains(old) || Ending::is_key(old) {
                continue;
            }
            let mut mark: Mark = self.checkpoint.get(old)?.unwrap_or_default();
            let was = self.likeness(mark.identity, mark.whole.as_ref());
            if let Some(new) = was.and_then(|was| renames.unknown.remove(&was)) {
                // It is read once more, which shows that it does begin with those rows.
                (mark.whole, mark.absent_since) = (None, None);
                moves.push((old.clone(), new, mark));
            }
        }
        if moves.is_empty() {
            return Ok(false);
        }
        self.checkpoint.unstage();
        for (old, ..) in &moves {
            self.checkpoint.stage_removal(old);
        }
        for (_, new, mark) in &moves {
            self.checkpoint.stage(new, mark)?;
        }
        self.checkpoint.advance().await?;
        Ok(true)
    }
}
