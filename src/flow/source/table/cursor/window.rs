//! All that a cursor knows of what it has delivered, and how a checkpoint keeps that.
//!
//! A batch writes the head and the segments that it has changed, so its cost follows its own size.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::below::{Counts, Gaps};
use super::position::{Position, between, id_of, is_coarse};
use super::segment::{Mark, Marks, Rest, Segment, Writers};
use crate::flow::checkpoint::Checkpoint;
use crate::flow::id::Id;
use crate::flow::source::table::ordered::{Range, Row};
use crate::flow::source::table::origin::Origin;
use crate::{Error, ErrorKind, Result, Value};

const HEAD: &str = "window";
const GAPS: &str = "gaps";

/// All that a checkpoint of version 1 has: a position.
pub(super) const POSITION: &str = "cursor";

/// A segment with fewer rows and bytes takes in the next.
const SMALL: (usize, usize) = (250, 1 << 20);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Window {
    /// Tells each stored state from all others. `None` while it differs from what is stored.
    version: Option<u32>,
    /// The rows up to here have left the window.
    pub(super) floor: Option<Position>,
    pub(super) origin: Origin,
    /// Those that a mark's content covers. A column that is added later changes no mark.
    columns: Vec<String>,
    /// Those of the stored segments.
    numbers: Vec<u64>,
    pub(super) counts: Counts,
    #[serde(skip)]
    pub(super) segments: Vec<Segment>,
    #[serde(skip)]
    pub(super) gaps: Gaps,
    #[serde(skip)]
    stored_gaps: Gaps,
}

/// What a segment, or its first part, turns out to hold.
pub(super) struct Revision {
    pub(super) marks: Marks,
    pub(super) bytes: usize,
    /// That of the last row that was found.
    pub(super) last: Option<Position>,
    /// The marks that lie beyond `last`, unless the whole segment was read.
    pub(super) unread: Option<Marks>,
    pub(super) rest: Rest,
}

fn name(number: u64) -> String {
    format!("rows {number}")
}

