//! One resource of the model: its callers, its leases, and what must hold of them.

use std::collections::HashSet;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::super::fake::{Fake, User};
use super::super::rig::*;
use super::caller::{Caller, WAIT_TIMEOUT};
use super::take_any;
use crate::{ErrorKind, Health, Lease, Pool, PoolStats, Priority, Reset, Resource, Secret};

/// The largest `max`.
pub(super) const MOST: usize = 4;

const TOKEN: &str = "short-lived-token";

pub(super) struct Tenant {
    pub(super) name: &'static str,
    pub(super) pool: Pool<Fake>,
    /// In the order of their arrival.
    pub(super) callers: Vec<Caller>,
    pub(super) leases: Vec<Lease<Fake>>,
    /// Whether order is checked. A connection that breaks between its hand-over and its waiter's
    /// next poll sends that waiter round again.
    ordered: bool,
    pub(super) served: usize,
    pub(super) updates: u64,
}

/// Random settings, in one of `budgets`. Both hosts begin with the tenant's name.
pub(super) fn resource(name: &str, budgets: &[&str], rng: &mut Rng) -> Resource {
    let max = rng.usize(1..=MOST);
    let sometimes = |rng: &mut Rng, most| {
        if rng.u8(0..3) == 0 {
            rng.usize(0..=most)
        } else {
            0
        }
    };
    let hosts = if rng.bool() {
        format!("{name}1")
    } else {
        format!("{name}2,{name}1")
    };
    let resource = Resource::new(format!("fake://{hosts}"));
    let resource = match rng.bool() {
        true => resource.password(Secret::from_fn(async || {
            sleep(MS).await;
            Ok(TOKEN.to_owned())
        })),
        false => resource,
    };
    (resource.max(max))
        .min(sometimes(rng, max))
        .reserved(sometimes(rng, max - 1))
        .pooled(rng.u8(0..8) > 0)
        .multiplex(rng.u8(0..8) > 0)
        .reset(
            rng.choice([Reset::Auto, Reset::Dirty, Reset::Always])
                .unwrap(),
        )
        .ping_after(
            rng.choice([None, Some(NO_TIME), Some(50 * MS), Some(300 * MS)])
                .unwrap(),
        )
        .shed_after(rng.bool().then_some(50 * MS))
        .breaker_after(rng.bool().then_some(100 * MS))
        .leak_after(SECOND)
        .budget(*rng.choice(budgets).unwrap())
        .on_connect(["set up"])
        .wait_timeout(WAIT_TIMEOUT)
        .max_waiting(8)
        .connect_timeout(SECOND)
        .request_timeout(SECOND)
        .ping_timeout(500 * MS)
        .ping_every(SECOND)
        .idle_timeout(1500 * MS)
        .max_lifetime(5 * SECOND)
}

/// Opening, idle, leased and closing together.
pub(super) fn occupied(stats: &PoolStats) -> usize {
    stats.opening + stats.idle + stats.leased + stats.checking + stats.closing
}

impl Tenant {
    pub(super) fn new(name: &'static str, pool: Pool<Fake>, ordered: bool) -> Self {
        Self {
            name,
            pool,
            callers: Vec::new(),
            leases: Vec::new(),
            ordered,
            served: 0,
            updates: 0,
        }
    }

    pub(super) fn arrive(&mut self, rng: &mut Rng) {
        let priority = rng.choice([
            Priority::High,
            Priority::Normal,
            Priority::Normal,
            Priority::Low,
        ]);
        let timeout = (rng.u8(0..4) == 0).then(|| rng.u32(0..3000) * MS);
        self.callers
            .push(Caller::new(self.pool.clone(), priority.unwrap(), timeout));
        if rng.bool() {
            self.poll_callers();
        } else {
            self.poll_caller(self.callers.len() - 1);
        }
    }

