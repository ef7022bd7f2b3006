//! The waiters: one first-come list for each priority, linked through a slab so that any of
//! them can leave in constant time.

use std::task::{Poll, Waker};

use slab::Slab;
use tokio::time::Instant;

use crate::pool::acquire::{Patience, Site};
use crate::{Error, Priority};

/// A lane with waiters is served once it has been passed over this often.
const MOST_PASSES: u8 = 8;

pub(crate) struct Waiter {
    pub(crate) waker: Waker,
    pub(crate) site: Site,
    pub(crate) priority: Priority,
    pub(crate) patience: Patience,
    pub(crate) since: Instant,
    /// The pool's timer is to end the wait. Otherwise the waiter has its own.
    pub(crate) timed: bool,
    /// It was served once, with a connection that proved unfit, and keeps its place.
    pub(crate) first: bool,
}

/// A waiter's place. Valid until `poll` is ready or `remove` is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u32);

/// A slot's index and its connection, or why there is none.
pub(super) type Outcome<T> = Result<(u32, Box<T>), Error>;

enum Entry<T> {
    Waiting(Node),
    Done(Outcome<T>),
}

struct Node {
    waiter: Waiter,
    ahead: Option<Ticket>,
    behind: Option<Ticket>,
}

#[derive(Default)]
struct Lane {
    head: Option<Ticket>,
    tail: Option<Ticket>,
    /// The first waiter on the pool's timer. They share one timeout, so its deadline is next.
    oldest_timed: Option<Ticket>,
    passes: u8,
    len: usize,
}

/// The time since the queue was last empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub(crate) began: Instant,
    /// The queue's greatest length in that time.
    pub(crate) most: usize,
    pub(crate) arrivals: u64,
}

pub(super) struct Queue<T> {
    entries: Slab<Entry<T>>,
    /// Indexed by priority, highest first.
    lanes: [Lane; 3],
    /// How many entries are `Waiting`. Exactly those are linked.
    len: usize,
    /// The present one, or while the queue is empty the last.
    backlog: Backlog,
}

impl<T> Queue<T> {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            entries: Slab::new(),
            lanes: Default::default(),
            len: 0,
            backlog: Backlog {
                began: now,
                most: 0,
                arrivals: 0,
            },
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn len_of(&self, priority: Priority) -> usize {
        self.lanes[priority.rank()].len
    }

    pub(super) fn backlog(&self) -> Option<Backlog> {
        (self.len > 0).then_some(self.backlog)
    }

    /// Since when the first waiter of this priority has waited.
    pub(super) fn first_since(&self, priority: Priority) -> Option<Instant> {
        Some(self.node(self.lanes[priority.rank()].head?).waiter.since)
    }

    pub(super) fn push(&mut self, waiter: Waiter) -> Ticket {
        if self.len == 0 {
            self.backlog = Backlog {
                began: waiter.since,
                most: 0,
                arrivals: 0,
            };
        }
        self.backlog.most = self.backlog.most.max(self.len + 1);
        self.backlog.arrivals += 1;
        let ticket = Ticket(self.entries.vacant_key() as u32);
        let rank = waiter.priority.rank();
        let lane = &mut self.lanes[rank];
        lane.len += 1;
        if waiter.timed && (waiter.first || lane.oldest_timed.is_none()) {
            lane.oldest_timed = Some(ticket);
        }
        let (ahead, behind) = match waiter.first {
            true => (None, lane.head),
            false => (lane.tail, None),
        };
        self.entries.insert(Entry::Waiting(Node {
            waiter,
            ahead,
            behind,
        }));
        self.link(rank, ahead, Some(ticket));
        self.link(rank, Some(ticket), behind);
        self.len += 1;
        ticket
    }

    /// Whose turn it is: the head of the highest lane, unless a lower one is overdue.
    pub(super) fn next(&mut self) -> Option<(Ticket, Site)> {
        let occupied = |rank: &usize| self.lanes[*rank].head.is_some();
        let overdue = |rank: &usize| self.lanes[*rank].passes >= MOST_PASSES;
        let highest = (0..3).find(occupied)?;
        let rank = (highest..3).filter(occupied).find(overdue);
        let rank = rank.unwrap_or(highest);
        self.lanes[rank].passes = 0;
        for lane in &mut self.lanes[rank + 1..] {
            lane.passes = lane.head.map_or(0, |_| lane.passes.saturating_add(1));
        }
        let ticket = self.lanes[rank].head?;
        Some((ticket, self.node(ticket).waiter.site))
    }

