//! The conformance kit.

use std::cell::RefCell;

use tollgate::conformance::{Check, Kit};
use tollgate::http::Http;
use tollgate::{Item, Request, Resource};
use tollgate_test_support::nginx::Nginx;

use crate::store;

#[tokio::test]
async fn the_adapter_conforms() {
    let server = RefCell::new(Nginx::builder().user("app", "right-word").start());
    let port = server.borrow().port();
    let with = |password| Resource::new(format!("http://app:{password}@127.0.0.1:{port}"));

    Kit::new(Http::default(), with("right-word"))
        .get(
            async |n| {
                server.borrow().write(&format!("get-{n}"), n.to_string());
                Request::new("get-{}").arg(n)
            },
            |n, reply| {
                let bytes = reply.iter().cloned().flat_map(Item::into_bytes).flatten();
                bytes.eq(n.to_string().bytes())
            },
        )
        .put(
            async |n| store("put-{}").arg(n).body("here"),
            async |n| server.borrow().file(&format!("put-{n}")).exists(),
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().connections())
        .wrong_password(with("wrong-word"), "wrong-word")
        .waive(Check::Reset, "HTTP keeps no state on a connection")
        .run()
        .await
        .unwrap();
}
