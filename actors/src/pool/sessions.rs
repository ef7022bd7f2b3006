//! Ending a session from a control connection, which no limit counts.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::PoolCore;
use super::spec::PoolSpec;
use crate::Result;
use crate::contract::adapter::erased::AnyConnection;
use crate::contract::guard::{guarded, within};
use crate::sync::lock;

/// How many times one control connection asks, before it lets another session have a turn.
const ASKS: u32 = 8;

impl PoolCore {
    /// Goes on for as long as the server answers that the session is still there.
    pub(crate) async fn end_session(
        &self,
        spec: &PoolSpec,
        host: usize,
        key: &str,
        began: Instant,
    ) -> Result<()> {
        let limit = spec.limits.ping_timeout;
        let failure = &spec.hosts.get(host).control_failure;
        let mut spent = began.elapsed();
        loop {
            let _in_pool = self.control.lock().await;
            if let Some((_, error)) = lock(failure).as_ref().filter(|(at, _)| *at > began) {
                return Err(error.clone());
            }
            // A budget's members take turns, but one whose host is mute must not hold up the rest.
            let turn = Instant::now();
            let _in_budget = match &spec.budget {
                Some(budget) => timeout_at(turn + limit / 4, budget.control.lock())
                    .await
                    .ok(),
                None => None,
            };
            let left = limit.saturating_sub(std::mem::take(&mut spent) + turn.elapsed());
            match ask(spec, host, key, left.max(limit / 2)).await {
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
async fn ask(spec: &PoolSpec, host: usize, key: &str, limit: Duration) -> Result<bool> {
    let what = "control connection";
    let mut control = guarded(what, within(limit, what, spec.connect_control(host))).await?;
    let mut gone = Ok(false);
    for round in 0..ASKS {
        let what = "request to end the session";
        let request = async { control.end_session(key).await };
        gone = guarded(what, spec.briefly(what, request)).await;
        if !matches!(gone, Ok(false)) {
            break;
        }
        sleep(Duration::from_millis(2 << round)).await;
    }
    let _ = disconnect_within(spec, control).await;
    gone
}

/// A panic must not end the actor here, which would free the place of a session that lives on.
pub(crate) async fn disconnect_within(
    spec: &PoolSpec,
    connection: Box<dyn AnyConnection>,
) -> Result<()> {
    let disconnect = within(spec.limits.ping_timeout, "disconnect", async {
        connection.disconnect().await;
        Ok(())
    });
    guarded("disconnect", disconnect).await
}
