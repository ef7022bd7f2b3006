//! The turns of members that have no connection, and whose connects fail.
//!
//! Such a connect may hang on to its permit, or have a healthy member's connection closed for
//! nothing. So these members get half of what is free, and a tenth of the budget if that is more.
//! In a full budget, each place of that tenth takes at most ten connects a second.
//!
//! A member's group follows its latest failure, so a server that refused and has since gone mute
//! holds up the quick group for one turn.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::breaker::ConnectFailures;

/// A failure that takes this long is slow. A quicker one is charged as much.
const SLOW: Duration = Duration::from_millis(100);

/// Whether it has failed more than once, its ticket and its id.
type Position = (bool, u64, usize);

#[derive(Default)]
struct Group {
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
    groups: [Group; 2],
    /// With the index of each one's group.
    members: HashMap<usize, (usize, State)>,
    tickets: u64,
}

fn tenth(max: usize) -> usize {
    (max / 10).max(1)
}

impl RetryTurns {
    pub(crate) fn queued(&self) -> usize {
        self.groups.iter().map(|group| group.queue.len()).sum()
    }

    pub(crate) fn is_queued(&self, id: usize) -> bool {
        matches!(self.members.get(&id), Some((_, State::Queued(_))))
    }

    pub(crate) fn has(&self, id: usize) -> bool {
        self.members.contains_key(&id)
    }

    pub(crate) fn join(&mut self, id: usize, failures: ConnectFailures) {
        self.tickets += 1;
        let group = usize::from(failures.took >= SLOW);
        let place = (failures.repeated, self.tickets, id);
        self.groups[group].queue.insert(place);
        self.members.insert(id, (group, State::Queued(place)));
    }

    /// Says whether the member was here. After a connect that `worked` the next turn comes at
    /// once, so that the members of a server that is back follow each other quickly.
    pub(crate) fn leave(&mut self, id: usize, worked: bool) -> bool {
        let Some((group, state)) = self.members.remove(&id) else {
            return false;
        };
        let group = &mut self.groups[group];
        match state {
            State::Queued(place) => drop(group.queue.remove(&place)),
            State::Out => {
                group.out -= 1;
                group.next = group.next.filter(|_| !worked);
            }
        }
        true
    }

    /// A member whose turn has come, in a budget of `max` with `free` permits.
    pub(crate) fn admit(&mut self, max: usize, free: usize, now: Instant) -> Option<usize> {
        let is_open = |group: &Group| {
            group.out < free
                || (group.out < tenth(max) && group.next.is_none_or(|next| next <= now))
        };
        let (index, group) = (self.groups.iter_mut().enumerate())
            .find(|(_, group)| !group.queue.is_empty() && is_open(group))?;
        let mut due = group.queue.range((group.repeats_turn, 0, 0)..);
        let place @ (repeated, _, id) = *due.next().or(group.queue.first())?;
        group.queue.remove(&place);
        group.repeats_turn = !repeated;
        group.out += 1;
        group.next = Some(now + SLOW / tenth(max) as u32);
        self.members.insert(id, (index, State::Out));
        Some(id)
    }

    /// When time alone gives somebody a turn.
    pub(crate) fn due(&self, max: usize) -> Option<Instant> {
        (self.groups.iter())
            .filter(|group| !group.queue.is_empty() && group.out < tenth(max))
            .filter_map(|group| group.next)
            .min()
    }
}
