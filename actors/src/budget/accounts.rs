//! Who holds a budget's permits, and who is next for a free one.

use std::collections::BTreeSet;

use slab::Slab;
use tokio::time::Instant;

use super::MemberLink;
use crate::Result;
use crate::policy::breaker::ConnectFailures;
use crate::policy::fair_share::{Need, need};
use crate::policy::retry_turns::RetryTurns;

/// One member's numbers.
pub(super) struct Account {
    /// The connections that it keeps open; `None` once it is closing.
    pub(super) floor: Option<usize>,
    /// With those of its closing connections, and those `granted`.
    pub(super) permits: usize,
    /// Permits that it has not yet fetched.
    granted: usize,
    /// How many more it is waiting for.
    pub(super) want: usize,
    /// Its place among equally needy members. Any gain or loss sends it to the back.
    pub(super) turn: u64,
    /// When it got that turn.
    pub(super) since: Instant,
    pub(super) link: Option<MemberLink>,
}

impl Account {
    fn wake(&self) {
        self.link.iter().for_each(|link| link.waker.wake_by_ref());
    }
}

#[derive(Default)]
pub(super) struct Accounts {
    max: usize,
    /// This broker's part of a `max` that it shares with others.
    share: Option<usize>,
    /// What the members were last told of [`is_short`](Self::is_short).
    short: bool,
    /// The sum of all `permits`.
    used: usize,
    accounts: Slab<Account>,
    /// The members with a `want`.
    needy: BTreeSet<Need>,
    /// The members with `permits`.
    holders: BTreeSet<usize>,
    floors: Floors,
    turns: u64,
    retry_turns: RetryTurns,
    changed: bool,
}

#[derive(Clone, Copy, Default)]
struct Floors {
    sum: usize,
    /// How many members have a minimum of 0.
    without: usize,
}

impl Floors {
    fn replace(mut self, old: Option<usize>, new: Option<usize>) -> Self {
        self.sum = self.sum - old.unwrap_or(0) + new.unwrap_or(0);
        self.without = self.without - usize::from(old == Some(0)) + usize::from(new == Some(0));
        self
    }

    /// The smallest limit that they fit, or 0 if there are none.
    fn least(self) -> usize {
        self.sum + usize::from(self.sum > 0 && self.without > 0)
    }

    fn fit(self, max: usize) -> Result<Self, String> {
        let sum = self.sum;
        let cause = format!("its `max` is {max}, and its members' minimums add up to {sum}");
        match (sum.cmp(&max), self.without) {
            (std::cmp::Ordering::Greater, _) => Err(cause),
            (std::cmp::Ordering::Equal, 1..) => {
                Err(cause + ", which leaves nothing for those without one")
            }
            _ => Ok(self),
        }
    }
}

impl Accounts {
    pub(super) fn new(max: usize, shared: bool) -> Self {
        Self {
            max,
            share: shared.then_some(0),
            changed: true,
            ..Self::default()
        }
    }

    pub(super) fn max(&self) -> usize {
        self.max
    }

    /// The most permits that may be in use.
    pub(super) fn limit(&self) -> usize {
        self.share.map_or(self.max, |share| share.min(self.max))
    }

    /// Whether the members' minimums are void, because they do not fit the share.
    pub(super) fn is_short(&self) -> bool {
        self.floors.least() > self.limit()
    }

    /// The sum of the members' minimums.
    pub(super) fn floors(&self) -> usize {
        self.floors.sum
    }

