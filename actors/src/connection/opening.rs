//! Opening a connection: to each host in turn, and then its set-up.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::{ConnectionActor, Job};
use crate::adapter::Condition;
use crate::guard::{catching, within};
use crate::lease::Pooled;
use crate::pool::plan::Plan;
use crate::tally::CloseReason;
use crate::telemetry::Timing;
use crate::{Adapter, Error, ErrorKind, EventKind, Result};

impl<A: Adapter> ConnectionActor<A> {
    pub(super) async fn open(&self, mut job: Job<'_, A>) {
        let (pool, began) = (&*self.pool, Instant::now());
        let (plan, is_proof) = pool.plan_for(self.number);
        let attempt = tokio::select! {
            biased;
            reason = pool.called_off(self.index) => return job.close(reason),
            outcome = catching(self.try_hosts(&mut job, &plan, is_proof)) => outcome,
        };
        let outcome = match &attempt {
            Ok(outcome) => outcome.clone(),
            Err(panic) => Err(panic.to_error("connect")),
        };
        match &outcome {
            Ok(()) => plan.series.record(Timing::Connect, began.elapsed()),
            Err(_) => drop(pool.tally.connect_errors.fetch_add(1, Relaxed)),
        }
        // The failure of a proof says nothing about the settings that are in force.
        let is_good = match outcome {
            outcome if is_proof => pool.conclude(self.number, outcome),
            Ok(()) => {
                pool.clear_breaker();
                pool.connected();
                true
            }
            Err(_) if pool.shelf.retired(self.index).is_some() => false,
            Err(error) => {
                pool.connect_failed(error, began);
                false
            }
        };
        match is_good {
            true => job.serve(),
            false => job.close(CloseReason::SetupFailed),
        }
        if let Err(panic) = attempt {
            // The waiters have been told why, and the supervisor still sees a crash.
            panic.resume();
        }
    }

    async fn try_hosts(
        &self,
        job: &mut Job<'_, A>,
        plan: &Arc<Plan<A>>,
        is_proof: bool,
    ) -> Result<()> {
        let (limit, mut errors) = (plan.limits.connect_timeout, Vec::new());
        for host in plan.hosts.order(Instant::now()) {
            let began = Instant::now();
            let Err(error) =
                within(limit, "connect", self.connect(job, plan, host, is_proof)).await
            else {
                (self.pool.tally.fallbacks).fetch_add((host > 0).into(), Relaxed);
                return Ok(());
            };
            // A host that accepts a connection and then drops it would otherwise hide the others.
            let dropped = job.item().is_some() && error.kind() == ErrorKind::Connection;
            if dropped || began.elapsed() >= limit || timed_out(&error) {
                plan.hosts.time_out(host, Instant::now());
            }
            errors.push((host, error));
            if job.item().is_some() {
                // The slot holds a connection, which must be closed before another is opened.
                break;
            }
        }
        Err(sum_up(errors, plan.hosts.count()))
    }

    /// The connection goes into the job at once, so that it is disconnected whatever follows.
    async fn connect(
        &self,
        job: &mut Job<'_, A>,
        plan: &Arc<Plan<A>>,
        host: usize,
        is_proof: bool,
    ) -> Result<()> {
        let opened = plan.connect(host).await?;
        let (pool, connection) = (&*self.pool, self.number);
        let pooled = job.put(Pooled::new(
            opened,
            (self.index, connection),
            plan.clone(),
            host,
        ));
        pool.tally.opened.fetch_add(1, Relaxed);
        pool.events
            .emit(&pool.name, EventKind::Opened { connection });
        log!(debug, pool = &*pool.name, connection, "opened");

        let connection = &mut pooled.connection;
        let mut outcome = plan.set_up(connection).await;
        if is_proof && outcome.is_ok() {
            // Some servers ask for no password until the first request.
            outcome = plan.ping(connection).await;
        }
        let condition = plan.adapter.inspect(connection);
        job.session = plan.adapter.session_id(connection);
        if condition != Condition::Demoted {
            outcome?;
        }
        match condition {
            Condition::Clean => Ok(()),
            Condition::Used | Condition::Dirty => Err(Error::new(
                ErrorKind::Settings,
                "`on_connect` or the hook left a transaction open or a request unfinished",
            )),
            Condition::Broken => Err(Error::new(
                ErrorKind::Connection,
                "the connection broke as soon as it was open",
            )),
            Condition::Demoted => {
                plan.hosts.demote(host);
                Err(Error::new(ErrorKind::Connection, "the server is read-only"))
            }
        }
    }
}

/// Whether a limit of the adapter's or the system's ran out.
fn timed_out(error: &Error) -> bool {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::TimedOut)
}

/// One error for all the hosts that were tried. It is worth a retry if that of any host is.
fn sum_up(mut errors: Vec<(usize, Error)>, hosts: usize) -> Error {
    errors.sort_by_key(|(host, _)| *host);
    let lines = errors
        .iter()
        .map(|(host, error)| format!("host {}: {error}", host + 1));
    let message = lines.collect::<Vec<_>>().join("; ");
    let passing = errors
        .iter()
        .position(|(_, error)| error.kind() == ErrorKind::Connection);
    let (_, cause) = errors.swap_remove(passing.unwrap_or(0));
    match hosts {
        1 => cause,
        _ => Error::new(cause.kind(), message).with_source(cause),
    }
}
