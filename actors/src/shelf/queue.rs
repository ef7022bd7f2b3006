//! The waiters: one first-come list for each priority, linked through a vector so that any of
//! them can leave in constant time.
//!
//! Under contention a hand-over costs what it costs to move cache lines between cores. So a waiter
//! is one line, and all that changes as callers of the usual priority come and go shares a line
//! with the lock.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tokio::time::Instant;

use super::fast_path::Boxed;
use super::pipelines::Admitted;
use crate::contract::call::SharedCall;
use crate::contract::wait::{CallSite, WaitLimit};
use crate::policy::counts::Backlog;
use crate::{Error, Priority, Result};

/// A list with waiters is served once it has been passed over this often.
const MOST_PASSES: u8 = 8;

const HIGHEST_FIRST: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

pub(crate) struct Waiter {
    pub(crate) waker: Waker,
    pub(crate) site: CallSite,
    pub(crate) priority: Priority,
    pub(crate) wait_limit: WaitLimit,
    pub(crate) since: Instant,
    /// The pool's timer is to end the wait. Otherwise the waiter has its own.
    pub(crate) timed: bool,
    /// It was served once, with a connection that proved unfit, and keeps its place.
    pub(crate) first: bool,
    /// Its request, if a pipeline may take that in place of a connection.
    pub(crate) call: Option<Arc<SharedCall>>,
}

/// A waiter's place, counted from 1. Valid until `poll` is ready or `remove` is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(NonZeroU32);

impl Ticket {
    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A slot's index and its connection, or why there is none.
pub(super) type WaitResult<T> = Result<(u32, Boxed<T>), Error>;

#[repr(align(64))]
enum QueueEntry<T> {
    Waiting(Node),
    Done(WaitResult<T>),
    /// A pipeline has its request. It stays pending until it leaves.
    Taken,
    /// With the next free one.
    Free(Option<Ticket>),
}

struct Node {
    waiter: Waiter,
    /// Means nothing in the head of a list, which spares a hand-over a write to the next waiter.
    ahead: Option<Ticket>,
    behind: Option<Ticket>,
}

#[derive(Default)]
struct List {
    head: Option<Ticket>,
    tail: Option<Ticket>,
    /// The first waiter on the pool's timer. They share one timeout, so its deadline is next.
    oldest_timed: Option<Ticket>,
    len: u32,
}

#[repr(C)]
pub(super) struct Queue<T> {
    entries: Vec<QueueEntry<T>>,
    free: Option<Ticket>,
    /// How many entries are `Waiting`. Exactly those are linked.
    len: u32,
    arrivals: u64,
    /// Indexed by [`list_of`], as `passes` is.
    lists: [List; 3],
    passes: [u8; 3],
    /// How many waiters have their own timer.
    untimed: u32,
    most: u32,
    began: Instant,
}

#[inline]
fn list_of(priority: Priority) -> usize {
    match priority {
        Priority::Normal => 0,
        Priority::High => 1,
        Priority::Low => 2,
    }
}

impl<T> Queue<T> {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            entries: Vec::new(),
            free: None,
            len: 0,
            arrivals: 0,
            lists: Default::default(),
            passes: [0; 3],
            untimed: 0,
            most: 0,
            began: now,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn len_of(&self, priority: Priority) -> usize {
        self.lists[list_of(priority)].len as usize
    }

    pub(super) fn backlog(&self) -> Option<Backlog> {
        (self.len > 0).then_some(Backlog {
            began: self.began,
            most: self.most as usize,
            arrivals: self.arrivals,
        })
    }

    /// Since when the first waiter of this priority has waited.
    pub(super) fn first_since(&self, priority: Priority) -> Option<Instant> {
        Some(self.node(self.lists[list_of(priority)].head?).waiter.since)
    }

