//! The pool actor: size, waiters' deadlines, connect backoff, and restarts of its connections.

pub(crate) mod acquire;
pub(crate) mod any;
pub(crate) mod core;
pub(crate) mod handle;
pub(crate) mod plan;

mod exchange;
mod explain;
mod probe;
mod sizing;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::Waker;

use ractor::{ActorCell, ActorId};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use self::core::{PoolCore, Stage, Troubles};
use crate::Adapter;
use crate::actor::{self, Next, Role, earliest};
use crate::connection::ConnectionActor;
use crate::shelf::{Counts, TICK};
use crate::sync::lock;
use crate::tally::ActorKind;

pub(crate) struct PoolActor<A: Adapter> {
    pool: Arc<PoolCore<A>>,
    seat: Option<OwnedMutexGuard<()>>,
    /// The slot index and connection number of each child.
    children: HashMap<ActorId, (u32, u64)>,
    /// Connections whose actor has died, and when they get a new one.
    orphans: Vec<(u32, u64)>,
    restart_at: Option<Instant>,
    /// `None` while the pool is quiet.
    next_tick: Option<Instant>,
}

impl<A: Adapter> Role for PoolActor<A> {
    type Message = Infallible;

    async fn start(&mut self, bell: &Waker) {
        self.seat = Some(self.pool.seat.clone().lock_owned().await);
        self.orphans = self.pool.shelf.adopt(bell);
        if !self.pool.shelf.is_quiet() {
            self.next_tick = Some(Instant::now());
        }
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
        let deadline = self.time_out(now);
        if self.restart_at.is_none_or(|due| due <= now) {
            self.restart_at = None;
            for (index, number) in std::mem::take(&mut self.orphans) {
                self.spawn_connection(me, index, number).await;
            }
        }

        // In this order: once the shelf is closed, the number of waiters can only fall.
        let closed = self.pool.shelf.closed();
        let counts = self.pool.shelf.counts(now);
        let mut retry_at = None;
        match closed {
            Some((_, reason)) if counts.waiting == 0 => {
                if *self.pool.stage.borrow() == Stage::Serving {
                    self.pool.shelf.retire_all(reason);
                    self.pool.stage.send_replace(Stage::Drained);
                }
                if counts.occupied() == 0 && self.children.is_empty() {
                    self.publish(now);
                    lock(&self.pool.publisher).withdraw();
                    self.pool.stage.send_replace(Stage::Finished);
                    return Next::Stop;
                }
            }
            _ => retry_at = self.resize(me, &counts, now).await,
        }

        if ticked || self.next_tick.is_none() {
            self.publish(now);
        }
        Next::Wait(earliest([
            self.next_tick,
            deadline,
            retry_at,
            self.restart_at,
        ]))
    }
}

impl<A: Adapter> PoolActor<A> {
    pub(crate) fn new(pool: Arc<PoolCore<A>>) -> Self {
        Self {
            pool,
            seat: None,
            children: HashMap::new(),
            orphans: Vec::new(),
            restart_at: None,
            next_tick: None,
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

    /// Fails the overdue waiters, all with one error, and gives the next deadline.
    fn time_out(&self, now: Instant) -> Option<Instant> {
        let pool = &self.pool;
        if pool.shelf.next_deadline()? <= now {
            let error = pool.timeout_error(pool.plan.limits.wait_timeout);
            pool.shelf.time_out(now, &error);
        }
        pool.shelf.next_deadline()
    }

    /// Pings and opens what the waiters and `min` need. Says when a held-back connect is due.
    async fn resize(&mut self, me: &ActorCell, counts: &Counts, now: Instant) -> Option<Instant> {
        let Troubles {
            backoff, recheck, ..
        } = *lock(&self.pool.troubles);
        let decision = sizing::decide(counts, &self.pool.plan.limits, &backoff, recheck, now);
        if decision.ping > 0 {
            self.pool.shelf.ping_stale(decision.ping);
        }
        for _ in 0..decision.open {
            let (index, number) = self.pool.shelf.reserve(now)?;
            self.spawn_connection(me, index, number).await;
        }
        decision.retry_at
    }

    async fn spawn_connection(&mut self, me: &ActorCell, index: u32, number: u64) {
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

    fn publish(&self, now: Instant) {
        let (plan, counts) = (&self.pool.plan, self.pool.shelf.counts(now));
        lock(&self.pool.publisher).publish(&counts, &plan.limits, &plan.tally, now);
    }
}
