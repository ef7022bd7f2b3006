//! HTTP as the service in the middle, as a destination and as a source.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tollgate::Result;
use tollgate::flow::Counts;

use crate::rig::{FAILED, FROM, Rig, TO, csv, ids};

const THROUGH: &str = r#"through = { resource = "web", what = "/quote" }"#;
const TO_WEB: &str = r#"to = { resource = "web", what = "/quote" }"#;

/// Prices an item at ten times its id, but refuses 400, chokes on 500 and 501, and drops 0.
#[derive(Default)]
struct Shop {
    /// How many of the next calls get 503, and how many after those 500.
    unwell: [AtomicU32; 2],
    calls: Mutex<Vec<Value>>,
}

async fn quote(State(shop): State<Arc<Shop>>, Json(item): Json<Value>) -> Response {
    shop.calls.lock().unwrap().push(item.clone());
    let statuses = [
        StatusCode::SERVICE_UNAVAILABLE,
        StatusCode::INTERNAL_SERVER_ERROR,
    ];
    for (left, status) in shop.unwell.iter().zip(statuses) {
        if left
            .try_update(SeqCst, SeqCst, |left| left.checked_sub(1))
            .is_ok()
        {
            return status.into_response();
        }
    }
    match item["id"].as_str().map_or(1, |id| id.parse().unwrap()) {
        0 => Json(json!([])).into_response(),
        400 => (StatusCode::BAD_REQUEST, "no such item").into_response(),
        500 | 501 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        id => Json(json!({"id": id, "price": id * 10})).into_response(),
    }
}

