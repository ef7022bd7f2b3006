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

/// Holds the names of the flows that must not read their sources again.
const FINISHED: &str = "TOLLGATE_FINISHED_FLOWS";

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
            None => crate::sockets::bind(address).await?,
        };
        self.copies
            .push(socket.as_fd().try_clone_to_owned().map_err(cannot)?);
        Ok(socket)
    }

    /// Those that the predecessor has read once.
    pub(super) fn finished_flows(&self) -> Vec<String> {
        let names = std::env::var(FINISHED)
            .ok()
            .filter(|_| self.predecessor.is_some());
        names
            .iter()
            .flat_map(|names| names.split(' '))
            .map(Into::into)
            .collect()
    }

    /// Tells the predecessor that it can go.
    pub(super) async fn take_over(&mut self, peers: &Arc<Peers>) {
        if let Some(predecessor) = self.predecessor.take() {
            // If that has died meanwhile, there is all the more reason to go on.
            let _ = predecessor.send(None).await;
            peers.add(predecessor);
        }
    }
}

/// A process that is killed with this, unless it has taken over.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Server {
    /// Starts the command again, from the file that now has its name, and gives its process id once it
    /// listens. [`drain`](Self::drain) this one then. After a failure, this one goes on as before. If the future is dropped, it can only drain.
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
            None if !self.app.peers.is_empty() => {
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
        // The new process gets these sockets and no others. It tells of any other fault in the file itself.
        if super::read_listener(&self.app.options).is_ok() {
            self.same_listener()?;
        }
        self.app.flows.check_stoppable(|_| true)?;
        let hand_over = async {
            let finished = self.app.flows.finished(&self.app.options).await;
            core.store.close().await;
            let failure = match self.start_successor(&finished).await {
                Ok(successor) => {
                    self.app.flows.stop();
                    return Ok(successor);
                }
                Err(failure) => failure,
            };
            core.store.reopen().await.map_err(|error| {
                metrics::gauge!("tollgate_reload_failed").set(1.0);
                Error::new(
                    error.kind(),
                    format!("{failure}, but can change nothing until a restart: {error}"),
                )
            })?;
            Err(failure)
        };
        let successor = self.app.flows.while_halted(|_| true, hand_over).await?;
        self.app.peers.add(successor.clone());
        self.listeners().for_each(|listener| listener.retire());
        self.databases
            .iter()
            .for_each(|(listener, _)| listener.retire());
        Ok(successor.process)
    }

    async fn start_successor(&self, finished: &[String]) -> Result<Arc<Peer>> {
        let failed = |cause: String| {
            Error::new(
                ErrorKind::Settings,
                format!("the new process {cause}, so this one goes on"),
            )
        };
        let (child, ours) =
            spawn(finished).map_err(|error| failed(format!("cannot be started ({error})")))?;
        let (process, mut candidate) = (child.id(), Candidate(Some(child)));
        let greet = async {
            let peer = Peer::new(process, ours)?;
            for socket in &self.sockets.copies {
                peer.send(Some(socket.as_fd())).await?;
            }
            peer.receive().await.map(|_| peer)
        };
        let cause = match tokio::time::timeout(LONGEST_START, greet).await {
            Ok(Ok(peer)) => {
                candidate.0 = None;
                return Ok(peer);
            }
            Ok(Err(_)) => "has ended".to_owned(),
            Err(_) => format!("did not listen within {LONGEST_START:?}"),
        };
        // Time for its last words, which tell why.
        tokio::time::sleep(Duration::from_millis(500)).await;
        Err(failed(cause))
    }
}

fn spawn(finished: &[String]) -> io::Result<(Child, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut words = std::env::args_os();
    let mut command = Command::new(words.next().unwrap_or_default());
    command
        .args(words)
        .env(PREDECESSOR, std::process::id().to_string());
    command.env(FINISHED, finished.join(" "));
    Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, ours.into()))
}
