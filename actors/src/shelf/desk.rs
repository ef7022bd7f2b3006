//! Where returns meet waiters: the shelf's slow path, under one lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::time::Instant;

use super::TICK;
use super::claim::Parcel;
use super::gate::{self, Gate, Reading};
use super::ledger::{Check, Ledger, State, Tier};
use super::queue::{Outcome, Ticket, Waiter};
use super::slot::Slot;
use super::sync::{Mutex, MutexGuard, lock};
use super::wakes::Wakes;
use crate::Error;
use crate::limits::Limits;
use crate::tally::CloseReason;

/// How many leases of each window read the clock and feed the histograms.
const TIMED_LEASES: i64 = 256;

pub(super) struct Desk<T> {
    pub(super) gate: Gate,
    /// Picks this shelf's hints in each thread.
    pub(super) id: usize,
    /// The limits' `ping_after` in nanoseconds, for claims that take no lock.
    ping_after: AtomicU64,
    /// Zero on the desk's clock, whose stamps are nanoseconds and so fit an atomic.
    origin: Instant,
    /// The stamp of the present window's start.
    window_start: AtomicU64,
    timing_left: CachePadded<AtomicI64>,
    ledger: CachePadded<Mutex<Ledger<T>>>,
}

impl<T> Desk<T> {
    pub(super) fn new(limits: Limits, now: Instant) -> Self {
        static IDS: AtomicUsize = AtomicUsize::new(0);
        let desk = Self {
            gate: Gate::new(gate::QUIET),
            id: IDS.fetch_add(1, Relaxed),
            ping_after: AtomicU64::new(0),
            origin: now,
            window_start: AtomicU64::new(0),
            timing_left: CachePadded::default(),
            ledger: CachePadded::new(Mutex::new(Ledger::new(limits, now))),
        };
        desk.lock().set_limits(limits);
        desk
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, T> {
        Locked {
            desk: self,
            ledger: lock(&self.ledger),
            wakes: Wakes::default(),
        }
    }

    pub(super) fn stamp(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }

    /// A time no later than the slot's last claim, return or ping.
    pub(super) fn proven(&self, slot: &Slot<T>) -> Instant {
        let mut stamp = slot.proven.load(Relaxed);
        if slot.turns() != slot.seen.load(Relaxed) {
            stamp = stamp.max(self.window_start.load(Relaxed));
        }
        self.origin + Duration::from_nanos(stamp)
    }

    /// Whether a connection just taken from its cell may be handed out. One that was used in
    /// this window needs no look at the clock, unless leases are being timed anyway.
    #[inline]
    pub(super) fn is_fit(&self, slot: &Slot<T>, gate: Reading) -> bool {
        let recent = !gate.has(gate::TIMING) && slot.turns() != slot.seen.load(Relaxed);
        !slot.flagged.load(SeqCst) && (recent || !self.is_stale(slot))
    }

    #[cold]
    fn is_stale(&self, slot: &Slot<T>) -> bool {
        self.proven(slot).elapsed() >= Duration::from_nanos(self.ping_after.load(Relaxed))
    }

    /// Whether this lease is timed. The last one of the window turns timing off.
    #[cold]
    pub(super) fn spend_timing(&self) -> bool {
        let left = self.timing_left.fetch_sub(1, Relaxed);
        if left == 1 {
            let _locked = self.lock();
            let renewed = self.timing_left.load(Relaxed) > 0;
            self.gate.set(gate::TIMING, renewed);
        }
        left > 0
    }

    #[cold]
    pub(super) fn set_aside(&self, slot: &Slot<T>, item: Parcel<T>) {
        self.lock().set_aside(slot, item);
    }

    /// Takes a connection back from a caller: for the next one, or into the state `next`.
    #[inline(never)]
    pub(super) fn receive(&self, slot: &Slot<T>, item: Parcel<T>, next: Option<State>) {
        let mut desk = self.lock();
        desk.stir();
        slot.mark_returned();
        match next {
            Some(state) => desk.park(slot, item, state),
            None if self.ping_after.load(Relaxed) == 0 => desk.set_aside(slot, item),
            None => desk.offer(slot, item),
        }
    }
}

/// The desk with its lock held.
pub(super) struct Locked<'a, T> {
    pub(super) desk: &'a Desk<T>,
    pub(super) ledger: MutexGuard<'a, Ledger<T>>,
    /// After `ledger`, so that nobody is woken until the lock is released.
    wakes: Wakes,
}

