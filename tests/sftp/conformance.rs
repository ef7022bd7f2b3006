//! The public conformance kit.

use std::cell::RefCell;

use tollgate::Resource;
use tollgate::sftp::Connection;
use tollgate_test_support::Relay;
use tollgate_test_support::sftp::SftpServer;

use crate::kit::{assert_tidy, kit};

#[tokio::test]
async fn the_adapter_conforms() {
    let server = SftpServer::start();
    let relay = Relay::start(server.port()).await;
    let (root, url) = (server.root(), server.url(relay.port()));
    let pin = server.fingerprint("ed25519");
    let server = RefCell::new(server);
    let wrong = format!(
        "sftp://app:not-it@127.0.0.1:{}?fingerprint={pin}",
        relay.port()
    );
    let kit = kit(&root, Resource::new(url))
        .dirty(
            async |on: &mut Connection| Ok(on.client().await?.close().await?),
            async |on: &mut Connection| Ok(on.client().await?.metadata(".").await.is_ok()),
        )
        .connections(async || relay.open())
        .wrong_password(Resource::new(wrong), "not-it")
        .restart(async || {
            server.borrow_mut().restart();
            relay.cut();
        });
    kit.run().await.unwrap();
    assert_tidy(&root);
}
