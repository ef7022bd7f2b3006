//! The conformance kit.

use std::cell::RefCell;

use tollgate::Resource;

use crate::Site;
use crate::kit::{assert_tidy, kit};

async fn conforms(scheme: &'static str) {
    let site = Site::new(scheme, &[]).await;
    let (root, right) = (site.root().to_owned(), site.resource());
    let wrong = Resource::new(site.url("app:wrong-word@", ""));
    let server = RefCell::new(site.server);

    kit(&root, right)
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
    assert_tidy(&root);
}

#[tokio::test]
async fn the_adapter_conforms() {
    conforms("ftp").await;
}

#[tokio::test]
async fn the_adapter_conforms_over_tls() {
    conforms("ftpes").await;
}