impl<T> Locked<'_, T> {
    /// Gives a fit connection to the next waiter, or else to its cell.
    #[inline]
    pub(super) fn offer(&mut self, slot: &Slot<T>, item: Parcel<T>) {
        if slot.flagged.load(Relaxed) {
            return self.set_aside(slot, item);
        }
        let diverted = self.desk.gate.read().has(gate::DIVERTED);
        if diverted && let Some(reason) = self.owes(slot) {
            return self.park(slot, item, State::Closing(reason));
        }
        if diverted && self.takes_for_ping(slot) {
            return self.park(slot, item, State::Checking(Check::Ping));
        }
        let next = match slot.tier {
            _ if diverted && self.ledger.suspended => None,
            Tier::Common => self.ledger.queue.next(),
            Tier::Reserve => self.ledger.queue.next_high(),
        };
        if let Some((ticket, site)) = next {
            slot.mark_leased(site);
            return self.finish(ticket, Ok((slot.index, item)));
        }
        match &self.ledger.closed {
            Some((_, reason)) if self.ledger.queue.len() == 0 => {
                self.park(slot, item, State::Closing(*reason));
            }
            _ if self.ledger.limits.pooled => slot.put(item),
            _ => self.park(slot, item, State::Closing(CloseReason::Unpooled)),
        }
    }

    /// Whether this connection pays the ping that is owed. A new one serves a waiter first, or a
    /// server that fails only its pings would serve nobody.
    #[cold]
    fn takes_for_ping(&mut self, slot: &Slot<T>) -> bool {
        let ledger = &mut *self.ledger;
        let is_new = slot.leases.load(Relaxed) == ledger.line(slot.index).earlier_leases;
        let is_awaited = is_new && ledger.queue.len() > 0;
        !is_awaited && ledger.closed.is_none() && std::mem::take(&mut ledger.owes_ping)
    }

    /// Keeps a connection that is stale, doubted or retired away from callers.
    pub(super) fn set_aside(&mut self, slot: &Slot<T>, item: Parcel<T>) {
        let surplus = slot.tier == Tier::Common && self.ledger.above_max() > 0;
        match self.ledger.limits.pooled {
            true if surplus => self.park(slot, item, State::Closing(CloseReason::Resized)),
            true => self.park(slot, item, State::Stale),
            false => self.park(slot, item, State::Closing(CloseReason::Unpooled)),
        }
    }

    /// Leaves a connection in the ledger in this state, or to be closed if it is retired.
    pub(super) fn park(&mut self, slot: &Slot<T>, item: Parcel<T>, state: State) {
        let line = self.ledger.line(slot.index);
        line.parked = Some(item);
        let state = match (state, line.retired) {
            (State::Stale | State::Checking(_), Some(reason)) => State::Closing(reason),
            _ => state,
        };
        if let State::Checking(_) | State::Closing(_) = state {
            line.busy_since = Instant::now();
        }
        if state == State::Checking(Check::Ping) {
            line.pinged = line.busy_since;
        }
        if state != State::Stale {
            self.wakes.extend(line.bell.clone());
        }
        self.set_state(slot, state);
    }

    /// Takes an idle connection, wherever it lies. The caller must park or offer it.
    pub(super) fn take_idle(&mut self, slot: &Slot<T>) -> Option<Parcel<T>> {
        let line = self.ledger.line(slot.index);
        match line.state {
            State::Open => slot.take(),
            State::Stale => line.parked.take(),
            _ => None,
        }
    }

    /// Closes a connection now if it is idle, and otherwise when its holder is done.
    pub(super) fn retire(&mut self, slot: &Slot<T>, reason: CloseReason) {
        let line = self.ledger.line(slot.index);
        if line.state == State::Vacant || line.retired.is_some() {
            return;
        }
        line.retired = Some(reason);
        slot.flagged.store(true, SeqCst);
        if let Some(item) = self.take_idle(slot) {
            self.park(slot, item, State::Closing(reason));
        }
    }

    pub(super) fn set_state(&mut self, slot: &Slot<T>, state: State) {
        let resetting = State::Checking(Check::Reset);
        let old = self.ledger.set_state(slot.index, slot.tier, state);
        self.divert();
        // A reset may come with every lease and changes nothing about the pool's size.
        let routine = state == resetting || (old, state) == (resetting, State::Open);
        if !routine || self.desk.gate.read().has(gate::QUIET) {
            self.ring_pool();
        }
    }

    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.ledger.limits = limits;
        let nanos = limits
            .ping_after
            .map_or(u64::MAX, |after| after.as_nanos() as u64);
        self.desk.ping_after.store(nanos, Relaxed);
        self.desk.gate.set(gate::UNPOOLED, !limits.pooled);
        self.divert();
    }

    #[inline]
    pub(super) fn finish(&mut self, ticket: Ticket, outcome: Outcome<T>) {
        let waker = self.ledger.queue.finish(ticket, outcome);
        self.wakes.extend(Some(waker));
        self.queue_shrank();
    }

    pub(super) fn fail(&mut self, error: &Error, fails: impl Fn(&Waiter) -> bool) {
        let tickets: Vec<_> = (self.ledger.queue.iter())
            .filter_map(|(ticket, waiter)| fails(waiter).then_some(ticket))
            .collect();
        for ticket in tickets {
            self.finish(ticket, Err(error.clone()));
        }
    }

    /// Opens the gate again if the last waiter has gone.
    #[inline]
    pub(super) fn queue_shrank(&mut self) {
        if self.ledger.queue.len() == 0 {
            self.desk.gate.set(gate::WAITING, false);
            if self.ledger.closed.is_some() {
                self.ring_pool();
            }
        }
    }

    /// Makes the actor of a quiet pool start ticking.
    #[inline]
    pub(super) fn stir(&mut self) {
        if self.desk.gate.read().has(gate::QUIET) {
            self.open_window(Instant::now());
            self.ring_pool();
        }
    }

    pub(super) fn open_window(&mut self, now: Instant) {
        let desk = self.desk;
        // Ticks are too coarse for a short `ping_after`, so then every lease is timed.
        let exact = self
            .ledger
            .limits
            .ping_after
            .is_some_and(|after| after < 2 * TICK);
        let timed = if exact { i64::MAX } else { TIMED_LEASES };
        desk.timing_left.store(timed, Relaxed);
        desk.window_start.store(desk.stamp(now), Relaxed);
        desk.gate.open_window();
        self.ledger.used = now;
    }

    /// Dates the slot's use since an actor last looked, and says whether there was any.
    pub(super) fn notice(&mut self, slot: &Slot<T>, now: Instant) -> bool {
        let turns = slot.turns();
        let moved = turns != slot.seen.load(Relaxed);
        if moved {
            slot.prove(self.desk.proven(slot));
            slot.seen.store(turns, Relaxed);
            self.ledger.line(slot.index).used = now;
        }
        moved
    }

    pub(super) fn ring_pool(&mut self) {
        self.wakes.extend(self.ledger.bell.clone());
    }

    pub(super) fn ring(&mut self, bell: Option<Waker>) {
        self.wakes.extend(bell);
    }
}
