//! The TCP adapter against Redis's inline protocol, and against listeners of the tests' own.

mod connecting;
mod faults;
mod frames;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tollgate::tcp::Tcp;
use tollgate::{Broker, Error, ErrorKind, Pool, Reply, Request, Resource};
use tollgate_test_support::tcp::Listener;

/// A broker with one resource, named `line`. It has one connection, so each caller gets what the
/// last one left, and it sends no ping unasked.
struct Line {
    broker: Broker,
    pool: Pool<Tcp>,
}

impl Line {
    async fn of(resource: Resource) -> Self {
        let builder = Broker::builder().adapter(Tcp::default());
        let builder = builder.resource("line", resource.max(1).ping_after(None));
        let broker = builder.start().await.unwrap();
        let pool = broker.pool("line").await.unwrap();
        Self { broker, pool }
    }

    async fn on(port: u16, options: &str) -> Self {
        Self::of(resource(port, options)).await
    }

    async fn get(&self, request: impl Into<Request>) -> tollgate::Result<Reply> {
        self.broker.get("line", request).await
    }

    async fn put(&self, request: impl Into<Request>) -> tollgate::Result<Reply> {
        self.broker.put("line", request).await
    }

    async fn text(&self, request: impl Into<Request>) -> String {
        let bytes = self.get(request).await.unwrap().bytes().await;
        String::from_utf8(bytes.unwrap()).unwrap()
    }

    /// Closes the connections, which waits for the server to have read them to their ends.
    async fn close(self) {
        let patience = tollgate_test_support::PATIENCE;
        self.broker.shutdown(patience).await.unwrap();
    }
}

fn resource(port: u16, options: &str) -> Resource {
    Resource::new(format!("tcp://127.0.0.1:{port}?{options}"))
}

/// Sends back every byte.
async fn echo() -> Listener {
    Listener::start(|peer, _| async move {
        let (mut from, mut to) = peer.into_inner().into_split();
        tokio::io::copy(&mut from, &mut to).await.map(drop)
    })
    .await
}

/// Answers each line with what `answer` makes of it.
async fn answering(answer: fn(&str) -> String) -> Listener {
    Listener::start(move |mut peer, _| async move {
        let mut line = String::new();
        while peer.read_line(&mut line).await? > 0 {
            peer.write_all(answer(line.trim_end()).as_bytes()).await?;
            line.clear();
        }
        Ok(())
    })
    .await
}

/// Answers nothing, and gives all that a connection carried when it has ended.
async fn sink() -> (Listener, UnboundedReceiver<Vec<u8>>) {
    let (tell, told) = unbounded_channel();
    let server = Listener::start(move |mut peer, _| {
        let tell = tell.clone();
        async move {
            let mut all = Vec::new();
            peer.read_to_end(&mut all).await?;
            tell.send(all).map_err(std::io::Error::other)
        }
    });
    (server.await, told)
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.expect_err(words);
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected [{kind}] with {words:?}, got {error:?}"
    );
    error
}
