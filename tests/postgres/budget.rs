//! One budget over PostgreSQL and Redis.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::{Adapter, Broker, Resource};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Crowd, PATIENCE, eventually};

use crate::fixture::Database;

const BUDGET: usize = 3;

struct Servers {
    database: Database,
    redis: RedisServer,
    peak: AtomicUsize,
}

impl Servers {
    /// The two cannot be asked at one instant, so of PostgreSQL's sessions those count that were
    /// there both before and after Redis answered.
    async fn count(&self) {
        let role = &self.database.role;
        let pids = format!("select pid from pg_stat_activity where usename = '{role}'");
        let before = self.database.sql(&pids).await;
        let clients = tokio::task::block_in_place(|| self.redis.clients().len());
        let after = self.database.sql(&pids).await;
        let before: HashSet<_> = before.lines().collect();
        let sessions = after.lines().filter(|pid| before.contains(pid)).count();
        self.peak.fetch_max(sessions + clients, SeqCst);
    }

    /// A member that has the servers count at each connect, which is when the sum can rise.
    fn member<A: Adapter>(self: &Arc<Self>, url: String) -> Resource {
        let servers = self.clone();
        let resource = Resource::new(url).budget("shared").ping_timeout(PATIENCE);
        resource.after_connect::<A>(move |_| {
            let servers = servers.clone();
            Box::pin(async move {
                servers.count().await;
                Ok(())
            })
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_pools_than_the_budget_are_all_served_and_the_servers_never_count_more() {
    let servers = Arc::new(Servers {
        database: Database::new().await,
        redis: RedisServer::start(),
        peak: AtomicUsize::new(0),
    });
    let builder = Broker::builder()
        .adapter(Postgres::default())
        .adapter(Redis::default());
    let broker = builder.budget("shared", BUDGET).start().await.unwrap();
    let mut crowds = Vec::new();
    for number in 0..6 {
        let (resource, what) = match number % 2 {
            0 => (
                servers.member::<Postgres>(servers.database.url()),
                "select 1",
            ),
            _ => (servers.member::<Redis>(servers.redis.url()), "DBSIZE"),
        };
        let (broker, name) = (broker.clone(), format!("tenant{number}"));
        broker.add(&name, resource).await.unwrap();
        crowds.push(Crowd::start(4, move || {
            let (broker, name) = (broker.clone(), name.clone());
            async move {
                let reply = broker.get(&name, what).await.unwrap();
                assert_eq!(reply.records().await.unwrap().len(), 1);
            }
        }));
    }
    eventually("each pool has given way twice", async || {
        broker
            .stats()
            .pools()
            .all(|pool| pool.closed["budget"] >= 2)
    })
    .await;
    for crowd in &crowds {
        crowd.calls(5).await;
    }
    join_all(crowds.into_iter().map(Crowd::stop)).await;
    assert_eq!(servers.peak.load(SeqCst), BUDGET);
    broker.shutdown(PATIENCE).await.unwrap();
}
