//! An adapter that needs no server, and an HTTP client.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tollgate::adapter::{Address, BoxFuture, ConnectContext, Get, Put, ReplyWriter};
use tollgate::{Adapter, BoxError, Broker, Error, ErrorKind, Request, Resource};
use tollgate_test_support::PATIENCE;

/// `fake:flaky` fails its first connect. A request fails if it is `wrong`.
#[derive(Default)]
pub struct Fake {
    has_failed: AtomicBool,
}

impl Adapter for Fake {
    const NAME: &'static str = "fake";
    type Params = bool;
    type Connection = ();

    fn parse(&self, address: &Address<'_>) -> Result<bool, BoxError> {
        Ok(address.url() == "fake:flaky")
    }

    async fn connect(&self, context: &ConnectContext<'_, bool>) -> Result<(), BoxError> {
        match *context.params() && !self.has_failed.swap(true, Relaxed) {
            true => Err("not yet".into()),
            false => Ok(()),
        }
    }

    async fn ping(&self, (): &mut ()) -> Result<(), BoxError> {
        Ok(())
    }

    fn as_get(&self) -> Option<&dyn Get<()>> {
        Some(self)
    }

    fn as_put(&self) -> Option<&dyn Put<()>> {
        Some(self)
    }
}

type Outcome<'a> = BoxFuture<'a, Result<(), BoxError>>;

impl Get<()> for Fake {
    fn get<'a>(
        &'a self,
        _: &'a mut (),
        request: &'a mut Request,
        _: &'a ReplyWriter,
    ) -> Outcome<'a> {
        Box::pin(async {
            match request.what() {
                "wrong" => Err(Error::new(ErrorKind::Request, "refused").into()),
                _ => Ok(()),
            }
        })
    }
}

impl Put<()> for Fake {
    fn put<'a>(&'a self, _: &'a mut (), _: &'a mut Request, _: &'a ReplyWriter) -> Outcome<'a> {
        Box::pin(async { Ok(()) })
    }
}

/// Series belong to the process, so each test gives its resource a name of its own.
pub async fn broker(name: &str, resource: Resource) -> Broker {
    let builder = Broker::builder().adapter(Fake::default());
    let resource = resource.ping_after(None);
    builder.resource(name, resource).start().await.unwrap()
}

/// The head and the body of the answer to a request such as `GET /metrics`.
pub async fn fetch(address: SocketAddr, request: &str) -> (String, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("{request} HTTP/1.1\r\nhost: test\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").expect(&answer);
    (head.to_owned(), body.to_owned())
}

/// Scrapes until all these lines are there, since a busy pool publishes on a tick.
pub async fn scrape_with(address: SocketAddr, lines: &[String]) -> String {
    let began = Instant::now();
    loop {
        let (_, body) = fetch(address, "GET /metrics").await;
        let is_missing = |line: &&String| !body.lines().any(|have| have == *line);
        let Some(missing) = lines.iter().find(is_missing) else {
            return body;
        };
        assert!(began.elapsed() < PATIENCE, "no {missing} in\n{body}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Whether the calling test has its process, and so the global recorder, to itself. If not, this
/// runs it in such a process and asserts that it passes there.
pub fn is_alone(test: &str) -> bool {
    if std::env::var_os("TOLLGATE_TEST_ALONE").is_some() {
        return true;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again
        .args(["--exact", test])
        .env("TOLLGATE_TEST_ALONE", "1");
    let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}