    pub(super) fn give_back(&mut self, rng: &mut Rng) {
        let Some(mut lease) = take_any(rng, &mut self.leases) else {
            return;
        };
        match rng.u8(0..14) {
            0 => lease.discard(),
            1 => lease.in_transaction = true,
            2 => {
                soil(&mut lease);
                lease.mark_dirty();
            }
            3..6 => lease.used_by = Some(User::Holder),
            6 => {
                lease.runs_on = true;
                lease.discard();
            }
            _ => {}
        }
    }

    /// Says whether the caller has left the queue, and if so whether with a lease.
    fn poll_caller(&mut self, index: usize) -> Option<bool> {
        let Poll::Ready(outcome) = self.callers[index].poll() else {
            return None;
        };
        let caller = self.callers.remove(index);
        match outcome {
            Ok(lease) => {
                assert!(!lease.soiled && !lease.in_transaction, "a dirty lease");
                let may_stay = (lease.reset == Reset::Dirty).then_some(User::Holder);
                assert!(
                    lease.used_by.is_none() || lease.used_by == may_stay,
                    "a used lease"
                );
                assert!(
                    self.leases.iter().all(|other| other.id != lease.id),
                    "two holders"
                );
                self.leases.push(lease);
                self.served += 1;
                Some(true)
            }
            Err(error) => {
                let is_due = match error.kind() {
                    ErrorKind::Timeout => Instant::now() >= caller.deadline,
                    ErrorKind::Connection => error.to_string().contains("the breaker refuses"),
                    kind => kind != ErrorKind::Internal,
                };
                assert!(is_due && !format!("{error:?}").contains(TOKEN), "{error:?}");
                Some(false)
            }
        }
    }

    pub(super) fn poll_callers(&mut self) {
        let (mut index, mut passed) = (0, HashSet::new());
        while let Some(priority) = self.callers.get(index).map(|caller| caller.priority) {
            match self.poll_caller(index) {
                Some(served) => assert!(
                    !(served && self.ordered && passed.contains(&priority)),
                    "overtaken"
                ),
                None => {
                    passed.insert(priority);
                    index += 1;
                }
            }
        }
    }

    /// What must hold once everything has happened that needs no time.
    pub(super) fn check_at_rest(&self, since: Instant) {
        let stats = self.pool.stats();
        let served = stats.idle <= stats.reserved || stats.waiting <= stats.checking;
        let suspended = stats.health == Health::Suspended;
        assert!(
            served || suspended,
            "a caller sleeps beside an idle connection: {stats:?}"
        );
        let overdue = |caller: &Caller| caller.deadline + MS < since;
        assert!(
            !self.callers.iter().any(overdue),
            "a wait outlasts its deadline"
        );
    }

    /// Fails unless a caller is served, or the pool stops, within `limit`.
    pub(super) async fn recovers_within(&self, limit: Duration) {
        let began = Instant::now();
        while let Err(error) = self.pool.lease().priority(Priority::High).await {
            if matches!(self.pool.health(), Health::Stopped(_)) {
                return;
            }
            assert!(began.elapsed() < limit, "no recovery: {error}");
            sleep(10 * MS).await;
        }
    }

    /// What must hold at every moment. Gives the number of its connections.
    pub(super) fn check_counts(&self, server: &Fake) -> usize {
        let (stats, books) = (self.pool.stats(), server.books());
        let theirs = books.sessions(self.name);
        let control = usize::from(books.has_sessions && (stats.closing > 0 || super::asking() > 0));
        assert!(
            theirs <= occupied(&stats) + control && stats.leased >= self.leases.len(),
            "{stats:?}"
        );
        assert!(
            self.leases
                .iter()
                .all(|lease| books.open.contains_key(&lease.id)),
            "a lease was closed"
        );
        occupied(&stats)
    }

    /// Fails unless it is healthy, or stopped, within `limit`.
    pub(super) async fn is_healthy_within(&self, limit: Duration) {
        let began = Instant::now();
        while !matches!(self.pool.health(), Health::Healthy | Health::Stopped(_)) {
            assert!(began.elapsed() < limit, "{:?}", self.pool.stats());
            sleep(100 * MS).await;
        }
    }
}
