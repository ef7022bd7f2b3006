//! A pool's connections and waiters: slots that callers claim directly, and a queue.
//!
//! A connection is a box. An idle one lies in its slot's cell, and whoever swaps it out is its
//! only holder. That swap is all that a warm claim needs. Everything else happens under the
//! slow path's one lock, and the gate tells a claim or a return when to go there.
//!
//! No wake-up is lost because each side writes before it reads. A return puts the box in the
//! cell and then reads the gate; the first waiter shuts the gate and then looks in the cells.
//! One of them must see the other. Flagging a slot and clearing its bit in the bitmap work the
//! same way, and the loom tests check all three.
//!
//! The shelf knows no adapter and no actor. It wakes the actors through their wakers, and it
//! outlives them.

mod control;
mod fast_path;
mod jobs;
mod pipelines;
mod queue;
mod reclaim;
mod report;
mod slow_path;
mod state;
mod upkeep;

use std::sync::Arc;

use tokio::time::Instant;

use self::fast_path::Slots;
use self::slow_path::SlowPath;
use super::sync;
use crate::contract::limits::Limits;

pub(crate) use self::fast_path::Claim;
pub(crate) use self::jobs::{Job, JobKind, NextJob};
pub(crate) use self::pipelines::{Admitted, Report};
pub(crate) use self::queue::{Ticket, Waiter};
pub(crate) use self::slow_path::{Joined, Refused};
pub(crate) use self::state::{Check, Tier};

pub(crate) struct Shelf<T> {
    slots: Slots<T>,
    /// Shared with the slots, so that a claim can be returned without the shelf.
    slow_path: Arc<SlowPath<T>>,
}

impl<T> Shelf<T> {
    pub(crate) fn new(limits: Limits, now: Instant) -> Self {
        Self {
            slots: Slots::default(),
            slow_path: Arc::new(SlowPath::new(limits, now)),
        }
    }
}
