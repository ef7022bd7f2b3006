//! The files that could not be read. They stay where they are, and the others go on.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;
use crate::flow::source::inbox::Version;
use crate::flow::{Failed, refused};

/// A file that is unchanged is tried again after this, and then ever later: its mode may be mended.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

const MOST_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Unreadable {
    /// By their paths.
    files: BTreeMap<String, Refusal>,
    news: Vec<Failed>,
}

struct Refusal {
    version: Version,
    failure: Failed,
    /// A refusal may mean that the file has gone or changed, so it counts only once a listing has
    /// shown the file as it was.
    is_confirmed: bool,
    is_listed: bool,
    at: Instant,
    pause: Duration,
}

impl Unreadable {
    pub(super) fn note(&mut self, path: &str, version: &Version, origin: String, error: &Error) {
        let earlier = self
            .files
            .remove(path)
            .filter(|one| one.version == *version);
        let refusal = Refusal {
            version: version.clone(),
            failure: Failed::kept(origin, error.to_string()),
            is_confirmed: earlier.as_ref().is_some_and(|one| one.is_confirmed),
            is_listed: false,
            at: Instant::now(),
            pause: earlier.map_or(FIRST_PAUSE, |one| LONGEST_PAUSE.min(one.pause * 2)),
        };
        self.files.insert(path.to_owned(), refusal);
    }

    /// Hears of a file in a listing, and says whether to pass it over.
    pub(super) fn holds_back(&mut self, path: &str, version: &Version) -> bool {
        let Some(refusal) = self
            .files
            .get_mut(path)
            .filter(|one| one.version == *version)
        else {
            return false;
        };
        refusal.is_listed = true;
        // What is still being written is not expected to be whole.
        if !version.is_open && !std::mem::replace(&mut refusal.is_confirmed, true) {
            self.news.push(refusal.failure.clone());
        }
        refusal.at.elapsed() < refusal.pause
    }

    /// Forgets those that the listing did not have as they were.
    pub(super) fn end_listing(&mut self) {
        (self.files).retain(|_, refusal| std::mem::take(&mut refusal.is_listed));
    }

    pub(super) fn forget(&mut self, path: &str) {
        self.files.remove(path);
    }

    pub(super) fn take_news(&mut self) -> Vec<Failed> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn error(&self) -> Option<Error> {
        let refusals = self.files.values().filter(|one| !one.version.is_open);
        let reasons = Vec::from_iter(refusals.map(|one| one.failure.reason.as_str()));
        let named = reasons[..reasons.len().min(MOST_NAMED)].join("\n  ");
        let end = match reasons.len() {
            0 => return None,
            1 => "the source keeps this file".to_owned(),
            count => format!("the source keeps {count} files that cannot be read"),
        };
        Some(refused(format!("{named}\n  {end}")))
    }
}
