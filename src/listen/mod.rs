//! The PostgreSQL listener: clients speak the wire protocol to it, and share the broker's pools.
//!
//! | part | does |
//! | --- | --- |
//! | [`login`], [`startup`], [`scram`] | TLS and signing in, against the command's [`access`] |
//! | [`client`] | a client between transactions, and its wait for a lease |
//! | [`turn`] | its time with one connection, and when that ends |
//! | [`exchange`] | what each message becomes meanwhile |
//! | [`session`] | what follows it: [`settings`], [`statements`] and [`channels`] |
//! | [`survey`] | what the server says that it has left |
//!
//! The pool and the reset are the engine's and the adapter's.

mod access;
mod channels;
mod client;
mod clients;
mod exchange;
#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;
mod login;
mod memo;
mod message;
mod meters;
mod pace;
mod scram;
mod session;
mod settings;
mod socket;
mod startup;
mod statements;
mod survey;
mod text;
mod turn;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub(crate) use self::access::{Accounts, Admission, Database, Terms};
use self::client::Client;
use self::clients::Clients;
pub(crate) use self::login::Tls;
use self::memo::Memo;
use self::message::End;
pub(crate) use self::message::Refusal;
use self::meters::Meters;
pub(crate) use self::scram::{Salt, Verifier};
use self::socket::Socket;
use crate::accept::Acceptor;
use crate::config::listener::Limits;
use crate::{Error, ErrorKind, Result};

/// Further sockets wait in the system's backlog.
const MOST_SIGNING_IN: usize = 4096;

/// How long a client gets to read its last error.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// How long it gets before that to finish a message that is too large.
const OVERSIZED: Duration = Duration::from_secs(5);

/// A client that has vanished could otherwise keep its place, and a pinned connection, for good.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// What a reload may change.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) limits: Limits,
    pub(crate) tls: Option<Tls>,
}

struct Shared {
    site: RwLock<Site>,
    accounts: Box<dyn Accounts>,
    clients: Arc<Clients>,
    memo: Memo,
    meters: Meters,
}

/// Changes the [`Site`] of a running listener.
#[derive(Clone)]
pub(crate) struct Control(Arc<Shared>);

impl Control {
    pub(crate) fn change(&self, change: impl FnOnce(&mut Site)) {
        change(&mut self.0.site.write());
    }
}

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) control: Control,
    retire: CancellationToken,
    /// Gives the clients' tasks, once it accepts no more.
    task: JoinHandle<JoinSet<()>>,
}

impl Listener {
    pub(crate) fn start(
        socket: TcpListener,
        site: Site,
        accounts: impl Accounts + 'static,
    ) -> Result<Self> {
        let address = (socket.local_addr())
            .map_err(|error| Error::from_source(ErrorKind::Internal, error))?;
        let (meters, retire) = (Meters::new(), CancellationToken::new());
        let shared = Arc::new(Shared {
            site: RwLock::new(site),
            accounts: Box::new(accounts),
            clients: Clients::new(meters.clients.clone()),
            memo: Memo::new(),
            meters,
        });
        Ok(Self {
            address,
            task: tokio::spawn(accept(socket, shared.clone(), retire.clone())),
            control: Control(shared),
            retire,
        })
    }

    /// Accepts no more clients, and closes each one's connection when it is next between transactions.
    pub(crate) fn retire(&self) {
        self.retire.cancel();
        self.control.0.clients.stop();
    }

    /// Retires, and says how many transactions it had to cut short at the `deadline`.
    pub(crate) async fn drain(self, deadline: Instant) -> usize {
        self.retire();
        let mut tasks = self.task.await.unwrap_or_default();
        let clients = &self.control.0.clients;
        let all_gone = async {
            while tasks.join_next().await.is_some() && clients.count() > 0 {}
            // Some are still being told why.
            let _ = timeout(LAST_WORDS, async {
                while tasks.join_next().await.is_some() {}
            })
            .await;
        };
        let _ = timeout_at(
            deadline.max(Instant::now() + Duration::from_millis(50)),
            all_gone,
        )
        .await;
        let cut = clients.count();
        tasks.shutdown().await;
        cut
    }
}

async fn accept(
    socket: TcpListener,
    shared: Arc<Shared>,
    retire: CancellationToken,
) -> JoinSet<()> {
    let (mut socket, mut tasks) = (Acceptor::new(socket), JoinSet::new());
    let room = Arc::new(Semaphore::new(MOST_SIGNING_IN));
    loop {
        let next = async { (room.clone().acquire_owned().await, socket.next().await) };
        tokio::select! {
            () = retire.cancelled() => return tasks,
            Some(_) = tasks.join_next() => {}
            (Ok(permit), (stream, is_local)) = next => {
                tasks.spawn(attend(stream, is_local, permit, shared.clone()));
            }
        }
    }
}

/// All but the wait between transactions is boxed, so that an idle client takes little memory.
async fn attend(
    stream: TcpStream,
    is_local: bool,
    permit: OwnedSemaphorePermit,
    shared: Arc<Shared>,
) {
    let Some(mut client) = Box::pin(greet(stream, is_local, permit, shared)).await else {
        return;
    };
    let end = match Box::pin(client.welcome()).await {
        Ok(()) => client.run().await,
        Err(end) => end,
    };
    let (socket, shared) = client.leave();
    Box::pin(dismiss(socket, end, &shared)).await;
}

async fn greet(
    stream: TcpStream,
    is_local: bool,
    _permit: OwnedSemaphorePermit,
    shared: Arc<Shared>,
) -> Option<Box<Client>> {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    let limits = shared.site.read().limits;
    let deadline = Instant::now() + limits.login_timeout;
    let too_slow = || {
        let limit = humantime::format_duration(limits.login_timeout);
        Refusal::new(
            "login_timeout",
            "57014",
            "canceling authentication due to timeout",
        )
        .with_detail(format!("The listener's `login_timeout` is {limit}."))
    };
    let opened = login::open(stream, is_local, &shared, deadline, too_slow).await?;
    let mut socket = Socket::new(opened.stream, limits.max_message_mib << 20);
    let signing_in = async {
        login::sign_in(
            &mut socket,
            opened.startup?,
            opened.binding.as_deref(),
            &shared,
        )
        .await
    };
    match timeout_at(deadline, signing_in)
        .await
        .unwrap_or_else(|_| Err(too_slow().into()))
    {
        Ok(signed_in) => return Some(Client::new(socket, signed_in, shared)),
        Err(end) => dismiss(socket, end, &shared).await,
    }
    None
}

async fn dismiss(mut socket: Socket, end: End, shared: &Shared) {
    if let End::Refused(refusal) = &end {
        shared.meters.refused(refusal);
        let _ = timeout(OVERSIZED, socket.skip_oversized()).await;
    }
    end.write(&mut socket.output);
    let _ = timeout(LAST_WORDS, socket.close()).await;
}