    #[inline]
    pub(super) fn push(&mut self, waiter: Waiter) -> Ticket {
        if self.len == 0 {
            (self.began, self.most, self.arrivals) = (waiter.since, 0, 0);
        }
        self.len += 1;
        self.arrivals += 1;
        if self.len > self.most {
            self.most = self.len;
        }
        let (ticket, index) = (self.vacant(), list_of(waiter.priority));
        let list = &mut self.lists[index];
        list.len += 1;
        if !waiter.timed {
            self.untimed += 1;
        } else if waiter.first || list.oldest_timed.is_none() {
            list.oldest_timed = Some(ticket);
        }
        let (ahead, behind) = match waiter.first {
            true => (None, list.head),
            false => (list.tail, None),
        };
        self.entries[ticket.index()] = QueueEntry::Waiting(Node {
            waiter,
            ahead,
            behind,
        });
        self.link(index, ahead, Some(ticket));
        self.link(index, Some(ticket), behind);
        ticket
    }

    /// Whose turn it is: the head of the highest list, unless a lower one is overdue.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(Ticket, CallSite)> {
        let usual = list_of(Priority::Normal);
        match self.lists[usual].len == self.len && self.passes == [0; 3] {
            true => self.head(usual),
            false => self.next_among_priorities(),
        }
    }

    fn next_among_priorities(&mut self) -> Option<(Ticket, CallSite)> {
        let lists = HIGHEST_FIRST.map(list_of);
        let occupied = lists.map(|list| self.lists[list].len > 0);
        let overdue = |rank: &usize| occupied[*rank] && self.passes[lists[*rank]] >= MOST_PASSES;
        let served = (0..3)
            .find(overdue)
            .or((0..3).find(|rank| occupied[*rank]))?;
        for (rank, list) in lists.into_iter().enumerate() {
            self.passes[list] = match occupied[rank] && rank != served {
                true => self.passes[list].saturating_add((rank > served).into()),
                false => 0,
            };
        }
        self.head(lists[served])
    }

    /// Takes the request of the waiter whose turn it is, if that may share.
    pub(super) fn take_sharer(&mut self) -> Option<Admitted> {
        let passes = self.passes;
        let (ticket, _) = self.next()?;
        let Some(call) = self.node_mut(ticket).waiter.call.take() else {
            // It keeps its turn.
            self.passes = passes;
            return None;
        };
        let entry = std::mem::replace(&mut self.entries[ticket.index()], QueueEntry::Taken);
        let QueueEntry::Waiting(node) = entry else {
            unreachable!("only waiting entries are linked");
        };
        self.unlink(ticket, &node);
        Some((call, Some(node.waiter.since)))
    }

    /// How many of the first `most` waiters may share, up to one who may not.
    pub(super) fn sharers_next(&self, most: usize) -> usize {
        let lists = HIGHEST_FIRST.into_iter();
        let waiters = lists.flat_map(|one| self.from(self.lists[list_of(one)].head));
        (waiters
            .take(most)
            .take_while(|(_, waiter)| waiter.call.is_some()))
        .count()
    }

    /// Whose turn it is for a reserved connection.
    pub(super) fn next_high(&self) -> Option<(Ticket, CallSite)> {
        self.head(list_of(Priority::High))
    }

    /// Ends a wait. The waker must be woken once the lock is released.
    #[inline]
    pub(super) fn finish(&mut self, ticket: Ticket, outcome: WaitResult<T>) -> Waker {
        let entry = &mut self.entries[ticket.index()];
        let QueueEntry::Waiting(node) = std::mem::replace(entry, QueueEntry::Done(outcome)) else {
            unreachable!("a wait ends once");
        };
        self.unlink(ticket, &node);
        node.waiter.waker
    }

