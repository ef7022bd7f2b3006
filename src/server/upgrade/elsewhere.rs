//! A system that cannot pass sockets between processes, where a server never has a peer.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use tokio::net::{TcpListener, TcpStream};

use crate::{Error, ErrorKind, Result};

pub(super) struct Sockets;

impl Sockets {
    pub(super) fn new() -> Result<Self> {
        Ok(Self)
    }

    pub(super) async fn listen(&mut self, address: &str) -> Result<TcpListener> {
        crate::sockets::bind(address).await
    }

    pub(super) fn finished_flows(&self) -> Vec<String> {
        Vec::new()
    }

    pub(super) async fn take_over(&mut self, _: &Arc<Peers>) {}
}

pub(super) enum Peer {}

impl Peer {
    pub(super) async fn pass_on(self, _: Request) -> Response {
        match self {}
    }
}

#[derive(Default)]
pub(super) struct Peers;

impl Peers {
    pub(super) fn find(&self, _: u32) -> Option<Peer> {
        None
    }

    pub(super) async fn passed_on(&self) -> TcpStream {
        std::future::pending().await
    }
}

impl super::Server {
    pub async fn upgrade(&self) -> Result<u32> {
        Err(Error::new(ErrorKind::Unsupported, "an upgrade needs Unix"))
    }
}
