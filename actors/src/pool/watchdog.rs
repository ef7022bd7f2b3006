//! The deadline of a lease, whose connection the pool cannot reach until it returns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::PoolCore;
use super::lease::Pooled;

pub(crate) struct Watchdog {
    /// Whichever sets it first wins: the deadline or the return.
    is_decided: Arc<AtomicBool>,
    task: AbortHandle,
}

impl Watchdog {
    /// Says whether the deadline came first.
    pub(super) fn stop(self) -> bool {
        let has_fired = self.is_decided.swap(true, Relaxed);
        if !has_fired {
            self.task.abort();
        }
        has_fired
    }
}

impl PoolCore {
    /// Has the connection cut at `deadline`, unless it returns first. `false` if its type has no way to.
    pub(crate) fn cut_at(&self, pooled: &mut Pooled, deadline: Instant) -> bool {
        let connection = pooled.connection.get();
        let ask = AssertUnwindSafe(|| match connection.interrupt() {
            None => (None, connection.session()),
            interrupt => (interrupt, None),
        });
        let (interrupt, session) = catch_unwind(ask).unwrap_or_default();
        if interrupt.is_none() && session.is_none() {
            return false;
        }
        let is_decided = Arc::new(AtomicBool::new(false));
        let (decides, pool) = (is_decided.clone(), self.shared());
        let (spec, host, connection) = (pooled.spec.clone(), pooled.host, pooled.number);
        let task = self.runtime.spawn(async move {
            sleep_until(deadline).await;
            if decides.swap(true, Relaxed) {
                return;
            }
            let name = &*pool.name;
            log!(
                warn,
                pool = name,
                connection,
                "a lease is past its deadline; cutting it off"
            );
            if let Some(interrupt) = interrupt {
                let _ = timeout(spec.limits.ping_timeout, interrupt).await;
            } else if let Some(session) = session
                && let Err(error) =
                    Box::pin(pool.end_session(&spec, host, &session.key, deadline)).await
            {
                log!(
                    warn,
                    pool = name,
                    connection,
                    error = error.reason(),
                    "it could not be cut off"
                );
            }
        });
        let task = task.abort_handle();
        pooled.watch(Watchdog { is_decided, task });
        true
    }
}
