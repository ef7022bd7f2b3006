//! The URL of any node of a Redis cluster.

use tollgate::redis::{Redis, redis};
use tollgate::{Notice, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis_group::Cluster;

use super::ledger::Ledger;
use super::{open, text};

#[tokio::test(flavor = "multi_thread")]
async fn slots_move_to_a_new_node_under_load_and_no_call_fails() {
    let mut cluster = Cluster::start();
    let broker = open(Resource::new(cluster.nodes[1].url()).max(3)).await;
    let ledger = Ledger::start(&broker).await;
    cluster.add_node();
    cluster.until_agreed();
    cluster.reshard(0, 3, 500);
    ledger.until_serving().await;
    let totals = ledger.audit().await;
    assert_eq!((totals.failures, totals.stored), (0, totals.calls));
    for node in &cluster.nodes {
        assert_ne!(node.cli(&["DBSIZE"]), "0");
        eventually("it has at most `max`", async || node.clients().len() <= 3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_takes_over_from_the_node_in_the_url() {
    let mut cluster = Cluster::start();
    cluster.add_replica(0);
    let broker = open(Resource::new(cluster.nodes[0].url()).max(3)).await;
    let ledger = Ledger::start(&broker).await;
    let size = |nth: usize| cluster.nodes[nth].cli(&["DBSIZE"]);
    eventually("the replica has the keys", async || size(0) == size(3)).await;
    cluster.nodes[0].stop();
    let is_primary = async || cluster.nodes[3].info("role").unwrap() == "master";
    eventually("the replica is promoted", is_primary).await;
    ledger.until_serving().await;
    assert!(ledger.audit().await.stored > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_command_finds_its_node_or_is_refused() {
    let cluster = Cluster::start();
    let broker = open(Resource::new(cluster.nodes[0].url())).await;
    // One for each node.
    let keys = ["b", "c", "a"];
    let mut lease = broker
        .pool::<Redis>("db")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let mut each = redis::pipe();
    for key in keys {
        each.set(key, key).ignore().get(key);
        let (count, mut atomic) = (format!("{{{key}}}:count"), redis::pipe());
        atomic.atomic().incr(&count, 1).incr(&count, 1);
        assert_eq!(
            atomic.query_async::<(u8, u8)>(&mut *lease).await.unwrap(),
            (1, 2)
        );
    }
    assert_eq!(
        each.query_async::<Vec<String>>(&mut *lease).await.unwrap(),
        keys
    );
    for (key, node) in keys.iter().zip(&cluster.nodes) {
        assert_eq!(node.cli(&["GET", key]), *key);
        let script = Request::new("EVAL")
            .arg("return redis.call('GET', KEYS[1])")
            .arg(1)
            .arg(*key);
        assert_eq!(text(&broker, script).await.unwrap(), *key);
    }
    for (command, words) in [("MGET a b", "same slot"), ("KEYS *", "one node only")] {
        let error = broker.get("db", command).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    broker.put("db", "FLUSHALL").await.unwrap();
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.cli(&["DBSIZE"]) == "0")
    );

    let mut subscriber = broker.subscribe("db", ["news"]).await.unwrap();
    for node in &cluster.nodes {
        node.cli(&["PUBLISH", "news", "hello"]);
        assert!(matches!(
            subscriber.next().await,
            Some(Ok(Notice::Message(_)))
        ));
    }

    let alone = open(Resource::new(cluster.nodes[0].url() + "?cluster=false")).await;
    alone.get("db", "KEYS *").await.unwrap();
    assert_eq!(
        text(&alone, "GET a").await.unwrap_err().code(),
        Some("MOVED")
    );
}
