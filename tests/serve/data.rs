//! Gets and puts.

use std::fs;

use serde_json::json;
use tollgate_test_support::postgres::{PostgresServer, url_at};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::server::Server;

#[tokio::test]
async fn records_keep_every_digit_and_each_failure_has_its_status() {
    let (postgres, server) = (PostgresServer::start(), Server::start("").await);
    let (admin, relay) = (server.admin(), Relay::start(postgres.port()).await);
    postgres.sql("create table item (id bigint primary key, price numeric, name text)");
    let wrong = json!({"name": "db", "url": url_at(relay.port()), "password": "wrong"});
    assert_eq!(
        admin.post("/v1/resources", wrong).await.is(201)["state"],
        "disabled"
    );
    admin
        .ask("db/get", "select 1")
        .await
        .fails(409, "disabled", "`db` is disabled");
    admin
        .post("/v1/resources/db/enable", json!({}))
        .await
        .fails(422, "authentication", "filling the pool");
    let mend = json!({"password": tollgate_test_support::postgres::PASSWORD, "enabled": true});
    assert_eq!(
        admin.change("db", mend).await.is(200)["transaction_level"],
        "local"
    );

    let row = r#"{"id":9007199254740993,"price":12345678901234567890.123456789,"name":"'; --"}"#;
    let put = admin
        .send(
            "POST",
            "/v1/resources/db/put",
            format!(r#"{{"what":"item","records":[{row}]}}"#),
        )
        .await;
    assert_eq!(
        put.is(200),
        json!({"columns": [], "records": [], "rows_affected": 1})
    );
    let get = json!({"what": "select * from item where name = $1", "args": ["'; --"]});
    let got = admin.post("/v1/resources/db/get", get).await;
    let row = row.replace(":1234", ":\"1234").replace("789,", "789\",");
    assert!(
        got.text().starts_with(&format!(
            r#"{{"columns":["id","price","name"],"records":[{row}]"#
        )),
        "{got:?}"
    );

    let many = admin
        .ask("db/get", "select n from generate_series(1, 50000) n")
        .await;
    assert_eq!(many.headers["transfer-encoding"], "chunked");
    assert_eq!(many.is(200)["records"][49_999]["n"], 50_000);
    admin
        .ask("db/get", "select 1 / (9 - n) from generate_series(1, 9) n")
        .await
        .fails(422, "request", "division by zero");
    let late = json!({"what": "select 1 / (50000 - n) from generate_series(1, 50000) n"});
    let request = http::Request::post("/v1/resources/db/get");
    assert!(
        admin
            .try_send(request, late.to_string().into())
            .await
            .is_none(),
        "a part passed for the whole"
    );

    relay.cut_after("the-marker");
    let lost = json!({"what": "insert into item values (1, 1, $1)", "args": ["the-marker"]});
    let problem = admin.post("/v1/resources/db/put", lost).await.fails(
        502,
        "outcome_unknown",
        "outcome is unknown",
    );
    assert_eq!(
        postgres.sql("select name from item where id = 1"),
        "the-marker"
    );
    assert_eq!(problem["retry_safe"], false);

    admin
        .post("/v1/resources/db/suspend", json!({}))
        .await
        .is(200);
    let impatient = json!({"what": "select 1", "wait_timeout": "10ms"});
    admin
        .post("/v1/resources/db/get", impatient)
        .await
        .fails(503, "timeout", "suspended");
    admin
        .post("/v1/resources/db/resume", json!({}))
        .await
        .is(200);
    admin.ask("db/get", "select 1").await.is(200);
    let pool = admin.pool().await;
    assert_eq!(pool["last_closed"][0]["reason"], "broken");
    assert!(
        pool["connections"][0]["uses"]
            .as_u64()
            .is_some_and(|uses| (1..=3).contains(&uses)),
        "{pool}"
    );
}

#[tokio::test]
async fn bytes_stream_as_they_are_and_half_an_upload_is_not_stored() {
    let (redis, server) = (RedisServer::start(), Server::start("").await);
    fs::create_dir_all(server.path("root/folder")).unwrap();
    let admin = server.admin();
    admin.add("files", "file:root", json!({})).await;
    admin.add("redis", &redis.url(), json!({})).await;
    for bytes in [
        Vec::from_iter((0..20 << 20).map(|n| (n % 251) as u8)),
        Vec::new(),
    ] {
        admin
            .send(
                "POST",
                "/v1/resources/files/put?what=a+b%26.bin",
                bytes.clone(),
            )
            .await
            .is(200);
        let got = admin.ask("files/get", "a b&.bin").await;
        assert!(got.body == bytes && got.headers["content-type"] == "application/octet-stream");
        assert!(
            got.headers["tollgate-meta"]
                .to_str()
                .unwrap()
                .contains(&format!("size={}", bytes.len()))
        );
    }
    assert_eq!(
        admin.ask("files/get", "folder").await.is(200)["records"],
        json!([])
    );

    let names = || fs::read_dir(server.path("root")).unwrap().count();
    let half = admin
        .begin(
            "/v1/resources/files/put?what=half",
            2 << 20,
            &"x".repeat(1 << 20),
        )
        .await;
    eventually("its temporary file", async || names() == 3).await;
    drop(half);
    eventually("its removal", async || names() == 2).await;

    admin
        .send(
            "POST",
            "/v1/resources/redis/put?what=set&arg=key",
            &b"\xff\0"[..],
        )
        .await
        .is(200);
    assert_eq!(admin.ask("redis/get", "get key").await.body, &b"\xff\0"[..]);
    assert_eq!(
        admin.ask("redis/get", "get none").await.is(200)["meta"]["nil"],
        "true"
    );
    admin
        .post(
            "/v1/resources/redis/put",
            json!({"what": "set key", "body": ""}),
        )
        .await
        .is(200);
    assert_eq!(admin.ask("redis/get", "get key").await.text(), "");
}
