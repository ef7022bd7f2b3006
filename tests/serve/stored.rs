//! Stored resources in flows and in the local commands, and what the API offers of them.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tollgate_test_support::eventually;

use crate::flows::{arrive, start, until};
use crate::server::{Client, Server, Successor, serve, tollgate};

const FLOW: &str = "
[flows.import]
from = { resource = 'inbox', what = '*.csv', after = 'delete', settle = '0s' }
to = { resource = 'shop', what = 'item' }
wait = '10ms'
exit_if_empty = false
";

async fn add(admin: &Client, name: &str, more: Value) {
    admin
        .add(name, &format!("sqlite:{name}-file.db?mode=rwc"), more)
        .await;
    admin
        .ask(&format!("{name}/put"), "create table item (id integer)")
        .await
        .is(200);
}

async fn has(admin: &Client, name: &str, ids: Value) {
    eventually(&format!("{ids} in {name}"), async || {
        let rows = admin
            .ask(&format!("{name}/get"), "select id from item")
            .await
            .is(200);
        Value::from_iter(
            rows["records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["id"].clone()),
        ) == ids
    })
    .await;
}

fn append(server: &Server, text: &str) {
    let path = server.path("tollgate.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap() + text).unwrap();
}

#[tokio::test]
async fn a_flow_follows_its_stored_resource_through_a_swap_a_rename_and_a_restart() {
    let mut server = start("").await;
    append(&server, FLOW);
    server.signal("HUP").await;
    assert!(server.logged("error: reloading: ").await.contains("`shop`"));
    let admin = server.admin();
    add(&admin, "shop", json!({})).await;
    add(&admin, "spare", json!({})).await;
    server.signal("HUP").await;
    server.logged("reloaded").await;
    arrive(&server, "id\n1\n");
    has(&admin, "shop", json!([1])).await;

    admin
        .post("/v1/resources/shop/swap", json!({"with": "spare"}))
        .await
        .is(200);
    arrive(&server, "id\n2\n");
    has(&admin, "shop", json!([2])).await;

    admin
        .post("/v1/resources/shop/rename", json!({"to": "store"}))
        .await
        .is(200);
    // Whoever takes the free name gets none of the flow's records.
    server.user("ann").await;
    admin
        .add("shop", "sqlite::memory:", json!({"owner": "ann"}))
        .await;
    admin.send("DELETE", "/v1/resources/shop", "").await.is(204);
    let brief = json!({"user": "ann", "role": "admin", "expires_in": "0s"});
    admin.post("/v1/tokens", brief).await.is(201);
    add(&admin, "other", json!({"owner": "ann"})).await;
    admin
        .post("/v1/resources/other/rename", json!({"to": "shop"}))
        .await
        .is(200);
    server.signal("TERM").await;
    let folder = server.end().await.1;
    server = Server::run(serve(&folder, ""), folder).await;
    let admin = server.admin();
    arrive(&server, "id\n3\n");
    has(&admin, "store", json!([2, 3])).await;
    until(&server, json!({"resources": ["inbox", "store"]})).await;

    admin
        .send("DELETE", "/v1/resources/store", "")
        .await
        .is(204);
    arrive(&server, "id\n4\n");
    let refusal = "`shop` belongs to ann, who is no admin; to use it, give a flow `owners = [\"ann\"]`, or a command `--owner ann`";
    until(&server, json!({"state": "waiting", "error": refusal})).await;
    has(&admin, "shop", json!([])).await;
    append(&server, "owners = ['ann']");
    server.signal("HUP").await;
    has(&admin, "shop", json!([4])).await;
    has(&admin, "spare", json!([1])).await;
}

#[tokio::test]
async fn the_local_commands_use_a_stored_resource_while_the_server_runs() {
    let server = start("").await;
    let admin = server.admin();
    add(&admin, "first", json!({})).await;
    add(&admin, "spare", json!({})).await;
    add(&admin, "anns", json!({"owner": "ann"})).await;
    admin
        .post("/v1/resources/first/rename", json!({"to": "shop"}))
        .await
        .is(200);
    for (words, status, printed) in [
        ("catalog shop", 0, r#""name":"item""#),
        ("schema first item", 0, r#""id""#),
        ("load shop --requests 5 --json", 0, r#""requests":5"#),
        ("check shop", 0, "SQLite"),
        ("catalog anns", 2, "`--owner ann`"),
        ("catalog anns --owner ann", 0, "item"),
        ("catalog shop --key-file nowhere", 2, "its key nowhere"),
        ("catalog shop --data nowhere", 2, "is named `shop`"),
    ] {
        let ended = tollgate(&server.folder, words.split(' '))
            .output()
            .await
            .unwrap();
        let text = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        assert!(
            ended.status.code() == Some(status) && text.contains(printed),
            "{words}: {text}"
        );
    }
    let mut elsewhere = tollgate(
        &server.folder,
        ["catalog", "shop", "--data", "../tollgate-data"],
    );
    let ended = elsewhere
        .current_dir(server.path("inbox"))
        .output()
        .await
        .unwrap();
    assert!(
        String::from_utf8_lossy(&ended.stderr).contains("has a relative path"),
        "{ended:?}"
    );
    let url = format!("sqlite:{}", server.path("first-file.db").display());
    admin.change("shop", json!({"url": url})).await.is(200);
    assert!(elsewhere.output().await.unwrap().status.success());

    append(&server, FLOW);
    let log = fs::File::create(server.path("run.log")).unwrap();
    let _run = tollgate(&server.folder, ["run"])
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    arrive(&server, "id\n1\n");
    has(&admin, "shop", json!([1])).await;
    admin
        .post("/v1/resources/shop/swap", json!({"with": "spare"}))
        .await
        .is(200);
    eventually("the flow to notice", async || {
        fs::read_to_string(server.path("run.log"))
            .unwrap()
            .contains("has changed")
    })
    .await;
    arrive(&server, "id\n2\n");
    has(&admin, "shop", json!([2])).await;
}

#[tokio::test]
async fn every_operation_that_is_advertised_is_served() {
    let server = Server::start("").await;
    let admin = server.admin();
    add(&admin, "shop", json!({})).await;
    assert_eq!(
        admin.get("/v1/resources/shop").await.is(200)["operations"],
        json!(["get", "put", "catalog"])
    );
    assert!(!admin.get("/v1/types").await.text().contains(r#""lease""#));
    let items = json!([{"name": "item", "kind": "table", "status": "ok", "reason": null}]);
    for method in ["GET", "POST"] {
        assert_eq!(
            admin
                .send(method, "/v1/resources/shop/catalog", "")
                .await
                .is(200)["items"],
            items
        );
    }
    server
        .user("ann")
        .await
        .get("/v1/resources/shop/catalog")
        .await
        .is(404);
}

#[tokio::test]
async fn a_change_for_an_earlier_revision_is_refused() {
    let server = Server::start("").await;
    let admin = server.admin();
    add(&admin, "shop", json!({"shared_with": ["ann", "bob"]})).await;
    let change = async |revision: &http::HeaderValue, keys: Value| {
        let request = http::Request::patch("/v1/resources/shop").header("if-match", revision);
        admin
            .try_send(request, keys.to_string().into())
            .await
            .unwrap()
    };
    let read = admin.get("/v1/resources/shop").await.headers["etag"].clone();
    let first = change(&read, json!({"shared_with": ["ann"]})).await;
    let stale = change(&read, json!({"shared_with": ["ann", "bob", "eve"]})).await;
    stale.fails(412, "stale", "has changed since you read it");
    assert_eq!(
        change(&first.headers["etag"], json!({"max": 3}))
            .await
            .is(200)["shared_with"],
        json!(["ann"])
    );
}

#[tokio::test]
async fn a_plain_get_is_not_repeated_for_a_change_or_an_upgrade() {
    let mut server = start("").await;
    let admin = server.admin();
    add(&admin, "shop", json!({"max": 1})).await;
    let get = "with recursive n(id) as (select 1 union all select id + 1 from n limit 3) select id from n";
    append(
        &server,
        &format!(
            "[flows.once]\nfrom = {{ resource = 'orders', what = '{get}' }}\nto = {{ resource = 'shop', what = 'item' }}\n"
        ),
    );
    let blocker = tollgate::config::Config::default()
        .base_builder()
        .start()
        .await
        .unwrap();
    let mut lock = blocker.scope();
    lock.put(
        &format!("sqlite:{}", server.path("shop-file.db").display()),
        "delete from item",
    )
    .await
    .unwrap();
    server.signal("HUP").await;
    eventually("its batch", async || {
        let pools = admin.get("/v1/stats").await.is(200)["pools"].take();
        pools
            .as_array()
            .unwrap()
            .iter()
            .any(|pool| pool["name"] == "shop" && pool.to_string().contains("flow once"))
    })
    .await;
    admin
        .change("shop", json!({"max_per_user": 3}))
        .await
        .is(200);
    admin
        .post("/v1/resources/shop/rename", json!({"to": "store"}))
        .await
        .fails(409, "conflict", "amid a get");
    lock.rollback().await.unwrap();
    until(&server, json!({"state": "finished", "delivered": 3})).await;

    let _successor = Successor::of(&server).await;
    server.wait().await;
    until(&server, json!({"state": "finished", "delivered": 0})).await;
    has(&admin, "shop", json!([1, 2, 3])).await;
}
