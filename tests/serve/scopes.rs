//! Scopes through the API.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::PostgresServer;

use crate::server::{ADMIN, Client, Server};

/// Opens a scope that has inserted one row into `db`, and gives its path.
pub async fn with_a_row(client: &Client, rules: Value) -> String {
    let path = format!(
        "/v1/scopes/{}",
        client.post("/v1/scopes", rules).await.is(201)["id"]
            .as_str()
            .unwrap()
    );
    let put = json!({"what": "t", "records": [{"a": 1}]});
    client
        .post(&format!("{path}/resources/db/put"), put)
        .await
        .is(200);
    path
}

#[tokio::test]
async fn a_scope_commits_or_else_is_rolled_back_however_it_ends() {
    let (postgres, server) = (PostgresServer::start(), Server::start("").await);
    postgres.sql("create table t (a int)");
    let admin = server.admin();
    admin.add("db", &postgres.url(), json!({"max": 1})).await;
    let commit = async |path: &str| admin.post(&format!("{path}/commit"), json!({})).await;
    // It has the one connection, and so waits for the scope's end.
    let rows = async || {
        admin.ask("db/get", "select * from t").await.is(200)["records"]
            .as_array()
            .unwrap()
            .len()
    };

    let path = with_a_row(&admin, json!({})).await;
    assert_eq!(
        admin.pool().await["connections"][0]["holder"]["label"],
        "admin"
    );
    admin
        .post(&format!("{path}/rollback"), json!({}))
        .await
        .is(204);
    assert_eq!(rows().await, 0);

    let path = with_a_row(&admin, json!({"timeout": "2s"})).await;
    assert_eq!(rows().await, 0);
    commit(&path).await.fails(404, "not_found", "expired");

    for (body, status, words) in [
        (r#"{"what": "select 1 / 0"}"#, 422, "division by zero"),
        ("{", 400, "JSON"),
    ] {
        let path = with_a_row(&admin, json!({})).await;
        let get = format!("{path}/resources/db/get");
        (admin.send("POST", &get, body).await).fails(status, "request", words);
        commit(&path).await.is(404);
        assert_eq!(rows().await, 0);
    }

    let (path, slow) = (
        with_a_row(&admin, json!({"timeout": "10m"})).await,
        r#"{"what": "select pg_sleep(600)"}"#,
    );
    let caller = admin
        .begin(&format!("{path}/resources/db/get"), slow.len(), slow)
        .await;
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the query", async || postgres.sql(sleeping).trim() == "1").await;
    commit(&path)
        .await
        .fails(409, "conflict", "one call at a time");
    commit(&path).await.is(404);
    drop(caller);
    assert_eq!(rows().await, 0);

    fs::create_dir(server.path("inbox")).unwrap();
    fs::write(server.path("inbox/a"), "data").unwrap();
    admin
        .add("inbox", "file:inbox", json!({"after": "delete"}))
        .await;
    let path = with_a_row(&admin, json!({"resources": ["inbox", "db"]})).await;
    assert_eq!(
        admin
            .post(&format!("{path}/resources/inbox/get"), json!({"what": "a"}))
            .await
            .text(),
        "data"
    );
    assert!(server.path("inbox/a").exists());
    let pool = admin.pool().await;
    assert_eq!(pool["connections"][0]["holder"]["label"], "admin");
    commit(&path).await.is(204);
    assert_eq!((rows().await, server.path("inbox/a").exists()), (1, false));

    postgres.sql("alter table t add unique (a) deferrable initially deferred");
    let failed =
        commit(&with_a_row(&admin, json!({})).await)
            .await
            .fails(422, "request", "duplicate");
    assert_eq!(failed["outcomes"], json!({"db": "rolled_back"}));
}

#[tokio::test]
async fn the_python_example_runs() {
    let server = Server::start("").await;
    server
        .admin()
        .add("shop", "sqlite::memory:", json!({}))
        .await;
    let mut python = Command::new("/usr/bin/python3");
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/client.py"))
        .env_clear();
    python
        .env("TOLLGATE_SERVER", format!("http://{}", server.address))
        .env("TOLLGATE_TOKEN", ADMIN);
    let output = python.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        printed,
        "refused: request\n[{'name': 'bolt', 'stock': 7}, {'name': 'nut', 'stock': 13}]\n"
    );
}

#[tokio::test]
async fn a_call_that_never_reaches_the_scope_says_what_its_end_has_left() {
    let server = Server::start("").await;
    let admin = server.admin();
    admin.add("db", "sqlite::memory:", json!({})).await;
    admin.ask("db/put", "create table t (a)").await.is(200);
    for (transactions, outcome) in [(true, "rolled_back"), (false, "committed")] {
        admin
            .change("db", json!({"transactions": transactions}))
            .await
            .is(200);
        let path = with_a_row(&admin, json!({})).await;
        let answer = admin
            .post(&format!("{path}/resources/none/get"), json!({"what": "a"}))
            .await;
        let problem = answer.fails(404, "unknown_target", "`none`");
        assert_eq!(problem["retry_safe"], transactions);
        assert_eq!(problem["outcomes"], json!({"db": outcome}));
    }
}
