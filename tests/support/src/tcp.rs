//! A listener whose behaviour a test writes, for what no real server does on request.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// The server's end of a connection.
pub type Peer = BufReader<TcpStream>;

/// Serves a loopback port on the runtime that started it. Dropping it closes every connection.
pub struct Listener {
    port: u16,
    accepted: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Listener {
    /// Runs `serve` for each connection, with its number from 1. The connection is closed when
    /// that returns.
    pub async fn start<F>(serve: impl Fn(Peer, usize) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.expect("a free loopback port");
        let port = listener.local_addr().expect("a bound address").port();
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = accepted.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.expect("a connection");
                let _ = socket.set_nodelay(true);
                let number = count.fetch_add(1, SeqCst) + 1;
                connections.spawn(serve(BufReader::new(socket), number));
            }
        });
        Self {
            port,
            accepted,
            task,
        }
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has ever accepted.
    pub fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
