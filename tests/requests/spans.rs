//! What a `tracing` subscriber is told. Each test has a resource of its own name.

use std::io::Write;
use std::sync::{Mutex, Once};
use std::time::Duration;

use tollgate::postgres::Postgres;
use tollgate::sqlx::PgPool;
use tollgate::{Broker, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::postgres::{PASSWORD, PostgresServer};
use tracing::Instrument;
use tracing_subscriber::fmt::format::FmtSpan;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn open(name: &str, resource: Resource) -> Broker {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let format = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(tracing::Level::DEBUG);
        let format = format.with_span_events(FmtSpan::CLOSE).with_writer(|| Log);
        tracing::subscriber::set_global_default(format.finish()).unwrap();
    });
    let builder = Broker::builder().adapter(Postgres::default());
    builder.resource(name, resource).start().await.unwrap()
}

/// Waits for a line of Tollgate's with all of these.
async fn line_with(parts: &[&str]) -> String {
    let find = || {
        let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
        let mut lines = log.lines().filter(|line| !line.contains("sqlx::query"));
        lines
            .find(|line| parts.iter().all(|part| line.contains(part)))
            .map(str::to_owned)
    };
    eventually(&format!("a line has {parts:?}"), async || find().is_some()).await;
    let line = find().unwrap();
    assert!(
        !line.contains("private") && !line.contains(PASSWORD),
        "{line}"
    );
    line
}

#[tokio::test]
async fn the_wait_the_connect_and_the_request_have_spans_without_values() {
    let server = PostgresServer::start();
    let broker = open("traced", Resource::new(server.url())).await;
    let request = Request::new("select $1::text, 'private'::int").arg("private");
    let get = async { broker.get("traced", request).await };
    get.instrument(tracing::info_span!("checkout"))
        .await
        .unwrap_err();

    let (pool, port) = (
        "pool.name=\"traced\"",
        format!("server.port={}", server.port()),
    );
    line_with(&[
        "tollgate.connect{",
        pool,
        &port,
        "db.system.name=\"postgresql\"",
    ])
    .await;
    line_with(&["checkout:tollgate.request{", "}:tollgate.wait{", pool]).await;
    line_with(&[
        "checkout:tollgate.request{",
        pool,
        "db.namespace=\"shop\"",
        "db.operation.name=\"SELECT\"",
        "db.query.text=\"select $1::text, ?::int\"",
        "db.response.status_code=\"22P02\"",
        file!(),
    ])
    .await;

    let sqlx = PgPool::new(&broker, "traced").await.unwrap();
    sqlx::query("values ('private')")
        .execute(&sqlx)
        .await
        .unwrap();
    line_with(&["tollgate.request{", pool, "db.query.text=\"values (?)\""]).await;
}

#[tokio::test]
async fn only_a_slow_request_is_logged_and_with_its_call_site() {
    let server = PostgresServer::start();
    let resource = Resource::new(server.url()).slow_after(Duration::from_secs(2));
    let broker = open("watched", resource).await;
    broker.ready("watched").await.unwrap();
    broker.put("watched", "select 1").await.unwrap();
    let line = line!() + 1;
    let slow = broker.put("watched", "select pg_sleep(2.1), 'private'");
    slow.await.unwrap();
    let first = line_with(&["a slow request", "pool=\"watched\""]).await;
    let site = format!("{}:{line}", file!());
    assert!(
        first.contains(&site) && first.contains("pg_sleep(?), ?"),
        "{first}"
    );
}
