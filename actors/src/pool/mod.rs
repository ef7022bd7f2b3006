//! The pool actor: size, waiters' deadlines, connect backoff, and restarts of its connections.

pub(crate) mod acquire;
pub(crate) mod any;
pub(crate) mod core;
pub(crate) mod handle;
pub(crate) mod hosts;
pub(crate) mod plan;
pub(crate) mod shedding;

mod breaker;
mod catalog;
mod evidence;
pub(crate) mod exchange;
mod explain;
mod growth;
mod health;
pub(crate) mod held;
mod live;
mod probe;
mod sizing;
mod supply;

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use self::acquire::{BUSY, Patience};
use self::core::{PoolCore, Stage};
use crate::actor::{self, Next, Role, earliest};
use crate::budget::Contact;
use crate::connection::ConnectionActor;
use crate::guard::Span;
use crate::shelf::{Counts, TICK};
use crate::sync::lock;
use crate::tally::ActorKind;
use crate::{Adapter, Error, ErrorKind, EventKind, Health};

pub(crate) struct PoolActor<A: Adapter> {
    pool: Arc<PoolCore<A>>,
    contact: Contact,
    seat: Option<OwnedMutexGuard<()>>,
    /// The slot index and connection number of each child.
    children: HashMap<ActorId, (u32, u64)>,
    /// Connections whose actor has died, and when they get a new one.
    orphans: Vec<(u32, u64)>,
    restart_at: Option<Instant>,
    /// `None` while the pool is quiet.
    next_tick: Option<Instant>,
    next_leak: Option<Instant>,
    overload: shedding::Watch,
}

impl<A: Adapter> Role for PoolActor<A> {
    type Message = Infallible;

    async fn start(&mut self, bell: &Waker) {
        self.seat = Some(self.pool.seat.clone().lock_owned().await);
        self.contact.bell = bell.clone();
        self.orphans = self.pool.shelf.adopt(bell);
        self.next_leak = Some(Instant::now());
        self.next_tick = self.next_leak.filter(|_| !self.pool.shelf.is_quiet());
    }

    fn child_ended(&mut self, child: ActorId, cause: &str) {
        let Some((index, number)) = self.children.remove(&child) else {
            return;
        };
        let orphaned = self.pool.shelf.holds(index, number);
        if orphaned || cause != actor::STOPPED {
            let due = self.pool.crashed(ActorKind::Connection, cause);
            if orphaned {
                self.orphans.push((index, number));
                self.restart_at = Some(due);
            }
        }
    }

    async fn act(&mut self, me: &ActorCell) -> Next {
        let now = Instant::now();
        let ticked = self.tick(now);
        if ticked || self.next_tick.is_none() {
            self.relieve(now);
        }
        if ticked || self.next_leak.is_some_and(|due| due <= now) {
            self.report_leaks(now);
        }
        let deadline = self.time_out(now);
        if self.restart_at.is_none_or(|due| due <= now) {
            self.restart_at = None;
            let orphans = std::mem::take(&mut self.orphans);
            self.spawn_connections(me, orphans).await;
        }
        let ControlFlow::Continue((assigned, retry_at)) = self.size(now) else {
            // A stopped actor's state goes to its supervisor, which may be waiting for this seat.
            self.seat = None;
            return Next::Stop;
        };
        self.spawn_connections(me, assigned).await;
        if ticked || self.next_tick.is_none() {
            let counts = self.pool.shelf.counts(now);
            self.publish(&counts, &self.pool.judge(&counts, now).0, now);
        }
        Next::Wait(earliest([
            self.next_tick,
            self.next_leak,
            deadline,
            retry_at,
            self.restart_at,
            self.pool.next_health_change(now),
        ]))
    }
}

/// The connections to open, and when to look again.
type Supply = (Vec<(u32, u64)>, Option<Instant>);

impl<A: Adapter> PoolActor<A> {
    pub(crate) fn new(pool: Arc<PoolCore<A>>) -> Self {
        let (weak, bell) = (Arc::downgrade(&pool), Waker::noop().clone());
        Self {
            pool,
            contact: Contact { pool: weak, bell },
            seat: None,
            children: HashMap::new(),
            orphans: Vec::new(),
            restart_at: None,
            next_tick: None,
            next_leak: None,
            overload: Default::default(),
        }
    }