    #[inline]
    pub(super) fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Poll<WaitResult<T>> {
        match &mut self.entries[ticket.index()] {
            QueueEntry::Waiting(node) => node.waiter.waker.clone_from(waker),
            QueueEntry::Taken => {}
            _ => return self.remove(ticket).map_or(Poll::Pending, Poll::Ready),
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<WaitResult<T>> {
        let free = QueueEntry::Free(self.free.replace(ticket));
        match std::mem::replace(&mut self.entries[ticket.index()], free) {
            QueueEntry::Done(outcome) => Some(outcome),
            QueueEntry::Taken => None,
            QueueEntry::Waiting(node) => {
                self.unlink(ticket, &node);
                None
            }
            QueueEntry::Free(_) => unreachable!("a ticket is spent once"),
        }
    }

    /// The waiter on the pool's timer that has waited longest, and since when.
    pub(super) fn oldest_timed(&self) -> Option<(Ticket, Instant)> {
        let tickets = self.lists.iter().filter_map(|list| list.oldest_timed);
        tickets
            .map(|ticket| (ticket, self.node(ticket).waiter.since))
            .min_by_key(|(_, since)| *since)
    }

    /// Every waiter, list by list, in order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Ticket, &Waiter)> {
        self.lists.iter().flat_map(|list| self.from(list.head))
    }

    /// Gives back the memory of a burst that is over.
    pub(super) fn shrink(&mut self) {
        if self
            .entries
            .iter()
            .all(|entry| matches!(entry, QueueEntry::Free(_)))
        {
            (self.entries, self.free) = (Vec::new(), None);
        }
    }

    /// An entry to be overwritten.
    #[inline]
    fn vacant(&mut self) -> Ticket {
        let Some(ticket) = self.free else {
            let ticket = Ticket(NonZeroU32::MIN.saturating_add(self.entries.len() as u32));
            self.entries.push(QueueEntry::Free(None));
            return ticket;
        };
        let QueueEntry::Free(next) = self.entries[ticket.index()] else {
            unreachable!("only free entries are listed as free");
        };
        self.free = next;
        ticket
    }

    #[inline]
    fn head(&self, list: usize) -> Option<(Ticket, CallSite)> {
        let ticket = self.lists[list].head?;
        Some((ticket, self.node(ticket).waiter.site))
    }

    fn from(&self, first: Option<Ticket>) -> impl Iterator<Item = (Ticket, &Waiter)> {
        std::iter::successors(first, |ticket| self.node(*ticket).behind)
            .map(|ticket| (ticket, &self.node(ticket).waiter))
    }

    #[inline]
    fn unlink(&mut self, ticket: Ticket, node: &Node) {
        let index = list_of(node.waiter.priority);
        let ahead = node
            .ahead
            .filter(|_| self.lists[index].head != Some(ticket));
        self.link(index, ahead, node.behind);
        self.len -= 1;
        self.lists[index].len -= 1;
        if !node.waiter.timed {
            self.untimed -= 1;
        } else if self.lists[index].oldest_timed == Some(ticket) {
            // This only moves backwards in the list, so it passes each waiter once.
            let timed = || self.from(node.behind).find(|(_, waiter)| waiter.timed);
            self.lists[index].oldest_timed = match self.untimed {
                0 => node.behind,
                _ => timed().map(|(ticket, _)| ticket),
            };
        }
    }

    /// Makes two waiters neighbours. `None` stands for the list's end.
    #[inline]
    fn link(&mut self, list: usize, ahead: Option<Ticket>, behind: Option<Ticket>) {
        match ahead {
            Some(ticket) => self.node_mut(ticket).behind = behind,
            None => self.lists[list].head = behind,
        }
        match behind {
            Some(ticket) if ahead.is_some() => self.node_mut(ticket).ahead = ahead,
            Some(_) => {}
            None => self.lists[list].tail = ahead,
        }
    }

    #[inline]
    fn node(&self, ticket: Ticket) -> &Node {
        match &self.entries[ticket.index()] {
            QueueEntry::Waiting(node) => node,
            _ => unreachable!("only waiting entries are linked"),
        }
    }

    #[inline]
    fn node_mut(&mut self, ticket: Ticket) -> &mut Node {
        match &mut self.entries[ticket.index()] {
            QueueEntry::Waiting(node) => node,
            _ => unreachable!("only waiting entries are linked"),
        }
    }
}
