//! Giving up a request while the server is running it.

use std::pin::pin;

use futures_util::TryStreamExt;
use futures_util::future::{Either, select};

use super::rig::{Rig, TARGET};
use super::verdict::{OrSay, Seen, require};
use super::watched::Watched;
use super::{Slow, SlowRequest};
use crate::{Adapter, BoxError, Pool};

impl<A: Adapter> Rig<'_, '_, A> {
    pub(super) async fn abandonment(&self) -> Seen {
        if self.kit.slow.is_empty() {
            let name = A::NAME;
            println!("{name}: Abandonment is not checked: it has no `Kit::slow` or `slow_get`");
            return Ok(());
        }
        let pool = self.pool().await?;
        for (number, slow) in (1..).zip(&self.kit.slow) {
            for is_awaited in [false, true] {
                let outcome = self.abandon(&pool, slow, is_awaited).await;
                outcome.or_say(&format!("slow request {number}"))?;
            }
        }
        self.close_and_count().await
    }

    /// If the connection `is_awaited`, the next caller comes at once, and a late cancel would hit it.
    async fn abandon(
        &self,
        pool: &Pool<Watched<A>>,
        slow: &Slow<'_, A::Connection>,
        is_awaited: bool,
    ) -> Seen {
        let is_running = async || (slow.is_running)(()).await;
        require(
            !is_running().await,
            "`is_running` says so before it is sent",
        )?;
        {
            let request = pin!(self.send(pool, &slow.request));
            match select(request, pin!(self.eventually(is_running))).await {
                Either::Left((outcome, _)) => {
                    outcome.or_say("it failed before it could be abandoned")?;
                    return Err("it ended before it could be abandoned".into());
                }
                Either::Right((runs, _)) => require(runs, "`is_running` never saw it")?,
            }
        }
        if is_awaited {
            self.serve_next(pool).await.or_say("the next caller")?;
        }
        let has_ended = self.eventually(async || !is_running().await).await;
        require(
            has_ended,
            "it was abandoned, and the server goes on with it",
        )?;
        self.serve_next(pool).await.or_say("a later caller")
    }

    async fn send(
        &self,
        pool: &Pool<Watched<A>>,
        request: &SlowRequest<'_, A::Connection>,
    ) -> Result<(), BoxError> {
        match request {
            SlowRequest::OnLease(call) => call(&mut *pool.lease().await?, &&()).await,
            SlowRequest::Get(request) => {
                let reply = self.broker.get(TARGET, request(()).await).await?;
                Ok(reply.try_for_each(async |_| Ok(())).await?)
            }
        }
    }
}
