//! A table or query that is read from a stored position on, and left as it is.
//!
//! A row may appear below the position: its transaction was slow, or its value was assigned early or
//! twice. So the latest rows stay in a [window](window), which is read again and compared with the
//! [marks](segment) of what was delivered. That needs no clock, no right beyond reading, and no
//! knowledge of how values are assigned.
//!
//! Rows leave the window once enough others have followed, and the transactions that could add to
//! them have ended. [Gaps and counts](below) are then all that is left of them.

mod below;
mod identity;
mod late;
mod page;
mod position;
mod segment;
mod window;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::page::{Page, inexact};
use self::position::{Position, between, tells_age};
use self::segment::Rest;
use self::window::Window;
use super::ordered::{Ordered, Row};
use super::origin::Origin;
use crate::Result;
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::{Access, Checkpoint};
use crate::flow::source::{Base, Identity, OpenSource, Remaining, need_data_folder};
use crate::flow::wrong;

/// The rows or bytes, whichever is less, that the window holds unless the settings give its size.
const WINDOW: (usize, usize) = (10_000, 64 << 20);
const LARGEST_WINDOW: usize = 1_000_000;

/// How many rows an open transaction may add to the window before the cursor waits for it.
const MOST_HELD: usize = 1_000_000;
const WHILE_HELD: Duration = Duration::from_secs(1);

const LARGEST_PAGE: usize = 5000;

pub(super) struct Cursor {
    ordered: Ordered,
    checkpoint: Checkpoint,
    window: Window,
    /// The setting `window`, by which the user vouches for how late a row can be.
    size: Option<usize>,
    /// Those that the server has not refused.
    origin_queries: Vec<&'static str>,
    reuses_ids: bool,
    /// Whether each reading gives other rows, once that has mattered.
    is_volatile: Option<bool>,
    /// The transactions that [awaited](segment::Writers::Awaited) segments wait for.
    awaited: HashSet<String>,
    /// Of what lies below the window.
    below: Rest,
    is_waiting: bool,
    /// Whether its settings have been compared with the flow's previous ones.
    is_accepted: bool,
}

impl Cursor {
    pub(super) async fn open(base: Base, dialect: Dialect, access: &Access) -> Result<Self> {
        base.takes_only("read by a cursor", &["cursor", "window"])?;
        need_data_folder(access, "`cursor`")?;
        let from = &base.from;
        if (from.window).is_some_and(|rows| !(1..=LARGEST_WINDOW).contains(&rows)) {
            return Err(wrong(format!(
                "`window` must be from 1 to {LARGEST_WINDOW} rows"
            )));
        }
        // Under other settings the position would mean something else.
        let source = format!(
            "cursor {} {} {}",
            from.resource,
            from.cursor.join(","),
            from.what
        );
        Ok(Self {
            ordered: Ordered::new(&base, dialect, from.cursor.clone()),
            checkpoint: Checkpoint::open(access, source).await?,
            window: Window::default(),
            size: from.window,
            origin_queries: dialect.origin.to_vec(),
            reuses_ids: false,
            is_volatile: None,
            awaited: HashSet::new(),
            below: Rest::default(),
            is_waiting: false,
            is_accepted: false,
        })
    }

    async fn read(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let began = Instant::now();
        if batch.len() == 0 {
            if self.window.load(&self.checkpoint)? {
                self.awaited.clear();
                self.below.read = None;
            }
            if !self.check_origin(batch.flow, batch.ceiling()).await? {
                return Ok(Remaining::Empty);
            }
            self.look_back(batch, began, Some(batch.flow.wait)).await?;
            self.shrink(batch).await?;
            if batch.is_full() {
                return Ok(Remaining::More);
            }
            if self.must_wait(&batch.flow.name) {
                return Ok(match batch.len() {
                    0 => Remaining::NotBefore(began + WHILE_HELD),
                    _ => Remaining::Closed,
                });
            }
        }
        if self.read_on(batch).await? {
            return Ok(Remaining::More);
        }
        // A flow that may end now has no later poll to leave anything to.
        if batch.len() == 0 && (batch.flow.exits_if_empty() || batch.flow.max_empty_polls > 0) {
            self.look_back(batch, began, None).await?;
        }
        Ok(Remaining::Empty)
    }

    /// Adds rows above the position, and gives whether there may be more.
    async fn read_on(&mut self, batch: &mut Batch<'_>) -> Result<bool> {
        let above = [between(self.window.last(), None)];
        let most = batch.room().min(LARGEST_PAGE);
        let page = Page::read(&self.ordered, &above, most, batch.ceiling()).await?;
        let Some(top) = page.rows.last().map(|row| row.position.clone()) else {
            return Ok(false);
        };
        if self.size.is_none() && !page.rows.iter().all(|row| tells_age(&row.position[0])) {
            return Err(wrong(format!(
                "`{}` holds neither numbers nor times, so a new row may sort below the `cursor` \
                 and be missed; use such a column, or an outbox (`after = \"delete\"`)\n  if its \
                 values do rise, as ULIDs do, say so with `window = {}`",
                self.ordered.columns[0], WINDOW.0
            )));
        }
        let last = Position::of(&top)?;
        if self.window.last() == Some(&last) {
            return Err(inexact(&self.ordered, &top));
        }
        let marks = self.window.marks(&page.rows, &top, self.reuses_ids);
        self.window.push(marks, bytes_of(&page.rows), last);
        for row in page.rows {
            self.ordered.add(row, batch)?;
        }
        Ok(true)
    }

    fn must_wait(&mut self, flow: &str) -> bool {
        let most = self.size.unwrap_or(WINDOW.0) + MOST_HELD;
        let was_waiting = self.is_waiting;
        self.is_waiting = self.window.size_from(1).0 >= most;
        if self.is_waiting && !was_waiting {
            tollgate_actors::log!(warn, flow, "waits for a transaction at its source to end");
        }
        self.is_waiting
    }
}

fn bytes_of(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.record.size()).sum()
}

#[async_trait]
impl OpenSource for Cursor {
    async fn fetch(&mut self, batch: &mut Batch<'_>) -> Result<Remaining> {
        let remaining = self.read(batch).await?;
        // What it has learnt holds at once, as it depends on no delivery.
        if batch.len() == 0 {
            self.checkpoint.unstage();
            self.stage()?;
            self.checkpoint.advance().await?;
        }
        Ok(remaining)
    }

    fn checkpoint(&mut self) -> Option<&mut Checkpoint> {
        Some(&mut self.checkpoint)
    }

    fn has_place(&self) -> Result<bool> {
        Ok(Window::of(&self.checkpoint)?.last().is_some())
    }

    async fn go_on(&mut self) -> Result<()> {
        self.take_previous_place().await
    }

    fn stage(&mut self) -> Result<()> {
        self.window.stage(&mut self.checkpoint)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        Ok(())
    }

    async fn identity(&mut self) -> Result<Identity> {
        let origin = Origin::read(&self.ordered, &mut self.origin_queries).await?;
        Ok(match origin.names_server() {
            true => {
                let (columns, relation) =
                    (self.ordered.columns.join(","), self.ordered.relation.sql());
                Identity::Shared(format!("{} {columns} {relation}", origin.database()))
            }
            false => Identity::Local,
        })
    }

    /// Each batch begins from the checkpoint.
    async fn give_back(&mut self) {}

    fn holds_connection(&self) -> bool {
        false
    }
}
