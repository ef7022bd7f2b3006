//! Giving up good connections: to a lowered `max`, to an update's trial connection, or to a budget.

use std::sync::Arc;

use tokio::time::Instant;

use super::Shelf;
use super::fast_path::{Gate, Slot};
use super::slow_path::Locked;
use super::state::{SlotInfo, SlotState, Tier};
use crate::budget::{MemberKey, Reclaim};
use crate::policy::fair_share::{Holdings, IdleSlot};
use crate::telemetry::counters::CloseReason;
use crate::time::earliest;

/// A budget's claim on connections as they return.
pub(super) struct Reclaiming {
    /// The pool need not go below this many.
    keep: usize,
    reclaim: Arc<Reclaim>,
}

impl<T> Locked<'_, T> {
    /// Brings the gate's `DIVERTED` up to date.
    pub(super) fn divert(&mut self) {
        let shelf = &*self.shelf;
        let diverted = shelf.suspended
            || shelf.making_room
            || shelf.owes_ping
            || shelf.reclaiming.is_some()
            || shelf.above_max() > 0;
        self.slow_path.gate.set(Gate::DIVERTED, diverted);
    }

    /// Why a connection that is fit for the next caller must be closed instead, if it must.
    #[cold]
    pub(super) fn must_close(&mut self, slot: &Slot<T>) -> Option<CloseReason> {
        let shelf = &mut *self.shelf;
        if slot.tier == Tier::Reserve {
            return None;
        }
        if shelf.above_max() > 0 {
            return Some(CloseReason::Resized);
        }
        if std::mem::take(&mut shelf.making_room) {
            return Some(CloseReason::Changed);
        }
        let Reclaiming { keep, reclaim } = shelf.reclaiming.as_ref()?;
        let held = shelf.occupied() - shelf.common.closing - shelf.reserve.closing;
        let info = &shelf.infos[slot.index as usize];
        if held > *keep && reclaim.is_open() {
            info.permit
                .as_ref()
                .filter(|permit| reclaim.concerns(permit))?;
            if !reclaim.spares_new || info.opened + info.min_age <= Instant::now() {
                return reclaim.answer().then_some(CloseReason::Budget);
            }
            if shelf.queue.len() == 0 {
                // It is about to lie idle, where the budget must come for it.
                reclaim.remind();
            }
            return None;
        }
        shelf.reclaiming = None;
        self.divert();
        None
    }
}

impl<T> Shelf<T> {
    /// Closes up to `count` idle common connections, the least recently used first, and says how
    /// many that was.
    pub(super) fn close_idle(
        &self,
        locked: &mut Locked<'_, T>,
        count: usize,
        reason: CloseReason,
    ) -> usize {
        let mut common: Vec<_> = self
            .slots
            .iter()
            .filter(|slot| slot.tier == Tier::Common)
            .collect();
        common.sort_by_key(|slot| locked.shelf.infos[slot.index as usize].used);
        let close = |slot: &Arc<Slot<T>>| {
            let item = locked.take_idle(slot)?;
            locked.park(slot, item, SlotState::Closing(reason));
            Some(())
        };
        common.into_iter().filter_map(close).take(count).count()
    }

    /// Frees one slot for an update's trial connection: an idle connection's, or else that of a connect
    /// under way, or else that of the next to return. `false` takes that back.
    pub(crate) fn make_room(&self, wanted: bool) {
        let mut locked = self.slow_path.lock();
        let is_opening =
            |info: &SlotInfo<T>| matches!(info.state, SlotState::Assigned | SlotState::Opening);
        let infos = &locked.shelf.infos;
        let on_its_way = infos
            .iter()
            .any(|info| is_opening(info) && info.retired.is_some());
        let opening = infos.iter().position(is_opening);
        locked.shelf.making_room = wanted && !on_its_way;
        locked.divert();
        if locked.shelf.making_room {
            if self.close_idle(&mut locked, 1, CloseReason::Changed) == 0 {
                let Some(index) = opening else { return };
                locked.retire(self.slots.slot(index as u32), CloseReason::Changed);
            }
            locked.shelf.making_room = false;
            locked.divert();
        }
    }

    pub(crate) fn close_all_idle(&self, reason: CloseReason) {
        self.close_idle(&mut self.slow_path.lock(), usize::MAX, reason);
    }

    /// What the shelf holds of a budget as its member `member`. If the budget `spares_new`
    /// connections, those within their minimum age are not on offer.
    pub(crate) fn holdings(&self, member: MemberKey, spares_new: bool, now: Instant) -> Holdings {
        let mut locked = self.slow_path.lock();
        let shelf = &*locked.shelf;
        let mut holdings = Holdings {
            waiting: shelf.queue.len(),
            pressing_from: shelf.queue.backlog().map(|b| b.began + shelf.connect_time),
            ..Holdings::default()
        };
        if shelf.making_room {
            (holdings.waiting, holdings.pressing_from) = (holdings.waiting + 1, Some(now));
        }
        for slot in self.slots.iter() {
            locked.date_use(slot, now);
            let info = locked.shelf.info(slot.index);
            let aged = info.opened + info.min_age;
            match info.state {
                _ if info
                    .permit
                    .as_ref()
                    .is_none_or(|permit| permit.member() != member) => {}
                SlotState::Closing(_) => holdings.closing += 1,
                _ if slot.tier == Tier::Reserve => {}
                _ if spares_new && aged > now => {
                    holdings.next_aged = earliest([holdings.next_aged, Some(aged)])
                }
                SlotState::Open | SlotState::Stale if !slot.is_leased() => {
                    holdings.idle.push(IdleSlot {
                        index: slot.index,
                        used: info.used,
                        spare_from: info.used + info.min_age,
                    })
                }
                _ => {}
            }
        }
        holdings
    }

    /// Closes a connection for the budget, if it is still idle.
    pub(crate) fn give_up(&self, index: u32) -> bool {
        let (mut locked, slot) = (self.slow_path.lock(), self.slots.slot(index));
        let item = locked.take_idle(slot);
        let closing = SlotState::Closing(CloseReason::Budget);
        item.map(|item| locked.park(slot, item, closing)).is_some()
    }

    /// Retires the reserved connections, for a share that has no room for them.
    pub(crate) fn give_up_reserve(&self) {
        let mut locked = self.slow_path.lock();
        for slot in self.slots.iter().filter(|slot| slot.tier == Tier::Reserve) {
            locked.retire(slot, CloseReason::Budget);
        }
    }

    /// Has returning connections answer `reclaim` while the pool has more than `keep`.
    pub(crate) fn reclaim(&self, keep: usize, reclaim: Arc<Reclaim>) {
        let mut locked = self.slow_path.lock();
        locked.shelf.reclaiming = Some(Reclaiming { keep, reclaim });
        locked.divert();
    }
}
