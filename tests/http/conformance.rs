//! The conformance kit.

use std::cell::RefCell;

use tollgate::conformance::{Check, Kit};
use tollgate::http::{Http, http};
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
        .through_lease(
            async |site, n| {
                server.borrow().write(&format!("ask-{n}"), n.to_string());
                let ask = http::Request::get(format!("/ask-{n}")).body("")?;
                Ok(*site.send(ask).await?.body() == n.to_string().as_bytes())
            },
            async |site| {
                let missing = site.send(http::Request::get("/missing").body("")?).await?;
                Err(missing.status().to_string().into())
            },
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || server.borrow().connections())
        .wrong_password(with("wrong-word"), "wrong-word")
        .waive(Check::Reset, "nginx keeps no state on a connection")
        .run()
        .await
        .unwrap();
}