    /// Whose turn it is for a reserved connection.
    pub(super) fn next_high(&self) -> Option<(Ticket, Site)> {
        let ticket = self.lanes[Priority::High.rank()].head?;
        Some((ticket, self.node(ticket).waiter.site))
    }

    /// Ends a wait. The waker must be woken once the lock is released.
    pub(super) fn finish(&mut self, ticket: Ticket, outcome: Outcome<T>) -> Waker {
        let entry = &mut self.entries[ticket.0 as usize];
        let Entry::Waiting(node) = std::mem::replace(entry, Entry::Done(outcome)) else {
            unreachable!("a wait ends once");
        };
        self.unlink(ticket, &node);
        node.waiter.waker
    }

    pub(super) fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Poll<Outcome<T>> {
        if let Entry::Waiting(node) = &mut self.entries[ticket.0 as usize] {
            node.waiter.waker.clone_from(waker);
            return Poll::Pending;
        }
        self.remove(ticket).map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Outcome<T>> {
        match self.entries.remove(ticket.0 as usize) {
            Entry::Done(outcome) => Some(outcome),
            Entry::Waiting(node) => {
                self.unlink(ticket, &node);
                None
            }
        }
    }

    /// The waiter on the pool's timer that has waited longest, and since when.
    pub(super) fn oldest_timed(&self) -> Option<(Ticket, Instant)> {
        let tickets = self.lanes.iter().filter_map(|lane| lane.oldest_timed);
        tickets
            .map(|ticket| (ticket, self.node(ticket).waiter.since))
            .min_by_key(|(_, since)| *since)
    }

    /// Every waiter, lane by lane, in order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Ticket, &Waiter)> {
        self.lanes.iter().flat_map(|lane| self.from(lane.head))
    }

    /// Gives back the memory of a burst that is over.
    pub(super) fn shrink(&mut self) {
        if self.entries.is_empty() {
            self.entries = Slab::new();
        }
    }

    fn from(&self, first: Option<Ticket>) -> impl Iterator<Item = (Ticket, &Waiter)> {
        std::iter::successors(first, |ticket| self.node(*ticket).behind)
            .map(|ticket| (ticket, &self.node(ticket).waiter))
    }

    fn unlink(&mut self, ticket: Ticket, node: &Node) {
        let rank = node.waiter.priority.rank();
        self.link(rank, node.ahead, node.behind);
        self.len -= 1;
        self.lanes[rank].len -= 1;
        if self.lanes[rank].oldest_timed == Some(ticket) {
            // This only moves backwards in the lane, so it passes each waiter once.
            let timed = self.from(node.behind).find(|(_, w)| w.timed);
            self.lanes[rank].oldest_timed = timed.map(|(ticket, _)| ticket);
        }
    }

    /// Makes two waiters neighbours. `None` stands for the lane's end.
    fn link(&mut self, rank: usize, ahead: Option<Ticket>, behind: Option<Ticket>) {
        match ahead {
            Some(ticket) => self.node_mut(ticket).behind = behind,
            None => self.lanes[rank].head = behind,
        }
        match behind {
            Some(ticket) => self.node_mut(ticket).ahead = ahead,
            None => self.lanes[rank].tail = ahead,
        }
    }

    fn node(&self, ticket: Ticket) -> &Node {
        match &self.entries[ticket.0 as usize] {
            Entry::Waiting(node) => node,
            Entry::Done(_) => unreachable!("only waiting entries are linked"),
        }
    }

    fn node_mut(&mut self, ticket: Ticket) -> &mut Node {
        match &mut self.entries[ticket.0 as usize] {
            Entry::Waiting(node) => node,
            Entry::Done(_) => unreachable!("only waiting entries are linked"),
        }
    }
}
