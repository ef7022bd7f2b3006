//! The broker actor's side of its budgets: it looks at the members and carries out the decision.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use tokio::sync::watch;
use tokio::time::Instant;

use super::accounts::Accounts;
use super::coordination::Share;
use super::{Budget, Permit};
use crate::contract::limits::MOST_CONNECTIONS;
use crate::contract::names::{NAME_RULE, did_you_mean, is_name};
use crate::policy::fair_share;
use crate::policy::fair_share::MemberState;
use crate::sync::lock;
use crate::telemetry::{Publisher, Series};
use crate::time::{TICK, earliest};
use crate::{BudgetStats, Error, Result};

/// The budgets of one broker.
#[derive(Default)]
pub(crate) struct Budgets {
    all: Mutex<BTreeMap<String, Arc<Budget>>>,
    waker: Arc<Signal>,
}

/// Remembers that it was woken, because the broker actor also acts for every other message.
#[derive(Default)]
struct Signal {
    woken: AtomicBool,
    actor: Mutex<Option<Waker>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if !self.woken.swap(true, SeqCst) {
            lock(&self.actor).iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl Budgets {
    /// Makes `waker` the one that is woken when [`balance`](Self::balance) has work.
    pub(crate) fn set_waker(&self, waker: &Waker) {
        *lock(&self.waker.actor) = Some(waker.clone());
        self.waker.woken.store(true, SeqCst);
    }

    /// Adds a budget, or changes its limit. One that is `shared` allows nothing until its
    /// [share](Self::share) is set.
    pub(crate) fn set(&self, name: &str, max: usize, shared: bool) -> Result<()> {
        if !is_name(name) {
            return Err(Error::invalid(format!(
                "the name of a budget must be {NAME_RULE}"
            )));
        }
        if !(1..=MOST_CONNECTIONS).contains(&max) {
            return Err(Error::invalid(format!(
                "budgets.{name}: `max` is {max}; it must be 1 to {MOST_CONNECTIONS}"
            )));
        }
        let mut all = lock(&self.all);
        let budget = all.entry(name.to_owned()).or_insert_with(|| {
            Arc::new(Budget {
                name: name.into(),
                accounts: Mutex::new(Accounts::new(max, shared)),
                coordinated: shared.then(Arc::default),
                waker: self.waker.clone().into(),
                reclaim: Mutex::default(),
                turn: Default::default(),
                control: Default::default(),
                publisher: Mutex::new(Publisher::new(Series::of_budget(name, None))),
            })
        });
        let set = budget.change(|accounts, _| accounts.set_max(max));
        set.map_err(|cause| budget.too_small(&cause))
    }

    /// The hold on a shared budget, until `over` says so.
    pub(crate) fn share(&self, name: &str, over: watch::Receiver<bool>) -> Option<Share> {
        let budget = lock(&self.all).get(name)?.clone();
        Some(Share {
            coordinated: budget.coordinated.clone()?,
            budget,
            over,
        })
    }

    pub(crate) fn get(&self, name: &str) -> Result<Arc<Budget>> {
        let all = lock(&self.all);
        all.get(name).cloned().ok_or_else(|| {
            let hint = did_you_mean(name, all.keys().map(String::as_str));
            Error::invalid(format!("no budget is named `{name}`{hint}")).with_settings(["budget"])
        })
    }

    pub(crate) fn stats(&self) -> Vec<BudgetStats> {
        lock(&self.all)
            .values()
            .map(|budget| budget.stats())
            .collect()
    }

    /// Balances them if one has changed or `due` has come, and gives the next such time.
    pub(crate) fn balance(&self, due: Option<Instant>, now: Instant) -> Option<Instant> {
        if !self.waker.woken.swap(false, SeqCst) && due.is_none_or(|due| now < due) {
            return due;
        }
        let all: Vec<_> = lock(&self.all).values().cloned().collect();
        earliest(all.iter().map(|budget| budget.balance(now)))
    }

    /// Takes them out of the metrics.
    pub(crate) fn withdraw(&self) {
        lock(&self.all)
            .values()
            .for_each(|budget| lock(&budget.publisher).withdraw());
    }
}

/// A request for connections as they return. It goes to more members than are needed, because
/// nobody knows whose lease ends first.
pub(crate) struct Reclaim {
    budget: usize,
    /// Above a lowered limit, no minimum age keeps a connection safe.
    pub(crate) spares_new: bool,
    wanted: AtomicUsize,
    waker: Waker,
}

impl Reclaim {
    pub(crate) fn is_open(&self) -> bool {
        self.wanted.load(SeqCst) > 0
    }

    /// A pool that has moved to another budget has connections of both.
    pub(crate) fn concerns(&self, permit: &Permit) -> bool {
        permit.member().0 == self.budget
    }

    /// Whether the budget takes this connection.
    pub(crate) fn answer(&self) -> bool {
        let one_less = |wanted: usize| wanted.checked_sub(1);
        self.wanted.fetch_update(SeqCst, SeqCst, one_less).is_ok()
    }

    /// Has the budget balanced again.
    pub(crate) fn remind(&self) {
        self.waker.wake_by_ref();
    }
}

impl Budget {
    pub(super) fn balance(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        if let Some(reclaim) = lock(&self.reclaim).upgrade() {
            reclaim.wanted.store(0, SeqCst);
        }
        // Time alone may have brought a failing member's turn.
        self.change(|_, _| ());
        lock(&self.publisher).publish_budget(&self.stats(), now);
        let accounts = lock(&self.accounts);
        let next_turn = accounts.retry_turns().due(accounts.limit());
        let spares_new = accounts.used() <= accounts.limit();
        if accounts.needy().len() == 0 && spares_new {
            return next_turn;
        }
        let pool = |id| Some((id, accounts.account(id).link.as_ref()?.pool.clone()));
        let holders = Vec::from_iter(accounts.holders().filter_map(pool));
        drop(accounts);

        // The shelves come before the accounts. A close that ends in between is then counted
        // twice rather than not at all, so no connection is closed for nothing.
        let mut shelves: HashMap<_, _> = (holders.into_iter())
            .filter_map(|(id, pool)| Some((id, pool.upgrade()?)))
            .map(|(id, pool)| (id, (pool.holdings((self.key(), id), spares_new, now), pool)))
            .collect();
        let (mut pools, mut members) = (Vec::new(), Vec::new());
        let excess = {
            let accounts = lock(&self.accounts);
            // No more members than the budget has permits can gain one.
            let needy = accounts
                .needy()
                .filter(|id| accounts.account(*id).permits == 0);
            for id in accounts.holders().chain(needy.take(accounts.limit())) {
                let (account, (holdings, pool)) =
                    (accounts.account(id), shelves.remove(&id).unzip());
                let holdings = holdings.unwrap_or_default();
                pools.push(pool);
                members.push(MemberState {
                    floor: account.floor.filter(|_| !accounts.is_short()).unwrap_or(0),
                    held: account.permits.saturating_sub(holdings.closing),
                    want: account.want,
                    turn: account.turn,
                    since: account.since,
                    holdings,
                });
            }
            accounts.used().saturating_sub(accounts.limit())
        };

        let decision = fair_share::rebalance(&members, excess, now);
        for (member, index) in decision.close {
            if !pools[member]
                .as_ref()
                .is_some_and(|pool| pool.give_up(index))
            {
                self.waker.wake_by_ref();
            }
        }
        let (wanted, waker) = (decision.returns.into(), self.waker.clone());
        let reclaim = Arc::new(Reclaim {
            budget: self.key(),
            spares_new,
            wanted,
            waker,
        });
        *lock(&self.reclaim) = Arc::downgrade(&reclaim);
        for (member, keep) in decision.givers {
            pools[member]
                .iter()
                .for_each(|pool| pool.reclaim(keep, reclaim.clone()));
        }
        // A warm return tells nobody, so idle connections are looked for again.
        earliest([decision.again, next_turn, Some(now + TICK)])
    }
}
