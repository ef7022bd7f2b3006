//! Sockets: accepting them, TLS, and the limits on clients.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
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
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::receipt::{Acknowledging, Unflushed};
use super::upgrade::Peers;
use crate::adapters::tls::provider;
use crate::linger::linger;
use crate::secret::read_text;
use crate::{Error, ErrorKind, Result, open_files};

/// Further clients wait in the system's backlog.
const MOST_CLIENTS: usize = 20_000;
const BACKLOG: u32 = 4096;
const LONGEST_HEAD: usize = 64 * 1024;
const LARGEST_PEM_MIB: u64 = 4;

/// Without this limit the system takes megabytes for a client that has stopped reading, and they
/// would count as sent.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 32 * 1024;

/// The pause after a failed accept, such as one at the open-file limit.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Settings, message)
}

pub(super) async fn bind(address: &str) -> Result<TcpListener> {
    // Not quoted: it may be a URL in the wrong place.
    if address.contains(['/', '@']) {
        return Err(wrong(
            "an address to listen on is HOST:PORT, such as 127.0.0.1:7070".into(),
        ));
    }
    let bind = async {
        let found = tokio::net::lookup_host(address).await?.next();
        let found = found.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = if found.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(found)?;
        socket.listen(BACKLOG)
    };
    bind.await.map_err(|error: std::io::Error| {
        let message = format!("cannot listen on {address}: {error}");
        Error::new(open_files::kind_of(&error), message)
    })
}

pub(super) fn tls(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let cannot = |path: &Path, error: &dyn Display| {
        format!("cannot use {} for TLS: {error}", path.display())
    };
    let unusable = |path: &Path, error: &dyn Display| wrong(cannot(path, error));
    let read = |path: &Path| {
        let text = read_text(path, LARGEST_PEM_MIB);
        text.map_err(|error| Error::new(open_files::kind_of(&error), cannot(path, &error)))
    };
    let certificates: Result<_, _> =
        CertificateDer::pem_slice_iter(read(chain)?.as_bytes()).collect();
    let certificates = certificates.map_err(|error| unusable(chain, &error))?;
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes());
    let secret = secret.map_err(|error| unusable(key, &error))?;
    let config = (ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions())
    .and_then(|builder| {
        builder
            .with_no_client_auth()
            .with_single_cert(certificates, secret)
    });
    Ok(Arc::new(config.map_err(|error| unusable(chain, &error))?).into())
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
        let (mut clients, mut is_failing) = (JoinSet::new(), false);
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
                accepted = socket.accept(), if clients.len() < MOST_CLIENTS && !retired.load(Relaxed) => match accepted {
                    Ok((stream, client)) => {
                        is_failing = false;
                        clients.spawn(handler(client.ip().to_canonical().is_loopback(), &overlap).greet(stream));
                    }
                    Err(error) => {
                        if !std::mem::replace(&mut is_failing, true) {
                            tollgate_actors::log!(warn, %error, "cannot accept a client");
                        }
                        sleep(ACCEPT_RETRY).await;
                    }
                },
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
