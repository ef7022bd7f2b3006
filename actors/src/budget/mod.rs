//! A limit on the connections of several pools.
//!
//! A connection holds a permit from before its connect until after its close, so the limit holds
//! whatever the policy does. Free permits go to the neediest member at once. When there are none,
//! the broker actor [balances](Budget::balance) the budget: it has connections closed, and their
//! permits become free.

mod accounts;
mod balance;
mod probes;
mod sharing;

use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use tokio::time::Instant;

use self::accounts::Accounts;
pub(crate) use self::balance::{Budgets, Call};
pub(crate) use self::probes::Failures;
pub(crate) use self::sharing::{Idle, Stock, tenure};
use crate::pool::any::AnyPool;
use crate::sync::lock;
use crate::telemetry::Publisher;
use crate::{BudgetStats, Error, ErrorKind, Result};

pub(crate) struct Budget {
    pub(crate) name: Arc<str>,
    accounts: Mutex<Accounts<Contact>>,
    /// Held by the scope that is reserving several of its connections.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// Has the broker actor balance its budgets.
    bell: Waker,
    /// The latest call for returning connections.
    call: Mutex<Weak<Call>>,
    publisher: Mutex<Publisher>,
}

/// How a budget reaches a member.
#[derive(Clone)]
pub(crate) struct Contact {
    pub(crate) pool: Weak<dyn AnyPool>,
    /// Wakes the pool's actor.
    pub(crate) bell: Waker,
}

impl Budget {
    /// Admits a pool that keeps `floor` connections open.
    pub(crate) fn join(self: &Arc<Self>, floor: usize) -> Result<Arc<Member>> {
        let id = lock(&self.accounts).open(floor, Instant::now());
        let (id, budget) = (id.map_err(|cause| self.misfit(&cause))?, self.clone());
        Ok(Arc::new(Member { budget, id }))
    }

    pub(crate) fn stats(&self) -> BudgetStats {
        let accounts = lock(&self.accounts);
        BudgetStats {
            name: self.name.to_string(),
            max: accounts.max(),
            used: accounts.used(),
            waiting_pools: accounts.needy().len() + accounts.probes().queued(),
        }
    }

    /// Tells it from every other budget that is alive.
    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    /// Changes the accounts, gives out what is then free, and tells whoever it concerns.
    fn change<T>(&self, change: impl FnOnce(&mut Accounts<Contact>, Instant) -> T) -> T {
        let (mut accounts, now) = (lock(&self.accounts), Instant::now());
        let outcome = change(&mut accounts, now);
        accounts.grant(now, |contact| contact.bell.wake_by_ref());
        if accounts.take_changed() {
            self.bell.wake_by_ref();
        }
        outcome
    }

    fn misfit(&self, cause: &str) -> Error {
        let message = format!("the budget `{}` is too small: {cause}", self.name);
        Error::new(ErrorKind::Settings, message)
    }
}

/// A pool's place in a budget.
pub(crate) struct Member {
    pub(crate) budget: Arc<Budget>,
    id: usize,
}

impl Member {
    /// Gives up to `want` permits. The member waits for the rest until it asks again, and its
    /// bell rings when there are some.
    pub(crate) fn ask(
        self: &Arc<Self>,
        want: usize,
        failures: Option<Failures>,
        contact: &Contact,
    ) -> Vec<Permit> {
        let ask =
            |accounts: &mut Accounts<_>, now| accounts.ask(self.id, want, failures, contact, now);
        let count = self.budget.change(ask);
        (0..count).map(|_| Permit(self.clone())).collect()
    }

    /// Whether it waits for a turn among the members whose connects fail.
    pub(crate) fn awaits_turn(&self) -> bool {
        lock(&self.budget.accounts).probes().is_queued(self.id)
    }

    /// Since when it has waited for a permit in vain.
    pub(crate) fn blocked_since(&self) -> Option<Instant> {
        let accounts = lock(&self.budget.accounts);
        let account = accounts.account(self.id);
        (account.want > 0 || accounts.probes().is_queued(self.id)).then_some(account.since)
    }

    /// Whether [`set_floor`](Self::set_floor) would succeed now.
    pub(crate) fn check_floor(&self, floor: usize) -> Result<()> {
        let fits = lock(&self.budget.accounts).check_floor(self.id, Some(floor));
        fits.map_err(|cause| self.budget.misfit(&cause))
    }

    pub(crate) fn set_floor(&self, floor: usize) -> Result<()> {
        let set = (self.budget).change(|accounts, _| accounts.set_floor(self.id, Some(floor)));
        set.map_err(|cause| self.budget.misfit(&cause))
    }

    /// Gives up its minimum, as a pool does that is closing.
    pub(crate) fn leave(&self) {
        let _ = (self.budget).change(|accounts, _| accounts.set_floor(self.id, None));
    }

    /// Stops waiting for permits.
    pub(crate) fn withdraw(&self) {
        self.budget.change(|accounts, _| accounts.withdraw(self.id));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.budget.change(|accounts, _| accounts.close(self.id));
    }
}

/// One connection's share of a budget.
pub(crate) struct Permit(Arc<Member>);

impl Permit {
    /// Tells its member from every other that is alive, of any budget.
    pub(crate) fn member(&self) -> MemberKey {
        (self.0.budget.key(), self.0.id)
    }
}

pub(crate) type MemberKey = (usize, usize);

impl Drop for Permit {
    fn drop(&mut self) {
        let Member { budget, id } = &*self.0;
        budget.change(|accounts, now| accounts.release(*id, now));
    }
}
