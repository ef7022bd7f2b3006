//! Carrying out the sizing decision: slots and permits for new connections.

use std::iter::repeat_n;

use tokio::time::Instant;

use super::Supply;
use super::breaker::Breaker;
use super::core::PoolCore;
use super::live::{Generation, Live};
use super::sizing::{self, Decision};
use crate::Adapter;
use crate::budget::{Contact, Failures, Permit};
use crate::shelf::{Counts, Tier};
use crate::sync::lock;

impl<A: Adapter> Generation<A> {
    fn keeps_minimum(&self) -> bool {
        self.member.iter().all(|member| member.keeps_minimum())
    }

    /// Leave to open up to `want` connections: a permit for each, if there is a budget.
    fn leave_to_open(
        &self,
        want: usize,
        failures: Option<Failures>,
        contact: &Contact,
    ) -> Vec<Option<Permit>> {
        match &self.member {
            Some(member) => member
                .ask(want, failures, contact)
                .into_iter()
                .map(Some)
                .collect(),
            None => (0..want).map(|_| None).collect(),
        }
    }
}

/// A connect that hangs keeps its permit until `connect_timeout`. So a pool that has not shown that
/// its server answers opens one connection at a time beyond its minimum.
fn spare_the_budget(decision: &mut Decision, counts: &Counts) {
    let most = (counts.limits.floor() - counts.limits.reserved).max(1);
    let most = most.saturating_sub(counts.common.opening);
    if counts.established() == 0 && decision.open > most {
        (decision.open, decision.held_back) = (most, true);
    }
}

impl<A: Adapter> PoolCore<A> {
    /// Has connections pinged, and assigns slots to those that are to be opened. Gives their
    /// indices and numbers, and when a connect that is held back is due.
    pub(super) fn supply(
        &self,
        live: &mut Live<A>,
        counts: &Counts,
        contact: &Contact,
        now: Instant,
    ) -> Supply {
        let probes = self.probe(counts, now);
        let breaker = self.consult_breaker(counts, now);
        let keeps_minimum = live.now.keeps_minimum();
        if !keeps_minimum && counts.reserve.occupied() > 0 {
            self.shelf.give_up_reserve();
        }
        let mut decision = sizing::decide(counts, keeps_minimum, probes, &breaker, now);
        if live.now.member.is_some() {
            spare_the_budget(&mut decision, counts);
        }
        self.shelf.ping_stale(Tier::Common, decision.ping);
        self.shelf.ping_stale(Tier::Reserve, decision.ping_reserve);

        if let Some(update) = &mut live.update
            && update
                .proof
                .is_none_or(|(index, number)| !self.shelf.holds(index, number))
        {
            // Nothing else opens meanwhile, or it would take the room that was made for this.
            if !update.next.shares_budget_with(&live.now) {
                live.now.member.iter().for_each(|member| member.withdraw());
            }
            let has_room = counts.occupied() < counts.limits.max;
            let leave = update
                .next
                .leave_to_open(has_room.into(), None, contact)
                .pop();
            update.proof = leave.and_then(|permit| self.shelf.assign(Tier::Common, permit, now));
            let one_of_ours_helps = !has_room || update.next.shares_budget_with(&live.now);
            self.shelf
                .make_room(update.proof.is_none() && one_of_ours_helps && counts.closing() == 0);
            self.call_off_retired();
            return (Vec::from_iter(update.proof), None);
        }

        let want = decision.open_reserve + decision.open;
        let leaves = live.now.leave_to_open(want, breaker.failures(), contact);
        // Until the first `leave_to_open`, the budget could not have told this actor of a change.
        if keeps_minimum != live.now.keeps_minimum() {
            contact.bell.wake_by_ref();
        }
        if breaker.is_failing() && leaves.len() < want && counts.occupied() == 0 {
            let breaker = &mut lock(&self.troubles).breaker;
            breaker.queued = breaker.is_failing();
        }
        self.shelf
            .hold_back(decision.held_back || leaves.len() < want);
        let tiers = repeat_n(Tier::Reserve, decision.open_reserve)
            .chain(repeat_n(Tier::Common, decision.open));
        let assign = |(tier, permit)| self.shelf.assign(tier, permit, now);
        (
            tiers.zip(leaves).map_while(assign).collect(),
            decision.retry_at,
        )
    }

    /// Makes the shelf refuse callers or not, as the breaker says.
    fn consult_breaker(&self, counts: &Counts, now: Instant) -> Breaker {
        let troubles = &mut *lock(&self.troubles);
        let down_for = troubles.breaker.down_for(counts, now);
        let cause = troubles.last_connect_error.as_ref().zip(down_for);
        if cause.is_some() || counts.breaker_open {
            self.shelf
                .set_breaker(cause.map(|((cause, _), time)| self.breaker_error(cause, time)));
        }
        troubles.breaker
    }
}
