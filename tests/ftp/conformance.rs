//! The conformance kit.

use std::cell::RefCell;
use std::fs;

use tollgate::conformance::Kit;
use tollgate::ftp::Ftp;
use tollgate::{Item, Request, Resource};

use crate::Site;

async fn conforms(scheme: &'static str) {
    let site = Site::new(scheme, &[]).await;
    let (root, right) = (site.root().to_owned(), site.resource());
    let wrong = Resource::new(site.url("app:wrong-word@", ""));
    let server = RefCell::new(site.server);

    Kit::new(Ftp::default(), right)
        .get(
            async |n| {
                fs::write(root.join(format!("get-{n}")), n.to_string()).unwrap();
                Request::new(format!("get-{n}"))
            },
            |n, reply| reply == [Item::Bytes(n.to_string().into())],
        )
        .put(
            async |n| Request::new(format!("put-{n}")).body("here"),
            async |n| fs::read(root.join(format!("put-{n}"))).is_ok_and(|bytes| bytes == b"here"),
        )
        .dirty(
            async |connection| Ok(connection.command("TYPE A").await.map(drop)?),
            async |connection| Ok(connection.command("STAT").await?.contains("TYPE: Binary")),
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || site.relay.open())
        .wrong_password(wrong, "wrong-word")
        .run()
        .await
        .unwrap();

    let names = fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let left: Vec<_> = names
        .filter(|name| name.as_encoded_bytes().starts_with(b"."))
        .collect();
    assert!(left.is_empty(), "temporary files stay: {left:?}");
}

#[tokio::test]
async fn the_adapter_conforms() {
    conforms("ftp").await;
}

#[tokio::test]
async fn the_adapter_conforms_over_tls() {
    conforms("ftpes").await;
}
