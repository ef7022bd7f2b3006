//! Taking a scope's connections up front, so that no two scopes wait for each other.
//!
//! Every scope takes them in the order of budget and name. That is not enough within a budget,
//! where two scopes can each hold half of what is left. So scopes that need several connections of
//! one budget take turns, and only one at a time holds a part of its need.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::open::OpenScope;
use super::participant::Participant;
use crate::budget::Budget;
use crate::contract::wait::CallSite;
use crate::pool::PoolCore;
use crate::time::HumanDuration;
use crate::{Error, ErrorKind, Result};

impl OpenScope {
    pub(super) async fn reserve(&mut self, site: CallSite, targets: &[String]) -> Result<()> {
        if !self.participants.is_empty() {
            let message = "a scope reserves its resources once, before it uses any";
            return Err(Error::new(ErrorKind::Request, message));
        }
        for target in targets {
            self.participant(target).await?;
        }
        self.reserved = true;
        let with_budget =
            |participant: &'_ mut Participant| participant.route.pool().spec().budget.clone();
        let mut order: Vec<_> = (self.participants.iter_mut())
            .map(|participant| (with_budget(participant), participant))
            .collect();
        let name = |budget: &Option<Arc<Budget>>| budget.as_ref().map(|one| one.name.clone());
        // Direct URLs that differ only in their credentials have one name.
        order.sort_by_cached_key(|(budget, participant)| {
            let address = Arc::as_ptr(participant.route.pool()).addr();
            (name(budget), participant.name().clone(), address)
        });
        for group in order.chunk_by_mut(|(one, _), (other, _)| name(one) == name(other)) {
            let budget = group[0].0.clone().filter(|_| group.len() > 1);
            let _turn = match &budget {
                Some(budget) => Some(turn(budget, group.len(), group[0].1.route.pool()).await?),
                None => None,
            };
            for (_, participant) in group {
                participant
                    .acquire(site, self.options.label.clone())
                    .await?;
            }
        }
        Ok(())
    }
}

async fn turn<'a>(budget: &'a Budget, need: usize, first: &PoolCore) -> Result<MutexGuard<'a, ()>> {
    let limit = first.spec().limits.wait_timeout;
    let (name, max) = (&budget.name, budget.max());
    if need > max {
        let message =
            format!("the scope needs {need} connections of the budget `{name}`, which has {max}");
        return Err(Error::invalid(message));
    }
    let turn = tokio::time::timeout(limit, budget.turn.lock()).await;
    turn.map_err(|_| {
        let message = format!(
            "no connection within {}\n  blocked by: earlier scopes that wait for the budget \
                 `{name}`",
            HumanDuration(limit)
        );
        Error::new(ErrorKind::Timeout, message).at(&first.name)
    })
}
