//! The checks of a connection's life: connect, ping, reuse, reset and disconnect.

use std::error::Error as _;

use tokio::time::timeout;

use super::rig::{Rig, STATE_PASSED, TARGET};
use super::verdict::{OrSay, Seen, given, require};
use crate::{Adapter, ErrorKind};

const TIMES: usize = 3;

impl<A: Adapter> Rig<'_, '_, A> {
    pub(super) async fn pairing(&self) -> Seen {
        (self.server_counts(|count| count == 0, "before the first connect")).await?;
        let pool = self.pool().await?;
        (self.broker.resize(TARGET, 0, TIMES).await).or_say("no resize")?;
        let mut leases = Vec::new();
        for _ in 0..TIMES {
            leases.push(self.lease(&pool).await?);
        }
        let when = format!("while {TIMES} are leased");
        self.server_counts(|count| count >= TIMES, &when).await?;
        drop(leases);
        self.close_and_count().await
    }

    /// Closes the pools, and requires that nothing is left of their connections.
    pub(super) async fn close_and_count(&self) -> Seen {
        self.close_pools().await?;
        let (connects, disconnects) = {
            let log = self.log.borrow();
            (log.connects, log.disconnects)
        };
        let unpaired = format!("{connects} connects finished, but {disconnects} disconnects");
        require(connects == disconnects, unpaired)?;
        match self.kit.connections {
            Some(_) => (self.server_counts(|count| count == 0, "after the last disconnect")).await,
            None => Ok(()),
        }
    }

    pub(super) async fn pings(&self) -> Seen {
        self.pool().await?;
        for _ in 0..TIMES {
            self.ping(TARGET).await?;
        }
        self.connected_once("pings")?;
        require(
            self.log.borrow().reset.is_none(),
            "a ping left its connection dirty",
        )?;
        self.serve(TARGET).await.or_say("after a ping")
    }

    pub(super) async fn reuse(&self) -> Seen {
        let pool = self.pool().await?;
        for _ in 0..TIMES {
            self.serve(TARGET).await?;
            drop(self.lease(&pool).await?);
        }
        self.connected_once("callers")
    }

    fn connected_once(&self, who: &str) -> Seen {
        let connects = self.log.borrow().connects;
        let otherwise = format!("{TIMES} {who} in a row needed {connects} connections");
        require(connects == 1, otherwise)
    }

    pub(super) async fn reset(&self) -> Seen {
        let dirt = given(&self.kit.dirt, "dirty")?;
        let pool = self.pool().await?;
        let mut lease = self.lease(&pool).await?;
        let is_clean = self.is_clean(dirt, &mut lease).await?;
        require(is_clean, "a new connection is not clean")?;
        for is_marked in [true, false] {
            ((dirt.leave)(&mut lease, &&()).await).or_say("`leave` failed")?;
            let blind = "`is_clean` does not see the state that `leave` left";
            require(!self.is_clean(dirt, &mut lease).await?, blind)?;
            let first = lease.number();
            self.log.send_modify(|log| log.reset = None);
            let advice = if is_marked {
                lease.mark_dirty();
                ""
            } else {
                "; `inspect` must say `Used` unless it knows that there is none"
            };
            drop(lease);
            lease = self.lease(&pool).await?;
            let is_clean = self.is_clean(dirt, &mut lease).await?;
            require(is_clean, format!("{STATE_PASSED}{advice}"))?;
            match self.log.borrow().reset.clone() {
                Some(Err(error)) if error.kind() != ErrorKind::Unsupported => {
                    return Err(format!("the reset failed: {error}"));
                }
                Some(Ok(())) if lease.number() != first => {
                    return Err("the reset succeeded, but `inspect` did not find it clean".into());
                }
                _ => {}
            }
        }
        drop(lease);
        self.serve(TARGET).await.or_say("after a reset")
    }

    pub(super) async fn wrong_password(&self) -> Seen {
        let (resource, secret) = given(&self.kit.wrong_password, "wrong_password")?;
        require(!secret.is_empty(), "the secret to look for is empty")?;
        let pool = self.open(TARGET, resource).await?;
        // This ends with the first connect. The pool retries none that fails as `Authentication`.
        let Err(error) = pool.ready().await else {
            return Err("the connect and a ping succeeded".into());
        };
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let mut shown = format!("{error:?} {:?}", pool.stats());
        shown.extend(causes.map(|cause| format!("{cause} {cause:?}")));
        require(
            !shown.contains(secret),
            "the error or its source shows the secret",
        )?;
        let otherwise = format!("the kind is not authentication: {error:?}");
        require(error.kind() == ErrorKind::Authentication, otherwise)
    }

    /// One restart serves for all, since a server may be slow to start.
    pub(super) async fn restart(&self) -> Seen {
        let restart = given(&self.kit.restart, "restart")?;
        let pool = self.pool().await?;
        let mut lease = self.lease(&pool).await?;
        for name in ["kit-get", "kit-put"] {
            self.open(name, &self.kit.resource).await?;
            self.serve(name).await?;
        }
        restart(()).await;

        let ping = timeout(self.kit.patience, self.kit.adapter.ping(&mut lease)).await;
        let ping = ping.or_say("the ping of a dead connection hung")?;
        require(ping.is_err(), "the ping of a dead connection succeeded")?;
        lease.discard();
        let get = self.get("kit-get", |request| request.idempotent()).await;
        get.or_say("an idempotent get on a dead connection")?;
        self.put_on_dead_connection("kit-put").await?;
        self.serve(TARGET).await.or_say("after the restart")
    }

    async fn put_on_dead_connection(&self, target: &str) -> Seen {
        let Some(put) = &self.kit.put else {
            return Ok(());
        };
        let number = self.next_number();
        match self.broker.put(target, (put.request)(number).await).await {
            Ok(_) => {
                (self.stored(number, true, "although it succeeded on a dead connection")).await
            }
            Err(error) => require(
                matches!(
                    error.kind(),
                    ErrorKind::Connection | ErrorKind::OutcomeUnknown
                ),
                format!("a put on a dead connection did not fail as a lost one: {error:?}"),
            ),
        }
    }
}
