//! Where callers queue and returns meet waiters, under the shelf's one lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::task::{Poll, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::time::Instant;

use super::Shelf;
use super::fast_path::{Boxed, Claim, Gate, Slot};
use super::queue::{Ticket, WaitResult, Waiter};
use super::state::{Check, ShelfState, SlotState, Tier};
use super::sync::{Mutex, MutexGuard, lock};
use crate::contract::limits::Limits;
use crate::contract::wait::WaitLimit;
use crate::policy::shedding;
use crate::telemetry::counters::CloseReason;
use crate::time::TICK;
use crate::{Error, Priority, Result};

/// How many leases of each window read the clock and feed the histograms.
const TIMED_LEASES: i64 = 256;

pub(super) struct SlowPath<T> {
    pub(super) gate: Gate,
    /// Picks this shelf's hints in each thread.
    pub(super) id: usize,
    /// The limits' `ping_after` in nanoseconds, for claims that take no lock.
    ping_after: AtomicU64,
    /// Copies of what the lock guards, for requests that may not need it.
    pub(super) shares: AtomicBool,
    pub(super) has_pipelines: AtomicBool,
    /// Zero on the shelf's clock, whose stamps are nanoseconds and so fit an atomic.
    origin: Instant,
    /// The stamp of the present window's start.
    window_start: AtomicU64,
    timing_left: CachePadded<AtomicI64>,
    shelf: CachePadded<Mutex<ShelfState<T>>>,
}

impl<T> SlowPath<T> {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        static IDS: AtomicUsize = AtomicUsize::new(0);
        let path = Self {
            gate: Gate::new(Gate::QUIET),
            id: IDS.fetch_add(1, Relaxed),
            ping_after: AtomicU64::new(0),
            shares: AtomicBool::new(false),
            has_pipelines: AtomicBool::new(false),
            origin: now,
            window_start: AtomicU64::new(0),
            timing_left: CachePadded::default(),
            shelf: CachePadded::new(Mutex::new(ShelfState::new(limits, now))),
        };
        path.lock().set_limits(limits);
        path
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, T> {
        Locked {
            slow_path: self,
            shelf: lock(&self.shelf),
            wakes: Wakes::default(),
        }
    }

    pub(super) fn stamp(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }

    /// A time no later than the slot's last claim, return or ping.
    pub(super) fn last_ok(&self, slot: &Slot<T>) -> Instant {
        let mut stamp = slot.last_ok.load(Relaxed);
        if slot.turns() != slot.seen.load(Relaxed) {
            stamp = stamp.max(self.window_start.load(Relaxed));
        }
        self.origin + Duration::from_nanos(stamp)
    }

    #[cold]
    pub(super) fn is_stale(&self, slot: &Slot<T>) -> bool {
        self.last_ok(slot).elapsed() >= Duration::from_nanos(self.ping_after.load(Relaxed))
    }

    /// Whether this lease is timed. The last one of the window turns timing off.
    #[cold]
    pub(super) fn spend_timing(&self) -> bool {
        let left = self.timing_left.fetch_sub(1, Relaxed);
        if left == 1 {
            let _locked = self.lock();
            let renewed = self.timing_left.load(Relaxed) > 0;
            self.gate.set(Gate::TIMING, renewed);
        }
        left > 0
    }

    #[cold]
    pub(super) fn set_aside(&self, slot: &Slot<T>, item: Boxed<T>) {
        self.lock().set_aside(slot, item);
    }

    /// Takes a connection back from a caller: for the next one, or into the state `next`.
    #[inline(never)]
    pub(super) fn receive(&self, slot: &Slot<T>, item: Boxed<T>, next: Option<SlotState>) {
        let mut locked = self.lock();
        locked.resume_ticks();
        slot.mark_returned();
        match next {
            Some(state) => locked.park(slot, item, state),
            None if self.ping_after.load(Relaxed) == 0 => locked.set_aside(slot, item),
            None => locked.offer(slot, item),
        }
    }
}

/// The slow path with its lock held.
pub(super) struct Locked<'a, T> {
    pub(super) slow_path: &'a SlowPath<T>,
    pub(super) shelf: MutexGuard<'a, ShelfState<T>>,
    /// After `shelf`, so that nobody is woken until the lock is released.
    wakes: Wakes,
}

