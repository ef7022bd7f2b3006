//! Bad input, and clients that are slow or greedy.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tollgate_test_support::{PATIENCE, eventually};

use crate::server::Server;

const GET: &str = "/v1/resources/db/get";

async fn until_closed(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    let _ = timeout(PATIENCE, stream.read_to_end(&mut answer))
        .await
        .expect("a close");
    String::from_utf8_lossy(&answer).into_owned()
}

#[tokio::test]
async fn bad_input_names_its_cause() {
    let server = Server::start("").await;
    let admin = server.admin();
    admin.add("db", "sqlite::memory:", json!({})).await;
    let nested = |depth| {
        format!(
            r#"{{"what": "select ?", "args": {}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    admin.send("POST", GET, nested(32)).await.is(200);
    admin
        .send("POST", GET, "\u{feff}{\"what\": \"select 1\"}\r\n")
        .await
        .is(200);
    for (body, words) in [
        (String::new(), "missing field `what`"),
        ("[]".into(), "a JSON object"),
        (r#"{"what": "a", "arg": []}"#.into(), "unknown field `arg`"),
        (
            r#"{"what": "a", "args": 1}"#.into(),
            "`args` must be a list",
        ),
        (r#"{"what": "a", "records": [{}, 1]}"#.into(), "record 2"),
        (r#"{"what": "a", "wait": "1y"}"#.into(), "at most 10m"),
        (
            r#"{"what": "a", "batch": "s3cret"}"#.into(),
            "takes: expected u16",
        ),
        (nested(33), "nested more than 32"),
        (nested(200_000), "nested more than 32"),
    ] {
        admin
            .send("POST", GET, body)
            .await
            .fails(400, "request", words);
    }
    admin
        .send("POST", GET, &b"{\"what\": \"\xff\"}"[..])
        .await
        .fails(400, "request", "UTF-8");
    admin
        .get("/v1/resources/%ff")
        .await
        .fails(400, "request", "malformed");
    admin
        .get("/v1/audit?limit=x")
        .await
        .fails(400, "request", "malformed");
    admin.get(GET).await.fails(405, "request", "another method");
    admin
        .get("/v2")
        .await
        .fails(404, "not_found", "/openapi.json");
    admin
        .post("/v1/resources", json!({"name": "db", "url": "sqlite:a"}))
        .await
        .fails(409, "conflict", "already");
    admin
        .change("db", json!({"max": 0}))
        .await
        .fails(400, "settings", "`max`");
    let many = format!(r#"{{"what": "a", "args": [{}0]}}"#, "0,".repeat(500_000));
    admin
        .send("POST", GET, many)
        .await
        .fails(413, "too_large", "500000 values");
    let text = json!({"what": "select length(?)", "args": ["\",".repeat(600_000)]});
    admin.post(GET, text).await.is(200);
    assert!(
        until_closed(admin.begin(GET, (16 << 20) + 1, "").await)
            .await
            .starts_with("HTTP/1.1 413")
    );
}

#[tokio::test]
async fn a_slow_client_is_cut_off_and_gives_its_connection_back() {
    let server = Server::start("--client-timeout 1s").await;
    let admin = server.admin();
    admin.add("db", "sqlite::memory:", json!({"max": 1})).await;
    let mut mute = TcpStream::connect(&server.address).await.unwrap();
    mute.write_all(b"GET /healthz HT").await.unwrap();
    let half = admin.begin(GET, 100, "{").await;
    admin.add("files", "file:.", json!({})).await;
    let upload = admin
        .begin("/v1/resources/files/put?what=a", 100, "a")
        .await;

    let endless = r#"{"what": "with recursive n(a) as (select 1 union all select a from n) select hex(zeroblob(9999)) from n"}"#;
    let _unread = admin.begin(GET, endless.len(), endless).await;
    eventually("the lease", async || admin.pool().await["leases"] == 2).await;
    admin.ask("db/get", "select 1").await.is(200);
    until_closed(mute).await;
    assert!(until_closed(upload).await.starts_with("HTTP/1.1 408"));
    assert!(until_closed(half).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_user_has_a_limited_number_of_scopes() {
    let server = Server::start("").await;
    let (ann, rules) = (server.user("ann").await, json!({"timeout": "10m"}));
    let mut last = json!(null);
    for _ in 0..200 {
        last = ann.post("/v1/scopes", rules.clone()).await.is(201);
    }
    let refused = ann.post("/v1/scopes", json!({})).await;
    refused.fails(429, "overloaded", "200 scopes");
    assert_eq!(refused.headers["retry-after"], "1");
    server.admin().post("/v1/scopes", json!({})).await.is(201);
    ann.post(
        &format!("/v1/scopes/{}/commit", last["id"].as_str().unwrap()),
        json!({}),
    )
    .await
    .is(204);
    ann.post("/v1/scopes", rules).await.is(201);
}
