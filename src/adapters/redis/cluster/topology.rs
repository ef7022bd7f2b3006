//! A cluster's nodes and their slots, and the task that asks again when they are in doubt.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::cmd;
use tokio::time::{Instant, sleep, timeout};

use super::keys::SLOTS;
use crate::adapters::lock;
use crate::adapters::redis::connection::Link;
use crate::adapters::redis::error::from_driver;
use crate::adapters::redis::line::{Line, Lines};
use crate::adapters::redis::login::Login;
use crate::adapters::redis::params::Params;
use crate::adapters::redis::wire::Wire;
use crate::adapters::site::{Endpoint, canonical_host};
use crate::{Error, ErrorKind, Result};

const TICK: Duration = Duration::from_millis(100);

/// How long a connect to one node may take, and how long the monitor waits for an answer.
const CONNECT_WITHIN: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_millis(500);

pub(in crate::adapters::redis) struct Node {
    /// Its place among the nodes, which it keeps for good.
    pub(super) index: u32,
    address: Endpoint,
    params: Params,
    lines: Lines,
    state: Mutex<NodeState>,
}

#[derive(Default)]
struct NodeState {
    /// Its IP address, by which a redirect may name it.
    ip: String,
    /// The cluster has it, and does not take it to have failed.
    is_up: bool,
    /// Until then, a connect fails at once with this.
    failure: Option<(Instant, Error)>,
}

/// A pool's factory. It is empty unless the server has turned out to be a node of a cluster.
#[derive(Default)]
pub(in crate::adapters::redis) struct Topology {
    nodes: Mutex<Vec<Arc<Node>>>,
    /// For each slot, 1 more than its node's index, or 0.
    owners: std::sync::OnceLock<Box<[AtomicU32]>>,
    is_in_doubt: AtomicBool,
    /// The latest connect's, while the monitor runs.
    login: Mutex<Option<Login>>,
}

/// One line of `CLUSTER NODES`.
struct Entry<'a> {
    address: Endpoint,
    ip: &'a str,
    is_asked: bool,
    is_up: bool,
    slots: Vec<(usize, usize)>,
}

impl<'a> Entry<'a> {
    /// `ID IP:PORT@BUS,NAME FLAGS PRIMARY PING PONG EPOCH LINK SLOT…`. A node on its own has no IP.
    fn parse(line: &'a str, asked: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (mut names, flags) = (fields.next()?.split(','), fields.next()?);
        let has = |flag| flags.split(',').any(|one| one == flag);
        let (ip, port) = names.next()?.split('@').next()?.rsplit_once(':')?;
        let host = [names.next().unwrap_or(""), ip, asked]
            .into_iter()
            .find(|one| !one.is_empty())?;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some((first.parse().ok()?, last.parse().ok()?))
                .filter(|(first, last)| first <= last && *last < SLOTS)
        };
        let entry = Self {
            address: Endpoint::direct(canonical_host(host).ok()?, port.parse().ok()?),
            ip,
            is_asked: has("myself"),
            is_up: !has("fail"),
            slots: fields.skip(5).filter_map(range).collect(),
        };
        (!has("handshake") && !has("noaddr")).then_some(entry)
    }
}

impl Node {
    pub(super) async fn connect(&self, login: &Login, topology: &Topology) -> Result<Link> {
        let began = Instant::now();
        if let Some((_, error)) =
            (lock(&self.state).failure.as_ref()).filter(|(until, _)| began < *until)
        {
            return Err(error.clone());
        }
        let line = self.lines.add();
        let lost = |cause| {
            Err(Error::new(
                ErrorKind::Connection,
                format!("{}: {cause}", self.address),
            ))
        };
        let opened = tokio::select! {
            opened = timeout(CONNECT_WITHIN, login.open(&self.params)) => opened.unwrap_or_else(|_| lost("no answer within 3s")),
            cause = line.until_cut() => lost(cause),
        };
        let (mut wire, identity) = opened.inspect_err(|error| {
            // So that a mute node holds the pool's connections for a small part of the time.
            let until = Instant::now() + TICK.max(4 * began.elapsed());
            lock(&self.state).failure = Some((until, error.clone()));
            topology.doubt();
        })?;
        line.note_answer();
        wire.line = Some(line);
        Ok(Link { wire, identity })
    }

    pub(super) fn adopt(&self, wire: &mut Wire) {
        wire.line = Some(self.lines.add());
    }
}

impl Topology {
    fn owners(&self) -> &[AtomicU32] {
        self.owners
            .get_or_init(|| (0..SLOTS).map(|_| AtomicU32::new(0)).collect())
    }

    #[inline]
    pub(super) fn owner(&self, slot: u16) -> Option<u32> {
        self.owners()
            .get(usize::from(slot))?
            .load(Relaxed)
            .checked_sub(1)
    }

    pub(super) fn set_owner(&self, slot: u16, node: u32) {
        self.owners()
            .get(usize::from(slot))
            .inspect(|owner| owner.store(node + 1, Relaxed));
    }

    pub(super) fn node(&self, index: u32) -> Arc<Node> {
        lock(&self.nodes)[index as usize].clone()
    }

