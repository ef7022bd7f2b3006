//! Whether the source is still the one that the checkpoint belongs to.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;

use super::Cursor;
use super::late::LARGEST_SEGMENT;
use super::page::Page;
use super::position::between;
use super::window::{POSITION, Window};
use crate::Result;
use crate::flow::id::Id;
use crate::flow::source::table::ordered::{ALL, Row};
use crate::flow::source::table::origin::{Likeness, Origin};
use crate::flow::{Flow, wrong};

/// In this time, a clock that counts seconds has moved on.
const TICK: Duration = Duration::from_millis(1100);

impl Cursor {
    /// Gives false while the source is in doubt and has no row to settle that.
    pub(super) async fn check_origin(&mut self, flow: &Flow, ceiling: usize) -> Result<bool> {
        let now = Origin::read(&self.ordered, &mut self.origin_queries).await?;
        if !self.is_accepted {
            // With a key, a repeat is an upsert.
            if !flow.starts_over && flow.to.key.is_empty() {
                self.check_previous_settings(&flow.name).await?;
            }
            self.checkpoint.note_use().await?;
            self.is_accepted = true;
        }
        self.reuses_ids = now.reuses_ids();
        if let Some(last) = self.window.last().map(|last| last.values()) {
            let likeness = self.window.origin.likeness(&now);
            if likeness == Likeness::Unsure && !self.ordered.has(ALL).await? {
                return Ok(false);
            }
            let is_same = match likeness {
                Likeness::Same => true,
                Likeness::Different => false,
                // Without a row up to the position, none can be passed over.
                Likeness::Unsure => {
                    !self.ordered.has(vec![("<=", last.clone())]).await?
                        || self.ordered.has(vec![(">=", last.clone())]).await?
                            && self.has_delivered_rows(ceiling).await?
                }
            };
            if !is_same {
                return Err(wrong(format!(
                    "its checkpoint, at {}, belongs to another database, or to a table that has \
                     been made anew; point `{}` back there, or read this one from its start with \
                     `tollgate run {} --start-over`",
                    self.ordered.describe(&last),
                    self.ordered.resource,
                    flow.name
                )));
            }
        }
        if self.window.origin.learn(now) {
            self.window.touch();
        }
        Ok(true)
    }

    /// Refuses to begin anew with rows that the flow may have delivered under other settings.
    async fn check_previous_settings(&self, flow: &str) -> Result<()> {
        match self.checkpoint.previous(POSITION).await? {
            Some(previous) if Window::of(&previous)?.last().is_some() => Err(wrong(format!(
                "its `resource`, `what` or `cursor` has changed, so it may deliver rows again\n  \
                 `tollgate run {flow} --go-on` keeps its place, and `--start-over` reads them all"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) async fn take_previous_place(&mut self) -> Result<()> {
        let Some(previous) = self.checkpoint.previous(POSITION).await? else {
            return Ok(());
        };
        let after_resource = previous.source().splitn(3, ' ').nth(2).unwrap_or_default();
        match after_resource.starts_with(&(self.ordered.columns.join(",") + " ")) {
            true => self.checkpoint.take_over(previous).await,
            false => Err(wrong(
                "its place is in other columns than those of `cursor`, so it cannot go on",
            )),
        }
    }

    /// For when every row of a segment has changed.
    pub(super) async fn check_refill(&mut self, ceiling: usize) -> Result<()> {
        let is_in_doubt = self.size.is_none() && self.window.origin.may_hide_refill();
        if !is_in_doubt || self.has_delivered_rows(ceiling).await? {
            return Ok(());
        }
        Err(wrong(format!(
            "all the latest rows have changed, and the server does not show this user whether the \
             table was emptied and filled; if it was, run with `--start-over`, and if they were \
             only updated, set `window = {}`",
            super::WINDOW.0
        )))
    }

    /// Whether most of the latest rows are as they were delivered, as far as that can be told.
    async fn has_delivered_rows(&mut self, ceiling: usize) -> Result<bool> {
        let (mut same, mut changed) = (0, 0);
        for at in (0..self.window.segments.len()).rev() {
            let range = [self.window.range(at)];
            let page = Page::read(&self.ordered, &range, LARGEST_SEGMENT, ceiling).await?;
            let found = self.window.marks(&page.rows, &[], false);
            let more = self.window.segments[at].marks.same_and_changed(&found);
            (same, changed) = (same + more.0, changed + more.1);
            if same > 0 && same >= changed {
                return Ok(true);
            }
        }
        Ok(self.window.segments.is_empty() || self.is_volatile(ceiling).await?)
    }

    /// Whether each reading gives other rows, as with a column of `now()`. That a row has changed
    /// then means nothing.
    pub(super) async fn is_volatile(&mut self, ceiling: usize) -> Result<bool> {
        if let Some(known) = self.is_volatile {
            return Ok(known);
        }
        let first = self.sample(ceiling).await?;
        sleep(TICK).await;
        let second = self.sample(ceiling).await?;
        let is_volatile =
            !first.is_empty() && first.len() == second.len() && first.is_disjoint(&second);
        Ok(*self.is_volatile.insert(is_volatile))
    }

    async fn sample(&self, ceiling: usize) -> Result<HashSet<Id>> {
        let window = [between(self.window.floor.as_ref(), self.window.last())];
        let request = self.ordered.select(&window, "limit 100");
        let page = Page::of(&self.ordered, request, ceiling).await?;
        Ok(page.rows.iter().map(Row::id).collect())
    }
}