    /// The smallest limit under which the members keep their minimums.
    pub(super) fn least(&self) -> usize {
        self.floors.least()
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    pub(super) fn account(&self, id: usize) -> &Account {
        &self.accounts[id]
    }

    /// The members that wait for permits, the neediest first.
    pub(super) fn needy(&self) -> impl ExactSizeIterator<Item = usize> {
        self.needy.iter().map(|(.., id)| *id)
    }

    /// How many members wait for a permit or for a turn.
    pub(super) fn waiting(&self) -> usize {
        self.needy.len() + self.retry_turns.queued()
    }

    pub(super) fn retry_turns(&self) -> &RetryTurns {
        &self.retry_turns
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = usize> {
        self.holders.iter().copied()
    }

    pub(super) fn wake_members(&self) {
        (self.accounts.iter()).for_each(|(_, account)| account.wake());
    }

    /// Whether anything has changed since the last call.
    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn set_max(&mut self, max: usize) -> Result<(), String> {
        self.floors.fit(max)?;
        (self.max, self.changed) = (max, true);
        Ok(())
    }

    pub(super) fn set_share(&mut self, share: usize) {
        self.changed |= self.share.replace(share) != Some(share);
    }

    pub(super) fn open(&mut self, floor: usize, now: Instant) -> Result<usize, String> {
        self.floors = self.floors.replace(None, Some(floor)).fit(self.max)?;
        Ok(self.accounts.insert(Account {
            floor: Some(floor),
            permits: 0,
            granted: 0,
            want: 0,
            turn: 0,
            since: now,
            link: None,
        }))
    }

    /// Ends an account that has no connection left.
    pub(super) fn close(&mut self, id: usize) {
        self.withdraw(id);
        self.floors = self.floors.replace(self.accounts.remove(id).floor, None);
    }

    pub(super) fn check_floor(&self, id: usize, floor: Option<usize>) -> Result<(), String> {
        let floors = self.floors.replace(self.accounts[id].floor, floor);
        floors.fit(self.max).map(drop)
    }

    pub(super) fn set_floor(&mut self, id: usize, floor: Option<usize>) -> Result<(), String> {
        self.check_floor(id, floor)?;
        self.floors = self.floors.replace(self.accounts[id].floor, floor);
        self.edit(id, None, |account| account.floor = floor);
        Ok(())
    }

    /// Says how many of `want` permits the member may take now, and notes the rest.
    pub(super) fn ask(
        &mut self,
        id: usize,
        want: usize,
        failures: Option<ConnectFailures>,
        link: &MemberLink,
        now: Instant,
    ) -> usize {
        if want > 0 || self.share.is_some() {
            self.accounts[id].link = Some(link.clone());
        }
        let want = self.take_turns(id, want, failures, now);
        let account = &self.accounts[id];
        if (account.want, account.granted) == (want, 0) {
            return 0;
        }
        let new_turn = (account.want == 0).then_some(now);
        self.edit(id, new_turn, |account| {
            let unneeded = account.granted.saturating_sub(want);
            account.permits -= unneeded;
            account.granted -= unneeded;
            account.want = want - account.granted;
        });
        // Nothing is free while anybody else waits, so this overtakes nobody.
        while self.used < self.limit() && self.accounts[id].want > 0 {
            self.grant_one(id, now);
        }
        std::mem::take(&mut self.accounts[id].granted)
    }

    /// How much of `want` a member may ask for now, if it is one that has to wait for a turn.
    fn take_turns(
        &mut self,
        id: usize,
        want: usize,
        failures: Option<ConnectFailures>,
        now: Instant,
    ) -> usize {
        let account = &mut self.accounts[id];
        let is_empty = account.permits == account.granted;
        match failures.filter(|_| account.floor == Some(0)) {
            None => self.changed |= self.retry_turns.leave(id, true),
            Some(_) if !is_empty => {}
            Some(_) if want == 0 => self.changed |= self.retry_turns.leave(id, false),
            Some(_) if self.retry_turns.has(id) => {}
            Some(failures) => {
                (account.since, self.changed) = (now, true);
                self.retry_turns.join(id, failures);
            }
        }
        if self.retry_turns.is_queued(id) {
            0
        } else {
            want
        }
    }

    pub(super) fn withdraw(&mut self, id: usize) {
        self.retry_turns.leave(id, false);
        self.edit(id, None, |account| {
            account.permits -= std::mem::take(&mut account.granted);
            account.want = 0;
        });
    }

    pub(super) fn release(&mut self, id: usize, now: Instant) {
        self.retry_turns.leave(id, false);
        self.edit(id, Some(now), |account| account.permits -= 1);
    }

    /// Gives the free permits to the neediest, and wakes them.
    pub(super) fn grant(&mut self, now: Instant) {
        if self.short != self.is_short() {
            (self.short, self.changed) = (self.is_short(), true);
            self.wake_members();
        }
        let limit = self.limit();
        loop {
            while self.used < limit
                && let Some(&(.., id)) = self.needy.first()
            {
                self.grant_one(id, now);
                self.accounts[id].wake();
            }
            let free = limit.saturating_sub(self.used);
            let Some(id) = self.retry_turns.admit(limit, free, now) else {
                return;
            };
            self.edit(id, Some(now), |account| account.want = 1);
        }
    }

    fn grant_one(&mut self, id: usize, now: Instant) {
        self.edit(id, Some(now), |account| {
            account.want -= 1;
            account.granted += 1;
            account.permits += 1;
        });
    }

    /// Changes an account, and with it the sums and sets that it is in.
    fn edit(&mut self, id: usize, new_turn: Option<Instant>, change: impl FnOnce(&mut Account)) {
        let account = &mut self.accounts[id];
        let key = |one: &Account| need(one.floor.unwrap_or(0), one.permits, one.turn, id);
        self.needy.remove(&key(account));
        self.used -= account.permits;
        change(account);
        self.used += account.permits;
        if let Some(now) = new_turn {
            self.turns += 1;
            (account.turn, account.since) = (self.turns, now);
        }
        self.needy.extend((account.want > 0).then(|| key(account)));
        match account.permits {
            0 => self.holders.remove(&id),
            _ => self.holders.insert(id),
        };
        self.changed = true;
    }
}
