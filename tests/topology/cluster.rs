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
    cluster.reshard(0, 3, 200);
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

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_is_one_session_on_all_nodes_and_its_watch_follows_a_slot() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.cli(&[
            "ACL",
            "SETUSER",
            "app",
            "on",
            ">word",
            "~*",
            "+@all",
            "-@dangerous",
        ]);
        node.cli(&[
            "ACL",
            "SETUSER",
            "reader",
            "on",
            ">word",
            "~*",
            "+@read",
            "+@connection",
        ]);
    }
    let url = cluster.nodes[0].url().replace("://", "://app:word@");
    let broker = open(Resource::new(url).max(1).on_connect(["INCR connects"])).await;
    let pool = broker.pool::<Redis>("db").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    let set = |key: &str| redis::cmd("SET").arg(key).arg(1).take();
    set("c").exec_async(&mut *lease).await.unwrap();
    let partial = redis::pipe()
        .incr("c", 1)
        .cmd("DBSIZE")
        .exec_async(&mut *lease)
        .await;
    assert!(partial.is_err() && cluster.nodes[1].cli(&["GET", "c"]) == "1");
    redis::cmd("AUTH")
        .arg("reader")
        .arg("word")
        .exec_async(&mut *lease)
        .await
        .unwrap();
    for key in ["a", "b", "c"] {
        let error = set(key).exec_async(&mut *lease).await.unwrap_err();
        assert_eq!(error.code(), Some("NOPERM"), "{key}");
    }
    drop(lease);

    let mut lease = pool.lease().await.unwrap();
    for key in ["a", "b", "c"] {
        set(key).exec_async(&mut *lease).await.unwrap();
    }
    // It is in slot 0.
    let moved = "{06S}";
    cluster.reshard(0, 2, 1);
    redis::cmd("WATCH")
        .arg(moved)
        .exec_async(&mut *lease)
        .await
        .unwrap();
    redis::pipe()
        .atomic()
        .set(moved, 7)
        .exec_async(&mut *lease)
        .await
        .unwrap();
    assert_eq!(cluster.nodes[2].cli(&["GET", moved]), "7");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_was_removed_is_not_taken_for_the_cluster() {
    let mut cluster = Cluster::start();
    cluster.add_node();
    cluster.until_agreed();
    let broker = open(Resource::new(cluster.nodes[3].url())).await;
    broker.put("db", "SET a 1").await.unwrap();
    let (first, id) = (
        format!("127.0.0.1:{}", cluster.nodes[0].port()),
        cluster.nodes[3].cli(&["CLUSTER", "MYID"]),
    );
    cluster.nodes[0].cli(&["--cluster", "del-node", &first, &id]);
    // Each wait has the pool ask some node for the layout.
    for _ in 0..6 {
        broker.get("db", "BLPOP b 0.4").await.unwrap();
    }
}
