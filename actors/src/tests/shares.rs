//! A budget of which the broker has only a share.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::internal::{Coordinator, Share};
use crate::{ErrorKind, Health, Resource, Result, ShareStats};

/// Lends the share to the test, and notes how many connections were open when it was over.
struct Scripted {
    lend: oneshot::Sender<Arc<Share>>,
    server: Fake,
    open_at_end: Arc<Mutex<Option<usize>>>,
}

impl Coordinator for Scripted {
    fn check(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn run(self: Box<Self>, share: Share) -> BoxFuture<'static, ()> {
        let (
            share,
            Self {
                lend,
                server,
                open_at_end,
            },
        ) = (Arc::new(share), *self);
        let _ = lend.send(share.clone());
        async move {
            share.over().await;
            let open = server.open().len();
            sleep(SECOND).await;
            *open_at_end.lock().unwrap() = Some(open);
        }
        .boxed()
    }
}

struct Member {
    rig: Rig,
    share: Arc<Share>,
    open_at_end: Arc<Mutex<Option<usize>>>,
}

impl Member {
    async fn start(resource: Resource) -> Self {
        let (server, (lend, lent)) = (Fake::default(), oneshot::channel());
        let open_at_end = Arc::new(Mutex::default());
        let fleet = Scripted {
            lend,
            server: server.clone(),
            open_at_end: open_at_end.clone(),
        };
        let builder = builder(&server).shared_budget("all", 40, fleet);
        let builder = builder.resource("db", resource.budget("all"));
        let broker = builder.start().await.unwrap();
        let pool = broker.pool("db").await.unwrap();
        Self {
            rig: Rig {
                server,
                broker,
                pool,
            },
            share: lent.await.unwrap(),
            open_at_end,
        }
    }

    /// Sets the share, and gives the server's count once the pools have followed.
    async fn grant(&self, connections: usize) -> usize {
        self.share.set(ShareStats {
            connections,
            ..ShareStats::default()
        });
        sleep(SECOND).await;
        self.rig.server.open().len()
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_opens_before_a_share_is_granted_and_a_waiter_is_served_when_it_is() {
    let member = Member::start(db().min(2)).await;
    let waiter = member.rig.waiter().await;
    assert_eq!(member.grant(0).await, 0);
    assert_eq!(member.grant(1).await, 1);
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn the_share_overrides_min_and_the_reserve_until_they_fit_again() {
    let member = Member::start(db().min(4).reserved(2)).await;
    assert_eq!(member.share.usage().demand, 4);
    assert_eq!(member.grant(10).await, 4);
    assert!(member.grant(1).await <= 1);
    // The one place that is left serves callers of any priority.
    assert_eq!(timed(member.rig.lease()).await.1, NO_TIME);
    assert_eq!(member.grant(1).await, 1);
    assert_eq!(member.grant(0).await, 0);
    assert_eq!(member.grant(4).await, 4);
}

#[tokio::test(start_paused = true)]
async fn pools_whose_minimums_do_not_fit_take_turns_only_for_their_callers() {
    let member = Member::start(db().min(3)).await;
    let (broker, other) = (&member.rig.broker, Resource::new("fake://other"));
    broker
        .add("other", other.min(3).budget("all"))
        .await
        .unwrap();
    member.grant(1).await;
    for name in ["db", "other", "db"] {
        broker.ping(name).await.unwrap();
    }
    sleep(MINUTE).await;
    let books = member.rig.server.books();
    assert_eq!((books.opened, books.peak), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn every_lease_above_a_lowered_share_closes_at_its_first_return() {
    let member = Member::start(db().max(20)).await;
    member.grant(20).await;
    let leases = member.rig.leases(20).await;
    member
        .rig
        .server
        .always(Call::Disconnect, Act::Take(500 * MS));
    let _more = Demand::on(&member.rig.pool, 20, MINUTE);
    assert_eq!(member.grant(2).await, 20);
    drop(leases);
    sleep(SECOND).await;
    assert_eq!(member.rig.server.open().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_connection_above_the_share_closes_however_new_it_is() {
    let member = Member::start(db()).await;
    member.grant(2).await;
    member.rig.server.always(Call::Connect, Act::Take(SECOND));
    let mut leases = member.rig.leases(2).await;
    leases.pop();
    member.share.set(ShareStats::default());
    sleep(MS).await;
    assert_eq!(member.rig.server.open().len(), 1);
    leases.pop();
    sleep(MS).await;
    assert_eq!(member.rig.server.open().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn demand_is_the_leases_and_the_waiters_up_to_each_pools_max() {
    let member = Member::start(db().max(6)).await;
    member.grant(2).await;
    assert_eq!(member.share.usage().demand, 0);
    let leases = member.rig.leases(2).await;
    let mut waiters = Vec::new();
    for expected in [3, 4, 5, 6, 6] {
        waiters.push(member.rig.waiter().await);
        assert_eq!(member.share.usage().demand, expected);
    }
    member.grant(10).await;
    drop(leases);
    for waiter in waiters {
        drop(waiter.await.unwrap().unwrap());
    }
    assert_eq!(member.share.usage().demand, 0);
}

#[tokio::test(start_paused = true)]
async fn a_broker_without_a_share_says_why() {
    let member = Member::start(db()).await;
    member.share.set(ShareStats {
        trouble: Some("etcd is away".to_owned()),
        ..ShareStats::default()
    });
    let cause = "this broker has no share of the budget `all`: etcd is away";
    assert_eq!(member.rig.pool.health(), Health::Down(cause.to_owned()));
    let (outcome, time) = timed(member.rig.pool.ready()).await;
    assert_eq!(outcome.unwrap_err().to_string(), format!("db: {cause}"));
    assert!(time < SECOND, "{time:?}");
    let error = member.rig.pool.lease().await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    let blocked = "blocked by: this broker's share of the budget `all` \
                   (0 of 0 in use, pools waiting: 1; etcd is away)";
    assert!(error.to_string().ends_with(blocked), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_the_share_after_the_last_close_and_waits_for_its_coordinator() {
    let member = Member::start(db().min(3)).await;
    member.grant(3).await;
    member
        .rig
        .server
        .always(Call::Disconnect, Act::Take(SECOND));
    member.rig.finish().await;
    assert_eq!(*member.open_at_end.lock().unwrap(), Some(0));
}
