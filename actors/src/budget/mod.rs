//! A limit on the connections of several pools.
//!
//! A connection holds a permit from before its connect until after its close, so the limit holds
//! whatever the policy does. Free permits go to the neediest member at once. When there are none,
//! the broker actor [balances](Budget::balance) the budget: it has connections closed, and their
//! permits become free.

pub(crate) mod coordination;

mod accounts;
mod balance;

use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use tokio::time::Instant;

use self::accounts::Accounts;
use self::coordination::{Coordinated, denial};
use crate::policy::breaker::ConnectFailures;
use crate::policy::fair_share::Holdings;
use crate::sync::lock;
use crate::telemetry::Publisher;
use crate::{BudgetStats, Cause, Error, Result, ShareStats};

pub(crate) use self::balance::{Budgets, Reclaim};

pub(crate) struct Budget {
    pub(crate) name: Arc<str>,
    accounts: Mutex<Accounts>,
    /// Held by the scope that is reserving several of its connections.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// Held by the member that has a control connection open.
    pub(crate) control: tokio::sync::Mutex<()>,
    /// Has the broker actor balance its budgets.
    waker: Waker,
    /// The latest request for returning connections.
    reclaim: Mutex<Weak<Reclaim>>,
    publisher: Mutex<Publisher>,
    coordinated: Option<Arc<Coordinated>>,
}

/// What a budget asks of its pools.
pub(crate) trait BudgetedPool: Send + Sync {
    /// How many connections it would use now, if no budget held it back.
    fn demand(&self, now: Instant) -> usize;
    fn holdings(&self, member: MemberKey, spares_new: bool, now: Instant) -> Holdings;
    /// Closes the connection in this slot, if it is still idle.
    fn give_up(&self, index: u32) -> bool;
    /// Has returning connections answer `reclaim` while the pool has more than `keep`.
    fn reclaim(&self, keep: usize, reclaim: Arc<Reclaim>);
}

/// How a budget reaches a member.
#[derive(Clone)]
pub(crate) struct MemberLink {
    pub(crate) pool: Weak<dyn BudgetedPool>,
    /// Wakes the pool's actor.
    pub(crate) waker: Waker,
}

impl Budget {
    /// Admits a pool that keeps `floor` connections open.
    pub(crate) fn join(self: &Arc<Self>, floor: usize) -> Result<Arc<Member>> {
        let id = lock(&self.accounts).open(floor, Instant::now());
        let (id, budget) = (id.map_err(|cause| self.too_small(&cause))?, self.clone());
        Ok(Arc::new(Member { budget, id }))
    }

    pub(crate) fn stats(&self) -> BudgetStats {
        let share = self.read_share(ShareStats::clone);
        let accounts = lock(&self.accounts);
        BudgetStats {
            share,
            name: self.name.to_string(),
            max: accounts.max(),
            used: accounts.used(),
            waiting_pools: accounts.waiting(),
        }
    }

    pub(crate) fn max(&self) -> usize {
        lock(&self.accounts).max()
    }

    /// Gives `None` unless the budget is shared.
    pub(crate) fn read_share<T>(&self, read: impl FnOnce(&ShareStats) -> T) -> Option<T> {
        (self.coordinated.as_ref()).map(|coordinated| read(&lock(&coordinated.stats)))
    }

    /// Names it and gives its numbers, for a caller who waited for it in vain.
    pub(crate) fn describe(&self) -> String {
        let (used, limit, waiting) = {
            let accounts = lock(&self.accounts);
            (accounts.used(), accounts.limit(), accounts.waiting())
        };
        let (name, usage) = (&self.name, format!("in use, pools waiting: {waiting}"));
        let shared = self.read_share(|share| {
            let of_fleet = match (&share.trouble, share.brokers.len()) {
                (Some(trouble), _) => trouble.clone(),
                (None, 0) => "etcd has not answered yet".to_owned(),
                (None, count) => format!(
                    "the fleet's `max`: {}, its brokers: {count}",
                    share.fleet_max
                ),
            };
            format!(
                "this broker's share of the budget `{name}` ({used} of {limit} {usage}; {of_fleet})"
            )
        });
        shared.unwrap_or_else(|| format!("the budget `{name}` ({used} of {limit} {usage})"))
    }

    /// Tells it from every other budget that is alive.
    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    /// Changes the accounts, gives out what is then free, and tells whoever it concerns.
    fn change<T>(&self, change: impl FnOnce(&mut Accounts, Instant) -> T) -> T {
        let (mut accounts, now) = (lock(&self.accounts), Instant::now());
        let outcome = change(&mut accounts, now);
        accounts.grant(now);
        if accounts.take_changed() {
            self.waker.wake_by_ref();
            (self.coordinated.iter()).for_each(|coordinated| coordinated.changed.notify_one());
        }
        outcome
    }

    fn too_small(&self, cause: &str) -> Error {
        let message = format!("the budget `{}` is too small: {cause}", self.name);
        (Error::invalid(message).with_cause(Cause::BudgetTooSmall))
            .with_settings([format!("budgets.{}", self.name)])
    }
}

/// A pool's place in a budget.
pub(crate) struct Member {
    pub(crate) budget: Arc<Budget>,
    id: usize,
}

impl Member {
    /// Gives up to `want` permits. The member waits for the rest until it asks again, and is
    /// woken when there are some.
    pub(crate) fn ask(
        self: &Arc<Self>,
        want: usize,
        failures: Option<ConnectFailures>,
        link: &MemberLink,
    ) -> Vec<Permit> {
        let ask = |accounts: &mut Accounts, now| accounts.ask(self.id, want, failures, link, now);
        let count = self.budget.change(ask);
        (0..count).map(|_| Permit(self.clone())).collect()
    }

    /// Whether it may keep its minimum. Only a share can be too small for that.
    pub(crate) fn keeps_minimum(&self) -> bool {
        self.budget.coordinated.is_none() || !lock(&self.budget.accounts).is_short()
    }

    /// Why it cannot have a single connection, if only a change in its fleet can mend that.
    pub(crate) fn denial(&self) -> Option<String> {
        let (name, trouble) = (&self.budget.name, self.budget.read_share(denial)??);
        Some(format!(
            "this broker has no share of the budget `{name}`: {trouble}"
        ))
    }

    /// Whether it waits for a turn among the members whose connects fail.
    pub(crate) fn awaits_turn(&self) -> bool {
        lock(&self.budget.accounts).retry_turns().is_queued(self.id)
    }

    /// Since when it has waited for a permit in vain.
    pub(crate) fn blocked_since(&self) -> Option<Instant> {
        let accounts = lock(&self.budget.accounts);
        let account = accounts.account(self.id);
        (account.want > 0 || accounts.retry_turns().is_queued(self.id)).then_some(account.since)
    }

    /// Whether [`set_floor`](Self::set_floor) would succeed now.
    pub(crate) fn check_floor(&self, floor: usize) -> Result<()> {
        let fits = lock(&self.budget.accounts).check_floor(self.id, Some(floor));
        fits.map_err(|cause| self.budget.too_small(&cause))
    }

    pub(crate) fn set_floor(&self, floor: usize) -> Result<()> {
        let set = (self.budget).change(|accounts, _| accounts.set_floor(self.id, Some(floor)));
        set.map_err(|cause| self.budget.too_small(&cause))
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
