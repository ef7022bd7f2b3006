//! The turns of members that have no connection, and whose connects fail.
//!
//! Such a connect may hang on to its permit, or have a healthy member's connection closed for
//! nothing. So these members get half of what is free, and a tenth of the budget if that is more.
//! In a full budget, each place of that tenth takes at most ten connects a second.
//!
//! A member's lane follows its latest failure, so a server that refused and has since gone mute
//! holds up the quick lane for one turn.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::breaker::ConnectFailures;

/// A failure that takes this long is slow. A quicker one is charged as much.
const SLOW: Duration = Duration::from_millis(100);

/// Whether it has failed more than once, its ticket and its id.
type Position = (bool, u64, usize);

#[derive(Default)]
struct Lane {
    queue: BTreeSet<Position>,
    /// Those who have failed only once get every other turn, and the rest the turns between.
    repeats_turn: bool,
    /// How many have their turn now.
    out: usize,
    /// The earliest next turn, unless permits are free.
    next: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Becomes `Out` in [`RetryTurns::admit`].
    Queued(Position),
    Out,
}

#[derive(Default)]
pub(crate) struct RetryTurns {
    /// For quick failures and for slow ones, so that refusals do not wait behind servers known to be mute.
    lanes: [Lane; 2],
    /// With the index of each one's lane.
    members: HashMap<usize, (usize, State)>,
    tickets: u64,
}

fn tenth(max: usize) -> usize {
    (max / 10).max(1)
}

impl RetryTurns {
    pub(crate) fn queued(&self) -> usize {
        self.lanes.iter().map(|lane| lane.queue.len()).sum()
    }

    pub(crate) fn is_queued(&self, id: usize) -> bool {
        matches!(self.members.get(&id), Some((_, State::Queued(_))))
    }

    pub(crate) fn has(&self, id: usize) -> bool {
        self.members.contains_key(&id)
    }

    pub(crate) fn join(&mut self, id: usize, failures: ConnectFailures) {
        self.tickets += 1;
        let lane = usize::from(failures.took >= SLOW);
        let place = (failures.repeated, self.tickets, id);
        self.lanes[lane].queue.insert(place);
        self.members.insert(id, (lane, State::Queued(place)));
    }

    /// Says whether the member was here. After a connect that `worked` the next turn comes at
    /// once, so that the members of a server that is back follow each other quickly.
    pub(crate) fn leave(&mut self, id: usize, worked: bool) -> bool {
        let Some((lane, state)) = self.members.remove(&id) else {
            return false;
        };
        let lane = &mut self.lanes[lane];
        match state {
            State::Queued(place) => drop(lane.queue.remove(&place)),
            State::Out => {
                lane.out -= 1;
                lane.next = lane.next.filter(|_| !worked);
            }
        }
        true
    }

    /// A member whose turn has come, in a budget of `max` with `free` permits.
    pub(crate) fn admit(&mut self, max: usize, free: usize, now: Instant) -> Option<usize> {
        let is_open = |lane: &Lane| {
            lane.out < free || (lane.out < tenth(max) && lane.next.is_none_or(|next| next <= now))
        };
        let (index, lane) = (self.lanes.iter_mut().enumerate())
            .find(|(_, lane)| !lane.queue.is_empty() && is_open(lane))?;
        let mut due = lane.queue.range((lane.repeats_turn, 0, 0)..);
        let place @ (repeated, _, id) = *due.next().or(lane.queue.first())?;
        lane.queue.remove(&place);
        lane.repeats_turn = !repeated;
        lane.out += 1;
        lane.next = Some(now + SLOW / tenth(max) as u32);
        self.members.insert(id, (index, State::Out));
        Some(id)
    }

    /// When time alone gives somebody a turn.
    pub(crate) fn due(&self, max: usize) -> Option<Instant> {
        (self.lanes.iter())
            .filter(|lane| !lane.queue.is_empty() && lane.out < tenth(max))
            .filter_map(|lane| lane.next)
            .min()
    }
}
