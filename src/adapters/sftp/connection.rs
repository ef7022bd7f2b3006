//! What a lease holds.

use std::fmt;

use russh_sftp::client::SftpSession;

use super::Params;
use super::link::Link;
use super::remote::Remote;
use super::wire::Wire;
use crate::adapter::Condition;
use crate::adapters::files::{Fault, HasSession, Session};
use crate::{Error, ErrorKind, Result};

/// One SSH connection, logged in.
pub struct Connection {
    pub(super) link: Link,
    session: Session<Remote>,
    root: String,
    client: Option<SftpSession>,
    /// The client's channel is being opened. If that is given up, nothing else can close it.
    opening: bool,
}

impl Connection {
    pub(super) async fn open(params: &Params, password: Option<&str>) -> Result<Self> {
        let link = Link::open(params, password).await?;
        let wire = Wire::greet(link.channel().await?).await.map_err(down)?;
        let root = &params.root;
        let remote = Remote::enter(wire, root).await.map_err(|fault| {
            let hint = match fault {
                Fault::Down(_) | Fault::Lost(_) => return down(fault),
                Fault::Missing if root.starts_with('/') => {
                    "; a path under the login folder begins `/~/`"
                }
                _ => "",
            };
            let message = format!("cannot use the folder {root}: {fault}{hint}");
            fault.into_error(ErrorKind::Settings).with_reason(message)
        })?;
        Ok(Self {
            link,
            root: String::from_utf8_lossy(&remote.root).into_owned(),
            session: Session::new(
                remote,
                params.rules.clone(),
                params.endpoint.location(&params.login, &params.root),
            ),
            client: None,
            opening: false,
        })
    }

    /// The folder that the URL names, as an absolute path on the server.
    pub fn root(&self) -> &str {
        &self.root
    }

    /// The driver's client, on a channel of its own that is closed when the lease ends. It is not
    /// kept under the [`root`](Self::root), and takes no part in a scope's commit.
    pub async fn client(&mut self) -> Result<&SftpSession> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                self.opening = true;
                let client = SftpSession::new(self.link.channel().await?).await;
                let client = client.map_err(|e| Error::from_source(ErrorKind::Connection, e))?;
                self.opening = false;
                client
            }
        };
        Ok(self.client.insert(client))
    }

    pub(super) async fn ping(&mut self) -> Result<()> {
        let found = self.session.store.find_root().await;
        found.map_err(|fault| {
            let message = format!("cannot reach the folder {}: {fault}", self.root);
            down(fault).with_reason(message)
        })
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        if let Some(client) = self.client.take() {
            let _ = client.close().await;
        }
        self.session.store.wire.settle().await.map_err(down)?;
        self.session.store.end_swap().await.map_err(down)?;
        self.session.roll_back().await
    }

    pub(super) async fn close(mut self) {
        let _ = self.reset().await;
        drop(self.session);
        self.link.close().await;
    }

    pub(super) fn condition(&mut self) -> Condition {
        let wire = &mut self.session.store.wire;
        if self.opening || self.link.is_closed() || wire.check().is_err() {
            Condition::Broken
        } else if wire.is_settled() && self.client.is_none() && self.session.is_clean() {
            Condition::Clean
        } else {
            Condition::Dirty
        }
    }
}

impl HasSession for Connection {
    type Store = Remote;

    fn session(&mut self) -> &mut Session<Remote> {
        &mut self.session
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.root).finish()
    }
}

fn down(fault: Fault) -> Error {
    fault.into_error(ErrorKind::Connection)
}
