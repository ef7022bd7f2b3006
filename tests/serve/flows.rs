//! Flows under the server.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tollgate_test_support::eventually;
use tollgate_test_support::redis::RedisServer;

use crate::server::{Server, serve, tollgate};

const RESOURCES: &str = "
[resources.inbox]
url = 'file:inbox'
[resources.orders]
url = 'sqlite:shop.db?mode=rwc'
on_connect = ['create table if not exists item (id integer check (id > 0))']
";

const IMPORT: &str = "
[flows.import]
from = { resource = 'inbox', what = '*.csv', after = 'delete', settle = '0s' }
to = { resource = 'orders', what = 'item' }
wait = '10ms'
";

pub async fn start(more: &str) -> Server {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("inbox")).unwrap();
    fs::write(
        folder.path().join("tollgate.toml"),
        [RESOURCES, more].concat(),
    )
    .unwrap();
    Server::run(serve(&folder, ""), folder).await
}

pub fn arrive(server: &Server, contents: &str) {
    fs::write(server.path("arriving"), contents).unwrap();
    fs::rename(server.path("arriving"), server.path("inbox/a.csv")).unwrap();
}

/// Waits until the first flow has these fields, and gives it.
pub async fn until(server: &Server, wanted: Value) -> Value {
    let mut flow = Value::Null;
    eventually(&wanted.to_string(), async || {
        flow = server.admin().get("/v1/flows").await.is(200)["flows"][0].clone();
        (wanted.as_object().unwrap().iter()).all(|(name, value)| flow[name] == *value)
    })
    .await;
    flow
}

async fn has_metric(server: &Server, line: &str) {
    let metrics = server.admin().get("/metrics").await;
    assert!(
        metrics.text().lines().any(|one| one == line),
        "{line}\n{}",
        metrics.text()
    );
}

#[tokio::test]
async fn a_flow_keeps_polling_shows_in_the_api_and_the_metrics_and_ends_with_a_drain() {
    let server = start(&format!(
        "{IMPORT}failed = {{ resource = 'inbox', what = 'bad/' }}"
    ))
    .await;
    until(&server, json!({"name": "import", "state": "idle"})).await;
    arrive(&server, "id\n1\n-2\n3\n");
    let flow = until(
        &server,
        json!({"read": 3, "delivered": 2, "failed": 1, "state": "idle"}),
    )
    .await;
    assert_eq!(flow["failures"][0]["origin"], "inbox/a.csv, line 3");
    has_metric(
        &server,
        r#"tollgate_flow_records_total{flow="import",result="delivered"} 2"#,
    )
    .await;
    has_metric(
        &server,
        r#"tollgate_flow_state{flow="import",state="idle"} 1"#,
    )
    .await;
    has_metric(
        &server,
        r#"tollgate_flow_batch_seconds_count{flow="import"} 1"#,
    )
    .await;
    let metrics = server.admin().get("/metrics").await;
    assert!(metrics.text().contains("# TYPE tollgate_flow_state "));
    for family in (metrics.text().lines()).filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap();
        assert!(
            metrics.text().contains(&format!("# HELP {name} ")),
            "{name}"
        );
    }
    server.signal("TERM").await;
    assert_eq!(server.end().await.0, Some(0));
}