    /// Ticks if one is due, and says whether it was.
    fn tick(&mut self, now: Instant) -> bool {
        let shelf = &self.pool.shelf;
        let due = self.next_tick.is_some_and(|at| at <= now);
        if due {
            self.next_tick = shelf.tick(now).then_some(now + TICK);
        } else if !shelf.is_quiet() {
            self.next_tick.get_or_insert(now + TICK);
        }
        due
    }

    /// Sends away the waiters who are not to go on waiting: under overload, for a budget, and
    /// for sessions that the server has yet to end.
    fn relieve(&mut self, now: Instant) {
        let pool = &self.pool;
        let member = lock(&pool.live).now.member.clone();
        let blocked_since = member.as_ref().and_then(|member| member.blocked_since());
        let counts = pool.shelf.counts(now);
        if (self.overload).look(&counts, blocked_since.is_some(), now) {
            log!(warn, pool = &*pool.name, "overloaded; shedding callers");
            pool.shelf.start_shedding(&pool.shed_error(), now);
        }
        if let Some(denial) = blocked_since.and(member).and_then(|member| member.denial()) {
            let error = Error::new(ErrorKind::Connection, denial).with_retry_safe(true);
            (pool.shelf).fail(&error.at(&pool.name), |waiter| {
                waiter.patience != Patience::Full
            });
        }
        let held_up =
            counts.lingering > 0 && counts.leased + counts.lingering >= counts.limits.common_max();
        if held_up || blocked_since.is_some_and(|since| since + TICK <= now) {
            let busy = Error::new(ErrorKind::Overloaded, BUSY);
            pool.shelf
                .fail(&busy, |waiter| waiter.patience == Patience::NotForReturns);
        }
    }

    fn report_leaks(&mut self, now: Instant) {
        let (leaks, next) = self.pool.shelf.leaks(now);
        self.next_leak = next;
        for leak in leaks {
            let Some(holder) = leak.holder else { continue };
            let (pool, connection) = (&*self.pool.name, leak.number);
            log!(warn, pool, connection, session = leak.session, site = holder.site,
                label = holder.label, held = %Span(holder.held), "a lease may have leaked"
            );
            self.pool.tally.leaks.fetch_add(1, Relaxed);
            self.pool
                .events
                .emit(pool, EventKind::Leak { connection, holder });
        }
    }

    /// Fails the overdue waiters, all with one error, and gives the next deadline.
    fn time_out(&self, now: Instant) -> Option<Instant> {
        let pool = &self.pool;
        if pool.shelf.next_deadline()? <= now {
            let error = pool.timeout_error(pool.shelf.limits().wait_timeout);
            pool.shelf.time_out(now, &error);
        }
        pool.shelf.next_deadline()
    }

    /// Supplies what the waiters and `min` need. Once the pool is closed and nobody waits, it
    /// winds the pool down instead, and breaks when that is done.
    fn size(&self, now: Instant) -> ControlFlow<(), Supply> {
        let pool = &self.pool;
        let live = &mut *lock(&pool.live);
        // In this order: once the shelf is closed, the number of waiters can only fall.
        let (closed, counts) = (pool.shelf.closed(), pool.shelf.counts(now));
        let Some((error, reason)) = closed.filter(|_| counts.waiting == 0) else {
            return ControlFlow::Continue(pool.supply(live, &counts, &self.contact, now));
        };
        if *pool.stage.borrow() == Stage::Serving {
            live.now.member.iter().for_each(|member| member.withdraw());
            pool.shelf.retire_all(reason, None);
            pool.stage.send_replace(Stage::Drained);
        }
        if counts.occupied() > 0 || !self.children.is_empty() {
            return ControlFlow::Continue(Supply::default());
        }
        self.publish(&counts, &Health::Stopped(error.to_string()), now);
        lock(&pool.publisher).withdraw();
        pool.stage.send_replace(Stage::Finished);
        ControlFlow::Break(())
    }

    async fn spawn_connections(&mut self, me: &ActorCell, connections: Vec<(u32, u64)>) {
        for (index, number) in connections {
            let pool = self.pool.clone();
            let role = ConnectionActor {
                pool,
                index,
                number,
            };
            if let Some(child) = actor::spawn(role, Some(me)).await {
                self.children.insert(child.actor.get_id(), (index, number));
            }
        }
    }

    fn publish(&self, counts: &Counts, health: &Health, now: Instant) {
        lock(&self.pool.publisher).publish_pool(counts, health, &self.pool.tally, now);
    }
}