impl<T> Locked<'_, T> {
    /// Gives a fit connection to the next waiter, or else to its cell.
    #[inline]
    pub(super) fn offer(&mut self, slot: &Slot<T>, item: Boxed<T>) {
        if slot.flagged.load(Relaxed) {
            return self.set_aside(slot, item);
        }
        let diverted = self.slow_path.gate.read().has(Gate::DIVERTED);
        if diverted && let Some(reason) = self.must_close(slot) {
            return self.park(slot, item, SlotState::Closing(reason));
        }
        if diverted && self.takes_for_ping(slot) {
            return self.park(slot, item, SlotState::Checking(Check::Ping));
        }
        let next = match slot.tier {
            _ if diverted && self.shelf.suspended => None,
            Tier::Common => self.shelf.queue.next(),
            Tier::Reserve => self.shelf.queue.next_high(),
        };
        if let Some((ticket, site)) = next {
            slot.mark_leased(site);
            return self.finish(ticket, Ok((slot.index, item)));
        }
        match &self.shelf.closed {
            Some((_, reason))
                if self.shelf.queue.len() == 0 && !self.shelf.pipelines.may_hand_back() =>
            {
                self.park(slot, item, SlotState::Closing(*reason));
            }
            _ if self.shelf.limits.pooled => slot.put(item),
            _ => self.park(slot, item, SlotState::Closing(CloseReason::Unpooled)),
        }
    }

    /// Whether this connection pays the ping that is owed. A new one serves a waiter first, or a
    /// server that fails only its pings would serve nobody.
    #[cold]
    fn takes_for_ping(&mut self, slot: &Slot<T>) -> bool {
        let shelf = &mut *self.shelf;
        let is_new = slot.leases.load(Relaxed) == shelf.info(slot.index).earlier_leases;
        let is_awaited = is_new && shelf.queue.len() > 0;
        !is_awaited && shelf.closed.is_none() && std::mem::take(&mut shelf.owes_ping)
    }

    /// Keeps a connection that is stale, suspect or retired away from callers.
    pub(super) fn set_aside(&mut self, slot: &Slot<T>, item: Boxed<T>) {
        let surplus = slot.tier == Tier::Common && self.shelf.above_max() > 0;
        match self.shelf.limits.pooled {
            true if surplus => self.park(slot, item, SlotState::Closing(CloseReason::Resized)),
            true => self.park(slot, item, SlotState::Stale),
            false => self.park(slot, item, SlotState::Closing(CloseReason::Unpooled)),
        }
    }

    /// Keeps a connection out of its cell, in `state`, or to be closed if it is retired.
    pub(super) fn park(&mut self, slot: &Slot<T>, item: Boxed<T>, state: SlotState) {
        let info = self.shelf.info(slot.index);
        info.parked = Some(item);
        let state = match (state, info.retired) {
            (SlotState::Stale | SlotState::Checking(_), Some(reason)) => SlotState::Closing(reason),
            _ => state,
        };
        if let SlotState::Checking(_) | SlotState::Closing(_) = state {
            info.busy_since = Instant::now();
        }
        if state == SlotState::Checking(Check::Ping) {
            info.pinged = info.busy_since;
        }
        if state != SlotState::Stale {
            self.wakes.extend(info.waker.clone());
        }
        self.set_state(slot, state);
    }

    /// Takes an idle connection, wherever it lies. The caller must park or offer it.
    pub(super) fn take_idle(&mut self, slot: &Slot<T>) -> Option<Boxed<T>> {
        let info = self.shelf.info(slot.index);
        match info.state {
            SlotState::Open => slot.take(),
            SlotState::Stale => info.parked.take(),
            _ => None,
        }
    }

    /// Closes a connection now if it is idle, and otherwise when its holder is done.
    pub(super) fn retire(&mut self, slot: &Slot<T>, reason: CloseReason) {
        let info = self.shelf.info(slot.index);
        if info.state == SlotState::Vacant || info.retired.is_some() {
            return;
        }
        info.retired = Some(reason);
        slot.flagged.store(true, SeqCst);
        if let Some(item) = self.take_idle(slot) {
            self.park(slot, item, SlotState::Closing(reason));
        }
    }

    pub(super) fn set_state(&mut self, slot: &Slot<T>, state: SlotState) {
        let resetting = SlotState::Checking(Check::Reset);
        let old = self.shelf.set_state(slot.index, slot.tier, state);
        self.divert();
        // A reset may come with every lease and changes nothing about the pool's size.
        let routine = state == resetting || (old, state) == (resetting, SlotState::Open);
        if !routine || self.slow_path.gate.read().has(Gate::QUIET) {
            self.wake_pool();
        }
    }

    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.shelf.limits = limits;
        let nanos = limits
            .ping_after
            .map_or(u64::MAX, |after| after.as_nanos() as u64);
        self.slow_path.ping_after.store(nanos, Relaxed);
        self.slow_path.shares.store(limits.shares(), Relaxed);
        self.slow_path.gate.set(Gate::UNPOOLED, !limits.pooled);
        self.divert();
    }

    #[inline]
    pub(super) fn finish(&mut self, ticket: Ticket, outcome: WaitResult<T>) {
        let waker = self.shelf.queue.finish(ticket, outcome);
        self.wakes.extend(Some(waker));
        self.queue_shrank();
    }

    pub(super) fn fail(&mut self, error: &Error, fails: impl Fn(&Waiter) -> bool) {
        let tickets: Vec<_> = (self.shelf.queue.iter())
            .filter_map(|(ticket, waiter)| fails(waiter).then_some(ticket))
            .collect();
        for ticket in tickets {
            self.finish(ticket, Err(error.clone()));
        }
    }

    /// Opens the gate again if the last waiter has gone.
    #[inline]
    pub(super) fn queue_shrank(&mut self) {
        if self.shelf.queue.len() == 0 {
            self.slow_path.gate.set(Gate::WAITING, false);
            if self.shelf.closed.is_some() {
                self.wake_pool();
            }
        }
    }

    /// Makes the actor of a quiet pool start ticking.
    #[inline]
    pub(super) fn resume_ticks(&mut self) {
        if self.slow_path.gate.read().has(Gate::QUIET) {
            self.open_window(Instant::now());
            self.wake_pool();
        }
    }

    pub(super) fn open_window(&mut self, now: Instant) {
        let path = self.slow_path;
        // Ticks are too coarse for a short `ping_after`, so then every lease is timed.
        let exact = self
            .shelf
            .limits
            .ping_after
            .is_some_and(|after| after < 2 * TICK);
        let timed = if exact { i64::MAX } else { TIMED_LEASES };
        path.timing_left.store(timed, Relaxed);
        path.window_start.store(path.stamp(now), Relaxed);
        path.gate.open_window();
        self.shelf.used = now;
    }

    /// Dates the slot's use since an actor last looked, and says whether there was any.
    pub(super) fn date_use(&mut self, slot: &Slot<T>, now: Instant) -> bool {
        let turns = slot.turns();
        let moved = turns != slot.seen.load(Relaxed);
        if moved {
            slot.mark_ok(self.slow_path.last_ok(slot));
            slot.seen.store(turns, Relaxed);
            self.shelf.info(slot.index).used = now;
        }
        moved
    }

    pub(super) fn wake_pool(&mut self) {
        self.wakes.extend(self.shelf.waker.clone());
    }

    pub(super) fn wake(&mut self, waker: Option<Waker>) {
        self.wakes.extend(waker);
    }
}

