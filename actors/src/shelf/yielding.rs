//! Giving up good connections: to a lowered `max`, to the proof of an update, or to a budget.

use std::sync::Arc;

use tokio::time::Instant;

use super::desk::Locked;
use super::ledger::{Line, State, Tier};
use super::slot::Slot;
use super::{Shelf, gate};
use crate::actor::earliest;
use crate::budget::{Call, Idle, MemberKey, Stock};
use crate::tally::CloseReason;

/// A budget's claim on connections as they return.
pub(super) struct Lending {
    /// The pool need not go below this many.
    keep: usize,
    call: Arc<Call>,
}

impl<T> Locked<'_, T> {
    /// Brings the gate's `DIVERTED` up to date.
    pub(super) fn divert(&mut self) {
        let ledger = &*self.ledger;
        let diverted = ledger.suspended
            || ledger.making_room
            || ledger.owes_ping
            || ledger.lending.is_some()
            || ledger.above_max() > 0;
        self.desk.gate.set(gate::DIVERTED, diverted);
    }

    /// Why a connection that is fit for the next caller must be closed instead, if it must.
    #[cold]
    pub(super) fn owes(&mut self, slot: &Slot<T>) -> Option<CloseReason> {
        let ledger = &mut *self.ledger;
        if slot.tier == Tier::Reserve {
            return None;
        }
        if ledger.above_max() > 0 {
            return Some(CloseReason::Resized);
        }
        if std::mem::take(&mut ledger.making_room) {
            return Some(CloseReason::Changed);
        }
        let Lending { keep, call } = ledger.lending.as_ref()?;
        let held = ledger.occupied() - ledger.common.closing - ledger.reserve.closing;
        let line = &ledger.lines[slot.index as usize];
        if held > *keep && call.is_open() {
            line.permit
                .as_ref()
                .filter(|permit| call.concerns(permit))?;
            if !call.spares_new || line.opened + line.tenure <= Instant::now() {
                return call.answer().then_some(CloseReason::Budget);
            }
            if ledger.queue.len() == 0 {
                // It is about to lie idle, where the budget must come for it.
                call.remind();
            }
            return None;
        }
        ledger.lending = None;
        self.divert();
        None
    }
}

impl<T> Shelf<T> {
    /// Closes up to `count` idle common connections, the least recently used first, and says how
    /// many that was.
    pub(super) fn close_idle(
        &self,
        desk: &mut Locked<'_, T>,
        count: usize,
        reason: CloseReason,
    ) -> usize {
        let mut common: Vec<_> = self
            .rack
            .iter()
            .filter(|slot| slot.tier == Tier::Common)
            .collect();
        common.sort_by_key(|slot| desk.ledger.lines[slot.index as usize].used);
        let close = |slot: &Arc<Slot<T>>| {
            let item = desk.take_idle(slot)?;
            desk.park(slot, item, State::Closing(reason));
            Some(())
        };
        common.into_iter().filter_map(close).take(count).count()
    }

    /// Frees one slot for the proof of an update: an idle connection's, or else that of a connect
    /// under way, or else that of the next to return. `false` takes that back.
    pub(crate) fn make_room(&self, wanted: bool) {
        let mut desk = self.desk.lock();
        let is_opening = |line: &Line<T>| matches!(line.state, State::Assigned | State::Opening);
        let lines = &desk.ledger.lines;
        let on_its_way = lines
            .iter()
            .any(|line| is_opening(line) && line.retired.is_some());
        let opening = lines.iter().position(is_opening);
        desk.ledger.making_room = wanted && !on_its_way;
        desk.divert();
        if desk.ledger.making_room {
            if self.close_idle(&mut desk, 1, CloseReason::Changed) == 0 {
                let Some(index) = opening else { return };
                desk.retire(self.rack.slot(index as u32), CloseReason::Changed);
            }
            desk.ledger.making_room = false;
            desk.divert();
        }
    }

    /// What the shelf holds of a budget as its member `member`. If the budget `spares_new`
    /// connections, those within their tenure are not on offer.
    pub(crate) fn stock(&self, member: MemberKey, spares_new: bool, now: Instant) -> Stock {
        let mut desk = self.desk.lock();
        let ledger = &*desk.ledger;
        let mut stock = Stock {
            waiting: ledger.queue.len(),
            pressing_from: ledger
                .queue
                .backlog()
                .map(|b| b.began + ledger.connect_time),
            ..Stock::default()
        };
        if ledger.making_room {
            (stock.waiting, stock.pressing_from) = (stock.waiting + 1, Some(now));
        }
        for slot in self.rack.iter() {
            desk.notice(slot, now);
            let line = desk.ledger.line(slot.index);
            let ripe = line.opened + line.tenure;
            match line.state {
                _ if line
                    .permit
                    .as_ref()
                    .is_none_or(|permit| permit.member() != member) => {}
                State::Closing(_) => stock.closing += 1,
                _ if slot.tier == Tier::Reserve => {}
                _ if spares_new && ripe > now => {
                    stock.next_ripe = earliest([stock.next_ripe, Some(ripe)])
                }
                State::Open | State::Stale if !slot.is_leased() => stock.idle.push(Idle {
                    index: slot.index,
                    used: line.used,
                    spare_from: line.used + line.tenure,
                }),
                _ => {}
            }
        }
        stock
    }

    /// Closes a connection for the budget, if it is still idle.
    pub(crate) fn give_up(&self, index: u32) -> bool {
        let (mut desk, slot) = (self.desk.lock(), self.rack.slot(index));
        let item = desk.take_idle(slot);
        let closing = State::Closing(CloseReason::Budget);
        item.map(|item| desk.park(slot, item, closing)).is_some()
    }

    /// Retires the reserved connections, for a share that has no room for them.
    pub(crate) fn give_up_reserve(&self) {
        let mut desk = self.desk.lock();
        for slot in self.rack.iter().filter(|slot| slot.tier == Tier::Reserve) {
            desk.retire(slot, CloseReason::Budget);
        }
    }

    /// Has returning connections answer `call` while the pool has more than `keep`.
    pub(crate) fn lend(&self, keep: usize, call: Arc<Call>) {
        let mut desk = self.desk.lock();
        desk.ledger.lending = Some(Lending { keep, call });
        desk.divert();
    }
}
