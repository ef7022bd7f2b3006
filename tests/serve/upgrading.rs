//! SIGUSR2, which hands the server over to a new process.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::json;
use tokio::task::JoinSet;
use tollgate_test_support::eventually;

use crate::flows::{arrive, start, until};
use crate::scopes::with_a_row;
use crate::server::Successor;

const FLOW: &str = "
[flows.import]
from = { resource = 'inbox', what = '*.csv', after = 'delete', settle = '0s' }
to = { resource = 'orders', what = 'item' }
wait = '10ms'
";

#[tokio::test]
async fn no_call_fails_and_an_open_scope_commits_while_a_successor_takes_over() {
    let server = start(FLOW).await;
    let admin = server.admin();
    admin.add("db", "sqlite:a.db?mode=rwc", json!({})).await;
    admin.ask("db/put", "create table t (a)").await.is(200);
    let scope = with_a_row(&admin, json!({"timeout": "10m"})).await;
    let served = Arc::new(AtomicU64::new(0));
    let mut callers = JoinSet::from_iter((0..4).map(|_| {
        let (admin, served) = (admin.clone(), served.clone());
        async move {
            while admin.ask("orders/get", "select 1").await.status == 200 {
                served.fetch_add(1, Relaxed);
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }
    }));

    let successor = Successor::of(&server).await;
    eventually("the successor to answer", async || {
        let opened = admin
            .post("/v1/scopes", json!({"timeout": "100ms"}))
            .await
            .is(201);
        opened["id"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{}.", successor.0))
    })
    .await;
    admin
        .post(
            &format!("{scope}/resources/db/put"),
            json!({"what": "t", "records": [{"a": 2}]}),
        )
        .await
        .is(200);
    arrive(&server, "id\n1\n");
    until(&server, json!({"delivered": 1})).await;
    admin.add("more", "sqlite::memory:", json!({})).await;
    admin
        .post(&format!("{scope}/commit"), json!({}))
        .await
        .is(204);
    let (status, _folder) = server.end().await;
    assert_eq!(status, Some(0));

    assert_eq!(
        admin.ask("db/get", "select a from t").await.is(200)["records"],
        json!([{"a": 1}, {"a": 2}])
    );
    let before = served.load(Relaxed);
    eventually("further calls", async || served.load(Relaxed) > before + 8).await;
    assert!(callers.try_join_next().is_none());
}

#[tokio::test]
async fn after_an_upgrade_that_fails_the_server_goes_on_whole() {
    let server = start(FLOW).await;
    let admin = server.admin();
    admin
        .post("/v1/resources/orders/suspend", json!({}))
        .await
        .is(200);
    server.signal("USR2").await;
    server
        .logged("error: upgrading: `orders` is suspended")
        .await;
    admin
        .post("/v1/resources/orders/resume", json!({}))
        .await
        .is(200);

    fs::write(server.path("tollgate.toml"), "max = many").unwrap();
    server.signal("USR2").await;
    server
        .logged("error: upgrading: the new process has ended")
        .await;
    server.logged("error: tollgate.toml, line 1").await;
    admin.add("db", "sqlite::memory:", json!({})).await;
    arrive(&server, "id\n1\n");
    until(&server, json!({"delivered": 1})).await;
}
