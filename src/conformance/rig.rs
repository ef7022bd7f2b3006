//! The kit's broker, and the steps that its checks share.

use std::cell::Cell;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::verdict::{OrSay, Seen, given, require};
use super::watched::{Log, Watched};
use super::{Check, Dirt, Kit, parameters};
use crate::{Adapter, Broker, Item, Lease, Pool, Request, Reset, Resource, TransactionLevel};

/// The name of the resource that a check works on.
pub(super) const TARGET: &str = "kit";

pub(super) const STATE_PASSED: &str = "the next holder found the state of the last";

pub(super) struct Rig<'k, 'a, A: Adapter> {
    pub(super) kit: &'k Kit<'a, A>,
    pub(super) broker: Broker,
    pub(super) log: watch::Sender<Log>,
    number: Cell<i64>,
}

impl<'k, 'a, A: Adapter> Rig<'k, 'a, A> {
    pub(super) async fn start(kit: &'k Kit<'a, A>) -> Seen<Self> {
        let log = watch::Sender::new(Log::default());
        let builder = Broker::builder().adapter(Watched {
            adapter: kit.adapter,
            transact: Default::default(),
            log: log.clone(),
        });
        let broker = builder.start().await.or_say("no broker")?;
        let number = Cell::new(0);
        Ok(Self {
            kit,
            broker,
            log,
            number,
        })
    }

    pub(super) async fn stop(self) -> Seen {
        let stopped = self.broker.shutdown(self.kit.patience).await;
        stopped.or_say("the broker did not stop")
    }

    pub(super) async fn check(&self, check: Check) -> Seen {
        self.log.send_replace(Log::default());
        let outcome = match check {
            Check::Parameters => parameters::check::<A>(),
            Check::Pairing => self.pairing().await,
            Check::Ping => self.pings().await,
            Check::Get => self.gets().await,
            Check::Put => self.puts().await,
            Check::Reuse => self.reuse().await,
            Check::Reset => self.reset().await,
            Check::Transactions => self.transactions().await,
            Check::Cancellation => self.cancellation().await,
            Check::Abandonment => self.abandonment().await,
            Check::WrongPassword => self.wrong_password().await,
            Check::Restart => self.restart().await,
        };
        let closed = self.close_pools().await;
        outcome.and(closed)
    }

    /// Adds a pool of one that does nothing unasked. A call that hangs fails the caller who waits
    /// for it, before the pool would give it up.
    pub(super) async fn open(&self, name: &str, resource: &Resource) -> Seen<Pool<Watched<A>>> {
        let patience = self.kit.patience;
        let resource = (resource.clone().pooled(true).min(0).max(1).reserved(0))
            .reset(Reset::Auto)
            .wait_timeout(patience)
            .request_timeout(patience)
            .connect_timeout(2 * patience)
            .ping_timeout(2 * patience)
            .ping_after(None)
            .ping_every(None)
            .idle_timeout(None)
            .max_lifetime(None)
            .breaker_after(None);
        let added = self.broker.add(name, resource).await;
        added.or_say("the resource was refused")?;
        self.broker.pool(name).await.or_say("no pool")
    }

    pub(super) async fn pool(&self) -> Seen<Pool<Watched<A>>> {
        self.open(TARGET, &self.kit.resource).await
    }

    pub(super) async fn close_pools(&self) -> Seen {
        for pool in self.broker.stats().pools() {
            // It may have been removed already.
            let _ = self.broker.remove(&pool.name).await;
        }
        let is_empty =
            async || (self.broker.stats().pools()).all(|pool| pool.connections.is_empty());
        require(
            self.eventually(is_empty).await,
            "a disconnect did not finish",
        )
    }

