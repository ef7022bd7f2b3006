//! The conformance kit.

use std::cell::RefCell;

use tollgate::conformance::Kit;
use tollgate::smtp::Smtp;
use tollgate::{Request, Resource};
use tollgate_test_support::Relay;
use tollgate_test_support::smtp::SmtpServer;

use crate::{ANN, SHOP};

#[tokio::test]
async fn the_adapter_conforms() {
    let server = RefCell::new(SmtpServer::start(&["--login=app:right-word"]));
    let port = server.borrow().port();
    let relay = Relay::start(port).await;
    let with = |password| {
        let url = format!("smtp://app:{password}@127.0.0.1:{}?tls=off", relay.port());
        Resource::new(url).option("from", SHOP)
    };

    Kit::new(Smtp::default(), with("right-word"))
        .put(
            async |n| Request::new(ANN).body(format!("number {n}.")),
            async |n| {
                server
                    .borrow()
                    .mail()
                    .concat()
                    .contains(&format!("number {n}."))
            },
        )
        .dirty(
            async |connection| {
                let refused = connection
                    .send(SHOP, &[ANN, "no550@example.com"], b"")
                    .await;
                assert!(refused.unwrap_err().to_string().contains("550"));
                Ok(())
            },
            async |_| {
                let log = server.borrow().log();
                let last = log.lines().rfind(|line| line.starts_with("envelope "));
                Ok(last == Some("envelope none"))
            },
        )
        .restart(async || server.borrow_mut().restart())
        .connections(async || relay.open())
        .wrong_password(with("wrong-word"), "wrong-word")
        .run()
        .await
        .unwrap();
}
