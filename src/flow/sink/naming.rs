//! The names of the files that a flow writes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Result;
use crate::flow::format::Format;
use crate::flow::id::Id;
use crate::flow::parcel::FILE_NAME;
use crate::flow::{Parcel, refused};

pub(in crate::flow) fn unique_name() -> String {
    format!("{}-{:08x}", time(), fastrand::u32(..))
}

/// Those of one process differ, and sort in the order in which they were made.
fn time() -> String {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros() as u64;
    let later = |last: u64| now.max(last + 1);
    let last = LAST.update(Ordering::Relaxed, Ordering::Relaxed, later);
    let time = humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(later(last)));
    time.to_string().replace(['-', ':', '.'], "")
}

/// A destination's WHAT: a folder, or a name such as `out/orders.csv` that each file's is made of.
pub(super) struct Naming {
    /// Empty, or with `/` at its end.
    pub(super) folder: String,
    /// Empty, or with `-` at its end.
    stem: String,
    extension: Option<String>,
}

impl Naming {
    pub(super) fn parse(what: &str) -> Self {
        let (folder, name) = what.split_at(what.rfind('/').map_or(0, |at| at + 1));
        match name.rsplit_once('.') {
            Some((stem, extension)) if !stem.is_empty() && !extension.is_empty() => Self {
                folder: folder.to_owned(),
                stem: format!("{stem}-"),
                extension: Some(extension.to_owned()),
            },
            _ => Self {
                folder: what.to_owned() + if name.is_empty() { "" } else { "/" },
                stem: String::new(),
                extension: None,
            },
        }
    }

    /// That of a failure store: JSON Lines, named after the flow unless WHAT gives a name.
    pub(super) fn for_failures(mut self, flow: &str) -> Self {
        if self.stem.is_empty() {
            self.stem = format!("{flow}-");
        }
        self.extension = Some("jsonl".to_owned());
        self
    }

    /// Matches the names that [`fresh`](Self::fresh) gives.
    pub(super) fn pattern(&self) -> String {
        let stem = glob::Pattern::escape(&self.stem);
        format!("{}{stem}[0-9]???????T*Z-*.jsonl", self.folder)
    }

    pub(super) fn format(&self) -> Option<Format> {
        Format::named(self.extension.as_ref()?).filter(Format::is_writable)
    }

    /// The time keeps the files in order, and the id shows a repeat.
    pub(super) fn fresh(&self, extension: &str, id: Id) -> String {
        let extension = self.extension.as_deref().unwrap_or(extension);
        format!("{}{}{}-{id}.{extension}", self.folder, self.stem, time())
    }

    /// Whether the name of its file is not the flow's choice, and so may be taken.
    pub(super) fn keeps_name(&self, parcel: &Parcel) -> bool {
        parcel.bytes().is_some()
            && self.stem.is_empty()
            && parcel.metadata().contains_key(FILE_NAME)
    }

    /// Bytes keep the name of the file that they came from, unless WHAT gives one.
    pub(super) fn of_bytes(&self, parcel: &Parcel, id: Id) -> Result<String> {
        match parcel
            .metadata()
            .get(FILE_NAME)
            .filter(|_| self.stem.is_empty())
        {
            // A message's header is anyone's text.
            Some(name) if name.contains('/') => Err(refused(format!(
                "its `{FILE_NAME}` is a path, and must be a name alone"
            ))),
            Some(name) => Ok(format!("{}{name}", self.folder)),
            None => Ok(self.fresh("bin", id)),
        }
    }
}
