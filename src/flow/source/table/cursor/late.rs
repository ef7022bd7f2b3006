//! Finding the rows that appear below the position.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::page::Page;
use super::position::{Position, between, id_of};
use super::segment::{Marks, Replaced, Segment, Writers};
use super::window::Revision;
use super::{Cursor, LARGEST_PAGE, WINDOW, bytes_of};
use crate::flow::batch::Batch;
use crate::flow::{refused, wrong};
use crate::{Record, Result, Value};

/// One with more rows is split when it is read again.
pub(super) const LARGEST_SEGMENT: usize = LARGEST_PAGE + 1000;

const GAPS_OF_A_QUERY: usize = 100;

impl Cursor {
    /// Reads again whatever is [due](super::segment::Rest::is_due), while the batch has room.
    pub(super) async fn look_back(
        &mut self,
        batch: &mut Batch<'_>,
        now: Instant,
        shortest_rest: Option<Duration>,
    ) -> Result<()> {
        // The newest first, since that is where ids begin to be given again.
        let is_due = move |segment: &Segment| segment.rest.is_due(now, shortest_rest);
        while !batch.is_full()
            && let Some(at) = self.window.segments.iter().rposition(is_due)
        {
            self.review(at, batch).await?;
        }
        if !batch.is_full() && self.below.is_due(now, shortest_rest) {
            self.look_below(batch).await?;
        }
        Ok(())
    }

    /// Adds a segment's new rows to the batch. Gives the positions of all its rows, unless some
    /// have found no room.
    async fn review(
        &mut self,
        at: usize,
        batch: &mut Batch<'_>,
    ) -> Result<Option<Vec<Vec<Value>>>> {
        let (range, ceiling) = ([self.window.range(at)], batch.ceiling());
        let Page { rows, is_whole } =
            Page::read(&self.ordered, &range, LARGEST_SEGMENT, ceiling).await?;
        let last = (rows.last().map(|row| Position::of(&row.position))).transpose()?;
        let is_whole = is_whole || last.as_ref() == Some(&self.window.segments[at].last);
        let is_top = is_whole && at + 1 == self.window.segments.len();
        let top = last.as_ref().filter(|_| is_top).or(self.window.last());
        let top = top.map(Position::values).unwrap_or_default();
        let found = self.window.marks(&rows, &top, self.reuses_ids);
        let replaced = self.replaced(at, &found, is_top, ceiling).await?;
        if replaced.goes_on && (is_whole || !replaced.marks.is_empty()) {
            self.doubt_ids_before(at).await?;
        }

        let segment = &self.window.segments[at];
        let news = segment.marks.without(&replaced.marks).news(&found);
        let unread = (!is_whole).then(|| {
            let (read, mut marks) = (found.positions(), segment.marks.clone());
            marks.0.retain(|mark| !read.contains(&mark.position));
            marks
        });
        let mut revision = Revision {
            marks: Marks::default(),
            bytes: bytes_of(&rows),
            last,
            unread,
            rest: segment.rest,
        };
        revision.rest.read = Some(Instant::now());
        let mut positions = Vec::with_capacity(rows.len());
        for ((row, mark), is_new) in rows.into_iter().zip(found.0).zip(news) {
            if is_new && batch.is_full() {
                revision.rest.read = None;
                continue;
            }
            revision.marks.0.push(mark);
            positions.push(row.position.clone());
            if is_new {
                revision.rest.quiet_since = Instant::now();
                self.ordered.add(row, batch)?;
            }
        }
        let positions = revision.rest.read.and(Some(positions));
        self.window.revise(at, revision);
        Ok(positions)
    }

    async fn replaced(
        &mut self,
        at: usize,
        found: &Marks,
        is_top: bool,
        ceiling: usize,
    ) -> Result<Replaced> {
        let segment = &self.window.segments[at];
        if segment.marks == *found {
            return Ok(Replaced::default());
        }
        let (same, changed) = segment.marks.same_and_changed(found);
        let has_all_changed = same == 0;
        // Where ids are not used again, only a table that was emptied and filled has them twice.
        let is_top = is_top && (self.reuses_ids || has_all_changed);
        let replaced = (segment.marks).replaced(found, segment.last.id().is_some(), is_top);
        if has_all_changed && !replaced.marks.is_empty() {
            self.is_volatile(ceiling).await?;
        } else if has_all_changed && changed > 1 {
            self.check_refill(ceiling).await?;
        }
        Ok(match self.is_volatile {
            Some(true) => Replaced::default(),
            _ => replaced,
        })
    }

