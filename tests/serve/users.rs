//! What a user cannot see or reach.

use std::fs;

use serde_json::json;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};
use tollgate_test_support::redis::RedisServer;

use crate::server::Server;

#[tokio::test]
async fn one_it_is_shared_with_sees_no_address_and_leaves_no_state_behind() {
    let (mut postgres, server) = (
        PostgresServer::start(),
        Server::start("--allow-host 127.0.0.0/8").await,
    );
    let (ann, bob) = (server.user("ann").await, server.user("bob").await);
    ann.add("db", &postgres.url(), json!({"max": 1})).await;
    bob.ask("db/get", "select 1")
        .await
        .fails(404, "unknown_target", "no resource is named `db`");
    assert_eq!(
        bob.get("/v1/resources").await.is(200)["resources"],
        json!([])
    );
    ann.change("db", json!({"shared_with": ["bob"]}))
        .await
        .is(200);

    // No adapter can see this change, so only a reset at every return undoes it.
    let hidden = "do $$ begin execute 'se' || 't tollgate.word = ''left'''; end $$";
    bob.ask("db/put", hidden).await.is(200);
    let left = ann
        .ask(
            "db/get",
            "select current_setting('tollgate.word', true) as word",
        )
        .await;
    assert_eq!(left.is(200)["records"], json!([{"word": ""}]));
    bob.ask("db/get", "select * from nothing").await.fails(
        422,
        "request",
        "\"nothing\" does not exist",
    );
    let high = json!({"what": "select 1", "priority": "high"});
    bob.post("/v1/resources/db/get", high)
        .await
        .fails(403, "forbidden", "high priority");

    let hasty = json!({"wait_timeout": "500ms"});
    ann.change("db", hasty).await.is(200);
    postgres.stop();
    ann.ask("db/get", "select 1").await;
    let (hers, his) = (
        ann.ask("db/get", "select 1").await,
        bob.ask("db/get", "select 1").await,
    );
    hers.fails(503, "timeout", "127.0.0.1");
    his.fails(503, "timeout", "its owner can see more");
    assert_eq!(his.headers["retry-after"], "1");
    assert_eq!(his.is(503)["cause"], "down");
    let scope = bob.post("/v1/scopes", json!({"resources": ["db"]})).await;
    let mut seen = format!("{}{}", his.text(), scope.text());
    for path in [
        "/v1/resources",
        "/v1/resources/db",
        "/v1/stats",
        "/v1/export",
    ] {
        let answer = bob.get(path).await;
        answer.is(200);
        seen += answer.text();
    }
    assert!(
        !seen.contains("127.0.0.1") && !seen.contains("postgres://"),
        "{seen}"
    );
    for path in [
        "/v1/resources",
        "/v1/stats",
        "/v1/export",
        "/v1/audit",
        "/metrics",
    ] {
        let answer = server.admin().get(path).await;
        let text = answer.text();
        assert!(answer.status == 200 && text.contains("db"), "{answer:?}");
        assert!(!text.contains(PASSWORD), "{path}");
    }
    assert!(!server.log().contains(PASSWORD));

    // Its server being down does not keep access from being taken away.
    ann.change("db", json!({"shared_with": null})).await.is(200);
    bob.get("/v1/resources/db").await.is(404);
}

#[tokio::test]
async fn a_user_reaches_only_allowed_hosts_by_any_route() {
    let (allowed, other) = (RedisServer::start(), RedisServer::start());
    let server = Server::start(&format!("--allow-host 127.0.0.1:{}", allowed.port())).await;
    let (ann, before) = (
        server.user("ann").await,
        other.info("total_connections_received").unwrap(),
    );
    ann.add("own", &allowed.url(), json!({})).await;
    for (key, value, words) in [
        ("url", json!(other.url()), "--allow-host"),
        ("fallbacks", json!([other.url()]), "--allow-host"),
        (
            "url",
            json!(format!(
                "postgres://app@127.0.0.1:{}?port={}",
                allowed.port(),
                other.port()
            )),
            "--allow-host",
        ),
        (
            "url",
            json!(format!("host=127.0.0.1 port={} user=app", other.port())),
            "--allow-host",
        ),
        (
            "url",
            json!("sqlite:tollgate-data/registry.db"),
            "own machine",
        ),
        ("url", json!("file:."), "own machine"),
        (
            "url",
            json!(format!("unix://{}", other.socket().display())),
            "own machine",
        ),
        ("url_env", json!("TOLLGATE_ADMIN_TOKEN"), "for admins"),
        ("password_env", json!("TOLLGATE_ADMIN_TOKEN"), "for admins"),
        ("password_file", json!(".config/tollgate/key"), "for admins"),
        ("budget", json!(false), "for admins"),
        ("max", json!(101), "for admins"),
    ] {
        let mut definition = json!({"url": allowed.url(), "enabled": true});
        definition[key] = value.clone();
        let toml = toml::to_string(&json!({"resources": {"new": definition}})).unwrap();
        definition["name"] = "new".into();
        for answer in [
            ann.post("/v1/resources", definition.clone()).await,
            ann.post("/v1/test", definition).await,
            ann.send("POST", "/v1/import", toml).await,
            ann.change("own", json!({key: value})).await,
            ann.post("/v1/resources/own/test", json!({key: value}))
                .await,
        ] {
            answer.fails(403, "forbidden", words);
        }
    }
    for owner in [json!("bob"), json!(null)] {
        ann.change("own", json!({"owner": owner}))
            .await
            .fails(403, "forbidden", "`owner`");
    }
    let url = other.url().replace(':', "%3A").replace('/', "%2F");
    for client in [ann, server.admin()] {
        client.ask(&format!("{url}/get"), "ping").await.fails(
            404,
            "unknown_target",
            "the name of a resource",
        );
        client
            .post("/v1/scopes", json!({"resources": [other.url()]}))
            .await
            .is(404);
    }
    // The one more is this question's own.
    let after: u32 = other
        .info("total_connections_received")
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(after, before.parse::<u32>().unwrap() + 1);
}

