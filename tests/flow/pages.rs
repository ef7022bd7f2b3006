//! A get that is read in pages, or that breaks off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tollgate_test_support::tcp::Listener;

use crate::rig::{FROM, Rig, TO, csv, ids, until_delivered};

/// Pages 1 and 3 have a record each, and page 2 has none.
fn page(kind: &str, number: u32, host: &str) -> Response {
    let (media_type, body) = match (kind, number) {
        ("csv", 2) => ("text/csv", "id\r\n".to_owned()),
        ("csv", _) => ("text/csv", format!("id\r\n{number}")),
        (_, 2) => ("application/json", "[ ]".to_owned()),
        _ => ("application/json", format!("[{{\"id\":{number}}}]\n")),
    };
    let link = match (kind, number) {
        ("loop", 3) => "<1>; rel=next".to_owned(),
        ("away", 3) => "<http://127.0.0.1:1/?token=marker>; rel=next".to_owned(),
        (_, 3) => "<1>; rel=first".to_owned(),
        _ => format!("<http://{host}/{kind}/{}>; rel=\"next\"", number + 1),
    };
    let headers = [
        ("content-type", media_type),
        ("link", &link),
        ("connection", "close"),
    ];
    (headers, body).into_response()
}

/// Every other request for `/busy/3` is put off.
async fn site() -> Rig {
    let asked = Arc::new(AtomicU32::new(0));
    let answer = move |Path((kind, number)): Path<(String, u32)>, headers: HeaderMap| async move {
        if (&*kind, number) == ("busy", 3) && asked.fetch_add(1, SeqCst).is_multiple_of(2) {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response();
        }
        let page = page(&kind, number, headers["host"].to_str().unwrap());
        match (&*kind, number) {
            ("faulty", 2) if asked.fetch_add(1, SeqCst).is_multiple_of(2) => {
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            ("part", _) => (StatusCode::PARTIAL_CONTENT, page).into_response(),
            ("packed", _) => ([("content-encoding", "br")], page).into_response(),
            _ => page,
        }
    };
    let routes = Router::new().route("/{kind}/{number}", get(answer));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    Rig::new().with("web", &url)
}

fn from(kind: &str) -> String {
    format!("from = {{ resource = 'web', what = '/{{}}/1', args = ['{kind}'] }}")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flow_and_the_command_read_each_page_once() {
    let rig = site().await;
    let array = "[{\"id\":1},{\"id\":3}]\n";
    for (kind, printed) in [("json", array), ("busy", array), ("csv", "id\r\n1\n3\n")] {
        rig.flow(&[&from(kind), TO]).counts(&[], [2, 2, 0]).done();
        assert_eq!(rig.ids(), [1, 3], "{kind}");
        rig.take_items();
        assert_eq!(
            rig.run(&["get", "web", &format!("{kind}/1")]).done(),
            printed
        );
    }
    rig.drop_in("a.csv", csv([9], &[]));
    let through = "through = { resource = 'web', what = 'json/1', meta = { method = 'GET' } }";
    rig.flow(&[FROM, through, TO]).counts(&[], [1, 2, 0]).done();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_or_a_link_that_leads_elsewhere_is_an_error_after_the_pages_before_it() {
    let rig = site().await;
    for (kind, cause) in [
        ("loop", "form a loop"),
        ("away", "at http://127.0.0.1:1/, which"),
    ] {
        rig.flow(&[&from(kind), TO]).go().failed(1, cause);
        assert_eq!(rig.ids(), [1, 3]);
        rig.take_items();
        rig.run(&["get", "web", &format!("{kind}/1")])
            .failed(1, cause);
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_goes_on_where_it_was_unless_it_has_changed() {
    for (again, wanted) in [([1, 2, 3], Some(ids(1..=3))), ([2, 1, 3], None)] {
        let (cut, is_cut) = watch::channel(false);
        let server = Listener::start(move |peer, _| {
            let (mut lines, mut is_cut) = (peer.lines(), is_cut.clone());
            async move {
                let mut is_get = false;
                while let Some(line) = lines.next_line().await? {
                    is_get |= line.starts_with("GET");
                    if !line.is_empty() {
                        continue;
                    }
                    let line = |id| format!("{{\"id\":{id}}}\n");
                    let head =
                        "HTTP/1.1 200 OK\r\nContent-Type: application/jsonl\r\nContent-Length";
                    let was_cut = *is_cut.borrow();
                    let reply = match (is_get, was_cut) {
                        (false, _) => format!("{head}: 0\r\n\r\n"),
                        (true, true) => format!("{head}: 27\r\n\r\n{}", again.map(line).concat()),
                        // More than a get reads ahead.
                        (true, false) => {
                            let long = format!("{{\"id\":2}}{}\n", " ".repeat(70_000));
                            format!("{head}: 99999\r\n\r\n{}{long}", line(1))
                        }
                    };
                    lines.get_mut().write_all(reply.as_bytes()).await?;
                    if is_get {
                        let _ = is_cut.wait_for(|is_cut| *is_cut).await;
                        break;
                    }
                }
                Ok(())
            }
        })
        .await;
        let rig = Rig::new().with("web", &format!("http://127.0.0.1:{}", server.port()));
        let (broker, flow) = rig.flow(&[&from("any"), TO]).open().await;
        let running = flow.start(&broker, ());
        until_delivered(&running, 2).await;
        cut.send_replace(true);
        match running.wait().await {
            Ok(_) => assert_eq!(Some(rig.ids()), wanted),
            Err(error) => {
                assert!(
                    error.to_string().contains("now begins with others"),
                    "{error}"
                );
                assert_eq!((rig.ids(), wanted), (ids(1..=2), None));
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_of_the_server_is_tried_again_and_a_reply_that_is_not_the_data_is_refused() {
    let rig = site().await;
    rig.flow(&[&from("part"), TO]).go().failed(1, "no `Range`");
    rig.flow(&[&from("packed"), TO]).go().failed(1, "in `br`");
    rig.flow(&[&from("faulty"), TO]).counts(&[], [2, 2, 0]);
    assert_eq!(rig.ids(), [1, 3]);
}