impl Window {
    pub(super) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let mut window = Self::default();
        window.load(checkpoint)?;
        Ok(window)
    }

    /// Goes back to what the checkpoint has, and gives whether that differs.
    pub(super) fn load(&mut self, checkpoint: &Checkpoint) -> Result<bool> {
        let Some(mut stored) = checkpoint.get::<Self>(HEAD)? else {
            *self = Self {
                floor: checkpoint.get(POSITION)?,
                ..Self::default()
            };
            return Ok(true);
        };
        if stored.version == self.version {
            return Ok(false);
        }
        for &number in &stored.numbers {
            let segment: Segment = checkpoint.get(&name(number))?.ok_or_else(|| {
                let message = format!("its checkpoint lacks `{}`", name(number));
                Error::new(ErrorKind::Internal, message)
            })?;
            let number = Some(number);
            stored.segments.push(Segment { number, ..segment });
        }
        stored.gaps = checkpoint.get(GAPS)?.unwrap_or_default();
        stored.stored_gaps = stored.gaps.clone();
        *self = stored;
        Ok(true)
    }

    pub(super) fn stage(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        if self.version.is_some() {
            return Ok(());
        }
        let old = std::mem::take(&mut self.numbers);
        let mut next = old.iter().max().map_or(0, |highest| highest + 1);
        for segment in &mut self.segments {
            if segment.number.is_none() {
                checkpoint.stage(&name(next), segment)?;
                segment.number = Some(next);
                next += 1;
            }
            self.numbers.extend(segment.number);
        }
        let kept: HashSet<_> = self.numbers.iter().collect();
        for number in old.iter().filter(|number| !kept.contains(number)) {
            checkpoint.stage_removal(&name(*number));
        }
        if self.gaps != self.stored_gaps {
            checkpoint.stage(GAPS, &self.gaps)?;
            self.stored_gaps = self.gaps.clone();
        }
        checkpoint.stage_removal(POSITION);
        self.version = Some(fastrand::u32(..));
        checkpoint.stage(HEAD, self)
    }

    /// Says that a field has changed.
    pub(super) fn touch(&mut self) {
        self.version = None;
    }

    pub(super) fn last(&self) -> Option<&Position> {
        self.before(self.segments.len())
    }

    fn before(&self, at: usize) -> Option<&Position> {
        (self.segments[..at].last().map(|one| &one.last)).or(self.floor.as_ref())
    }

    pub(super) fn range(&self, at: usize) -> Range {
        between(self.before(at), Some(&self.segments[at].last))
    }

    /// The rows and bytes of the segments from `at` on.
    pub(super) fn size_from(&self, at: usize) -> (usize, usize) {
        let add = |(rows, bytes), one: &Segment| (rows + one.marks.0.len(), bytes + one.bytes);
        self.segments.iter().skip(at).fold((0, 0), add)
    }

    /// The marks of a page's rows. `top` is the highest position that is known.
    pub(super) fn marks(&mut self, rows: &[Row], top: &[Value], reuses_ids: bool) -> Marks {
        let Some(names) = rows.first().map(|row| row.record.columns().names()) else {
            return Marks::default();
        };
        if self.columns.is_empty() || !self.columns.iter().all(|one| names.contains(one)) {
            self.columns = names.to_vec();
            self.touch();
            for segment in &mut self.segments {
                segment.number = None;
                (segment.marks.0.iter_mut()).for_each(|mark| mark.content = Mark::UNKNOWN);
            }
        }
        let index = |column: &String| names.iter().position(|name| name == column);
        let indexes = Vec::from_iter(self.columns.iter().filter_map(index));
        let may_recur = match top {
            [Value::Int(_)] => reuses_ids,
            _ => top.first().is_some_and(is_coarse),
        };
        let mark = |row: &Row| {
            let content = indexes.iter().map(|at| &row.record.values()[*at]);
            Mark {
                position: row.position.iter().fold(Id::default(), Id::and_value).0 as u64,
                content: content.fold(Id::default(), Id::and_value).0 as u64 >> 1,
                may_be_replaced: may_recur && row.position.first() == top.first(),
            }
        };
        Marks(rows.iter().map(mark).collect())
    }

    /// Adds rows above all others.
    pub(super) fn push(&mut self, marks: Marks, bytes: usize, last: Position) {
        self.touch();
        self.segments.push(Segment {
            last,
            bytes,
            marks,
            number: None,
            rest: Rest {
                read: Some(Instant::now()),
                ..Rest::default()
            },
            writers: Writers::Unknown,
        });
        self.merge(self.segments.len() - 1);
    }

    /// The newest segment ends at its last row, so the position goes back when that has gone.
    pub(super) fn revise(&mut self, at: usize, revision: Revision) {
        let is_newest = at + 1 == self.segments.len();
        let segment = &mut self.segments[at];
        let last = match revision.last {
            Some(last) if is_newest || revision.unread.is_some() => last,
            None if is_newest => {
                self.touch();
                self.segments.pop();
                if let Some(newest) = self.segments.last_mut() {
                    newest.rest.read = None;
                }
                return;
            }
            _ => segment.last.clone(),
        };
        let remainder = revision.unread.map(|marks| Segment {
            last: segment.last.clone(),
            bytes: segment.bytes.saturating_sub(revision.bytes),
            marks,
            number: None,
            rest: Rest::default(),
            writers: segment.writers,
        });
        segment.rest = revision.rest;
        if remainder.is_some() || segment.marks != revision.marks || segment.last != last {
            (segment.marks, segment.bytes) = (revision.marks, revision.bytes);
            (segment.last, segment.number) = (last, None);
            self.segments.splice(at + 1..at + 1, remainder);
            self.touch();
        }
        self.merge(at);
    }

    fn merge(&mut self, at: usize) {
        let [.., before, segment] = &self.segments[..=at] else {
            return;
        };
        if before.marks.0.len() < SMALL.0 && before.bytes < SMALL.1 || segment.marks.0.is_empty() {
            self.touch();
            let segment = self.segments.remove(at);
            let before = &mut self.segments[at - 1];
            before.marks.0.extend(segment.marks.0);
            before.bytes += segment.bytes;
            (before.last, before.number) = (segment.last, None);
            before.writers = before.writers.min(segment.writers);
            before.rest = Rest {
                quiet_since: before.rest.quiet_since.max(segment.rest.quiet_since),
                read: before.rest.read.min(segment.rest.read),
            };
        }
    }

    /// Has a segment read again soon, with its last row as one that [may be replaced](Mark).
    pub(super) fn doubt(&mut self, at: usize) {
        self.touch();
        let segment = &mut self.segments[at];
        (segment.number, segment.rest.read) = (None, None);
        if let Some(last) = segment.marks.0.last_mut() {
            last.may_be_replaced = true;
        }
    }

    /// Raises the floor past the oldest segment, whose rows have these positions.
    pub(super) fn forget_oldest(&mut self, positions: &[Vec<Value>]) {
        self.touch();
        let Segment { last, .. } = self.segments.remove(0);
        let ids = positions.iter().map(|one| id_of(one)).chain([last.id()]);
        if let Some(ids) = ids.collect::<Option<Vec<_>>>()
            && self.floor.as_ref().is_none_or(|floor| floor.id().is_some())
        {
            let after = self.floor.as_ref().and_then(Position::id);
            self.gaps.extend(after, ids.into_iter());
        }
        (self.counts).extend(self.floor.replace(last), positions.len() as u64);
    }

    /// For when the source has no row up to the floor, so that any which comes there is new.
    pub(super) fn remove_floor(&mut self) {
        self.touch();
        (self.floor, self.gaps, self.counts) = Default::default();
    }
}