async fn shop() -> (Arc<Shop>, Rig) {
    let shop = Arc::new(Shop::default());
    let price = async |Path(id): Path<i64>| Json(json!({"price": id + 100}));
    let routes = Router::new()
        .route("/quote", post(quote))
        .route("/price/{id}", get(price))
        .route(
            "/items",
            get(async || Json(json!([{"id": 1}, {"id": 2}, {"id": 3}]))),
        )
        .route(
            "/items.csv",
            get(async || ([("content-type", "text/csv")], csv(4..=5, &[]))),
        )
        .route(
            "/flaky",
            get(async |State(shop): State<Arc<Shop>>| quote(State(shop), Json(json!({}))).await),
        )
        .with_state(shop.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    (shop, Rig::new().with("web", &url))
}

async fn run(rig: &Rig, lines: &[&str]) -> Result<[u64; 4]> {
    let (broker, flow) = rig.flow(lines).open().await;
    let Counts {
        read,
        delivered,
        failed,
        dropped,
        ..
    } = flow.run(&broker).await?.counts;
    Ok([read, delivered, failed, dropped])
}

#[tokio::test]
async fn the_reply_goes_on_in_the_record_s_place_and_a_replay_resumes_at_the_failed_stage() {
    let (shop, rig) = shop().await;
    rig.drop_in("a.csv", csv([1, 400, 0, -2, 3], &[]));
    assert_eq!(
        run(&rig, &[FROM, THROUGH, TO, FAILED]).await.unwrap(),
        [5, 2, 2, 1]
    );
    assert_eq!(
        rig.items(),
        "{\"id\":1,\"price\":10}\n{\"id\":3,\"price\":30}\n"
    );
    let rejected = rig.rejected();
    assert!(
        rejected[0]["reason"]
            .as_str()
            .unwrap()
            .ends_with("400 Bad Request: no such item")
    );
    assert_eq!(
        [&rejected[0]["stage"], &rejected[1]["stage"]],
        ["through", "to"]
    );
    assert_eq!(rejected[1]["record"], json!({"id": -2, "price": -20}));

    shop.calls.lock().unwrap().clear();
    let (broker, flow) = rig.open().await;
    assert_eq!(flow.replay().run(&broker).await.unwrap().counts.failed, 2);
    assert_eq!(
        *shop.calls.lock().unwrap(),
        [json!({"id": "400", "price": "5"})]
    );
}

#[tokio::test]
async fn a_look_up_is_merged_into_the_record() {
    let (_shop, rig) = shop().await;
    rig.sql("create table list as select 2 as id, 7 as price");
    for (through, prices) in [
        (
            r#""web", what = "/price/{}", meta = { method = "GET" }"#,
            [101, 102],
        ),
        (
            r#""orders", what = "select price from list where id = $1 + 0""#,
            [5, 7],
        ),
    ] {
        rig.drop_in("a.csv", csv(1..=2, &[]));
        let through =
            format!(r#"through = {{ resource = {through}, args = ["{{id}}"], merge = true }}"#);
        run(&rig, &[FROM, &through, TO]).await.unwrap();
        let rows = crate::rig::json_lines(&rig.take_items());
        assert_eq!(
            rows,
            [1, 2].map(|id| json!({"id": id, "price": prices[id - 1]}))
        );
    }
}

#[tokio::test]
async fn a_record_that_always_fails_cannot_loop_for_ever() {
    let (shop, rig) = shop().await;
    let from = FROM.replace(" }", r#", format = "csv" }"#);
    let lines = [&from, TO_WEB, FAILED, "attempts = 2"];
    rig.drop_in("a.csv", csv([500, 1, 2], &[]));
    rig.drop_in("b.csv", csv([500], &[]));
    assert_eq!(run(&rig, &lines).await.unwrap(), [4, 2, 2, 0]);
    let calls = Vec::from_iter(
        shop.calls
            .lock()
            .unwrap()
            .iter()
            .map(|one| one["id"].clone()),
    );
    assert_eq!(calls, ["500", "500", "1", "2", "500", "500", "500"]);

    rig.drop_in("c.csv", csv([500, 501, 500, 501], &[]));
    let error = run(&rig, &[&from, TO_WEB, FAILED, "attempts = 1"])
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("import: inbox/c.csv, line 2 and the records after it all fail"),
        "{error}"
    );
    assert_eq!((rig.files("inbox").len(), rig.rejected().len()), (1, 2));
}

#[tokio::test]
async fn a_service_that_fails_everything_for_a_while_has_no_record_blamed() {
    let from = FROM.replace(" }", r#", format = "csv" }"#);
    let (shop_of_posts, rig) = shop().await;
    shop_of_posts.unwell[0].store(3, SeqCst);
    rig.drop_in("a.csv", csv([1], &[]));
    let posted = run(&rig, &[&from, TO_WEB, FAILED, "attempts = 1"]).await;
    assert_eq!(posted.unwrap(), [1, 1, 0, 0]);

    for (unwell, count) in [(0, 1), (1, 3)] {
        let (shop, rig) = shop().await;
        shop.unwell[unwell].store(3, SeqCst);
        rig.drop_in("a.csv", csv(1..=count, &[]));
        let counts = run(&rig, &[FROM, THROUGH, TO, FAILED, "attempts = 2"])
            .await
            .unwrap();
        assert_eq!((counts[2], rig.ids()), (0, ids(1..=count)));
    }
}

#[tokio::test]
async fn a_batch_is_posted_as_one_array_when_asked() {
    let (shop, rig) = shop().await;
    rig.drop_in("a.csv", "id\n1\n2\n3\n");
    let to = TO_WEB.replace(" }", r#", meta = { records = "array" } }"#);
    run(&rig, &[FROM, &to, "batch = 2"]).await.unwrap();
    let posted = [json!([{"id": "1"}, {"id": "2"}]), json!([{"id": "3"}])];
    assert_eq!(*shop.calls.lock().unwrap(), posted);
}

#[tokio::test]
async fn any_get_is_a_source() {
    let (_shop, rig) = shop().await;
    for path in ["/items", "/items.csv"] {
        let from = format!(r#"from = {{ resource = "web", what = "{path}" }}"#);
        run(&rig, &[&from, TO, "batch = 2"]).await.unwrap();
    }
    assert_eq!(rig.ids(), ids(1..=5));

    let from = r#"from = { resource = "orders", what = "select id from item where id > $1 + 0", args = ["3"] }"#;
    let to = r#"to = { resource = "spool", what = "out/" }"#;
    assert_eq!(
        run(&rig, &[from, to, "batch = 1"]).await.unwrap(),
        [2, 2, 0, 0]
    );
    assert_eq!(rig.contents("spool/out"), "{\"id\":4}\n{\"id\":5}\n");
}

#[tokio::test]
async fn a_look_up_that_meets_a_500_is_tried_again_and_a_wrong_method_stops_the_flow() {
    let (shop, rig) = shop().await;
    rig.drop_in("a.csv", csv([1], &[]));
    let error = run(
        &rig,
        &[FROM, &THROUGH.replace("quote", "flaky"), TO, FAILED],
    )
    .await;
    assert!(error.unwrap_err().to_string().contains("405"));
    shop.unwell[1].store(2, SeqCst);
    let through = r#"through = { resource = "web", what = "/flaky", meta = { method = "GET" } }"#;
    assert_eq!(
        run(&rig, &[FROM, through, TO, FAILED]).await.unwrap(),
        [1, 1, 0, 0]
    );
}
