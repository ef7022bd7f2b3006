//! Bad input, and clients that are slow or greedy.

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::timeout;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer, url_at};
use tollgate_test_support::{PATIENCE, eventually};

use crate::server::{Server, serve};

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

/// A server under the limits that this line of shell sets.
async fn limited(limits: &str) -> Server {
    let folder = TempDir::new().unwrap();
    let plain = serve(&folder, "").into_std();
    let mut command = Command::new("sh");
    (command.args(["-c", &format!(r#"{limits} && exec "$0" "$@""#)]))
        .arg(plain.get_program())
        .args(plain.get_args())
        .env_clear()
        .envs(
            plain
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .env("TOKIO_WORKER_THREADS", "2")
        .current_dir(&folder)
        .kill_on_drop(true);
    Server::run(command, folder).await
}

#[tokio::test]
async fn a_client_that_sends_everything_before_it_reads_sees_its_refusal() {
    let server = Server::start("").await;
    let (admin, body) = (server.admin(), " ".repeat(17 << 20));
    admin.add("db", "sqlite::memory:", json!({})).await;
    admin.add("files", "file:.", json!({})).await;
    for (client, path, status) in [
        (&admin, GET, 413),
        (&server.client("wrong"), GET, 401),
        (&server.user("ann").await, "/v1/tokens", 403),
        (&admin, "/v1/resources/none/put", 404),
        (&admin, "/v1/resources/files/put?what=../a", 422),
    ] {
        let answer = until_closed(client.begin(path, body.len(), &body).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{answer}"
        );
    }
    for (length, status) in [
        (65_000, 200),
        (66_000, 431),
        (100_000, 431),
        (20 << 20, 431),
    ] {
        let mut stream = TcpStream::connect(&server.address).await.unwrap();
        let filler = "a".repeat(length);
        let head = format!("GET /healthz HTTP/1.1\r\nconnection: close\r\na: {filler}\r\n\r\n");
        stream.write_all(head.as_bytes()).await.unwrap();
        let answer = until_closed(stream).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn a_refused_client_that_keeps_sending_is_cut_off() {
    let server = Server::start("--client-timeout 1s").await;
    let mut stream = server.client("wrong").begin(GET, 1 << 40, "").await;
    eventually("the cut", async || stream.write_all(b"a").await.is_err()).await;
}

#[tokio::test]
async fn no_reply_or_body_takes_more_memory_than_there_is() {
    let postgres = PostgresServer::start();
    let server = limited("ulimit -d 400000").await;
    let admin = server.admin();
    admin.add("db", &postgres.url(), json!({})).await;
    postgres.sql("create table item (id int)");
    let open = async || {
        let scope = admin.post("/v1/scopes", json!({})).await.is(201);
        format!("/v1/scopes/{}", scope["id"].as_str().unwrap())
    };

    let rows = "insert into item select generate_series(1, 3) returning repeat('x', 1000000)";
    let scope = open().await;
    for base in ["/v1", &scope] {
        let put = format!("{base}/resources/db/put");
        let answer = admin.post(&put, json!({"what": rows})).await.is(200);
        assert_eq!(answer["records"].as_array().unwrap().len(), 3);
        assert_eq!(answer["rows_affected"], 3);
    }
    admin
        .post(&format!("{scope}/commit"), json!({}))
        .await
        .is(204);

    let endless = r#"{"what": "select repeat('x', 1000), generate_series(1, 2000000000)"}"#;
    for base in ["/v1", &open().await] {
        let put = format!("{base}/resources/db/put");
        let (mut stream, mut begun) = (
            admin.begin(&put, endless.len(), endless).await,
            vec![0; 2 << 20],
        );
        stream.read_exact(&mut begun).await.unwrap();
        assert!(begun.starts_with(b"HTTP/1.1 200"));
    }

    let array = "array_fill(null::int, array[12000000])";
    let get = admin.ask("db/get", &format!("select {array}")).await;
    get.fails(422, "request", "larger than 64 MiB");
    let insert = json!({"what": format!("insert into item values (1) returning {array}")});
    let put = admin.post("/v1/resources/db/put", insert.clone()).await;
    assert_eq!(
        put.fails(422, "request", "the put succeeded")["retry_safe"],
        false
    );
    let put = admin
        .post(&(open().await + "/resources/db/put"), insert)
        .await;
    put.fails(422, "request", "the scope is rolled back");
    assert_eq!(postgres.sql("select count(*) from item"), "7");

    let keys = (0..20_000).map(|n| format!("a{n}{} = 1\n", ".a".repeat(70)));
    let import = admin
        .send("POST", "/v1/import", String::from_iter(keys))
        .await;
    import.fails(413, "too_large", "500000 values");
}

#[tokio::test]
async fn one_sqlite_statement_cannot_take_all_memory() {
    let server = Server::start("--sqlite-mib 64").await;
    let admin = server.admin();
    admin.add("db", "sqlite::memory:", json!({})).await;
    let widest = |count| {
        let values = (0..count).map(|n| format!("zeroblob(8000000 + {n}) || ''"));
        format!(
            "select length(max({})) > -1",
            Vec::from_iter(values).join(",")
        )
    };
    let refused = admin.ask("db/get", &widest(20)).await;
    refused.fails(503, "overloaded", "SQLite has reached its limit");
    admin.ask("db/get", &widest(2)).await.is(200);
}

#[tokio::test]
async fn a_store_that_is_full_refuses_changes_for_the_time_being_and_says_so() {
    let server = limited("trap '' XFSZ && ulimit -f 200").await;
    let (admin, long) = (server.admin(), "select 1".to_owned() + &" ".repeat(30_000));
    let mut stored = 0;
    let refused = loop {
        let name = format!("db{stored}");
        let definition = json!({"name": name, "url": "sqlite::memory:", "on_connect": [long]});
        match admin.post("/v1/resources", definition).await {
            answer if answer.status == 201 && stored < 20 => stored += 1,
            answer => break answer,
        }
    };
    let problem = refused.fails(503, "overloaded", "its disk may be full");
    assert_eq!(problem["retry_safe"], true);
    eventually("the log", async || {
        server.log().contains("the store failed")
    })
    .await;
    admin
        .get(&format!("/v1/resources/db{stored}"))
        .await
        .is(404);
    admin.get("/v1/resources/db0").await.is(200);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_shortage_of_open_files_is_no_wrong_setting_and_passes() {
    let postgres = PostgresServer::start();
    let server = limited("ulimit -n 48").await;
    let (admin, file) = (server.admin(), server.path("password"));
    std::fs::write(&file, PASSWORD).unwrap();
    let url = url_at(postgres.port());
    let db = json!({"name": "db", "url": url, "password_file": file});
    let answer = async |stream: &mut TcpStream| {
        let mut answer = String::new();
        while !answer.ends_with('}') {
            answer.push(stream.read_u8().await.unwrap().into());
        }
        answer
    };
    // It stays open, since to close it would free a file at some later moment.
    let db = db.to_string();
    let mut register = admin.begin("/v1/resources", db.len(), &db).await;
    assert!(answer(&mut register).await.starts_with("HTTP/1.1 201"));

    // Each body lacks its last byte until the files have run out.
    let mut token = admin.begin("/v1/tokens", 12, r#"{"user":"a""#).await;
    let mut test = admin.begin("/v1/resources/db/test", 2, "{").await;
    let mut crowd = Vec::new();
    for _ in 0..60 {
        crowd.push(TcpStream::connect(&server.address).await.unwrap());
    }
    eventually("the shortage", async || {
        let is_open = |number| {
            std::path::Path::new(&format!("/proc/{}/fd/{number}", server.id())).is_symlink()
        };
        (0..48).all(is_open) && server.log().contains("cannot accept")
    })
    .await;
    for (stream, kind) in [(&mut token, "overloaded"), (&mut test, "connection")] {
        stream.write_all(b"}").await.unwrap();
        let answer = answer(stream).await;
        assert!(answer.contains("Too many open files"), "{answer}");
        assert!(answer.contains(&format!(r#""kind":"{kind}""#)), "{answer}");
    }

    drop(crowd);
    let works = async || admin.post("/v1/resources/db/test", json!({})).await.status == 200;
    eventually("the end of the shortage", works).await;
    server.user("a").await;
}
