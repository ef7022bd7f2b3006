//! Which connections a full budget closes, so that others can open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use tokio::time::Instant;

use crate::time::earliest;

/// How long a pool without a connection waits for the richest members to return one. After that
/// any member's return will do, because the richest may hold their leases for long.
const RICHEST_FIRST: Duration = Duration::from_millis(250);

/// Sorts the neediest first: those below their minimum, then those with the fewest, then by turn.
pub(crate) type Need = (bool, usize, u64, usize);

pub(crate) fn need(floor: usize, held: usize, turn: u64, id: usize) -> Need {
    (held >= floor, held, turn, id)
}

/// How long a connection is safe from its budget. A place that changes hands as often as it may
/// still spends four fifths of its time open.
pub(crate) fn min_age(connect_time: Duration) -> Duration {
    (4 * connect_time).clamp(Duration::from_millis(5), Duration::from_secs(2))
}

/// A member's connections and waiters, as its shelf sees them.
#[derive(Default)]
pub(crate) struct Holdings {
    pub(crate) closing: usize,
    /// Its idle connections that are past their minimum age.
    pub(crate) idle: Vec<IdleSlot>,
    /// When the next one's minimum age ends.
    pub(crate) next_aged: Option<Instant>,
    pub(crate) waiting: usize,
    /// When its queue will have lasted as long as a connect. Until then its own connections are
    /// the quicker way to serve it.
    pub(crate) pressing_from: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(crate) struct IdleSlot {
    pub(crate) index: u32,
    pub(crate) used: Instant,
    /// From then on it has been idle for long enough to go even to a richer member.
    pub(crate) spare_from: Instant,
}

pub(crate) struct MemberState {
    pub(crate) floor: usize,
    /// Its permits, less those of closing connections.
    pub(crate) held: usize,
    pub(crate) want: usize,
    pub(crate) turn: u64,
    pub(crate) since: Instant,
    pub(crate) holdings: Holdings,
}

/// Members are named by their place in the slice that [`rebalance`] was given.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Rebalance {
    /// Idle connections to close, as member and slot.
    pub(crate) close: Vec<(usize, u32)>,
    /// How many connections to take as they return.
    pub(crate) returns: usize,
    /// The members whose returns will do, each with the number that it keeps.
    pub(crate) givers: Vec<(usize, usize)>,
    /// When time alone could change the decision.
    pub(crate) again: Option<Instant>,
}

/// The wanted connections one by one, the most needed first.
struct Takers<'a> {
    members: &'a [MemberState],
    /// Connections above a lowered limit, which must go before anybody gains one.
    excess: usize,
    /// With how many more each wants.
    heap: BinaryHeap<Reverse<(Need, usize)>>,
}

/// Who the next connection is for.
enum Taker {
    /// The limit, or a member that has none or is below its minimum. It has waited since then.
    Urgent(Instant),
    /// A member with this many.
    Holding(usize),
}

impl Takers<'_> {
    fn peek(&self, now: Instant) -> Option<Taker> {
        if self.excess > 0 {
            // Any member's return will do, and the shares are evened out afterwards.
            return Some(Taker::Urgent(now.checked_sub(RICHEST_FIRST).unwrap_or(now)));
        }
        let Reverse(((has_floor, held, _, id), _)) = *self.heap.peek()?;
        Some(match has_floor && held > 0 {
            true => Taker::Holding(held),
            false => Taker::Urgent(self.members[id].since),
        })
    }

    fn serve(&mut self) {
        if self.excess > 0 {
            self.excess -= 1;
        } else if let Some(Reverse(((_, held, turn, id), want @ 2..))) = self.heap.pop() {
            let need = need(self.members[id].floor, held + 1, turn, id);
            self.heap.push(Reverse((need, want - 1)));
        }
    }
}

impl Taker {
    /// Whether moving one connection from a member with `held` makes the shares more even.
    fn is_poorer_than(&self, held: usize) -> bool {
        match self {
            Self::Urgent(_) => true,
            Self::Holding(own) => own + 1 < held,
        }
    }
}

/// `excess` is how far the permits in use are above the limit.
pub(crate) fn rebalance(members: &[MemberState], excess: usize, now: Instant) -> Rebalance {
    let mut decision = Rebalance::default();
    let mut times = Vec::new();
    let mut heap = BinaryHeap::new();
    for (id, member) in members.iter().enumerate() {
        let MemberState {
            floor,
            held,
            holdings,
            ..
        } = member;
        let pressing = holdings.pressing_from.is_some_and(|from| from <= now);
        let for_waiters = if pressing { holdings.waiting } else { 0 };
        let owed = floor.max(&1).saturating_sub(*held);
        match member.want.min(owed.max(for_waiters)) {
            0 => times.push(holdings.pressing_from.filter(|_| member.want > 0)),
            want => heap.push(Reverse((need(*floor, *held, member.turn, id), want))),
        }
    }
    let mut takers = Takers {
        members,
        excess,
        heap,
    };
    (0..members.iter().map(|member| member.holdings.closing).sum())
        .for_each(|_: usize| takers.serve());

    // Each taker is at least as rich as the one before, so a connection passed over stays so.
    let mut held: Vec<_> = members.iter().map(|member| member.held).collect();
    let mut idle: Vec<_> = (members.iter().enumerate())
        .filter(|(_, member)| member.want == 0)
        .flat_map(|(id, member)| member.holdings.idle.iter().map(move |idle| (id, *idle)))
        .collect();
    idle.sort_by_key(|(_, idle)| idle.used);
    for (id, idle) in idle {
        let Some(taker) = takers.peek(now) else { break };
        if held[id] <= members[id].floor {
            continue;
        }
        if taker.is_poorer_than(held[id]) || idle.spare_from <= now {
            held[id] -= 1;
            takers.serve();
            decision.close.push((id, idle.index));
        } else {
            times.push(Some(idle.spare_from));
        }
    }

    if let Some(first) = takers.peek(now) {
        times.extend(members.iter().map(|member| member.holdings.next_aged));
        let mut richest: BinaryHeap<_> = held.iter().copied().zip(0..).collect();
        let (mut level, excess) = (usize::MAX, takers.excess);
        while let Some((taker, (count, id))) = takers.peek(now).zip(richest.pop())
            && taker.is_poorer_than(count)
        {
            if count > members[id].floor {
                level = count - 1;
                richest.push((level, id));
                takers.serve();
                decision.returns += 1;
            }
        }
        match first {
            Taker::Urgent(since) if since + RICHEST_FIRST <= now => {
                // Only for that one, or for the limit: the others' turn to be impatient comes later.
                if std::mem::take(&mut level) > 0 {
                    decision.returns = decision.returns.min(excess.max(1));
                }
            }
            Taker::Urgent(since) => times.push(Some(since + RICHEST_FIRST)),
            Taker::Holding(_) => {}
        }
        let keeps = members.iter().map(|member| member.floor.max(level));
        decision.givers = keeps
            .enumerate()
            .filter(|(id, keep)| held[*id] > *keep)
            .collect();
    }
    decision.again = earliest(times);
    decision
}
