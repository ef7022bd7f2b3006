//! A TCP forwarder that plays a bad network.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::PATIENCE;

const CHUNK: usize = 16 * 1024;

/// Forwards a loopback port to a server on another. It runs on the runtime that started it, and
/// dropping it closes its port and every connection.
pub struct Relay {
    port: u16,
    state: watch::Sender<State>,
    task: JoinHandle<()>,
}

/// Connections are numbered from 0 as they are accepted, so "those open now" is "those below
/// `accepted`".
#[derive(Default)]
struct State {
    upstream: u16,
    accepted: usize,
    open: usize,
    peak: usize,
    round_trips: usize,
    /// The latest traffic was a client's.
    asked: bool,
    delay: Duration,
    stalled: bool,
    mute_next: bool,
    cut_below: usize,
    swallow_below: usize,
    trap: Option<Trap>,
    caught: Option<Caught>,
}

struct Trap {
    marker: Box<[u8]>,
    fate: Fate,
}

/// What becomes of the reply to a marked request.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Cut,
    Hold,
}

#[derive(Clone, Copy)]
struct Caught {
    link: usize,
    fate: Fate,
}

impl State {
    fn fate(&self, link: usize) -> Option<Fate> {
        let caught = self.caught.filter(|caught| caught.link == link);
        caught.map(|caught| caught.fate)
    }
}

impl Relay {
    /// Starts forwarding to `127.0.0.1:upstream`.
    pub async fn start(upstream: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.expect("a free loopback port");
        let state = watch::Sender::new(State {
            upstream,
            ..State::default()
        });
        Self {
            port: listener.local_addr().expect("a bound address").port(),
            task: tokio::spawn(accept(listener, state.clone())),
            state,
        }
    }

    /// The port on `127.0.0.1` for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has ever accepted.
    pub fn accepted(&self) -> usize {
        self.state.borrow().accepted
    }

    /// How many connections are open.
    pub fn open(&self) -> usize {
        self.state.borrow().open
    }

    /// The most connections that were open at once.
    pub fn peak(&self) -> usize {
        self.state.borrow().peak
    }

    /// How often a server has spoken after a client. It is exact for one connection at a time.
    pub fn round_trips(&self) -> usize {
        self.state.borrow().round_trips
    }

    /// From now on, holds each piece of traffic back this long, in both directions.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Sends new connections to `127.0.0.1:upstream`, as a name or a proxy does after a failover.
    pub fn redirect(&self, upstream: u16) {
        self.state.send_modify(|state| state.upstream = upstream);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.state
            .send_modify(|state| state.cut_below = state.accepted);
    }

    /// Throws away all further traffic of the connections that are open now. New ones work.
    pub fn swallow(&self) {
        self.state
            .send_modify(|state| state.swallow_below = state.accepted);
    }

    /// Accepts the next connection and never answers it. Later ones work.
    pub fn mute_next(&self) {
        self.state.send_modify(|state| state.mute_next = true);
    }

    /// Holds all traffic, of new connections too, until [`release`](Self::release).
    /// A close passes unless it is behind bytes that are held.
    pub fn stall(&self) {
        self.state.send_modify(|state| state.stalled = true);
    }

    /// Forwards the next request that contains `marker`, and closes its connection when the
    /// server begins to answer. The client hears nothing, and the request has run before it sees
    /// the close. Choose a marker that no login, reset or ping contains.
    pub fn cut_after(&self, marker: impl AsRef<[u8]>) {
        self.set_trap(marker.as_ref(), Fate::Cut);
    }

    /// Forwards the next request that contains `marker`, and holds all replies on its connection
    /// until [`release`](Self::release).
    pub fn hold_after(&self, marker: impl AsRef<[u8]>) {
        self.set_trap(marker.as_ref(), Fate::Hold);
    }

    /// Waits until the marked request has been seen.
    pub async fn marker_seen(&self) {
        let mut state = self.state.subscribe();
        let seen = state.wait_for(|state| state.trap.is_none());
        let seen = tokio::time::timeout(PATIENCE, seen).await.is_ok();
        assert!(seen, "no request contained the marker");
    }

    /// Lets everything through that [`stall`](Self::stall) or [`hold_after`](Self::hold_after) held.
    pub fn release(&self) {
        self.state.send_modify(|state| {
            state.stalled = false;
            state.caught.take_if(|caught| caught.fate == Fate::Hold);
        });
    }

