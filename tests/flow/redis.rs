//! Redis lists and streams.

use tollgate::flow::{Counts, Decision, Step};
use tollgate_test_support::redis::RedisServer;

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids, json_lines, until_delivered};

const FROM_KEY: &str = r#"from = { resource = "cache", what = "jobs" }"#;

/// Leaves its first batch with the source, as a crash would.
struct Quitter;

impl Step for Quitter {
    async fn before_commit(&mut self, _: Counts) -> Decision {
        Decision::RollBackAndStop
    }
}

/// With 1 to 40 under the key `jobs`.
fn filled(command: &str) -> (RedisServer, Rig) {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    rig.flow(&[FROM_KEY, TO]).counts(&[], [0, 0, 0]).done();
    rig.drop_in("a.csv", csv(1..=40, &[]));
    let to = format!(r#"to = {{ resource = "cache", what = "{command}" }}"#);
    let from = FROM.replace(" }", r#", format = "csv" }"#);
    rig.flow(&[&from, &to]).counts(&[], [40, 40, 0]).done();
    rig.flow(&[FROM_KEY, TO, FAILED, "batch = 25"]);
    (server, rig)
}

fn previewed(rig: &Rig) -> Vec<i64> {
    let rows = json_lines(&rig.run(&["run", "--dry-run"]).done());
    rows.iter()
        .map(|row| row["id"].as_str().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn a_list_in_a_cluster_needs_no_hash_tag() {
    let cluster = tollgate_test_support::redis_group::Cluster::start();
    let rig = Rig::new().with("cache", &cluster.nodes[0].url());
    rig.flow(&[FROM_KEY, TO]).counts(&[], [0, 0, 0]).done();
    let push = r#"RPUSH jobs '{"id":1}' '{"id":2}'"#;
    let broker = tollgate::config::Config::default()
        .base_builder()
        .start()
        .await
        .unwrap();
    broker.put(&cluster.nodes[0].url(), push).await.unwrap();
    rig.counts(&[], [2, 2, 0]).done();
    assert_eq!(rig.ids(), [1, 2]);
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.cli(&["DBSIZE"]) == "0")
    );
}

#[tokio::test]
async fn a_list_holds_what_is_taken_until_it_is_delivered() {
    let (server, rig) = filled("RPUSH jobs");
    assert_eq!(previewed(&rig), ids(1..=10));
    assert_eq!(server.cli(&["LLEN", "jobs"]).trim(), "40");
    let (broker, flow) = rig.open().await;
    flow.start(&broker, Quitter).wait().await.unwrap();
    assert_eq!(server.cli(&["LLEN", "jobs:held:import"]).trim(), "25");
    assert_eq!(previewed(&rig), ids(1..=10));

    server.cli(&["RPUSH", "jobs", "not JSON"]);
    rig.counts(&[], [41, 40, 1])
        .failed(1, "cache/jobs, item 41: ");
    assert_eq!(
        (rig.ids(), server.cli(&["DBSIZE"]).trim()),
        (ids(1..=40), "0")
    );
    assert_eq!(rig.rejected()[0]["text"], "not JSON");
}

#[tokio::test]
async fn a_stream_s_entries_stay_pending_until_they_are_delivered() {
    let (server, rig) = filled("XADD jobs *");
    let pending = || {
        server
            .cli(&["XPENDING", "jobs", "import"])
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(previewed(&rig), ids(1..=10));
    assert_eq!(server.cli(&["XINFO", "GROUPS", "jobs"]).trim(), "");
    let (broker, flow) = rig.open().await;
    flow.start(&broker, Quitter).wait().await.unwrap();
    assert_eq!((&*pending(), previewed(&rig)), ("25", ids(1..=10)));

    let first = server.cli(&["XRANGE", "jobs", "-", "+", "COUNT", "1"]);
    server.cli(&["XDEL", "jobs", first.lines().next().unwrap()]);
    rig.counts(&[], [39, 39, 0]).done();
    assert_eq!(
        (&*pending(), rig.ids(), previewed(&rig)),
        ("0", ids(2..=40), vec![])
    );

    // Another consumer took one, ten minutes ago.
    let id = server.cli(&["XADD", "jobs", "*", "id", "41"]);
    server.cli(&[
        "XREADGROUP",
        "GROUP",
        "import",
        "gone",
        "STREAMS",
        "jobs",
        ">",
    ]);
    rig.counts(&[], [0, 0, 0]).done();
    server.cli(&[
        "XCLAIM",
        "jobs",
        "import",
        "gone",
        "0",
        id.trim(),
        "IDLE",
        "600000",
    ]);
    rig.counts(&[], [1, 1, 0]).done();

    server.cli(&["XADD", "jobs", "*", "data", r#"{"id": 42}"#]);
    rig.flow(&[&FROM_KEY.replace(" }", r#", format = "json" }"#), TO]);
    rig.counts(&[], [1, 1, 0]).done();
    assert_eq!(rig.ids(), ids(2..=42));
}

#[tokio::test]
async fn a_source_that_restarts_is_waited_for() {
    let mut server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    let (broker, flow) = rig.flow(&[FROM_KEY, TO, "wait = '10ms'"]).open().await;
    let running = flow.exit_if_empty(false).start(&broker, ());
    for id in 1..=2 {
        server.cli(&["RPUSH", "jobs", &format!(r#"{{"id": {id}}}"#)]);
        until_delivered(&running, id).await;
        server.restart();
    }
    assert_eq!(rig.ids(), [1, 2]);
}

#[tokio::test]
async fn a_server_without_memory_is_an_outage() {
    let server = RedisServer::start();
    let rig = Rig::new().with("cache", &server.url());
    rig.drop_in("a.csv", csv(1..=2, &[]));
    let to = r#"to = { resource = "cache", what = "SET", args = ["price:{id}", "{price}"], fields = [] }"#;
    let (broker, flow) = rig.flow(&[FROM, to, FAILED]).open().await;
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    let running = flow.attempts(1).start(&broker, ());
    crate::rig::until(&running, tollgate::flow::State::Waiting).await;
    server.cli(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(running.wait().await.unwrap().counts.failed, 0);
    assert_eq!(server.cli(&["GET", "price:2"]).trim(), "5");
}

#[test]
fn a_list_is_drained_from_a_server_without_memory() {
    let (server, rig) = filled("RPUSH jobs");
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    rig.counts(&[], [40, 40, 0]).done();
}
