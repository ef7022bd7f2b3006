//! `redis+sentinel://`.

use tollgate::{ErrorKind, Notice, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::process::free_port;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::redis_group::Sentinels;

use super::ledger::Ledger;
use super::{open, text};

#[tokio::test(flavor = "multi_thread")]
async fn callers_and_subscribers_leave_a_primary_that_still_runs() {
    let group = Sentinels::start();
    let absent = format!("://127.0.0.1:{},", free_port());
    let broker = open(Resource::new(group.url().replace("://", &absent)).max(4)).await;
    let mut subscriber = broker.subscribe("db", ["news"]).await.unwrap();
    let ledger = Ledger::start(&broker).await;
    let has_names = async || group.servers[1].cli(&["EXISTS", "name:199"]) == "1";
    eventually("the replica has the names", has_names).await;
    group.sentinel.cli(&["SENTINEL", "FAILOVER", "shop"]);
    group.until_failed_over();
    assert_eq!(subscriber.next().await.unwrap().unwrap(), Notice::Missed);
    ledger.until_serving().await;
    assert!(ledger.audit().await.stored > 0);

    broker.put("db", "SET last write").await.unwrap();
    assert_eq!(group.servers[1].cli(&["GET", "last"]), "write");
    assert_eq!(group.servers[1].cli(&["PUBLISH", "news", "moved"]), "1");
    assert!(broker.stats().pool("db").unwrap().peak <= 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_outlast_a_primary_that_dies_and_then_the_sentinel() {
    let mut group = Sentinels::start();
    let broker = open(Resource::new(group.url())).await;
    let ledger = Ledger::start(&broker).await;
    let has_names = async || group.servers[1].cli(&["EXISTS", "name:199"]) == "1";
    eventually("the replica has the names", has_names).await;
    group.servers[0].stop();
    group.until_failed_over();
    ledger.until_serving().await;
    group.sentinel.stop();
    ledger.until_serving().await;
    assert!(ledger.audit().await.stored > 0);
    assert_eq!(text(&broker, "GET name:7").await.unwrap(), "7");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_the_sentinel_lacks_is_a_mistake_in_the_settings() {
    let group = Sentinels::start();
    let broker = open(Resource::new(group.url().replace("shop", "shpo"))).await;
    let error = broker.ready("db").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings, "{error}");
    assert!(error.to_string().contains("No such master"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_that_has_missed_a_failover_leads_nobody_back() {
    let (old, new) = (RedisServer::start(), RedisServer::start());
    let sentinel = |of: &RedisServer, epoch: u8| {
        let monitor = format!("sentinel monitor shop 127.0.0.1 {} 2", of.port());
        let builder = RedisServer::builder().sentinel().config(&monitor);
        builder
            .config(&format!("sentinel config-epoch shop {epoch}"))
            .start()
    };
    let (behind, mut ahead) = (sentinel(&old, 0), sentinel(&new, 5));
    new.cli(&["SET", "which", "new"]);
    let url = format!(
        "redis+sentinel://127.0.0.1:{},127.0.0.1:{}/shop",
        behind.port(),
        ahead.port()
    );
    let broker = open(Resource::new(url)).await;
    eventually("it has heard both", async || {
        text(&broker, "GET which").await.unwrap() == "new"
    })
    .await;
    ahead.stop();
    for _ in 0..20 {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        assert_eq!(text(&broker, "GET which").await.unwrap(), "new");
    }
}
