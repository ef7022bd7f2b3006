//! Listing and ending holders, and a user's share of a pool.

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::PostgresServer;

use crate::scopes::with_a_row;
use crate::server::{Client, Server, tollgate};

async fn holders(client: &Client, count: usize) -> Vec<Value> {
    let mut all = Vec::new();
    eventually("the holders", async || {
        all = client.get("/v1/holders").await.is(200)["holders"]
            .as_array()
            .unwrap()
            .clone();
        all.len() == count
    })
    .await;
    all
}

async fn end(client: &Client, holder: &Value) -> u16 {
    client
        .send("DELETE", &format!("/v1/holders/{}", holder["id"]), "")
        .await
        .status
}

#[tokio::test]
async fn a_scope_a_call_and_an_unread_reply_are_listed_and_can_be_ended() {
    let (postgres, server) = (
        PostgresServer::start(),
        Server::start("--client-timeout 1h").await,
    );
    let (admin, ann, bob) = (
        server.admin(),
        server.user("ann").await,
        server.user("bob").await,
    );
    admin
        .add(
            "db",
            &postgres.url(),
            json!({"shared_with": ["ann", "bob"]}),
        )
        .await;
    admin.ask("db/put", "create table t (a int)").await.is(200);
    let busy = || {
        postgres
            .sql("select count(*) from pg_stat_activity where usename = 'app' and state <> 'idle'")
    };

    let scope = with_a_row(&ann, json!({"timeout": "10m"})).await;
    let asker = ann.clone();
    let call = tokio::spawn(async move { asker.ask("db/get", "select pg_sleep(600)").await });
    holders(&admin, 2).await;
    let body =
        json!({"what": "select repeat('x', 1000), generate_series(1, 1000000000)"}).to_string();
    let mut unread = ann.begin("/v1/resources/db/get", body.len(), &body).await;
    unread.read_u8().await.unwrap();
    eventually("three busy sessions", async || busy() == "3").await;

    let all = holders(&ann, 3).await;
    let seen = Vec::from_iter(
        all.iter()
            .map(|one| json!([one["user"], one["kind"], one["resources"]])),
    );
    assert_eq!(
        json!(seen),
        json!([
            ["ann", "scope", ["db"]],
            ["ann", "get", ["db"]],
            ["ann", "get", ["db"]]
        ])
    );
    assert!(
        !json!(all)
            .to_string()
            .contains(scope.rsplit('/').next().unwrap())
    );
    holders(&bob, 0).await;
    assert_eq!(end(&bob, &all[0]).await, 404);

    let command = |words: &[&str]| {
        tollgate(
            &server.folder,
            [&["resource", "--server", &server.address], words].concat(),
        )
        .output()
    };
    assert_eq!(
        String::from_utf8_lossy(&command(&["holders", "db"]).await.unwrap().stdout)
            .lines()
            .count(),
        3
    );
    assert!(
        command(&["end", &all[0]["id"].to_string()])
            .await
            .unwrap()
            .status
            .success()
    );
    assert_eq!(
        [end(&ann, &all[1]).await, end(&admin, &all[2]).await],
        [204; 2]
    );
    call.await.unwrap().fails(409, "ended", "have ended it");
    holders(&admin, 0).await;
    eventually("idle sessions", async || busy() == "0").await;
    ann.post(&format!("{scope}/commit"), json!({}))
        .await
        .is(404);
    assert_eq!(postgres.sql("select count(*) from t"), "0");
    assert_eq!(
        admin.get("/v1/audit").await.is(200)["changes"][0]["action"],
        "end holder"
    );
}

#[tokio::test]
async fn a_user_at_the_cap_waits_for_their_own_share_and_leaves_the_rest_to_others() {
    let server = Server::start("").await;
    let (admin, ann, bob) = (
        server.admin(),
        server.user("ann").await,
        server.user("bob").await,
    );
    let settings = json!({"shared_with": ["ann", "bob"], "transactions": false});
    admin.add("db", "sqlite:a.db?mode=rwc", settings).await;
    let open = async || {
        ann.post("/v1/scopes", json!({"resources": ["db"], "timeout": "10m"}))
            .await
            .is(201)
    };
    // One from before the cap counts too.
    let first = open().await;
    admin.change("db", json!({"max_per_user": 2})).await.is(200);
    open().await;
    let hasty = json!({"what": "select 1", "wait_timeout": "50ms"});
    ann.post("/v1/resources/db/get", hasty).await.fails(
        429,
        "overloaded",
        "`max_per_user` allows, which is 2",
    );
    bob.ask("db/get", "select 1").await.is(200);
    let scope = format!("/v1/scopes/{}", first["id"].as_str().unwrap());
    ann.post(
        &format!("{scope}/resources/db/get"),
        json!({"what": "select 1"}),
    )
    .await
    .is(200);

    let ask = |_| {
        let ann = ann.clone();
        tokio::spawn(async move { ann.ask("db/get", "select 1").await })
    };
    let waiting = Vec::from_iter((0..20).map(ask));
    holders(&admin, 22).await;
    ann.post(&format!("{scope}/rollback"), json!({}))
        .await
        .is(204);
    for call in waiting {
        call.await.unwrap().is(200);
    }
    open().await;
    let waiter = ask(0);
    holders(&admin, 3).await;
    admin.change("db", json!({"max_per_user": 3})).await.is(200);
    waiter.await.unwrap().is(200);
    assert!(admin.pool().await["peak"].as_u64() <= Some(4));
    admin
        .change("db", json!({"max_per_user": 0}))
        .await
        .fails(400, "settings", "at least 1");
}
