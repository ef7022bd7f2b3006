//! What counts as delivered at a service, and how it can recognise a repeat.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tollgate::amqp::Amqp;
use tollgate::{Item, Request};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::smtp::SmtpServer;
use tollgate_test_support::tcp::Listener;

use crate::rig::{FAILED, Rig};

/// It stays, so that `--start-over` gives its records again.
const FROM: &str = "from = { resource = 'inbox', what = '*.csv', after = 'keep', format = 'csv' }";
const TWINS: &str = "id\n7\n7\n";
const AGAIN: &[&str] = &["import", "--start-over"];

type Keys = Arc<Mutex<Vec<String>>>;

/// Answers `/STATUS` with that, and notes each request's keys.
async fn site() -> (Keys, Rig) {
    let keys = Keys::default();
    let noted = keys.clone();
    let answer = move |Path(status): Path<u16>, headers: HeaderMap| async move {
        let all = headers.get_all("idempotency-key").iter();
        let all = Vec::from_iter(all.map(|key| key.to_str().unwrap()));
        noted.lock().unwrap().push(all.join(","));
        let headers = [("location", "/login"), ("content-type", "application/json")];
        (StatusCode::from_u16(status).unwrap(), headers, "{}")
    };
    let routes = Router::new().route("/{status}", post(answer));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    let rig = Rig::new().with("web", &url);
    rig.drop_in("a.csv", TWINS);
    (keys, rig)
}

fn web(end: &str, status: u16, meta: &str) -> String {
    format!("{end} = {{ resource = 'web', what = '{status}', meta = {{ {meta} }} }}")
}

/// Asserts that the second half repeats the first, whose ids all differ.
#[track_caller]
fn assert_repeated(ids: &[String], count: usize) {
    assert_eq!(ids.len(), 2 * count, "{ids:?}");
    assert_eq!(ids[..count], ids[count..]);
    assert_eq!(HashSet::<&String>::from_iter(ids).len(), count, "{ids:?}");
    assert!(ids.iter().all(|id| id.len() >= 32), "{ids:?}");
}

fn run_twice(rig: &Rig, lines: &[&str]) {
    for _ in 0..2 {
        rig.flow(lines).counts(AGAIN, [2, 2, 0]).done();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_is_not_a_delivery() {
    let (_, rig) = site().await;
    for status in [301, 302, 303, 304, 307, 308] {
        let ran = rig.flow(&[FROM, &web("to", status, ""), FAILED]).go();
        ran.failed(1, &format!("answered {status}"));
        assert!(ran.text().contains(" 0 delivered, 0 failed"), "{status}");
    }
    let to = web("to", 303, "allow_status = '303'");
    rig.flow(&[FROM, &to]).counts(&[], [2, 2, 0]).done();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_post_has_the_same_key_and_no_other_has() {
    let (keys, rig) = site().await;
    let taken = || std::mem::take(&mut *keys.lock().unwrap());
    run_twice(&rig, &[FROM, &web("through", 200, ""), &web("to", 200, "")]);
    assert_repeated(&taken(), 4);
    run_twice(&rig, &[FROM, &web("to", 200, "records = 'array'")]);
    assert_repeated(&taken(), 1);

    // A retry and a replay are repeats too.
    rig.flow(&[FROM, &web("to", 500, ""), FAILED, "attempts = 1"])
        .counts(AGAIN, [2, 0, 2]);
    let tries = taken();
    assert_repeated(&tries, 2);
    let own = web("to", 200, "idempotency-key = 'my-{tollgate.id}'");
    (rig.flow(&[FROM, &own, FAILED])).counts(&["--replay"], [2, 2, 0]);
    assert_eq!(taken(), [0, 1].map(|at| format!("my-{}", tries[at])));

    let none = web("to", 200, "Idempotency-Key = ''");
    rig.flow(&[FROM, &none]).counts(AGAIN, [2, 2, 0]);
    assert_eq!(taken(), ["", ""]);
}

#[test]
fn a_repeated_mail_or_file_has_the_same_id() {
    let server = SmtpServer::start(&[]);
    let rig = Rig::new().with("mail", &server.url());
    rig.drop_in("a.csv", TWINS);
    let meta = "{ from = 'a@example.com', content-type = 'text/plain' }";
    let to = format!("to = {{ resource = 'mail', what = 'b@example.com', meta = {meta} }}");
    run_twice(&rig, &[FROM, &to]);
    let id = |mail: &String| {
        let (_, rest) = mail.split_once("Message-ID: <").unwrap();
        rest.split_once("@example.com>").unwrap().0.to_owned()
    };
    assert_repeated(&Vec::from_iter(server.mail().iter().map(id)), 2);

    run_twice(
        &rig,
        &[
            FROM,
            "to = { resource = 'spool', what = 'out/' }",
            "batch = 1",
        ],
    );
    let id = |name: &String| name.split_once('-').unwrap().1.to_owned();
    assert_repeated(&Vec::from_iter(rig.files("spool/out").iter().map(id)), 2);
}

#[tokio::test]
async fn a_repeated_message_has_the_same_id_and_keeps_it_in_the_next_flow() {
    let server = AmqpServer::shared();
    let rig = Rig::new().with("mq", &server.url());
    rig.drop_in("a.csv", TWINS);
    let queue = |end: &str, name: &str| format!("{end} = {{ resource = 'mq', what = '{name}' }}");
    let (broker, _) = rig.flow(&[FROM, &queue("to", "marked")]).open().await;
    let pool = broker.pool::<Amqp>("mq").await.unwrap();
    for name in ["marked", "passed-on"] {
        pool.lease()
            .await
            .unwrap()
            .declare_queue(name)
            .await
            .unwrap();
    }
    run_twice(&rig, &[FROM, &queue("to", "marked")]);
    rig.flow(&[&queue("from", "marked"), &queue("to", "passed-on")])
        .counts(&[], [4, 4, 0]);
    let get = Request::new("passed-on").batch(4);
    let (mut reply, mut ids) = (broker.get("mq", get).await.unwrap(), Vec::new());
    while let Some(Item::Message(message)) = reply.next().await.transpose().unwrap() {
        ids.push(message.meta["message_id"].clone());
    }
    assert_repeated(&ids, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tcp_server_has_what_it_has_read_and_nothing_else() {
    let received = Arc::new(Mutex::new(String::new()));
    let noted = received.clone();
    let reading = Listener::start(move |mut peer, _| {
        let noted = noted.clone();
        async move {
            let mut all = String::new();
            peer.read_to_string(&mut all).await?;
            noted.lock().unwrap().push_str(&all);
            Ok(())
        }
    })
    .await;
    let deaf =
        Listener::start(|peer, _| async move { peer.get_ref().peek(&mut [0]).await.map(drop) })
            .await;
    let url = |server: &Listener| format!("tcp://127.0.0.1:{}", server.port());
    let rig = Rig::new()
        .with("reading", &url(&reading))
        .with("deaf", &url(&deaf));
    rig.drop_in("a.csv", TWINS);
    rig.flow(&[
        FROM,
        "to = { resource = 'deaf', what = '' }",
        FAILED,
        "attempts = 1",
    ])
    .counts(&[], [2, 0, 2])
    .failed(1, "did not read all");
    rig.run(&["put", "deaf", "hello"])
        .failed(1, "did not read all");
    rig.flow(&[FROM, "to = { resource = 'reading', what = '' }", FAILED])
        .counts(&["--replay"], [2, 2, 0]);
    assert_eq!(*received.lock().unwrap(), "{\"id\":\"7\"}\n".repeat(2));
}