#[tokio::test]
async fn sql_cannot_attach_write_or_name_the_servers_files() {
    let server = Server::start("").await;
    let (admin, bob) = (server.admin(), server.user("bob").await);
    let more = json!({"shared_with": ["bob"], "confined": false, "on_connect": ["attach ':memory:' as side"]});
    admin.add("db", "sqlite:shop.db?mode=rwc", more).await;
    for sql in [
        "attach 'tollgate-data/registry.db' as store",
        "attach 'tollgate-data/' || 'registry.db' as store",
        "vacuum into 'copy.db'",
        "pragma database_list",
        "select file from pragma_database_list",
        "pragma hard_heap_limit = 1",
        "select load_extension('shop.db')",
    ] {
        let answer = bob.ask("db/put", sql).await;
        answer.fails(422, "request", "");
        assert!(!answer.text().contains("shop.db"), "{answer:?}");
    }
    assert!(!server.path("copy.db").exists());
    for sql in ["create table side.t (a)", "create table t (a)", "vacuum"] {
        bob.ask("db/put", sql).await.is(200);
    }

    admin.change("db", json!({"owner": "bob"})).await.is(200);
    bob.change("db", json!({"on_connect": ["attach 'x.db' as x"]}))
        .await
        .fails(403, "forbidden", "own machine");

    fs::create_dir(server.path("private-root")).unwrap();
    admin
        .add(
            "files",
            &format!("file://{}", server.path("private-root").display()),
            json!({"shared_with": ["bob"]}),
        )
        .await;
    bob.ask("files/get", "../log").await.is(422);
    fs::remove_dir(server.path("private-root")).unwrap();
    let answer = bob
        .post(
            "/v1/resources/files/get",
            json!({"what": "a", "wait_timeout": "200ms"}),
        )
        .await;
    answer.fails(502, "settings", "its owner can see more");
    assert!(!answer.text().contains("private-root"), "{answer:?}");
}

#[tokio::test]
async fn a_swap_leaves_access_with_the_name_and_changes_are_in_the_audit_log() {
    let server = Server::start("").await;
    let (admin, bob) = (server.admin(), server.user("bob").await);
    admin
        .add("live", "sqlite::memory:", json!({"shared_with": ["bob"]}))
        .await;
    admin
        .add(
            "next",
            "sqlite::memory:",
            json!({"password": "s3cret", "owner": "ann"}),
        )
        .await;
    admin.ask("next/put", "create table new (a)").await.is(200);
    let swap = async || {
        admin
            .post("/v1/resources/live/swap", json!({"with": "next"}))
            .await
    };
    swap().await.fails(409, "conflict", "different owners");
    admin
        .change("next", json!({"owner": "admin"}))
        .await
        .is(200);
    swap().await.is(200);
    bob.ask("live/get", "select * from new").await.is(200);
    bob.get("/v1/resources/next").await.is(404);
    admin
        .send("DELETE", "/v1/tokens/1", "")
        .await
        .fails(409, "conflict", "last admin");

    let log = admin.get("/v1/audit?limit=4").await.is(200);
    let lines = log["changes"].as_array().unwrap().iter();
    let lines = lines.map(|line| {
        ["user", "action", "subject", "detail"]
            .map(|key| line[key].as_str().unwrap())
            .join("|")
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            "admin|swap|live|next",
            "admin|change|next|owner",
            "admin|register|next|enabled, owner, password, url",
            "admin|register|live|enabled, owner, shared_with, url",
        ]
    );
}

