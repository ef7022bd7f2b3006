//! Handing the listening sockets and the store to a new process, which listens before this one drains.

mod peers;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use self::peers::Peer;
pub(super) use self::peers::Peers;
use super::Server;
use crate::{Error, ErrorKind, Health, Result};

/// Holds the id of the process that has started this one, whose socket is the standard input.
const PREDECESSOR: &str = "TOLLGATE_PREDECESSOR";

const LONGEST_START: Duration = Duration::from_secs(60);

fn cannot(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Settings,
        format!("cannot pass the sockets on: {error}"),
    )
}

/// The listening sockets, from a predecessor or new, with a copy of each for a successor.
pub(super) struct Sockets {
    predecessor: Option<Arc<Peer>>,
    copies: Vec<OwnedFd>,
}

impl Sockets {
    pub(super) fn new() -> Result<Self> {
        let parent = std::os::unix::process::parent_id();
        let is_successor = std::env::var(PREDECESSOR).is_ok_and(|id| id == parent.to_string());
        let peer =
            is_successor.then(|| Peer::new(parent, io::stdin().as_fd().try_clone_to_owned()?));
        Ok(Self {
            predecessor: peer.transpose().map_err(cannot)?,
            copies: Vec::new(),
        })
    }

    pub(super) async fn listen(&mut self, address: &str) -> Result<TcpListener> {
        let socket = match &self.predecessor {
            Some(peer) => {
                let socket = peer
                    .receive()
                    .await
                    .and_then(|socket| Ok(socket.ok_or(io::ErrorKind::InvalidData)?));
                socket
                    .and_then(|socket| TcpListener::from_std(socket.into()))
                    .map_err(cannot)?
            }
            None => super::listen::bind(address).await?,
        };
        self.copies
            .push(socket.as_fd().try_clone_to_owned().map_err(cannot)?);
        Ok(socket)
    }

    /// Tells the predecessor that it can go.
    pub(super) async fn take_over(&mut self) -> Arc<Peers> {
        let peers = Arc::<Peers>::default();
        if let Some(predecessor) = self.predecessor.take() {
            // If that has died meanwhile, there is all the more reason to go on.
            let _ = predecessor.send(None).await;
            peers.add(predecessor);
        }
        peers
    }
}

impl Server {
    /// Starts the command again, from the file that now has its name, and gives its process id once it
    /// listens. [`drain`](Self::drain) this one then. After a failure, this one goes on as before.
    pub async fn upgrade(&self) -> Result<u32> {
        let core = self.app.core();
        let is_suspended = |name: &str| {
            core.stats(name)
                .is_some_and(|stats| stats.health == Health::Suspended)
        };
        let refusal = match core.all().iter().find(|entry| is_suspended(&entry.name)) {
            Some(entry) => Some(format!(
                "`{}` is suspended, and would not stay so; resume or disable it",
                entry.name
            )),
            None if !self.peers.is_empty() => {
                Some("the process before this one is still draining".into())
            }
            None if std::process::id() == 1 => {
                Some("a container ends with its first process; replace the container".into())
            }
            None => None,
        };
        if let Some(message) = refusal {
            return Err(Error::new(ErrorKind::Settings, message));
        }
        let hand_over = async {
            core.store.close().await;
            let successor = self.start_successor().await;
            match &successor {
                Ok(_) => self.app.flows.stop(),
                Err(_) => core.store.reopen().await?,
            }
            successor
        };
        let successor = self.app.flows.while_halted(|_| true, hand_over).await?;
        self.peers.add(successor.clone());
        self.listeners().for_each(|listener| listener.retire());
        Ok(successor.process)
    }

    async fn start_successor(&self) -> Result<Arc<Peer>> {
        let failed = |cause: String| {
            Error::new(
                ErrorKind::Settings,
                format!("the new process {cause}, so this one goes on"),
            )
        };
        let (mut child, ours) =
            spawn().map_err(|error| failed(format!("cannot be started ({error})")))?;
        let greet = async {
            let peer = Peer::new(child.id(), ours)?;
            for socket in &self.sockets.copies {
                peer.send(Some(socket.as_fd())).await?;
            }
            peer.receive().await.map(|_| peer)
        };
        let cause = match tokio::time::timeout(LONGEST_START, greet).await {
            Ok(Ok(peer)) => return Ok(peer),
            Ok(Err(_)) => "has ended".to_owned(),
            Err(_) => format!("did not listen within {LONGEST_START:?}"),
        };
        let _ = tokio::task::spawn_blocking(move || {
            // Time for its last words, which tell why.
            std::thread::sleep(Duration::from_millis(500));
            child.kill().and_then(|()| child.wait())
        })
        .await;
        Err(failed(cause))
    }
}

fn spawn() -> io::Result<(Child, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut words = std::env::args_os();
    let mut command = Command::new(words.next().unwrap_or_default());
    command
        .args(words)
        .env(PREDECESSOR, std::process::id().to_string());
    Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, ours.into()))
}