/// What became of a caller who joined the queue.
pub(crate) enum Joined<T> {
    Served(Claim<T>),
    /// With the pool's `wait_timeout`, if that is too short for the pool's timer to keep.
    Waiting(Ticket, Option<Duration>),
    Refused(Refused),
}

pub(crate) enum Refused {
    /// Every connection is spoken for, and the caller would not wait for a return.
    Busy,
    /// `max_waiting` callers are waiting already.
    Full,
    Shed,
    Breaker(Error),
    Closed(Error),
}

impl<T> Shelf<T> {
    /// Serves the caller if nobody is ahead and a connection is idle, and otherwise queues it.
    pub(crate) fn join(&self, mut waiter: Waiter) -> Joined<T> {
        let mut locked = self.slow_path.lock();
        if let Some((error, _)) = &locked.shelf.closed
            && !(waiter.first && locked.shelf.pipelines.may_hand_back())
        {
            return Joined::Refused(Refused::Closed(error.clone()));
        }
        locked.resume_ticks();
        if let Some(claim) = self.claim_idle(&mut locked, &waiter) {
            locked.queue_shrank();
            return Joined::Served(claim);
        }
        if let Some(refused) = self.refusal(&mut locked.shelf, &waiter) {
            locked.queue_shrank();
            return Joined::Refused(refused);
        }
        // The pool actor learns of a waiter at its next tick, too late for a very short timeout.
        let timeout = Some(locked.shelf.limits.wait_timeout).filter(|time| *time < 2 * TICK);
        waiter.timed &= timeout.is_none();
        let ticket = locked.shelf.queue.push(waiter);
        if locked.shelf.could_supply_more() {
            locked.wake_pool();
        }
        Joined::Waiting(ticket, timeout)
    }

