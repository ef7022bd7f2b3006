//! Signing in, the limits on clients, and stopping.

use tempfile::TempDir;
use tokio::time::timeout;
use tollgate_test_support::postgres::{PASSWORD, PgBouncer, PostgresServer};
use tollgate_test_support::{PATIENCE, eventually};

use crate::rig::{Proxy, sign_in, start};
use crate::server::tollgate;
use crate::wire::{Wire, execute, message, of_statement, parse, query, sync};

#[tokio::test]
async fn there_is_no_way_in_but_the_urls_user_password_and_database() {
    let (server, proxy) = start("").await;
    for (user, password, database, answer) in [
        ("app", "wrong", "shop", "E FATAL 28P01"),
        ("postgres", PASSWORD, "shop", "E FATAL 28P01"),
        ("app", PASSWORD, "postgres", "E FATAL 3D000"),
    ] {
        let given = [("user", user), ("database", database)];
        let error = Wire::sign_in(&proxy.address, password, &given)
            .await
            .err()
            .unwrap();
        assert!(error.starts_with(answer), "{error}");
    }
    let mut hasty = Wire::open(&proxy.address).await;
    let startup = message(0, &[b"\0\x03\0\x02user\0app\0database\0shop\0\0"]);
    hasty
        .send(&[startup[1..].to_vec(), query("create table t ()")])
        .await;
    assert_eq!(
        hasty.until("closed").await,
        ["v", "R", "E FATAL 08P01", "closed"]
    );
    assert_eq!(
        proxy
            .metric("refusals_total{reason=\"authentication\"}")
            .await,
        2
    );

    let folder = TempDir::new().unwrap();
    for (url, status, words) in [
        (
            server.url().replace(&format!(":{PASSWORD}"), ""),
            2,
            "it has none",
        ),
        (
            server.url().replace(PASSWORD, "wrong"),
            1,
            "password authentication failed",
        ),
        ("redis://127.0.0.1:1".into(), 2, "only PostgreSQL"),
    ] {
        let ended = tollgate(&folder, ["proxy", &url, "--listen", "127.0.0.1:0"])
            .output()
            .await
            .unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(
            ended.status.code() == Some(status) && said.contains(words),
            "{ended:?}"
        );
    }
    let pooler = PgBouncer::start(&server, 1);
    let behind = Proxy::start(&pooler.url(), "", "").await;
    assert!(
        sign_in(&behind.address, &[])
            .await
            .err()
            .unwrap()
            .contains("pooler in transaction mode")
    );
}

#[tokio::test]
async fn each_limit_is_named_by_its_refusal() {
    let server = PostgresServer::start();
    server.sql("create table t ()");
    let flags = "--max 1 --max-clients 2 --idle-transaction-timeout 300ms";
    let proxy = Proxy::start(
        &server.url(),
        flags,
        "[listener]\nmax_message_mib = 1\nlogin_timeout = '2s'",
    )
    .await;
    let mut mute = Wire::open(&proxy.address).await;
    let (mut idle, other) = (proxy.client().await, proxy.client().await);
    let error = sign_in(&proxy.address, &[]).await.err().unwrap();
    assert!(
        error.starts_with("E FATAL 53300") && error.contains("`max_clients` is 2"),
        "{error}"
    );
    drop(other);
    idle.sql("select pg_sleep(0.5)").await;

    let unread = query("select repeat('x', 1000) from generate_series(1, 100000)");
    for (request, code, words) in [
        (
            query("begin; insert into t default values"),
            "25P03",
            "`idle_transaction_timeout` is 300ms",
        ),
        (parse("", "select"), "25P03", "idle-in-transaction"),
        (query("copy t from stdin"), "25P03", "idle-in-transaction"),
        (
            query(&" ".repeat(2 << 20)),
            "54000",
            "`max_message_mib` is 1",
        ),
        (message(b'?', &[]), "08P01", "invalid frontend message type"),
        (
            message(b'B', &[b"no end"]),
            "08P01",
            "invalid message of type B",
        ),
        (unread, "", ""),
    ] {
        eventually("there is room", async || proxy.metric("clients").await == 1).await;
        let mut client = proxy.client().await;
        client.send(&[request]).await;
        if code.is_empty() {
            assert_eq!(client.next().await, "T 1");
        } else {
            assert_eq!(
                client.until("E").await.last().unwrap(),
                &format!("E FATAL {code}")
            );
            assert!(
                client.said.contains(words) && client.next().await == "closed",
                "{}",
                client.said
            );
        }
        assert_eq!(idle.sql("select count(*) from t").await, "0");
    }
    assert_eq!(mute.until("closed").await, ["E FATAL 57014", "closed"]);
    assert!(mute.said.contains("`login_timeout` is 2s"), "{}", mute.said);
}

#[tokio::test]
async fn what_follows_a_begin_that_got_no_connection_does_not_run() {
    let (server, proxy) = start("--max 1 --wait-timeout 300ms").await;
    server.sql("create table t ()");
    let (mut holder, mut client) = (proxy.client().await, proxy.client().await);
    holder.sql("begin").await;
    holder.ask(&[parse("s", "select 1"), sync()]).await;

    // These need no connection.
    assert_eq!(proxy.client().await.ask(&[sync()]).await, "Z I");
    assert_eq!(
        client.ask(&[parse("s", "select 1"), sync()]).await,
        "1, Z I"
    );
    assert_eq!(
        client.ask(&[of_statement(b'C', "none"), sync()]).await,
        "3, Z I"
    );

    assert_eq!(
        client
            .ask(&[execute("s", &[]), execute("s", &[]), sync()])
            .await,
        "E ERROR 53300, Z I"
    );
    assert_eq!(client.ask(&[query("begin")]).await, "E ERROR 53300, Z E");
    assert_eq!(client.ask(&[query("rollback")]).await, "C ROLLBACK, Z I");
    assert_eq!(
        client
            .ask(&[parse("", "begin"), execute("", &[]), sync()])
            .await,
        "E ERROR 53300, Z E"
    );
    holder.sql("commit").await;
    proxy.until_pool("leased", 0).await;
    assert_eq!(
        client.ask(&[query("insert into t default values")]).await,
        "E ERROR 25P02, Z E"
    );
    assert_eq!(client.ask(&[query("commit")]).await, "C ROLLBACK, Z I");
    assert_eq!(
        client.ask(&[execute("s", &[]), sync()]).await,
        "2, D 1, C SELECT 1, Z I"
    );
    assert_eq!(server.sql("select count(*) from t"), "0");
}

#[tokio::test]
async fn sigterm_lets_a_transaction_end_until_the_deadline() {
    let server = PostgresServer::start();
    server.sql("create table t ()");
    for (flags, commits) in [("--drain-timeout 100ms", false), ("", true)] {
        let mut proxy = Proxy::start(&server.url(), flags, "").await;
        let (mut idle, mut pinned, mut busy) = (
            proxy.client().await,
            proxy.client().await,
            proxy.client().await,
        );
        pinned.sql("select pg_advisory_lock(1)").await;
        busy.sql("begin; insert into t default values").await;
        proxy.signal("TERM");
        for client in [&mut idle, &mut pinned] {
            assert_eq!(client.until("closed").await, ["E FATAL 57P01", "closed"]);
        }
        if commits {
            busy.sql("commit").await;
        }
        let status = timeout(PATIENCE, proxy.child.wait())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(status.code(), Some(i32::from(!commits)));
        assert_eq!(
            server.sql("select count(*) from t"),
            u8::from(commits).to_string()
        );
    }
}
