//! Sockets: accepting them, TLS, and the limits on clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::response::Response;
use futures_util::{FutureExt, TryFutureExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::receipt::{Acknowledging, Unflushed};
use super::upgrade::Peers;
use crate::accept::Acceptor;
use crate::linger::linger;
use crate::{Error, ErrorKind, Result};

/// Further clients wait in the system's backlog.
const MOST_CLIENTS: usize = 20_000;
const LONGEST_HEAD: usize = 64 * 1024;

/// Without this limit the system takes megabytes for a client that has stopped reading, and they
/// would count as sent.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 32 * 1024;

/// How long the last replies get to leave.
const FLUSH: Duration = Duration::from_secs(1);

/// How long clients can go on using their connections once a successor accepts the new ones. Each is
/// told to close with its next reply.
pub(super) const OVERLAP: Duration = Duration::from_secs(1);

/// That of the connections from now on, which a reload replaces.
pub(super) type Tls = Arc<RwLock<TlsAcceptor>>;

/// What a request knows of its connection.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) unflushed: Unflushed,
    /// Closes it at once.
    pub(super) hang_up: CancellationToken,
    /// Whether the client is on this machine.
    pub(super) is_local: bool,
}

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    /// Ends the accepting, but for the calls that another process passes on.
    retire: CancellationToken,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

#[derive(Clone)]
pub(super) struct Site {
    pub(super) router: Router,
    pub(super) tls: Option<Tls>,
    pub(super) patience: Duration,
    pub(super) peers: Arc<Peers>,
}

struct ClientHandler {
    site: Site,
    is_local: bool,
    retired: Arc<AtomicBool>,
    stop: CancellationToken,
}

impl Listener {
    pub(super) fn start(socket: TcpListener, site: Site) -> Result<Self> {
        let address = socket
            .local_addr()
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let (retire, stop) = (CancellationToken::new(), CancellationToken::new());
        let task = tokio::spawn(site.accept(socket, retire.clone(), stop.clone()));
        Ok(Self {
            address,
            retire,
            stop,
            task,
        })
    }

    /// Leaves new clients to a successor, and closes the present ones' connections between two requests.
    pub(super) fn retire(&self) {
        self.retire.cancel();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retire.is_cancelled()
    }

    /// Cuts off whoever is still being served after a second, or after `limit`.
    pub(super) async fn stop(mut self, limit: Duration) {
        self.stop.cancel();
        if timeout(limit, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}

impl Site {
    async fn accept(self, socket: TcpListener, retire: CancellationToken, stop: CancellationToken) {
        let (mut socket, mut clients) = (Acceptor::new(socket), JoinSet::new());
        let (retired, overlap) = (Arc::<AtomicBool>::default(), stop.child_token());
        let handler = |is_local, stop: &CancellationToken| ClientHandler {
            site: self.clone(),
            is_local,
            retired: retired.clone(),
            // A token of its own, so that clients share no lock.
            stop: stop.child_token(),
        };
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                () = retire.cancelled(), if !retired.load(Relaxed) => {
                    retired.store(true, Relaxed);
                    let overlap = overlap.clone();
                    tokio::spawn(sleep(OVERLAP).map(move |()| overlap.cancel()));
                }
                Some(_) = clients.join_next() => {}
                stream = self.peers.passed_on() => {
                    let handler = handler(false, &stop);
                    clients.spawn(async move { handler.attend(stream).await });
                }
                (stream, is_local) = socket.next(), if clients.len() < MOST_CLIENTS && !retired.load(Relaxed) => {
                    clients.spawn(handler(is_local, &overlap).greet(stream));
                }
            }
        }
        drop(socket);
        let _ = timeout(FLUSH, async {
            while clients.join_next().await.is_some() {}
        })
        .await;
        clients.shutdown().await;
    }
}

impl ClientHandler {
    async fn greet(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MOST_UNSENT);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.site.patience));
        let stream = Box::pin(stream);
        let Some(tls) = self.site.tls.as_ref().map(|tls| tls.read().clone()) else {
            return self.attend(stream).await;
        };
        if let Ok(Ok(stream)) = timeout(self.site.patience, Box::pin(tls.accept(stream))).await {
            Box::pin(self.attend(stream)).await;
        }
    }

    async fn attend(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
        if let Some(ended) = self.converse(&mut stream).await {
            let linger = timeout(self.site.patience, linger(ended, stream));
            self.stop.run_until_cancelled(linger).await;
        }
    }

    /// `None` if the server has stopped or hung up.
    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Option<hyper::Result<()>> {
        let unflushed = Unflushed::default();
        let stream = Acknowledging {
            stream,
            unflushed: unflushed.clone(),
        };
        let link = Link {
            unflushed,
            hang_up: CancellationToken::new(),
            is_local: self.is_local,
        };
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(link.clone());
            let response = self.site.router.clone().call(request);
            response.map_ok(|mut response: Response| {
                if self.retired.load(Relaxed) {
                    response
                        .headers_mut()
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.site.patience)
            .max_header_size(LONGEST_HEAD)
            .max_buf_size(LONGEST_HEAD);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        let serve = async {
            let ended = self.stop.run_until_cancelled(connection.as_mut()).await;
            if ended.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
            ended
        };
        link.hang_up.run_until_cancelled(serve).await?
    }
}
