//! Redis servers that work together: under sentinels, or as a cluster.

use std::thread::sleep;
use std::time::Instant;

use crate::PATIENCE;
use crate::process::free_port;
use crate::redis::{RedisBuilder, RedisServer};
use crate::wait::POLL;

fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep(10 * POLL);
    }
}

/// A server that starts sending to a new replica at once.
pub fn primary() -> RedisBuilder {
    RedisServer::builder().config("repl-diskless-sync-delay 0")
}

/// Starts a replica of what is behind `port`, and blocks until it has caught up.
pub fn replica_of(port: u16) -> RedisServer {
    let replica = primary().config(&format!("replicaof 127.0.0.1 {port}"));
    let replica = replica.start();
    let is_up = || replica.info("master_link_status").as_deref() == Some("up");
    block_until("the replica is linked", is_up);
    replica
}

/// A primary named `shop`, its replica, and one sentinel, which is a quorum.
pub struct Sentinels {
    /// The first primary, and then its replica.
    pub servers: [RedisServer; 2],
    /// It takes a server that is silent for two seconds to be down.
    pub sentinel: RedisServer,
}

impl Sentinels {
    /// Blocks until a failover is possible.
    pub fn start() -> Self {
        let first = primary().start();
        let second = replica_of(first.port());
        let sentinel = RedisServer::builder()
            .sentinel()
            .config(&format!(
                "sentinel monitor shop 127.0.0.1 {} 1",
                first.port()
            ))
            .config("sentinel down-after-milliseconds shop 2000")
            .config("sentinel failover-timeout shop 3000")
            .start();
        let replicas = || sentinel.cli(&["SENTINEL", "REPLICAS", "shop"]);
        let is_known = || replicas().contains("master-link-status\nok");
        block_until("the sentinel knows the replica", is_known);
        let servers = [first, second];
        Self { servers, sentinel }
    }

    /// Without credentials.
    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/shop", self.sentinel.port())
    }

    /// Blocks until the sentinel names the second server.
    pub fn until_failed_over(&self) {
        let named = || (self.sentinel).cli(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "shop"]);
        let port = format!("\n{}", self.servers[1].port());
        let began = Instant::now();
        while !named().ends_with(&port) {
            assert!(began.elapsed() < PATIENCE, "{}", self.sentinel.log());
            sleep(POLL);
        }
    }
}

/// Three primaries, each with a third of the slots in their order.
pub struct Cluster {
    /// The primaries, and then any that were added.
    pub nodes: Vec<RedisServer>,
}

impl Cluster {
    /// Blocks until every node serves.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (first, last) in [("0", "5460"), ("5461", "10922"), ("10923", "16383")] {
            let node = cluster.add_node();
            node.cli(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
        }
        cluster.until_agreed();
        cluster
    }

    /// Starts a node without slots.
    pub fn add_node(&mut self) -> &RedisServer {
        let bus = free_port().to_string();
        let node = primary()
            .config("cluster-enabled yes")
            .config(&format!("cluster-port {bus}"))
            .config("cluster-node-timeout 2000")
            .start();
        let (port, epoch) = (node.port().to_string(), self.nodes.len() + 1);
        node.cli(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch.to_string()]);
        for other in &self.nodes {
            other.cli(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
        }
        self.nodes.push_mut(node)
    }

    /// Starts a replica of that node, and blocks until it has caught up.
    pub fn add_replica(&mut self, of: usize) {
        self.add_node();
        self.until_agreed();
        let (id, replica) = (self.id(of), self.nodes.last().expect("the new node"));
        replica.cli(&["CLUSTER", "REPLICATE", &id]);
        let is_up = || replica.info("master_link_status").as_deref() == Some("up");
        block_until("the replica is linked", is_up);
        let knows = |node: &RedisServer| node.cli(&["CLUSTER", "NODES"]).contains("slave");
        block_until("all know the replica", || self.nodes.iter().all(knows));
    }

    /// Blocks until each node knows every other, and serves.
    pub fn until_agreed(&self) {
        let agrees = |node: &RedisServer| {
            let known = node.cli(&["CLUSTER", "NODES"]);
            known.lines().count() == self.nodes.len()
                && !known.contains("handshake")
                && node.cli(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
        };
        block_until("the nodes agree", || self.nodes.iter().all(agrees));
    }

    /// Moves slots and their keys with `redis-cli`, and blocks until that is done.
    pub fn reshard(&self, from: usize, to: usize, slots: usize) {
        let (from, to, slots) = (self.id(from), self.id(to), slots.to_string());
        let first = format!("127.0.0.1:{}", self.nodes[0].port());
        let how = [
            "--cluster-from",
            &from,
            "--cluster-to",
            &to,
            "--cluster-slots",
            &slots,
        ];
        self.nodes[0].cli(&[&["--cluster", "reshard", &first, "--cluster-yes"], &how[..]].concat());
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].cli(&["CLUSTER", "MYID"])
    }
}
