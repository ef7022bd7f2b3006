//! Serves `/metrics` for a program that has no `metrics` recorder of its own.
//!
//! ```
//! # #[tokio::main] async fn main() -> tollgate::Result<()> {
//! let broker = tollgate::Broker::builder().start().await?;
//! let server = tollgate::prometheus::serve("127.0.0.1:0").stats(&broker).await?;
//! println!("http://{}/metrics", server.address());
//! # server.stop().await; Ok(()) }
//! ```
//!
//! A program with a recorder needs none of this but the [`BUCKETS`].

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, JoinHandle, JoinSet};

use crate::accept::Acceptor;
use crate::adapter::BoxFuture;
use crate::linger::linger;
use crate::{Broker, Error, ErrorKind, Result, open_files};

/// The upper bounds, in seconds, of the buckets of Tollgate's histograms: a microsecond to a
/// minute. Give them to your own recorder for the names that begin with `tollgate_`; without
/// buckets, `metrics-exporter-prometheus` exports summaries, which cannot be added up.
pub const BUCKETS: &[f64] = &[
    0.000_001, 0.000_005, 0.000_025, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01,
    0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];

/// How long a client has to send its request and read the answer: Prometheus's own default.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CLIENTS: usize = 64;
const LONGEST_HEAD: usize = 16 * 1024;

/// How often histogram samples are folded into their buckets. They pile up in between.
const UPKEEP: Duration = Duration::from_secs(5);

/// Serves `/metrics` at `address`, a `HOST:PORT`, once awaited. Port 0 picks a free one.
///
/// The first call installs the process's global recorder. It may come before or after a broker
/// starts, and every server shows the metrics of all brokers. There is no TLS or authentication.
/// A client gets ten seconds and 16 KiB for its request's head, and a 65th client displaces the
/// oldest.
///
/// # Errors
///
/// [`Settings`](ErrorKind::Settings) if the address cannot be bound, or if the program has
/// installed another recorder.
pub fn serve(address: impl ToString) -> Serve {
    Serve {
        address: address.to_string(),
        broker: None,
    }
}

/// A server to be awaited, from [`serve`].
#[derive(Debug)]
#[must_use = "nothing is served until this is awaited"]
pub struct Serve {
    address: String,
    broker: Option<Broker>,
}

impl Serve {
    /// Also serves [`Broker::stats`] as JSON, at `/stats`. The server keeps a handle on the
    /// broker until it is [stopped](Server::stop).
    pub fn stats(mut self, broker: &Broker) -> Self {
        self.broker = Some(broker.clone());
        self
    }

    async fn start(self) -> Result<Server> {
        // Not quoted: it may be a URL in the wrong place, with its password.
        let port = self
            .address
            .rsplit_once(':')
            .map(|(_, port)| port.parse::<u16>());
        if !matches!(port, Some(Ok(_))) || self.address.contains(['/', '@']) {
            let message =
                "cannot serve metrics: the address must be HOST:PORT, such as 127.0.0.1:9464";
            return Err(Error::new(ErrorKind::Settings, message));
        }
        let unbound = |error: std::io::Error| {
            let message = format!("cannot serve metrics at `{}`: {error}", self.address);
            Error::new(open_files::kind_of(&error), message).with_source(error)
        };
        // Bound first, because a recorder cannot be taken back.
        let listener = TcpListener::bind(&self.address).await.map_err(unbound)?;
        let address = listener.local_addr().map_err(unbound)?;
        let pages = Pages {
            recorder: recorder()?,
            broker: self.broker,
        };
        let task = tokio::spawn(accept(listener, Arc::new(Mutex::new(pages))));
        Ok(Server { address, task })
    }
}

impl IntoFuture for Serve {
    type Output = Result<Server>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

/// A running server. Dropping this leaves it running until its runtime ends.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Frees the address and cuts off the clients. The recorder stays, and goes on counting.
    pub async fn stop(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

/// The process's recorder, which the first call installs.
pub(crate) fn recorder() -> Result<PrometheusHandle> {
    static RECORDER: OnceLock<Result<PrometheusHandle>> = OnceLock::new();
    RECORDER.get_or_init(install).clone()
}

fn install() -> Result<PrometheusHandle> {
    let recorder = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Prefix("tollgate_".into()), BUCKETS)
        .map_err(|error| Error::from_source(ErrorKind::Internal, error))?
        .build_recorder();
    let handle = recorder.handle();
    metrics::set_global_recorder(recorder).map_err(|_| {
        let message = "cannot serve metrics: this program has installed another `metrics` \
                       recorder; Tollgate records through that one, so export from it instead";
        Error::new(ErrorKind::Settings, message)
    })?;
    crate::republish_metrics();

    // A thread, because the recorder outlives every server and runtime.
    let upkept = handle.clone();
    std::thread::Builder::new()
        .name("tollgate-metrics".into())
        .spawn(move || {
            loop {
                std::thread::sleep(UPKEEP);
                upkept.run_upkeep();
            }
        })
        .map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
    Ok(handle)
}

async fn accept(listener: TcpListener, pages: Arc<Mutex<Pages>>) {
    let (mut socket, mut clients) = (Acceptor::new(listener), JoinSet::new());
    let mut by_age = VecDeque::<AbortHandle>::new();
    loop {
        let (stream, _) = socket.next().await;
        while clients.try_join_next().is_some() {}
        by_age.retain(|client| !client.is_finished());
        // Turning the newcomer away instead would let mute clients keep every scrape out.
        if by_age.len() >= MOST_CLIENTS
            && let Some(oldest) = by_age.pop_front()
        {
            oldest.abort();
        }
        by_age.push_back(clients.spawn(attend(stream, pages.clone())));
    }
}

async fn attend(mut stream: TcpStream, pages: Arc<Mutex<Pages>>) {
    let answer = service_fn(|request| {
        let pages = pages.clone();
        async move {
            // Thousands of series take a while to write: one page at a time, off the workers.
            let pages = pages.lock_owned().await;
            let write = move || pages.answer(request.method(), request.uri().path());
            let response = tokio::task::spawn_blocking(write).await;
            Ok::<_, Infallible>(response.unwrap_or_else(failure))
        }
    });
    let conversation = async {
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_header_size(LONGEST_HEAD)
            .max_buf_size(LONGEST_HEAD)
            .serve_connection(TokioIo::new(&mut stream), answer);
        linger(connection.await, stream).await;
    };
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, conversation).await;
}

struct Pages {
    recorder: PrometheusHandle,
    broker: Option<Broker>,
}

impl Pages {
    fn answer(&self, method: &Method, path: &str) -> Response<String> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            let allowed = HeaderValue::from_static("GET, HEAD");
            response.headers_mut().insert(ALLOW, allowed);
            return response;
        }
        match (path, &self.broker) {
            ("/metrics", _) => page(
                "text/plain; version=0.0.4; charset=utf-8",
                self.recorder.render(),
            ),
            ("/stats", Some(broker)) => serde_json::to_string(&broker.stats())
                .map_or_else(failure, |json| page("application/json", json)),
            (_, Some(_)) => refusal(StatusCode::NOT_FOUND, "see /metrics or /stats"),
            (_, None) => refusal(StatusCode::NOT_FOUND, "see /metrics"),
        }
    }
}

fn page(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

fn refusal(status: StatusCode, cause: &str) -> Response<String> {
    let mut response = page("text/plain; charset=utf-8", format!("{status}: {cause}\n"));
    *response.status_mut() = status;
    response
}

fn failure(error: impl std::error::Error) -> Response<String> {
    refusal(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())
}