    /// Those that have slots.
    pub(super) fn primaries(&self) -> Vec<u32> {
        let mut all = Vec::from_iter((0..SLOTS as u16).filter_map(|slot| self.owner(slot)));
        all.dedup();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Those that are up and have not just failed a connect, in any order.
    pub(super) fn candidates(&self) -> Vec<Arc<Node>> {
        let is_fit = |node: &&Arc<Node>| {
            let state = lock(&node.state);
            state.is_up
                && (state.failure.as_ref()).is_none_or(|(until, _)| *until <= Instant::now())
        };
        let mut nodes = Vec::from_iter(lock(&self.nodes).iter().filter(is_fit).cloned());
        fastrand::shuffle(&mut nodes);
        nodes
    }

    /// The node that a redirect names. One without a host is on that of the node that has sent it.
    pub(super) fn named(&self, address: &str, sender: u32) -> Option<u32> {
        let (host, port) = address.rsplit_once(':')?;
        let nodes = lock(&self.nodes);
        let host = match host {
            "" => &nodes[sender as usize].address.host,
            host => host,
        };
        let is_it = |node: &&Arc<Node>| {
            port.parse() == Ok(node.address.port)
                && (node.address.host.eq_ignore_ascii_case(host) || lock(&node.state).ip == host)
        };
        nodes.iter().rfind(is_it).map(|node| node.index)
    }

    pub(super) fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }

    /// Takes over what the node behind `wire` knows, and gives that node. `params` lead there.
    pub(super) async fn learn(&self, wire: &mut Wire, params: &Params) -> Result<Arc<Node>> {
        let answer = wire.ask::<String>(cmd("CLUSTER").arg("NODES")).await;
        let answer = answer.map_err(from_driver)?;
        let asked = params.host().unwrap_or("localhost");
        let entries = Vec::from_iter(answer.lines().filter_map(|line| Entry::parse(line, asked)));
        let (mut nodes, mut this) = (lock(&self.nodes), None);
        // One that has been removed goes on as a cluster of its own.
        if nodes.len() > 1 && entries.iter().all(|entry| entry.slots.is_empty()) {
            let is_it = |node: &&Arc<Node>| {
                entries
                    .iter()
                    .any(|one| one.is_asked && one.address == node.address)
            };
            nodes
                .iter()
                .filter(is_it)
                .for_each(|node| lock(&node.state).is_up = false);
            return Err(Error::new(
                ErrorKind::Connection,
                "the node knows of no slots",
            ));
        }
        let mut listed = vec![false; nodes.len() + entries.len()];
        for entry in &entries {
            let known = nodes.iter().position(|node| node.address == entry.address);
            let index = known.unwrap_or(nodes.len());
            if known.is_none() {
                nodes.push(Arc::new(Node {
                    index: index as u32,
                    address: entry.address.clone(),
                    // A cluster of one may be behind a tunnel or a published port.
                    params: match entries.len() {
                        1 => params.clone(),
                        _ => params.at(entry.address.clone()),
                    },
                    lines: Lines::default(),
                    state: Mutex::default(),
                }));
            }
            listed[index] = entry.is_up;
            entry.ip.clone_into(&mut lock(&nodes[index].state).ip);
            let slots = entry.slots.iter().flat_map(|(first, last)| *first..=*last);
            slots.for_each(|slot| self.set_owner(slot as u16, index as u32));
            this = this.or(entry.is_asked.then(|| nodes[index].clone()));
        }
        for (node, is_up) in nodes.iter().zip(listed) {
            let mut state = lock(&node.state);
            match (std::mem::replace(&mut state.is_up, is_up), is_up) {
                (_, false) => (node.lines.all().iter())
                    .for_each(|line| line.cut("the cluster has given its node up")),
                (false, true) => state.failure = None,
                (true, true) => {}
            }
        }
        this.ok_or_else(|| {
            Error::new(
                ErrorKind::Connection,
                "the node does not list itself in `CLUSTER NODES`",
            )
        })
    }

    pub(super) async fn learn_from(&self, wire: &mut Wire, node: u32) -> Result<()> {
        self.learn(wire, &self.node(node).params).await.map(drop)
    }

    /// Starts the monitor, unless it runs. It ends with the pool's last link.
    pub(super) fn monitor(self: &Arc<Self>, login: &Login) {
        if lock(&self.login).replace(login.clone()).is_none() {
            tokio::spawn(self.clone().watch());
        }
    }

    /// It has a connection of its own only while the nodes are in doubt, since all of the pool's may
    /// be waiting for a node that hangs.
    async fn watch(self: Arc<Self>) {
        let mut source = None;
        loop {
            sleep(TICK).await;
            let (login, stalled) = {
                let mut login = lock(&self.login);
                let lines = Vec::from_iter(lock(&self.nodes).iter().map(|node| node.lines.all()));
                login.take_if(|_| lines.iter().all(Vec::is_empty));
                let stalls = |lines: &Vec<Arc<Line>>| {
                    lines.iter().filter(|line| line.is_stalled()).count() > 0
                };
                (login.clone(), Vec::from_iter(lines.iter().map(stalls)))
            };
            let Some(login) = login else { return };
            if !self.is_in_doubt.swap(false, Relaxed) && !stalled.contains(&true) {
                source = None;
                continue;
            }
            let ask = async {
                let (node, mut wire) = match source.take() {
                    Some(source) => source,
                    None => {
                        let candidates = self.candidates().into_iter();
                        let node = candidates
                            .min_by_key(|node| stalled.get(node.index as usize).copied())?;
                        let (wire, _) = login.open(&node.params).await.ok()?;
                        (node, wire)
                    }
                };
                self.learn(&mut wire, &node.params)
                    .await
                    .ok()
                    .map(|_| (node, wire))
            };
            source = timeout(ANSWER_WITHIN, ask).await.ok().flatten();
            if source.is_none() {
                self.doubt();
            }
        }
    }
}