    /// Shuts the gate, and then looks in the cells that nobody ahead of this caller wants.
    #[inline]
    fn claim_idle(&self, locked: &mut Locked<'_, T>, waiter: &Waiter) -> Option<Claim<T>> {
        let gate = self.slow_path.gate.set(Gate::WAITING, true);
        let queue = &locked.shelf.queue;
        let common = queue.len() == 0;
        let reserve = waiter.priority == Priority::High && queue.len_of(Priority::High) == 0;
        if !(common || reserve) || locked.shelf.suspended {
            return None;
        }
        loop {
            let reserved = locked.shelf.reserve_slots.iter().filter(|_| reserve);
            let found = common.then(|| self.slots.take_first()).flatten();
            let (slot, item) =
                found.or_else(|| reserved.copied().find_map(|at| self.slots.take_at(at)))?;
            if slot.is_fit(gate) {
                return Some(Slot::claim(slot, item, waiter.site));
            }
            locked.set_aside(slot, item);
        }
    }

    #[inline]
    fn refusal(&self, shelf: &mut ShelfState<T>, waiter: &Waiter) -> Option<Refused> {
        if let Some(error) = &shelf.breaker
            && shelf.established() == 0
        {
            shelf.last_refused = Some(waiter.since);
            return Some(Refused::Breaker(error.clone()));
        }
        if waiter.wait_limit == WaitLimit::NoLease && self.is_busy(shelf, waiter.priority) {
            return Some(Refused::Busy);
        }
        if waiter.first {
            return None;
        }
        if shelf.shed_until.is_some_and(|until| waiter.since < until) {
            let first = shelf.queue.first_since(waiter.priority);
            if let Some(until) = shedding::refuse(&shelf.limits, first, waiter.since) {
                shelf.shed_until = Some(until);
                return Some(Refused::Shed);
            }
        }
        // The highest priority is counted alone, or a flood of the others would shut it out.
        let waiting = match waiter.priority {
            Priority::High => shelf.queue.len_of(Priority::High),
            _ => shelf.queue.len(),
        };
        (waiting >= shelf.limits.max_waiting).then_some(Refused::Full)
    }

    #[cold]
    fn is_busy(&self, shelf: &ShelfState<T>, priority: Priority) -> bool {
        let leased = |tier| self.slots.leased().filter(|slot| slot.tier == tier).count();
        let reserve_is_busy =
            || leased(Tier::Reserve) + shelf.queue.len_of(priority) >= shelf.limits.reserved;
        let is_busy = leased(Tier::Common) + shelf.queue.len() >= shelf.limits.common_max();
        shelf.suspended || (is_busy && (priority != Priority::High || reserve_is_busy()))
    }

    /// Asks for a waiter's outcome. Once this is ready, the ticket is spent.
    pub(crate) fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<Claim<T>, Error>> {
        let outcome = self.slow_path.lock().shelf.queue.poll(ticket, waker);
        outcome.map(|outcome| self.claim_of(outcome))
    }

    /// Spends a ticket early, in constant time. Gives the outcome if there already was one.
    pub(crate) fn leave(&self, ticket: Ticket) -> Option<Result<Claim<T>, Error>> {
        let mut locked = self.slow_path.lock();
        locked.resume_ticks();
        let outcome = locked.shelf.queue.remove(ticket);
        locked.queue_shrank();
        outcome.map(|outcome| self.claim_of(outcome))
    }

    fn claim_of(&self, outcome: WaitResult<T>) -> Result<Claim<T>, Error> {
        outcome.map(|(index, item)| Claim::new(self.slots.slot(index).clone(), item))
    }

    /// Opens the breaker and fails the waiters with `error`, or closes it.
    pub(crate) fn set_breaker(&self, error: Option<Error>) {
        let mut locked = self.slow_path.lock();
        let error = error.filter(|_| locked.shelf.established() == 0 && !locked.shelf.suspended);
        if let Some(error) = &error {
            locked.fail(error, |_| true);
        }
        locked.shelf.breaker = error;
    }

    /// Begins to shed, with the waiters whose wait is already too long.
    pub(crate) fn start_shedding(&self, error: &Error, now: Instant) {
        let mut locked = self.slow_path.lock();
        let limits = locked.shelf.limits;
        let overdue = |since| shedding::refuse(&limits, Some(since), now);
        locked.shelf.shed_until = locked.shelf.queue.backlog().and_then(|b| overdue(b.began));
        locked.fail(error, |waiter| overdue(waiter.since).is_some());
    }
}

/// Wakers to wake on drop. A hand-over has one, and that needs no allocation.
#[derive(Default)]
struct Wakes {
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakes {
    #[inline]
    fn extend(&mut self, waker: Option<Waker>) {
        match self.first {
            None => self.first = waker,
            Some(_) => self.rest.extend(waker),
        }
    }
}

impl Drop for Wakes {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = self.first.take() {
            first.wake();
            while let Some(waker) = self.rest.pop() {
                waker.wake();
            }
        }
    }
}
