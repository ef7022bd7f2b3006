//! The listener of `tollgate serve`: users, their shares, and live changes.

use serde_json::json;
use tempfile::TempDir;
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};

use crate::server::{ADMIN, Server, Successor, serve};
use crate::wire::{Wire, execute, parse, query, sync};

const SETTINGS: &str = "[listener]\nlisten = '127.0.0.1:0'\n";

struct Site {
    server: Server,
    address: String,
}

impl Site {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("tollgate.toml"), SETTINGS).unwrap();
        Self::in_folder(folder).await
    }

    async fn in_folder(folder: TempDir) -> Self {
        let server = Server::run(serve(&folder, ""), folder).await;
        let address = server.logged("PostgreSQL clients at ").await;
        Self { server, address }
    }

    async fn sign_in(&self, user: &str, token: &str, database: &str) -> Result<Wire, String> {
        Wire::sign_in(
            &self.address,
            token,
            &[("user", user), ("database", database)],
        )
        .await
    }

    async fn act(&self, action: &str) {
        let answer = self
            .server
            .admin()
            .post(&format!("/v1/resources/orders/{action}"), json!({}))
            .await;
        assert!(answer.status < 300, "{answer:?}");
    }
}

#[tokio::test]
async fn a_user_signs_in_with_any_of_its_tokens_to_the_resources_that_it_may_use() {
    let (postgres, site) = (PostgresServer::start(), Site::start().await);
    let admin = site.server.admin();
    admin
        .add("orders", &postgres.url(), json!({"shared_with": ["ann"]}))
        .await;
    admin
        .add("notes", "sqlite::memory:", json!({"shared_with": ["ann"]}))
        .await;
    let [ann, spare, bob] = [
        site.server.user("ann").await,
        site.server.user("ann").await,
        site.server.user("bob").await,
    ];
    site.server.signal("TERM").await;
    let site = Site::in_folder(site.server.end().await.1).await;
    let admin = site.server.admin();

    for (user, token, database, code) in [
        ("ann", &*bob.token, "orders", "28P01"),
        ("app", PASSWORD, "orders", "28P01"),
        ("bob", &bob.token, "orders", "3D000"),
        ("ann", &ann.token, "notes", "3D000"),
    ] {
        let error = site.sign_in(user, token, database).await.err().unwrap();
        assert!(error.starts_with(&format!("E FATAL {code}")), "{error}");
    }
    let high = [
        ("user", "ann"),
        ("database", "orders"),
        ("options", "-c tollgate.priority=high"),
    ];
    assert!(
        Wire::sign_in(&site.address, &ann.token, &high)
            .await
            .err()
            .unwrap()
            .starts_with("E FATAL 42501")
    );
    assert_eq!(
        site.sign_in("admin", ADMIN, "orders")
            .await
            .unwrap()
            .sql("select current_database()")
            .await,
        "shop"
    );

    let mut first = site.sign_in("ann", &ann.token, "orders").await.unwrap();
    let mut second = site.sign_in("ann", &spare.token, "orders").await.unwrap();
    let mut hearing = site.sign_in("ann", &ann.token, "orders").await.unwrap();
    let mut locking = site.sign_in("ann", &ann.token, "orders").await.unwrap();
    hearing.sql("listen news").await;
    locking.sql("select pg_advisory_lock(1)").await;
    postgres.sql("create view texts as select statement from pg_prepared_statements");
    first.ask(&[parse("s", "select 'of ann'"), sync()]).await;
    let mut other = site.sign_in("admin", ADMIN, "orders").await.unwrap();
    assert!(!other.sql("table texts").await.contains("of ann"));
    let id = admin.get("/v1/tokens").await.is(200)["tokens"][1]["id"].take();
    admin
        .send("DELETE", &format!("/v1/tokens/{id}"), "")
        .await
        .is(204);
    let is_free = async || admin.get("/v1/holders").await.is(200)["total"] == 0;
    eventually("none holds a connection", is_free).await;
    assert_eq!(first.ask(&[query("select")]).await, "E FATAL 28000, closed");
    postgres.sql("notify news");
    for client in [&mut hearing, &mut locking] {
        assert_eq!(client.until("closed").await, ["E FATAL 28000", "closed"]);
    }
    assert_eq!(second.sql("select 1").await, "1");
    eventually("it has no connection", async || {
        admin.pool().await["leased"] == 0
    })
    .await;
    admin
        .change("orders", json!({"shared_with": []}))
        .await
        .is(200);
    assert_eq!(
        second.ask(&[query("select")]).await,
        "E FATAL 3D000, closed"
    );
}