#[tokio::test]
async fn a_flow_that_fails_is_restarted_but_not_for_ever_and_again_after_sighup() {
    let server = start(IMPORT).await;
    arrive(&server, "id\n-1\n");
    let flow = until(
        &server,
        json!({"state": "failed", "restarts": 4, "failed": 5}),
    )
    .await;
    assert!(
        flow["error"]
            .as_str()
            .unwrap()
            .contains("inbox/a.csv, line 2"),
        "{flow}"
    );
    eventually("it is given up", async || {
        server.log().contains("until it is restarted")
    })
    .await;
    has_metric(&server, r#"tollgate_flow_restarts_total{flow="import"} 4"#).await;
    has_metric(
        &server,
        r#"tollgate_flow_state{flow="import",state="failed"} 1"#,
    )
    .await;
    arrive(&server, "id\n1\n");
    server.signal("HUP").await;
    until(
        &server,
        json!({"state": "idle", "delivered": 1, "error": null}),
    )
    .await;
}

#[tokio::test]
async fn a_flow_waits_for_a_resource_that_is_down_at_the_start() {
    let mut cache = RedisServer::start();
    cache.stop();
    let flow = IMPORT.replace("'orders', what = 'item'", "'cache', what = 'RPUSH out'");
    let server = start(&format!(
        "[resources.cache]\nurl = '{}'\n{flow}",
        cache.url()
    ))
    .await;
    arrive(&server, "x");
    until(&server, json!({"state": "waiting", "read": 0})).await;
    cache.restart();
    until(&server, json!({"delivered": 1, "restarts": 0})).await;
    assert_eq!(cache.cli(&["LRANGE", "out", "0", "-1"]), "x");
}

#[tokio::test]
async fn sighup_adds_changes_and_removes_flows_and_a_bad_one_changes_nothing() {
    let server = start("").await;
    let reload = async |flows: &str| {
        fs::write(server.path("tollgate.toml"), [RESOURCES, flows].concat()).unwrap();
        server.signal("HUP").await;
    };
    reload(IMPORT).await;
    until(&server, json!({"state": "idle"})).await;

    reload(&format!("{IMPORT}batch = 0")).await;
    server
        .logged("error: reloading: tollgate.toml, line 12: `batch` must be")
        .await;
    arrive(&server, "id\n1\n");
    until(&server, json!({"delivered": 1})).await;

    reload(&format!("{IMPORT}exit_if_empty = true")).await;
    until(&server, json!({"state": "finished", "delivered": 1})).await;
    reload("").await;
    until(&server, json!({"name": null})).await;
    has_metric(
        &server,
        r#"tollgate_flow_state{flow="import",state="finished"} 0"#,
    )
    .await;
}

#[tokio::test]
async fn a_batch_is_acknowledged_where_it_was_read_though_a_reload_moves_the_source() {
    let cache = RedisServer::start();
    let settings = |name: &str| {
        format!(
            "[resources.db]
            url = 'sqlite:{name}.db?mode=rwc'
            on_connect = [\"create table if not exists event as select 1 as id, '{name}' as db\"]
            [resources.cache]
            url = '{}'
            [flows.send]
            from = {{ resource = 'db', what = 'event', after = 'delete' }}
            to = {{ resource = 'cache', what = 'RPUSH out', args = ['{{db}}'], fields = [] }}
            {}",
            cache.url(),
            IMPORT.replace("import", "witness")
        )
    };
    cache.cli(&["CLIENT", "PAUSE", "50000", "WRITE"]);
    let server = start(&settings("old")).await;
    let is_held = async || cache.info("blocked_clients").as_deref() == Some("1");
    eventually("the put is under way", is_held).await;
    let admin = server.admin();
    let witness_is = async |state: &str| {
        let flows = async || admin.get("/v1/flows").await.is(200);
        eventually(state, async || flows().await["flows"][1]["state"] == state).await;
    };
    witness_is("idle").await;
    let new = [RESOURCES, &settings("new")].concat();
    fs::write(server.path("tollgate.toml"), new).unwrap();
    server.signal("HUP").await;
    // A reload begins by stopping the flows, and the witness has no batch to finish.
    witness_is("finished").await;
    let source = admin.ask("db/get", "select db from event").await;
    assert_eq!(source.is(200)["records"], json!([{"db": "old"}]));
    assert!(!server.log().contains("reloaded"), "{}", server.log());

    cache.cli(&["CLIENT", "UNPAUSE"]);
    server.logged("reloaded").await;
    until(&server, json!({"delivered": 2, "state": "idle"})).await;
    assert_eq!(cache.cli(&["LRANGE", "out", "0", "-1"]), "old\nnew");
    for file in ["sqlite:old.db", "sqlite:new.db"] {
        let mut count = tollgate(
            &server.folder,
            ["get", file, "select count(*) n from event"],
        );
        let left = count.output().await.unwrap();
        assert_eq!(left.stdout, b"{\"n\":0}\n", "{file}: {left:?}");
    }
}

#[tokio::test]
async fn a_query_without_a_cursor_is_read_once_unless_a_repeat_is_asked_for() {
    let flow = "
[resources.other]
url = 'sqlite:other.db?mode=rwc'
[flows.import]
from = { resource = 'other', what = 'select 7 as id' }
to = { resource = 'orders', what = 'item' }
";
    let server = start(flow).await;
    until(&server, json!({"state": "finished", "delivered": 1})).await;
    let reload = async |more: &str| {
        fs::write(
            server.path("tollgate.toml"),
            [RESOURCES, flow, more].concat(),
        )
        .unwrap();
        server.signal("HUP").await;
    };
    let listed = async || server.admin().get("/v1/flows").await.is(200)["flows"].clone();
    reload(&IMPORT.replace("import", "later")).await;
    eventually("it is reloaded", async || {
        listed().await[1]["state"] == "idle"
    })
    .await;
    until(&server, json!({"state": "finished", "delivered": 1})).await;
    reload("wait = '10ms'").await;
    eventually("it repeats", async || {
        listed().await[0]["delivered"].as_u64() > Some(3)
    })
    .await;
}

#[tokio::test]
async fn the_failures_are_those_of_the_store_across_a_restart_and_a_replay() {
    let redis = RedisServer::start();
    let table =
        "create table bad (id text primary key, flow text, origin text, reason text, entry text)";
    for store in [
        "'inbox', what = 'bad/'",
        "'orders', what = 'bad'",
        "'cache', what = 'RPUSH bad'",
    ] {
        let settings = format!(
            "{IMPORT}failed = {{ resource = {store} }}\n[resources.cache]\nurl = '{}'",
            redis.url()
        );
        let mut server = start(&settings).await;
        server.admin().ask("orders/put", table).await.is(200);
        server
            .admin()
            .post("/v1/flows/import/restart", json!({}))
            .await
            .is(200);
        let stored = async |server: &Server| {
            server
                .admin()
                .get("/v1/flows/import/failures")
                .await
                .is(200)
        };
        assert_eq!(stored(&server).await["count"], 0, "{store}");
        for round in 1..=2 {
            let rows = String::from_iter((0..75).map(|nth| format!("-{}\n", round * 100 + nth)));
            arrive(&server, &format!("id\n{rows}"));
            until(&server, json!({"failed": 75 * round, "state": "idle"})).await;
        }
        server
            .admin()
            .post("/v1/flows/import/pause", json!({}))
            .await
            .is(200);
        server.signal("TERM").await;
        let folder = server.end().await.1;
        server = Server::run(serve(&folder, ""), folder).await;
        let (admin, listed) = (server.admin(), stored(&server).await);
        assert_eq!(
            (
                &listed["count"],
                listed["failures"].as_array().unwrap().len()
            ),
            (&json!(150), 100),
            "{store}"
        );
        assert!(
            listed["failures"][0]["reason"]
                .as_str()
                .unwrap()
                .contains("CHECK"),
            "{listed}"
        );

        arrive(&server, "id\n1\n");
        for statement in ["drop table item", "create table item (id integer)"] {
            admin.ask("orders/put", statement).await.is(200);
        }
        admin
            .post("/v1/flows/import/replay", json!({}))
            .await
            .is(200);
        let flow = until(&server, json!({"state": "paused"})).await;
        assert_eq!(
            flow["replay"],
            json!({"state": "finished", "delivered": 150, "failed": 0, "dropped": 0, "error": null})
        );
        assert_eq!(stored(&server).await["count"], 0, "{store}");
        assert!(server.path("inbox/a.csv").exists());
        admin
            .post("/v1/flows/import/restart", json!({}))
            .await
            .is(200);
        until(&server, json!({"state": "idle", "delivered": 1})).await;
        server
            .user("ann")
            .await
            .post("/v1/flows/import/pause", json!({}))
            .await
            .is(403);
        admin.post("/v1/flows/other/pause", json!({})).await.is(404);
    }
}
