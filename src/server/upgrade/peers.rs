//! The other process of an upgrade. Both serve for a while, and a call for a scope may reach either,
//! so each passes on those for the other's scopes.
//!
//! They share one socket, on which each message is a byte and perhaps another socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use crate::BoxError;
use crate::server::problem::Problem;

pub(in crate::server) struct Peer {
    pub(super) process: u32,
    socket: UnixStream,
}

impl Peer {
    pub(super) fn new(process: u32, socket: OwnedFd) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            process,
            socket: stream(socket)?,
        }))
    }

    pub(super) async fn send(&self, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if socket.is_some() {
                control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
            }
            Ok(sendmsg(
                &self.socket,
                &[IoSlice::new(b".")],
                &mut control,
                SendFlags::empty(),
            )?)
        };
        self.socket
            .async_io(Interest::WRITABLE, send)
            .await
            .map(drop)
    }

    /// Fails once the process has ended.
    pub(super) async fn receive(&self) -> io::Result<Option<OwnedFd>> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            if recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                RecvFlags::empty(),
            )?
            .bytes
                == 0
            {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let socket = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
                _ => None,
            });
            // The copy is not inherited by a later successor.
            socket.map(|socket| socket.try_clone()).transpose()
        };
        self.socket.async_io(Interest::READABLE, receive).await
    }

    pub(in crate::server) async fn pass_on(self: Arc<Self>, request: Request) -> Response {
        let answer = async {
            let (ours, theirs) = UnixStream::pair()?;
            self.send(Some(theirs.as_fd())).await?;
            drop(theirs);
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(ours)).await?;
            tokio::spawn(connection);
            Ok::<_, BoxError>(sender.send_request(request).await?.map(Body::new))
        };
        answer.await.unwrap_or_else(|_| {
            let detail = "the process that had this scope has ended without a reply";
            Problem::new(StatusCode::BAD_GATEWAY, "outcome_unknown", detail)
                .unsafe_to_retry()
                .into_response()
        })
    }
}

fn stream(socket: OwnedFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

/// A predecessor that still drains, and a successor.
pub(in crate::server) struct Peers {
    all: RwLock<Vec<Arc<Peer>>>,
    arrivals: mpsc::UnboundedSender<UnixStream>,
    arrived: tokio::sync::Mutex<mpsc::UnboundedReceiver<UnixStream>>,
}

impl Default for Peers {
    fn default() -> Self {
        let (arrivals, arrived) = mpsc::unbounded_channel();
        Self {
            all: RwLock::default(),
            arrivals,
            arrived: arrived.into(),
        }
    }
}

impl Peers {
    /// Keeps it until its process ends.
    pub(super) fn add(self: &Arc<Self>, peer: Arc<Peer>) {
        self.all.write().push(peer.clone());
        let peers = self.clone();
        tokio::spawn(async move {
            while let Ok(socket) = peer.receive().await {
                // Without its socket, the call fails in the other process.
                if let Some(Ok(stream)) = socket.map(stream) {
                    let _ = peers.arrivals.send(stream);
                }
            }
            peers.all.write().retain(|other| !Arc::ptr_eq(other, &peer));
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.read().is_empty()
    }

    pub(in crate::server) fn find(&self, process: u32) -> Option<Arc<Peer>> {
        self.all
            .read()
            .iter()
            .find(|peer| peer.process == process)
            .cloned()
    }

    /// The next connection with a call that a peer has passed on. Cancel safe.
    pub(in crate::server) async fn passed_on(&self) -> UnixStream {
        match self.arrived.lock().await.recv().await {
            Some(stream) => stream,
            None => std::future::pending().await,
        }
    }
}
