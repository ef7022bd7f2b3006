//! The SMTP adapter against aiosmtpd.

mod conformance;
mod connecting;
mod content;
mod faults;
mod headers;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tollgate::smtp::Smtp;
use tollgate::{Broker, Error, ErrorKind, Reply, Request, Resource, Result};
use tollgate_test_support::Relay;
use tollgate_test_support::smtp::SmtpServer;

const ANN: &str = "ann@example.com";
const SHOP: &str = "shop@example.com";

/// A broker whose one resource is named `mail` and has one connection.
async fn broker(resource: Resource) -> Result<Broker> {
    let builder = Broker::builder().adapter(Smtp::default());
    builder.resource("mail", resource.max(1)).start().await
}

/// A server, and a broker that reaches it through a relay.
struct Post {
    broker: Broker,
    relay: Relay,
    server: SmtpServer,
}

impl Post {
    async fn new() -> Self {
        Self::with(&[], |resource| resource.option("from", SHOP)).await
    }

    async fn with(arguments: &[&str], settings: impl FnOnce(Resource) -> Resource) -> Self {
        let server = SmtpServer::start(arguments);
        let relay = Relay::start(server.port()).await;
        let resource = Resource::new(format!("smtp://127.0.0.1:{}?tls=off", relay.port()));
        let broker = broker(settings(resource)).await.unwrap();
        Self {
            broker,
            relay,
            server,
        }
    }

    async fn put(&self, request: Request) -> Result<Reply> {
        self.broker.put("mail", request).await
    }

    /// The one message that arrives for this put.
    async fn send(&self, request: Request) -> Mail {
        let before = self.server.mail().len();
        self.put(request).await.unwrap();
        let mut mail = self.mail();
        assert_eq!(mail.len(), before + 1);
        mail.pop().unwrap()
    }

    /// Asserts that this put is refused with `cause`, and that nothing arrives.
    async fn refuses(&self, request: Request, cause: &str) -> Error {
        let before = self.server.mail().len();
        let error = self.put(request).await.expect_err(cause);
        assert_eq!(error.kind(), ErrorKind::Request, "{error}");
        assert!(
            error.to_string().contains(cause),
            "`{cause}` is not in: {error}"
        );
        assert!(!error.to_string().contains(char::is_control), "{error}");
        assert_eq!(self.server.mail().len(), before);
        error
    }

    fn mail(&self) -> Vec<Mail> {
        let lines = self.server.mail();
        lines
            .iter()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

fn note() -> Request {
    Request::new(ANN).body("hello\n")
}

/// A message as Python's `email` package has read it.
#[derive(Debug, Deserialize)]
struct Mail {
    sender: String,
    recipients: Vec<String>,
    options: Vec<String>,
    headers: Vec<(String, String)>,
    parts: Vec<Part>,
    raw: String,
}

#[derive(Debug, Deserialize)]
struct Part {
    r#type: String,
    charset: Option<String>,
    name: Option<String>,
    bytes: String,
}

impl Mail {
    fn header(&self, name: &str) -> Option<&str> {
        let mut found = self
            .headers
            .iter()
            .filter(|(one, _)| one.eq_ignore_ascii_case(name));
        let first = found.next().map(|(_, value)| value.trim_start());
        assert_eq!(found.next(), None, "`{name}` is there twice");
        first
    }

    fn types(&self) -> Vec<&str> {
        self.parts.iter().map(|part| part.r#type.as_str()).collect()
    }
}

impl Part {
    fn bytes(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.bytes).unwrap()
    }

    fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }
}
