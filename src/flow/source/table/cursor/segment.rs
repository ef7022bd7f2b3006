//! A stretch of positions, with a mark for each row that was delivered from it. No I/O.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::position::Position;

const LONGEST_REST: Duration = Duration::from_secs(30);

/// It begins after the segment before it, or else after the window's floor.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) last: Position,
    /// About what it takes to read its rows.
    pub(super) bytes: usize,
    pub(super) marks: Marks,
    /// Under which the checkpoint has it. `None` once it has changed.
    #[serde(skip)]
    pub(super) number: Option<u64>,
    #[serde(skip)]
    pub(super) rest: Rest,
    #[serde(skip)]
    pub(super) writers: Writers,
}

/// Digests of one row.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark {
    pub(super) position: u64,
    /// It has 63 bits.
    pub(super) content: u64,
    /// Whether another row at this position is news, and not an update of this one.
    pub(super) may_be_replaced: bool,
}

impl Mark {
    /// The content of a row that was read before a column was dropped.
    pub(super) const UNKNOWN: u64 = 0;

    fn row(&self) -> (u64, u64) {
        (self.position, self.content)
    }
}

/// In the order of their positions.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Marks(pub(super) Vec<Mark>);

/// What has become of the transactions that were open when a segment was first read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writers {
    #[default]
    Unknown,
    /// Those that are left are among the ones that the cursor waits for.
    Awaited,
    Ended,
}

/// When to read something again: the longer it has been quiet, the less often.
#[derive(Clone, Copy)]
pub(super) struct Rest {
    pub(super) quiet_since: Instant,
    /// `None` makes it due.
    pub(super) read: Option<Instant>,
}

impl Default for Rest {
    fn default() -> Self {
        Self {
            quiet_since: Instant::now(),
            read: None,
        }
    }
}

impl Rest {
    /// Without a `shortest` rest, whatever was read before `now` is due.
    pub(super) fn is_due(&self, now: Instant, shortest: Option<Duration>) -> bool {
        self.read.is_none_or(|read| {
            let quiet = read.duration_since(self.quiet_since).min(LONGEST_REST);
            let rest = shortest.map_or(Duration::ZERO, |shortest| quiet.max(shortest));
            now.duration_since(read) > rest
        })
    }
}

/// The marks of the rows that others have taken the place of.
#[derive(Default)]
pub(super) struct Replaced {
    /// Their indexes.
    pub(super) marks: HashSet<usize>,
    /// Whether the ids before the first mark may have been given again too.
    pub(super) goes_on: bool,
}

/// How many there are of each.
struct Tally<T>(HashMap<T, usize>);

impl<T: Eq + Hash> Tally<T> {
    fn of(all: impl Iterator<Item = T>) -> Self {
        let mut counts = HashMap::with_capacity(all.size_hint().0);
        all.for_each(|one| *counts.entry(one).or_default() += 1);
        Self(counts)
    }

    /// Gives whether there was one left.
    fn take(&mut self, one: &T) -> bool {
        let left = self.0.get_mut(one).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }
}

impl Marks {
    pub(super) fn positions(&self) -> HashSet<u64> {
        self.0.iter().map(|mark| mark.position).collect()
    }

    /// The positions at which `found` has more rows than these.
    pub(super) fn surplus(&self, found: &Self) -> HashSet<u64> {
        let mut known = Tally::of(self.0.iter().map(|mark| mark.position));
        let positions = found.0.iter().map(|mark| mark.position);
        positions.filter(|one| !known.take(one)).collect()
    }

    /// Which of `found` are not delivered. Where a new row ties with an updated one, nothing tells
    /// them apart, so both are.
    pub(super) fn news(&self, found: &Self) -> Vec<bool> {
        let surplus = self.surplus(found);
        let tied = (self.0.iter()).filter(|mark| surplus.contains(&mark.position));
        let mut known = Tally::of(tied.map(Mark::row));
        let is_new = |mark: &Mark| surplus.contains(&mark.position) && !known.take(&mark.row());
        found.0.iter().map(is_new).collect()
    }

    /// How many of `found` are as they were delivered, and how many are otherwise.
    pub(super) fn same_and_changed(&self, found: &Self) -> (usize, usize) {
        let (positions, mut known) = (self.positions(), Tally::of(self.0.iter().map(Mark::row)));
        let (mut same, mut changed) = (0, 0);
        for mark in (found.0.iter()).filter(|mark| positions.contains(&mark.position)) {
            match known.take(&mark.row()) || known.take(&(mark.position, Mark::UNKNOWN)) {
                true => same += 1,
                false => changed += 1,
            }
        }
        (same, changed)
    }

    /// Ids are given again from the top down: after the last row has gone or been replaced, so may
    /// each before it, down to the first that is unchanged. `is_top` says that these marks and
    /// `found` both end where the source does.
    pub(super) fn replaced(&self, found: &Self, are_ids: bool, is_top: bool) -> Replaced {
        let (positions, mut rows) = (found.positions(), Tally::of(found.0.iter().map(Mark::row)));
        let is_gone = |mark: &Mark| !positions.contains(&mark.position);
        let mut replaced = Replaced {
            marks: HashSet::new(),
            goes_on: are_ids && is_top && self.0.last().is_some_and(is_gone),
        };
        for (at, mark) in self.0.iter().enumerate().rev() {
            let is_missing = !rows.take(&mark.row()) && mark.content != Mark::UNKNOWN;
            let is_replaced = is_missing && (replaced.goes_on || mark.may_be_replaced);
            if is_replaced && !is_gone(mark) {
                replaced.marks.insert(at);
            }
            replaced.goes_on = is_replaced && are_ids;
        }
        replaced
    }

    pub(super) fn without(&self, indexes: &HashSet<usize>) -> Self {
        let others = (self.0.iter().enumerate()).filter(|(at, _)| !indexes.contains(at));
        Self(others.map(|(_, mark)| *mark).collect())
    }
}

impl From<Marks> for String {
    fn from(marks: Marks) -> Self {
        let bytes = |mark: &Mark| {
            let content = mark.content << 1 | u64::from(mark.may_be_replaced);
            (u128::from(mark.position) << 64 | u128::from(content)).to_be_bytes()
        };
        BASE64_STANDARD.encode(Vec::from_iter(marks.0.iter().flat_map(bytes)))
    }
}

impl TryFrom<String> for Marks {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mark = |bytes: &[u8; 16]| {
            let bits = u128::from_be_bytes(*bytes);
            Mark {
                position: (bits >> 64) as u64,
                content: bits as u64 >> 1,
                may_be_replaced: bits & 1 == 1,
            }
        };
        let bytes = BASE64_STANDARD.decode(text)?;
        Ok(Self(bytes.as_chunks().0.iter().map(mark).collect()))
    }
}
