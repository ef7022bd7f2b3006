//! What the checkpoint holds of one file.

use serde::{Deserialize, Serialize};

use super::listing::File;
use super::sequel::Raw;
use crate::Result;
use crate::flow::format::{Fault, Row};
use crate::flow::id::Id;
use crate::flow::source::inbox::Version;
use crate::flow::source::progress::Progress;

/// What is delivered of one file.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) progress: Progress,
    /// Without the last row, which a slow writer may not have finished.
    pub(super) before_last: Option<Progress>,
    /// What it was when it was delivered to its end.
    pub(super) whole: Option<Version>,
    /// The file's id, which must not change as the file grows.
    pub(super) id: Option<String>,
    pub(super) identity: Option<i64>,
    /// What is read before a file that [continues](super::sequel) another.
    #[serde(default)]
    pub(super) lead: Raw,
    /// When a listing first lacked this kept file, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) absent_since: Option<u64>,
}

impl Mark {
    pub(super) fn add(&mut self, row: &Result<Row, Fault>) {
        self.before_last = Some(self.progress);
        self.progress.add(row);
    }

    /// Adds a row of the file with the id `file`, and gives its id.
    pub(super) fn identify_row(&mut self, row: &Result<Row, Fault>, file: Id) -> Id {
        self.before_last = Some(self.progress);
        self.progress.identify(row, file)
    }

    /// Its id, which it takes from the file if it has none.
    pub(super) fn identify(&mut self, origin: &str, file: &File) -> Id {
        let id = self.id.as_deref().and_then(Id::parse).unwrap_or_else(|| {
            let id = Id::of(origin).and(file.version.size.to_le_bytes());
            id.and(file.version.modified.as_deref().unwrap_or_default())
        });
        self.id = Some(id.to_string());
        id
    }

    /// For a kept file. Under the name of one that was gone, another may have come that begins alike.
    pub(super) fn is_of_kept(&self, file: &File) -> bool {
        self.absent_since.is_none()
            || self.whole.as_ref() == Some(&file.version)
            || (self.identity.is_some() && self.identity == file.identity)
    }

    /// For a file that was to be consumed. A crash leaves open whether that was done, and another
    /// has come that may begin alike, or whether it has stayed and grown.
    pub(super) fn is_of(&self, file: &File) -> bool {
        let is_other = matches!((self.identity, file.identity), (Some(was), Some(is)) if was != is);
        (self.whole.as_ref())
            .is_none_or(|was| *was == file.version || (was.size < file.version.size && !is_other))
    }
}