    fn set_trap(&self, marker: &[u8], fate: Fate) {
        assert!(!marker.is_empty(), "an empty marker");
        let marker = marker.into();
        self.state
            .send_modify(|state| state.trap = Some(Trap { marker, fate }));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, state: watch::Sender<State>) {
    let mut links = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("the relay's next client");
        let (mut id, mut mute) = (0, false);
        state.send_modify(|state| {
            (id, mute) = (state.accepted, std::mem::take(&mut state.mute_next));
            state.accepted += 1;
            state.open += 1;
            state.peak = state.peak.max(state.open);
        });
        let (upstream, state) = (state.borrow().upstream, state.clone());
        links.spawn(Link { id, state }.run(client, (!mute).then_some(upstream)));
        while links.try_join_next().is_some() {}
    }
}

/// One client's connection.
struct Link {
    id: usize,
    state: watch::Sender<State>,
}

impl Link {
    async fn run(self, mut client: TcpStream, upstream: Option<u16>) {
        tokio::select! {
            biased;
            () = self.until(|state| self.id < state.cut_below) => {}
            _ = self.forward(&mut client, upstream) => {}
        }
        // Counted before the client can see the close and open a replacement.
        self.state.send_modify(|state| state.open -= 1);
    }

    async fn forward(&self, client: &mut TcpStream, upstream: Option<u16>) -> io::Result<()> {
        let Some(port) = upstream else {
            return tokio::io::copy(client, &mut tokio::io::sink())
                .await
                .map(drop);
        };
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::select! {
            ended = self.requests(from_client, to_server) => ended?,
            ended = self.replies(from_server, to_client) => ended?,
        }
        if self.state.borrow().fate(self.id) == Some(Fate::Cut) {
            // The answer may be to an earlier request. Only its close shows that the server is done.
            server.shutdown().await?;
            tokio::io::copy(&mut server, &mut tokio::io::sink()).await?;
        }
        Ok(())
    }

    async fn requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK];
        let mut recent = Vec::new();
        while let length @ 1.. = from.read(&mut chunk).await? {
            if self.passes().await {
                self.look_for_marker(&mut recent, &chunk[..length]);
                self.note_turn(true);
                // If the server has gone, its last words are still to be passed on.
                let _ = to.write_all(&chunk[..length]).await;
            }
        }
        // The client has closed its half. The server's close ends the link, if it can get through.
        to.shutdown().await?;
        self.until(|state| self.id < state.swallow_below || state.fate(self.id).is_some())
            .await;
        Ok(())
    }

    async fn replies(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK];
        while let length @ 1.. = from.read(&mut chunk).await? {
            if self.state.borrow().fate(self.id) == Some(Fate::Cut) {
                return Ok(());
            }
            self.until(|state| state.fate(self.id) != Some(Fate::Hold))
                .await;
            if self.passes().await {
                self.note_turn(false);
                to.write_all(&chunk[..length]).await?;
            }
        }
        self.until(|state| self.id >= state.swallow_below).await;
        Ok(())
    }

    /// Waits out a delay or a stall, and says whether to forward what was just read.
    async fn passes(&self) -> bool {
        let delay = self.state.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.until(|state| !state.stalled).await;
        self.id >= self.state.borrow().swallow_below
    }

    fn note_turn(&self, asks: bool) {
        self.state.send_if_modified(|state| {
            state.round_trips += usize::from(state.asked && !asks);
            state.asked = asks;
            false
        });
    }

    /// `recent` keeps the end of earlier chunks, since a marker may straddle two.
    fn look_for_marker(&self, recent: &mut Vec<u8>, chunk: &[u8]) {
        self.state.send_if_modified(|state| {
            let Some(Trap { marker, fate }) = &state.trap else {
                recent.clear();
                return false;
            };
            recent.extend_from_slice(chunk);
            let found = recent.windows(marker.len()).any(|bytes| *bytes == **marker);
            recent.drain(..recent.len().saturating_sub(marker.len() - 1));
            if found {
                let (link, fate) = (self.id, *fate);
                (state.trap, state.caught) = (None, Some(Caught { link, fate }));
            }
            found
        });
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // It fails only without a sender, and `self` is one.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}