    pub(super) async fn eventually(&self, holds: impl AsyncFn() -> bool) -> bool {
        let wait = async {
            while !holds().await {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(self.kit.patience, wait).await.is_ok()
    }

    /// Waits until the server's count of connections is as `wanted`.
    pub(super) async fn server_counts(&self, wanted: impl Fn(usize) -> bool, when: &str) -> Seen {
        let (count, seen) = (given(&self.kit.connections, "connections")?, Cell::new(0));
        let look = async || {
            seen.set(count(()).await);
            wanted(seen.get())
        };
        let holds = self.eventually(look).await;
        require(
            holds,
            format!("the server counts {} connections {when}", seen.get()),
        )
    }

    pub(super) async fn has_transactions(&self) -> Seen<bool> {
        let level = self.broker.transaction_level(TARGET).await;
        Ok(level.or_say("no pool")? == TransactionLevel::Local)
    }

    pub(super) async fn lease(&self, pool: &Pool<Watched<A>>) -> Seen<Lease<Watched<A>>> {
        pool.lease().await.or_say("no lease")
    }

    pub(super) fn next_number(&self) -> i64 {
        self.number.set(self.number.get() + 1);
        self.number.get()
    }

    /// What a caller does: a get and a put, as far as the kit has them, and a ping.
    pub(super) async fn serve(&self, target: &str) -> Seen {
        self.get(target, |request| request).await?;
        self.put(target).await?;
        self.ping(target).await
    }

    /// [`serve`](Self::serve), after what a lease's holder does: it asks, and looks for state.
    pub(super) async fn serve_next(&self, pool: &Pool<Watched<A>>) -> Seen {
        let mut lease = self.lease(pool).await?;
        if let Some(calls) = &self.kit.calls {
            let number = self.next_number();
            let answer = timeout(self.kit.patience, (calls.ask)(&mut lease, number, &&())).await;
            let answer = answer.or_say(&format!("request {number} on a lease hung"))?;
            let is_right = answer.or_say(&format!("request {number} on a lease failed"))?;
            require(
                is_right,
                format!("request {number} on a lease had the wrong reply"),
            )?;
        }
        if let Some(dirt) = self.dirt() {
            require(self.is_clean(dirt, &mut lease).await?, STATE_PASSED)?;
        }
        drop(lease);
        self.serve(TARGET).await
    }

    /// The kit's way to leave state, unless the check for that is waived.
    pub(super) fn dirt(&self) -> Option<&Dirt<'a, A::Connection>> {
        (self.kit.dirt.as_ref()).filter(|_| !self.kit.waived.contains_key(&Check::Reset))
    }

    pub(super) async fn is_clean(
        &self,
        dirt: &Dirt<'a, A::Connection>,
        connection: &mut A::Connection,
    ) -> Seen<bool> {
        let look = timeout(self.kit.patience, (dirt.is_clean)(connection, &&())).await;
        look.or_say("`is_clean` hung")?.or_say("`is_clean` failed")
    }

    pub(super) async fn ping(&self, target: &str) -> Seen {
        self.broker.ping(target).await.or_say("a ping failed")
    }

    pub(super) async fn get(&self, target: &str, adjust: impl Fn(Request) -> Request) -> Seen {
        let Some(get) = &self.kit.get else {
            return Ok(());
        };
        let number = self.next_number();
        let request = adjust((get.request)(number).await);
        let reply = async { self.broker.get(target, request).await?.try_collect().await };
        let items: Vec<Item> = reply.await.or_say(&format!("get {number} failed"))?;
        let wrong = format!("get {number} had the wrong reply: {items:?}");
        require((get.is_right)(number, &items), wrong)
    }

    pub(super) async fn put(&self, target: &str) -> Seen {
        let Some(put) = &self.kit.put else {
            return Ok(());
        };
        let number = self.next_number();
        let reply = self.broker.put(target, (put.request)(number).await).await;
        reply.or_say(&format!("put {number} failed"))?;
        self.stored(number, true, "although it succeeded").await
    }

    /// Requires that the put of `number` took effect, or that it did not.
    pub(super) async fn stored(&self, number: i64, wanted: bool, when: &str) -> Seen {
        let Some(put) = &self.kit.put else {
            return Ok(());
        };
        match ((put.is_stored)(number).await, wanted) {
            (true, false) => Err(format!("put {number} took effect {when}")),
            (false, true) => Err(format!("put {number} took no effect {when}")),
            _ => Ok(()),
        }
    }
}
