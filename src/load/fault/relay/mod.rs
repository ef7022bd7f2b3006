//! The relay: a port on loopback for each server. It passes bytes on without reading them, so TLS
//! stays end to end.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Kind, Plan, Window, url};

pub(super) const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// One direction of a connection holds at most this many reads of this size.
const CHUNKS: usize = 64;
const CHUNK: usize = 16 * 1024;

const BACKLOG: u32 = 4096;

/// Keeps a listener from spinning while the process has no file to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Before,
    During,
    After,
}

/// Dropping it closes its ports and connections.
pub(in crate::load) struct Relay {
    shared: Arc<Shared>,
    ports: HashMap<(String, u16), u16>,
    listeners: JoinSet<()>,
}

struct Shared {
    plan: Plan,
    stage: watch::Sender<Stage>,
    /// The connections whose end the broker has not closed.
    open: watch::Sender<usize>,
    trouble: watch::Sender<Option<(String, Option<crate::Cause>)>>,
}

/// Counts as one of [`Shared::open`].
struct Open(Arc<Shared>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.send_modify(|open| *open -= 1);
    }
}

impl Relay {
    pub(in crate::load) fn new(plan: Plan) -> Self {
        let shared = Shared {
            plan,
            stage: watch::Sender::new(Stage::Before),
            open: watch::Sender::new(0),
            trouble: watch::Sender::new(None),
        };
        Self {
            shared: Arc::new(shared),
            ports: HashMap::new(),
            listeners: JoinSet::new(),
        }
    }

    /// The URL that reaches the same servers through this relay.
    pub(in crate::load) fn divert(
        &mut self,
        broker: &crate::Broker,
        url: &str,
    ) -> Result<String, String> {
        url::divert(broker, url, |host, port| {
            (self.listen(host, port)).map_err(|error| format!("cannot listen on loopback: {error}"))
        })
    }

    fn listen(&mut self, host: &str, port: u16) -> io::Result<u16> {
        let server = (host.to_owned(), port);
        if let Some(port) = self.ports.get(&server) {
            return Ok(*port);
        }
        let socket = TcpSocket::new_v4()?;
        socket.bind((LOOPBACK, 0).into())?;
        let port = socket.local_addr()?.port();
        (self.listeners).spawn(
            self.shared
                .clone()
                .accept(socket.listen(BACKLOG)?, server.clone()),
        );
        self.ports.insert(server, port);
        Ok(port)
    }

    /// Begins the fault on time, and ends it on time, whatever the caller is busy with. Dropping
    /// the result calls that off.
    pub(in crate::load) fn inject(&self, window: Window) -> JoinSet<()> {
        let shared = self.shared.clone();
        JoinSet::from_iter([async move {
            sleep_until(window.from.into()).await;
            shared.stage.send_replace(Stage::During);
            sleep_until(window.until.into()).await;
            shared.stage.send_replace(Stage::After);
        }])
    }

    /// Ends the fault, if it is under way.
    pub(in crate::load) fn lift(&self) {
        if *self.shared.stage.borrow() == Stage::During {
            self.shared.stage.send_replace(Stage::After);
        }
    }

    /// The latest failure that was not meant.
    pub(in crate::load) fn trouble(&self) -> Option<(String, Option<crate::Cause>)> {
        self.shared.trouble.borrow().clone()
    }

    /// The connections that are still open when closes have had `patience` to arrive.
    pub(in crate::load) async fn leaked(&self, patience: Duration) -> usize {
        let mut open = self.shared.open.subscribe();
        let _ = timeout(patience, open.wait_for(|open| *open == 0)).await;
        *open.borrow()
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, server: (String, u16)) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    drop(connections.spawn(self.clone().serve(client, server.clone())))
                }
                Err(error) => {
                    self.complain("the relay cannot accept a connection", &error);
                    sleep(ACCEPT_PAUSE).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self: Arc<Self>, mut client: TcpStream, server: (String, u16)) {
        self.open.send_modify(|open| *open += 1);
        let mut open = Some(Open(self.clone()));
        let is_cut = self.plan.kind == Kind::Cut && *self.stage.borrow() != Stage::After;
        tokio::select! {
            biased;
            () = self.reach(|stage| stage != Stage::Before), if is_cut => {}
            _ = self.carry(&mut client, &server, &mut open) => {}
        }
        // Only half of it is closed here, to see whether the broker closes the other.
        let _ = client.shutdown().await;
        let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
    }

    async fn carry(
        &self,
        client: &mut TcpStream,
        (host, port): &(String, u16),
        open: &mut Option<Open>,
    ) -> io::Result<()> {
        self.hold(Instant::now()).await;
        let mut server = (TcpStream::connect((&**host, *port)).await).inspect_err(|error| {
            self.complain(&format!("the relay cannot reach {host} port {port}"), error);
        })?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let up = async {
            self.pump(from_client, to_server).await?;
            drop(open.take());
            Ok(())
        };
        tokio::try_join!(up, self.pump(from_server, to_client)).map(drop)
    }

    /// Reads ahead of its writes, so that a delay is latency and does not add up along a reply.
    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (sender, mut chunks) = mpsc::channel(CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK];
            // What came before a reset is still passed on: it may be the server's last word.
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let _ = sender
                    .send((Instant::now(), buffer[..length].to_vec()))
                    .await;
            }
            Ok(())
        };
        let write = async {
            while let Some((arrived, chunk)) = chunks.recv().await {
                self.hold(arrived).await;
                to.write_all(&chunk).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Keeps back what arrived at this time, for as long as the fault says.
    async fn hold(&self, arrived: Instant) {
        if *self.stage.borrow() != Stage::During {
            return;
        }
        let lifted = self.reach(|stage| stage == Stage::After);
        match self.plan.kind {
            Kind::Slow => drop(timeout_at(arrived + self.plan.delay / 2, lifted).await),
            Kind::Cut | Kind::Stall => lifted.await,
        }
    }

    async fn reach(&self, wanted: impl Fn(Stage) -> bool) {
        let _ = self
            .stage
            .subscribe()
            .wait_for(|stage| wanted(*stage))
            .await;
    }

    fn complain(&self, what: &str, error: &io::Error) {
        let cause = crate::Cause::of_shortage(error);
        self.trouble
            .send_replace(Some((format!("{what}: {error}"), cause)));
    }
}

#[cfg(test)]
mod tests;
