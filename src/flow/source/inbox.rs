//! Which of a folder's files are ready, from one listing to the next.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// What changes when a file does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) size: u64,
    pub(super) modified: Option<String>,
    /// Whether it is known to be open for writing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_open: bool,
}

/// The folder and the pattern of a source's WHAT.
pub(in crate::flow) fn split_pattern(what: &str) -> (&str, &str) {
    match what.rsplit_once('/').unwrap_or(("", what)) {
        (folder, "" | ".") => (folder, "*"),
        split => split,
    }
}

/// The folders on a path, from the root down.
pub(super) fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

pub(in crate::flow) fn is_same_folder(one: &str, other: &str) -> bool {
    folders(one).eq(folders(other))
}

pub(super) struct Inbox {
    settle: Duration,
    /// Whether the files' times are by this machine's clock, and exact.
    is_local: bool,
    seen: HashMap<String, Observation>,
}

struct Observation {
    version: Version,
    ready_at: Instant,
    has_changed: bool,
}

impl Inbox {
    pub(super) fn new(settle: Duration, is_local: bool) -> Self {
        Self {
            settle,
            is_local,
            seen: HashMap::new(),
        }
    }

    /// The files to take, in the listing's order, and when the one after them may be ready.
    ///
    /// A new file holds up those after it, so that the order is kept. One that has been seen to
    /// change does not, since it may be written for hours.
    pub(super) fn sort(
        &mut self,
        files: Vec<(String, Version)>,
        (now, clock): (Instant, SystemTime),
    ) -> (Vec<(String, Version)>, Option<Instant>) {
        let mut before = std::mem::take(&mut self.seen);
        let (mut ready, mut next) = (Vec::new(), None);
        for (name, version) in files {
            let sighting = match before.remove(&name) {
                Some(known) if known.version == version => known,
                known => Observation {
                    ready_at: now + self.settle.saturating_sub(self.age(&version, clock)),
                    version: version.clone(),
                    has_changed: known.is_some(),
                },
            };
            match (next, sighting.ready_at <= now) {
                (None, true) => ready.push((name.clone(), version)),
                (None, false) if !sighting.has_changed => next = Some(sighting.ready_at),
                _ => {}
            }
            self.seen.insert(name, sighting);
        }
        (ready, next)
    }

    /// For a file that has been taken, whose name may come again.
    pub(super) fn forget(&mut self, name: &str) {
        self.seen.remove(name);
    }

    /// For how long it is known to have been unchanged.
    fn age(&self, version: &Version, clock: SystemTime) -> Duration {
        let modified = version.modified.as_deref().filter(|_| self.is_local);
        let modified = modified.and_then(|text| humantime::parse_rfc3339(text).ok());
        (modified.and_then(|time| clock.duration_since(time).ok())).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn look(inbox: &mut Inbox, files: &[(&str, u64)], now: Instant) -> (String, Option<Instant>) {
        let modified = Some("1970-01-01T00:00:10Z".to_owned());
        let version = |size| Version {
            size,
            modified: modified.clone(),
            is_open: false,
        };
        let files = files
            .iter()
            .map(|(name, size)| (name.to_string(), version(*size)));
        let clock = SystemTime::UNIX_EPOCH + 12 * SECOND;
        let (ready, next) = inbox.sort(files.collect(), (now, clock));
        (ready.into_iter().map(|(name, _)| name).collect(), next)
    }

    #[test]
    fn a_new_file_holds_later_ones_up_and_a_growing_one_does_not() {
        let (mut inbox, start) = (Inbox::new(SECOND, false), Instant::now());
        let at = |seconds| start + seconds * SECOND;
        assert_eq!(
            look(&mut inbox, &[("b", 1)], at(0)),
            ("".into(), Some(at(1)))
        );
        assert_eq!(
            look(&mut inbox, &[("a", 1), ("b", 1)], at(1)),
            ("".into(), Some(at(2)))
        );
        assert_eq!(
            look(&mut inbox, &[("a", 2), ("b", 1)], at(2)),
            ("b".into(), None)
        );
        assert_eq!(look(&mut inbox, &[("a", 2)], at(3)), ("a".into(), None));
    }

    #[test]
    fn only_a_local_file_s_own_time_counts_towards_settling() {
        let now = Instant::now();
        let first = |settle, is_local| look(&mut Inbox::new(settle, is_local), &[("a", 1)], now);
        assert_eq!(first(SECOND, true), ("a".into(), None));
        assert_eq!(first(5 * SECOND, true), ("".into(), Some(now + 3 * SECOND)));
        assert_eq!(first(SECOND, false), ("".into(), Some(now + SECOND)));
    }
}