    /// For when every id from a segment on has gone or been given again.
    async fn doubt_ids_before(&mut self, at: usize) -> Result<()> {
        if let Some(before) = at.checked_sub(1) {
            self.window.doubt(before);
        } else if let Some(floor) = self.window.floor.clone() {
            if !self.ordered.has(between(None, Some(&floor))).await? {
                self.window.remove_floor();
            } else if self.reuses_ids && !self.window.counts.is_empty() {
                return Err(refused(format!(
                    "every row above {} has gone or changed, and the table uses the ids of deleted \
                     rows again, so the `cursor` cannot tell which rows are new; read them all \
                     again with `--start-over`",
                    self.ordered.describe(&floor.values())
                )));
            }
        }
        Ok(())
    }

    /// Lets the oldest segments go, each after a last reading.
    pub(super) async fn shrink(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        while !batch.is_full()
            && self.has_surplus()
            && self.have_writers_ended(batch.ceiling()).await?
        {
            match self.review(0, batch).await? {
                Some(positions) => self.window.forget_oldest(&positions),
                None => break,
            }
        }
        Ok(())
    }

    /// Whether the window would be large enough without its oldest segment.
    fn has_surplus(&self) -> bool {
        let (rows, bytes) = self.window.size_from(1);
        (self.size).map_or(rows >= WINDOW.0 || bytes >= WINDOW.1, |size| rows >= size)
    }

    /// Whether no transaction that the server shows can still add to the oldest segment.
    async fn have_writers_ended(&mut self, ceiling: usize) -> Result<bool> {
        let dialect = self.ordered.dialect;
        if let Some(name) = dialect.dirty_reads {
            let most = self.window.segments[0].marks.0.len() + 1;
            let request = (self.ordered).select(&[self.window.range(0)], &format!("limit {most}"));
            let page = Page::of(&self.ordered, request.meta(name, "true"), ceiling).await?;
            let found = self.window.marks(&page.rows, &[], false);
            return Ok(self.window.segments[0].marks.surplus(&found).is_empty());
        }
        let Some(query) = dialect.open_transactions else {
            return Ok(true);
        };
        if self.window.segments[0].writers == Writers::Ended {
            return Ok(true);
        }
        // A row has the time at which its transaction began, but an id that was drawn to write it.
        let is_id = self.window.segments[0].last.id().is_some();
        let name = |row: &Record| match row.values() {
            [_, Value::Bool(false)] if is_id => None,
            values => values.first()?.as_str().map(str::to_owned),
        };
        let rows = self.ordered.get(query.into()).await?;
        let open: HashSet<String> = rows.iter().filter_map(name).collect();
        if open.is_disjoint(&self.awaited) {
            for segment in &mut self.window.segments {
                segment.writers = match segment.writers {
                    Writers::Unknown if !open.is_empty() => Writers::Awaited,
                    _ => Writers::Ended,
                };
            }
            self.awaited = open;
        }
        Ok(self.window.segments[0].writers == Writers::Ended)
    }

    /// Delivers the rows in gaps, and stops at any other that the cursor has passed.
    async fn look_below(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.ordered.refuse_nulls("cursor").await?;
        self.fill_gaps(batch).await?;
        if batch.is_full() {
            return Ok(());
        }
        if let (None, Some(floor)) = (self.size, self.window.floor.clone()) {
            let mut found = Vec::new();
            for range in self.window.counts.ranges(Some(&floor)) {
                found.push(self.ordered.count(range).await?);
            }
            // One in a gap may have come just now.
            let missed = self.window.counts.surplus(&found);
            if missed > 0 && !self.fill_gaps(batch).await? {
                return Err(refused(format!(
                    "the `cursor` has missed {missed} of the rows up to {}, which came long after \
                     higher ones; use an outbox (`after = \"delete\"`), or set a `window` of more \
                     rows and read them all again with `--start-over`",
                    self.ordered.describe(&floor.values())
                )));
            }
            if self.window.counts.lower(&found) {
                self.window.touch();
            }
        }
        self.below.read = (!batch.is_full()).then(Instant::now);
        Ok(())
    }

    /// Gives whether it has found a row.
    async fn fill_gaps(&mut self, batch: &mut Batch<'_>) -> Result<bool> {
        let before = batch.len();
        let mut ranges = self.window.gaps.ranges();
        while !batch.is_full() && !ranges.is_empty() {
            let some = Vec::from_iter(ranges.drain(..ranges.len().min(GAPS_OF_A_QUERY)));
            let page = Page::read(&self.ordered, &some, batch.room(), batch.ceiling()).await?;
            for row in page.rows {
                let id = id_of(&row.position).ok_or_else(|| {
                    let position = self.ordered.describe(&row.position);
                    wrong(format!("the `cursor` has {position} among whole numbers"))
                })?;
                self.window.gaps.fill(id);
                self.window.counts.fill(id);
                self.window.touch();
                self.ordered.add(row, batch)?;
            }
            if !page.is_whole {
                ranges = self.window.gaps.ranges();
            }
        }
        self.window.gaps.trim();
        Ok(batch.len() > before)
    }
}
