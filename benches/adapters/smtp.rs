//! Beside lettre's connection, with mail-builder making each message.

use lettre::address::Envelope;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::extension::ClientId;
use mail_builder::MessageBuilder;
use tokio::net::TcpStream;
use tollgate::smtp::Smtp;
use tollgate::{Request, Resource};
use tollgate_test_support::smtp::SmtpServer;

use crate::harness::{Bench, broker, drain};

const FROM: &str = "shop@example.com";
const TO: &str = "void@example.com";

pub async fn run(bench: &Bench<'_>) {
    let server = SmtpServer::start(&[]);
    let broker = broker(
        Smtp::default(),
        Resource::new(server.url()).option("from", FROM),
    )
    .await;
    let socket = TcpStream::connect(("127.0.0.1", server.port()))
        .await
        .unwrap();
    socket.set_nodelay(true).unwrap();
    let name = ClientId::default();
    let mut bare = AsyncSmtpConnection::connect_with_transport(Box::new(socket), &name)
        .await
        .unwrap();

    for (size, lines) in [("1 KiB", 16), ("64 KiB", 1024)] {
        let text = ("x".repeat(63) + "\n").repeat(lines);
        let bare_put = async || {
            let envelope = Envelope::new(FROM.parse().ok(), vec![TO.parse().unwrap()]).unwrap();
            let message = MessageBuilder::new().from(FROM).to(TO).subject("Shipped");
            let message = message.text_body(&text).write_to_vec().unwrap();
            bare.send(&envelope, &message).await.unwrap();
        };
        let put = async || {
            let request = Request::new(TO)
                .meta("subject", "Shipped")
                .body(text.clone());
            drain(broker.put("smtp", request).await).await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;
    }
}
