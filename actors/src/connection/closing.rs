//! Closing a connection, and ending its session on the server if it may outlive that.
//!
//! The slot stays occupied meanwhile, so `max` and budgets hold as the server counts.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{ConnectionActor, Job};
use crate::guard::{guarded, within};
use crate::pool::plan::Plan;
use crate::sync::lock;
use crate::tally::{CloseReason, Label};
use crate::{Adapter, Error, Result};

/// How many times one control connection asks, before it lets another session have a turn.
const ASKS: u32 = 8;

impl<A: Adapter> ConnectionActor<A> {
    pub(super) async fn close(&self, mut job: Job<'_, A>, reason: CloseReason) {
        let Some(pooled) = job.take() else {
            return;
        };
        match reason {
            CloseReason::Broken | CloseReason::PingFailed => self.pool.shelf.doubt(Instant::now()),
            CloseReason::Demoted => self.pool.leave_host(&pooled),
            _ => {}
        }
        if pooled.broke_in_use {
            self.pool.lost_connection();
        }
        let (pool, connection) = (&*self.pool.name, self.number);
        self.pool.closing(connection, reason);
        let error = pooled.fault.as_ref().map(Error::message);
        let why = reason.as_str();
        match reason {
            CloseReason::Unpooled | CloseReason::Budget | CloseReason::Shutdown => {
                log!(debug, pool, connection, reason = why, error, "closed");
            }
            CloseReason::Broken | CloseReason::PingFailed => {
                log!(warn, pool, connection, reason = why, error, "closed");
            }
            _ => log!(info, pool, connection, reason = why, error, "closed"),
        }
        let closed = self.disconnect(&pooled.plan, pooled.host, pooled.connection);
        if let Err(error) = closed.await {
            let error = error.message();
            log!(
                warn,
                pool,
                connection,
                error,
                "the server did not confirm the close"
            );
        }
    }

    async fn disconnect(
        &self,
        plan: &Plan<A>,
        host: usize,
        mut connection: A::Connection,
    ) -> Result<()> {
        let (began, limit) = (Instant::now(), plan.limits.ping_timeout);
        let session = AssertUnwindSafe(|| plan.adapter.session(&mut connection));
        let session = catch_unwind(session).unwrap_or(None);
        let disconnect = hang_up(plan, connection);
        let Some(session) = session else {
            return disconnect.await;
        };
        let mut disconnect = pin!(maybe_done(disconnect));
        if timeout(limit / 4, &mut disconnect).await.is_ok() && !session.in_doubt {
            return Ok(());
        }
        let meanwhile = async {
            (&mut disconnect).await;
            pending().await
        };
        let ended = tokio::select! {
            ended = Box::pin(self.end_session(plan, host, &session.key, began)) => ended,
            never = meanwhile => never,
        };
        // A session that is gone soon closes its socket, unless the link is dead.
        let rest = if ended.is_ok() { limit / 4 } else { limit };
        let _ = timeout(rest, &mut disconnect).await;
        ended.or_else(|error| disconnect.take_output().unwrap_or(Err(error)))
    }

    /// Goes on for as long as the server answers that the session is still there.
    async fn end_session(
        &self,
        plan: &Plan<A>,
        host: usize,
        key: &str,
        began: Instant,
    ) -> Result<()> {
        let limit = plan.limits.ping_timeout;
        let failure = &plan.hosts.get(host).control_failure;
        let mut spent = began.elapsed();
        loop {
            let _in_pool = self.pool.control.lock().await;
            if let Some((_, error)) = lock(failure).as_ref().filter(|(at, _)| *at > began) {
                return Err(error.clone());
            }
            // A budget's members take turns, but one whose host is mute must not hold up the rest.
            let turn = Instant::now();
            let _in_budget = match &plan.budget {
                Some(budget) => timeout_at(turn + limit / 4, budget.control.lock())
                    .await
                    .ok(),
                None => None,
            };
            let left = limit.saturating_sub(std::mem::take(&mut spent) + turn.elapsed());
            match ask(plan, host, key, left.max(limit / 2)).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    *lock(failure) = Some((Instant::now(), error.clone()));
                    return Err(error);
                }
            }
        }
    }
}

/// Opens a control connection within `limit`, and says whether that has seen the session go.
async fn ask<A: Adapter>(plan: &Plan<A>, host: usize, key: &str, limit: Duration) -> Result<bool> {
    let what = "control connection";
    let mut control = guarded(what, within(limit, what, plan.connect(host))).await?;
    let mut gone = Ok(false);
    for round in 0..ASKS {
        let what = "request to end the session";
        let request = async { plan.adapter.end_session(&mut control, key).await };
        gone = guarded(what, plan.briefly(what, request)).await;
        if !matches!(gone, Ok(false)) {
            break;
        }
        sleep(Duration::from_millis(2 << round)).await;
    }
    let _ = hang_up(plan, control).await;
    gone
}

/// A panic must not end the actor here, which would free the place of a session that lives on.
async fn hang_up<A: Adapter>(plan: &Plan<A>, connection: A::Connection) -> Result<()> {
    let disconnect = within(plan.limits.ping_timeout, "disconnect", async {
        plan.adapter.disconnect(connection).await;
        Ok(())
    });
    guarded("disconnect", disconnect).await
}
