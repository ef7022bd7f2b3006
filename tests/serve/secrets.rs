//! What the API neither shows nor lends.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};
use tollgate_test_support::redis::RedisServer;

use crate::server::{Server, serve, tollgate};

const SECRET: &str = "hunter2";

async fn start_as_operator(folder: TempDir) -> Server {
    let mut command = serve(&folder, "--allow-host 127.0.0.1");
    command
        .env("PGPASSWORD", PASSWORD)
        .env("PGAPPNAME", "operator");
    Server::run(command, folder).await
}

#[tokio::test]
async fn a_registered_resource_borrows_no_credentials_from_the_operator() {
    let postgres = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let (postgres, folder) = (postgres.start(), TempDir::new().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let echo = format!("http://{}", listener.local_addr().unwrap());
    let headers = async |headers: http::HeaderMap| format!("{headers:?}");
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(headers)).into_future());

    let url = postgres.url().replace(&format!(":{PASSWORD}"), "");
    let settings = format!(
        "[types.http]\nheaders = 'X-Key: {SECRET}'\n[resources.site]\nurl = '{echo}'\n\
         [types.redis]\non_connect = ['SET a 1']\n[types.tcp]\non_connect = ['SET b 1']\n\
         [types.sqlite]\non_connect = ['pragma user_version = 7']\n\
         [resources.own]\nurl = '{url}'\nowner = 'ann'"
    );
    fs::write(folder.path().join("tollgate.toml"), settings).unwrap();
    let passfile = folder.path().join(".pgpass");
    fs::write(&passfile, format!("*:*:*:*:{PASSWORD}")).unwrap();
    fs::set_permissions(passfile, Permissions::from_mode(0o600)).unwrap();
    let server = start_as_operator(folder).await;
    let (admin, ann) = (server.admin(), server.user("ann").await);

    ann.post("/v1/resources/own/test", json!({})).await.is(200);
    ann.post("/v1/resources", json!({"name": "a", "url": url}))
        .await
        .is(201);
    ann.post("/v1/resources/a/rename", json!({"to": "b"}))
        .await
        .is(200);
    let import = format!("[resources.c]\nurl = '{url}'");
    admin.send("POST", "/v1/import", import).await.is(200);
    for (path, body) in [
        ("/v1/test", json!({"url": url})),
        (
            "/v1/resources/own/test",
            json!({"url": url.replace("app", "postgres")}),
        ),
        ("/v1/resources/b/test", json!({})),
        ("/v1/resources/b/enable", json!({})),
    ] {
        let answer = ann.post(path, body).await;
        assert!(answer.text().contains("password missing"), "{answer:?}");
    }
    let named = admin
        .post("/v1/test", json!({"url": url + "?passfile=.pgpass"}))
        .await;
    assert!(named.text().contains("reads no `passfile`"), "{named:?}");

    ann.add("api", &echo, json!({})).await;
    assert!(admin.ask("site/get", "/").await.text().contains(SECRET));
    let sent = ann.ask("api/get", "/").await;
    assert!(sent.text().contains("\"host\"") && !sent.text().contains(SECRET));

    let redis = RedisServer::start();
    for scheme in ["redis", "tcp"] {
        let url = format!("{scheme}://127.0.0.1:{}", redis.port());
        ann.add(scheme, &url, json!({})).await;
        ann.ask(&format!("{scheme}/get"), "PING").await;
    }
    assert_eq!(redis.cli(&["DBSIZE"]), "0");
    admin.add("local", "sqlite::memory:", json!({})).await;
    let inherited = admin.ask("local/get", "pragma user_version").await.is(200);
    assert_eq!(inherited["records"][0]["user_version"], 7);

    server.signal("TERM").await;
    let server = start_as_operator(server.end().await.1).await;
    for name in ["b", "c"] {
        let path = format!("/v1/resources/{name}/enable");
        let answer = server.admin().post(&path, json!({})).await;
        assert!(answer.text().contains("password missing"), "{answer:?}");
    }
}

#[tokio::test]
async fn statements_and_options_are_never_shown_and_come_back_whole() {
    let postgres = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let (postgres, redis) = (postgres.start(), RedisServer::start());
    let server = Server::start("--allow-host 127.0.0.1 -vv").await;
    let (admin, ann, bob) = (
        server.admin(),
        server.user("ann").await,
        server.user("bob").await,
    );
    let url = format!("{}?options=-c%20app.a%3D{SECRET}", postgres.url());
    let statement = format!("set app.b = '{SECRET}'");
    ann.add("db", &url, json!({"on_connect": [statement]}))
        .await;
    let values = async || {
        let both = "select current_setting('app.a') || current_setting('app.b') as both";
        ann.ask("db/get", both).await.is(200)["records"][0]["both"].take()
    };

    let mut shown = String::new();
    for (url, statement) in [
        (postgres.url(), format!("alter role app password {SECRET}")),
        (
            format!("{}?options=-c%20work_mem%3D{SECRET}", postgres.url()),
            "select 1".into(),
        ),
        (redis.url(), format!("AUHT {SECRET}")),
        (redis.url(), format!("HELLO 3 {SECRET}")),
        ("sqlite::memory:".into(), format!("pragma key {SECRET}")),
    ] {
        let answer = admin
            .post("/v1/test", json!({"url": url, "on_connect": [statement]}))
            .await;
        assert!(answer.text().contains("***"), "{answer:?}");
        shown += answer.text();
    }
    let lone = json!({"on_connect": format!("AUTH {SECRET}")});
    shown += ann.change("db", lone).await.text();
    for words in ["list", "show db", "export"] {
        let mut command = tollgate(&server.folder, format!("resource {words}").split(' '));
        command.env("TOLLGATE_SERVER", format!("http://{}", server.address));
        let output = command
            .env("TOLLGATE_TOKEN", &ann.token)
            .output()
            .await
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            text.contains("on_connect"),
            "{text} {:?}",
            String::from_utf8(output.stderr)
        );
        shown += &text;
    }
    shown += admin.get("/v1/audit").await.text();
    shown += &server.log();
    assert!(!shown.contains(SECRET), "{shown}");

    // As the console's form does, with a line added and the URL edited.
    let old = ann.get("/v1/resources/db").await.is(200);
    let (sealed, old_url) = (&old["on_connect"][0], old["url"].as_str().unwrap());
    let edited = json!({"on_connect": ["select 1", sealed], "url": format!("{old_url}&sslsni=0")});
    ann.change("db", edited).await.is(200);
    assert_eq!(values().await, SECRET.repeat(2));

    let elsewhere = format!("tcp://127.0.0.1:{}", redis.port());
    for change in [
        json!({"url": elsewhere, "password": null}),
        json!({"url": elsewhere, "password": null, "on_connect": [sealed]}),
    ] {
        let answer = ann.post("/v1/resources/db/test", change).await;
        answer.fails(400, "settings", "another host");
    }
    let export = ann.get("/v1/export").await.text().to_owned();
    ann.send("DELETE", "/v1/resources/db", "").await.is(204);
    let taken = bob
        .send("POST", "/v1/import", export.replace("\"ann\"", "\"bob\""))
        .await;
    assert!(taken.text().contains("was sealed for another"), "{taken:?}");
    admin.send("POST", "/v1/import", export).await.is(200);
    ann.change("db", json!({"password": PASSWORD, "enabled": true}))
        .await
        .is(200);
    assert_eq!(values().await, SECRET.repeat(2));
}