#[tokio::test]
async fn another_sites_page_is_refused_even_with_a_token() {
    let server = Server::start("").await;
    let own = format!("http://{}", server.address);
    for (name, value, status) in [
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("origin", "null", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", &own, 200),
    ] {
        let request = http::Request::get("/v1/me").header(name, value);
        let answer = server.admin().try_send(request, "".into()).await.unwrap();
        assert_eq!(answer.status, status, "{value}");
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
    }
}

#[tokio::test]
async fn a_shared_redis_keeps_its_password_and_its_user_through_an_export() {
    let redis = RedisServer::builder()
        .password("s3cret")
        .user("app", "w0rd", "~* +@all")
        .start();
    let (server, port) = (Server::start("").await, redis.port());
    let (admin, bob) = (server.admin(), server.user("bob").await);
    let url = |login: &str| format!("redis://{login}@127.0.0.1:{port}");
    admin
        .add("r", &url("app:w0rd"), json!({"shared_with": ["bob"]}))
        .await;
    for what in [
        "CONFIG GET requirepass",
        " acl list",
        r#""\x63lient" info"#,
        "con'fig' get *",
        "",
    ] {
        let call = json!({"what": what, "args": ["config"]});
        bob.post("/v1/resources/r/get", call)
            .await
            .fails(403, "forbidden", "for its owner");
    }
    bob.ask("r/put", "set config 1").await.is(200);

    let export = admin.get("/v1/export").await.body;
    admin.send("DELETE", "/v1/resources/r", "").await.is(204);
    admin.send("POST", "/v1/import", export).await.is(200);
    let mended = admin
        .change("r", json!({"password": "w0rd", "enabled": true}))
        .await;
    assert_eq!(mended.is(200)["url"], url("app:"));
    assert_eq!(admin.ask("r/get", "acl whoami").await.text(), "app");
    admin.change("r", json!({"url": url("other")})).await.fails(
        400,
        "settings",
        "a user or a password",
    );
    admin
        .change("r", json!({"url": url("app:") + "/1"}))
        .await
        .is(200);
}

#[tokio::test]
async fn one_it_is_shared_with_learns_the_cause_and_the_servers_code() {
    let (postgres, server) = (PostgresServer::start(), Server::start("").await);
    postgres.sql("create table a (id int); create table b (id int); insert into a values (1)");
    let settings = json!({"shared_with": ["bob"], "on_connect": ["set deadlock_timeout = 10"]});
    let bob = server.user("bob").await;
    server.admin().add("db", &postgres.url(), settings).await;
    let put = async |scope: &str, what: &str| {
        let path = format!("/v1/scopes/{scope}/resources/db/put");
        bob.post(&path, json!({"what": what})).await
    };
    let begin = async |first: &str| {
        let scope = bob.post("/v1/scopes", json!({})).await.is(201);
        let scope = scope["id"].as_str().unwrap().to_owned();
        put(&scope, first).await.is(200);
        scope
    };
    let facts = |answer: crate::server::Answer| {
        let problem = answer.fails(503, "overloaded", "its owner can see more");
        json!([problem["cause"], problem["code"], problem["retry_safe"]])
    };

    let scope = begin("set transaction isolation level repeatable read").await;
    put(&scope, "select * from a").await.is(200);
    postgres.sql("update a set id = 2");
    let stale = put(&scope, "update a set id = 3").await;
    assert_eq!(
        facts(stale),
        json!(["serialization_failure", "40001", true])
    );

    let scope = begin("set local statement_timeout = 200").await;
    let slow = put(&scope, "select pg_sleep(600)").await;
    assert_eq!(facts(slow), json!(["statement_timeout", "57014", true]));

    let records = json!({"what": "a", "records": [{"id": 1}, {"id": "x"}]});
    let problem = bob.post("/v1/resources/db/put", records).await.is(422);
    let place = json!([problem["cause"], problem["records"], problem["column"]]);
    assert_eq!(place, json!(["this_record", [2, 2], "id"]));

    let (one, other) = (begin("lock a").await, begin("lock b").await);
    let crossed = tokio::join!(put(&one, "lock b"), put(&other, "lock a"));
    let mut crossed = [crossed.0, crossed.1].into_iter();
    let lost = crossed.find(|answer| answer.status != 200).unwrap();
    assert_eq!(facts(lost), json!(["deadlock", "40P01", true]));

    let schemas = &bob.get("/openapi.json").await.is(200)["components"]["schemas"];
    let schema = schemas["Problem"].to_string();
    for field in problem.as_object().unwrap().keys() {
        assert!(
            schema.contains(&format!("\"{field}\":{{")),
            "{field}: {schema}"
        );
    }
}