#[tokio::test]
async fn a_user_has_its_share_learns_no_more_than_its_role_allows_and_can_be_ended() {
    let (postgres, site) = (PostgresServer::start(), Site::start().await);
    let (admin, ann) = (site.server.admin(), site.server.user("ann").await);
    let settings =
        json!({"shared_with": ["ann"], "max": 2, "max_per_user": 1, "wait_timeout": "1s"});
    admin.add("orders", &postgres.url(), settings).await;
    let client = async |user, token| site.sign_in(user, token, "orders").await.unwrap();
    let (mut holder, mut waiter) = (
        client("ann", &ann.token).await,
        client("ann", &ann.token).await,
    );
    let (mut boss, mut deputy) = (client("admin", ADMIN).await, client("admin", ADMIN).await);

    holder.sql("begin").await;
    assert_eq!(waiter.ask(&[query("select")]).await, "E ERROR 53300, Z I");
    assert!(waiter.said.contains("`max_per_user`"), "{}", waiter.said);
    boss.sql("begin").await;
    admin
        .change("orders", json!({"max_per_user": null}))
        .await
        .is(200);
    let (ours, theirs) = ([query("select")], [query("select")]);
    tokio::join!(waiter.ask(&ours), deputy.ask(&theirs));
    assert!(
        deputy.said.contains("longest held") && deputy.said.contains("(ann)"),
        "{}",
        deputy.said
    );
    assert!(
        waiter.said.ends_with("its owner can see more") && !waiter.said.contains("admin"),
        "{}",
        waiter.said
    );

    let oldest = admin.get("/v1/holders").await.is(200)["holders"][0].take();
    assert_eq!(
        (&oldest["user"], &oldest["kind"]),
        (&json!("ann"), &json!("session"))
    );
    admin
        .send("DELETE", &format!("/v1/holders/{}", oldest["id"]), "")
        .await
        .is(204);
    assert_eq!(holder.until("closed").await, ["E FATAL 57P01", "closed"]);
    assert_eq!(waiter.sql("select 1").await, "1");
    assert!(
        admin
            .get("/metrics")
            .await
            .text()
            .contains("tollgate_listener_clients 3")
    );

    admin
        .change("orders", json!({"pool_mode": "statement"}))
        .await
        .is(400);
    admin
        .change("orders", json!({"pool_mode": "session"}))
        .await
        .is(200);
    waiter.sql("select").await;
    let is_pinned = async || {
        admin
            .get("/metrics")
            .await
            .text()
            .contains("pinned{cause=\"session\"} 1")
    };
    eventually("it keeps its connection", is_pinned).await;
}

#[tokio::test]
async fn the_server_is_switched_under_a_suspension_and_no_client_is_dropped() {
    let (old, new, site) = (
        PostgresServer::start(),
        PostgresServer::start(),
        Site::start().await,
    );
    old.sql("create view server as select 'old'");
    new.sql("create view server as select 'new'");
    let admin = site.server.admin();
    admin.add("orders", &old.url(), json!({"max": 3})).await;
    let mut client = site.sign_in("admin", ADMIN, "orders").await.unwrap();
    let mut listener = site.sign_in("admin", ADMIN, "orders").await.unwrap();
    listener.sql("listen news").await;
    client.sql("set app.tenant = 7").await;
    client
        .ask(&[
            parse("s", "select *, current_setting('app.tenant') from server"),
            sync(),
        ])
        .await;
    let request = [execute("s", &[]), sync()];
    assert_eq!(client.ask(&request).await, "2, D old|7, C SELECT 1, Z I");

    site.act("suspend").await;
    eventually("only the listening is left", async || {
        admin.pool().await["leased"] == 1
    })
    .await;
    client.send(&request).await;
    eventually("it waits", async || admin.pool().await["waiting"] == 1).await;
    admin
        .change("orders", json!({"url": new.url()}))
        .await
        .is(200);
    site.act("resume").await;
    assert_eq!(
        client.until("Z").await.join(", "),
        "2, D new|7, C SELECT 1, Z I"
    );
    assert_eq!(listener.next().await, "N WARNING 08006");
    new.sql("notify news, 'moved'");
    assert_eq!(listener.next().await, "A news:moved");

    // What the API's callers and the listener's clients leave reaches neither.
    admin
        .ask("orders/put", "select set_config('app.api', 'x', false)")
        .await
        .is(200);
    let leaked = "select concat(current_setting('app.api', true), current_setting('app.tenant', true)) as seen";
    assert_eq!(client.sql(leaked).await, "7");
    assert_eq!(
        admin.ask("orders/get", leaked).await.is(200)["records"][0]["seen"],
        ""
    );
}

#[tokio::test]
async fn a_reload_changes_the_limits_but_not_the_address() {
    let (postgres, site) = (PostgresServer::start(), Site::start().await);
    site.server
        .admin()
        .add("orders", &postgres.url(), json!({}))
        .await;
    let _first = site.sign_in("admin", ADMIN, "orders").await.unwrap();
    for (settings, said) in [
        (format!("{SETTINGS}max_clients = 1"), "reloaded"),
        (String::new(), "error: reloading: [listener]"),
    ] {
        std::fs::write(site.server.path("tollgate.toml"), settings).unwrap();
        site.server.signal("HUP").await;
        site.server.logged(said).await;
        assert!(
            site.sign_in("admin", ADMIN, "orders")
                .await
                .err()
                .unwrap()
                .contains("`max_clients` is 1")
        );
    }
}

#[tokio::test]
async fn a_transaction_commits_while_a_successor_takes_over_the_address() {
    let (postgres, site) = (PostgresServer::start(), Site::start().await);
    (site
        .server
        .admin()
        .add("orders", &postgres.url(), json!({})))
    .await;
    let mut old = site.sign_in("admin", ADMIN, "orders").await.unwrap();
    old.sql("begin; create table t as select 7").await;

    let _successor = Successor::of(&site.server).await;
    site.server.logged("draining").await;
    assert_eq!(old.ask(&[query("commit")]).await, "C COMMIT, Z I");
    assert_eq!(old.until("closed").await, ["E FATAL 57P01", "closed"]);
    let (address, (status, _folder)) = (&site.address, site.server.end().await);
    assert_eq!(status, Some(0));
    let mut new = Wire::sign_in(address, ADMIN, &[("user", "admin"), ("database", "orders")])
        .await
        .unwrap();
    assert_eq!(new.sql("table t").await, "7");
}
