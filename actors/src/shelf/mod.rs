//! A pool's connections and waiters: slots that callers claim directly, and a queue.
//!
//! A connection is a box. An idle one lies in its slot's cell, and whoever swaps it out is its
//! only holder. That swap is all that a warm claim needs. Everything else happens under the
//! desk's one lock, and the gate tells a claim or a return when to go there.
//!
//! No wake-up is lost because each side writes before it reads. A return puts the box in the
//! cell and then reads the gate; the first waiter shuts the gate and then looks in the cells.
//! One of them must see the other. Flagging a slot and clearing its bit in the rack work the
//! same way, and the loom tests check all three.
//!
//! The shelf knows no adapter and no actor. It wakes the actors through their bells, and it
//! outlives them.

mod admission;
mod chores;
mod claim;
mod control;
mod desk;
mod gate;
mod hints;
mod ledger;
mod queue;
mod rack;
mod report;
mod slot;
mod upkeep;
mod wakes;
mod yielding;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::admission::{Joined, Refused};
pub(crate) use self::chores::{Chore, Job, Tended};
pub(crate) use self::claim::Claim;
pub(crate) use self::ledger::{Census, Check, Tier};
pub(crate) use self::queue::{Backlog, Ticket, Waiter};
pub(crate) use self::report::Counts;

use self::desk::Desk;
use self::queue::Outcome;
use self::rack::Rack;
use self::slot::Slot;
use super::sync;
use crate::Error;
use crate::limits::Limits;
use crate::pool::acquire::Site;

/// How often the pool actor looks at a shelf that is in use.
pub(crate) const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Shelf<T> {
    rack: Rack<T>,
    /// Shared with the slots, so that a claim can be returned without the shelf.
    desk: Arc<Desk<T>>,
}

impl<T> Shelf<T> {
    pub(crate) fn new(limits: Limits, now: Instant) -> Self {
        Self {
            rack: Rack::default(),
            desk: Arc::new(Desk::new(limits, now)),
        }
    }

    /// The warm path. `None` means that the caller must [`join`](Self::join).
    #[inline]
    pub(crate) fn take(&self, site: Site) -> Option<Claim<T>> {
        loop {
            let gate = self.desk.gate.read();
            if !gate.is_open() {
                return None;
            }
            let (slot, item) = match hints::pop(self.desk.id, gate.window()) {
                Some(index) => match self.rack.take_at(index) {
                    Some(found) => found,
                    None => continue,
                },
                None => self.rack.take_first()?,
            };
            if self.desk.is_fit(slot, gate) {
                return Some(Slot::claim(slot, item, site));
            }
            self.desk.set_aside(slot, item);
        }
    }

    /// Asks for a waiter's outcome. Once this is ready, the ticket is spent.
    pub(crate) fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<Claim<T>, Error>> {
        let outcome = self.desk.lock().ledger.queue.poll(ticket, waker);
        outcome.map(|outcome| self.redeem(outcome))
    }

    /// Spends a ticket early, in constant time. Gives the outcome if there already was one.
    pub(crate) fn leave(&self, ticket: Ticket) -> Option<Result<Claim<T>, Error>> {
        let mut desk = self.desk.lock();
        desk.stir();
        let outcome = desk.ledger.queue.remove(ticket);
        desk.queue_shrank();
        outcome.map(|outcome| self.redeem(outcome))
    }

    fn redeem(&self, outcome: Outcome<T>) -> Result<Claim<T>, Error> {
        outcome.map(|(index, item)| Claim::new(self.rack.slot(index).clone(), item))
    }
}
