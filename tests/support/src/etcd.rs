//! A throw-away etcd cluster.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use crate::process::{Folder, NotReady, Process, free_port, on_free_port, program, run};
use crate::{Authority, Identity};

/// The members of an etcd on free loopback ports, with etcd's default timing. They stop on drop.
///
/// ```no_run
/// # use tollgate_test_support::etcd::Etcd;
/// let mut etcd = Etcd::start(3);
/// etcd.stop(etcd.leader());
/// ```
pub struct Etcd {
    members: Vec<Member>,
    /// Its flags for TLS, and `etcdctl`'s.
    tls: Option<[Vec<String>; 2]>,
    folder: Folder,
}

struct Member {
    process: Option<Process>,
    port: u16,
    peer_port: u16,
}

impl Etcd {
    /// Starts a cluster, and blocks until it has a leader.
    pub fn start(members: usize) -> Self {
        Self::launch(members, None)
    }

    /// Starts one member that serves TLS as `localhost`, to clients with a certificate from
    /// `authority`. [`ctl`](Self::ctl) has one for the user `root`.
    pub fn with_tls(authority: &Authority) -> Self {
        let flags = |names: [&str; 3], Identity { certificate, key }| {
            let paths = [authority.certificate().to_owned(), certificate, key];
            let flags = names.iter().zip(paths);
            Vec::from_iter(flags.map(|(name, path)| format!("--{name}={}", path.display())))
        };
        let server = authority.server(&["localhost"]);
        let mut server = flags(["trusted-ca-file", "cert-file", "key-file"], server);
        server.push("--client-cert-auth".to_owned());
        let client = flags(["cacert", "cert", "key"], authority.client("root"));
        Self::launch(1, Some([server, client]))
    }

    fn launch(members: usize, tls: Option<[Vec<String>; 2]>) -> Self {
        on_free_port(|_| {
            let member = |_| Member {
                process: None,
                port: free_port(),
                peer_port: free_port(),
            };
            let mut etcd = Self {
                members: (0..members).map(member).collect(),
                tls: tls.clone(),
                folder: Folder::new(),
            };
            etcd.start_members().map(|()| etcd)
        })
    }

    fn start_members(&mut self) -> Result<(), NotReady> {
        let stopped = (0..self.members.len()).filter(|nth| self.members[*nth].process.is_none());
        let log = |nth| self.folder.path().join(format!("{nth}.log"));
        let spawn = |nth| (nth, Process::spawn(&mut self.command(nth), &log(nth)));
        // All of them first, since none is ready without a quorum.
        for (nth, process) in Vec::from_iter(stopped.map(spawn)) {
            let ready = process.wait_until(|log| log.contains("ready to serve client requests"));
            self.members[nth].process = Some(ready?);
        }
        Ok(())
    }

    fn command(&self, nth: usize) -> Command {
        let peer = |nth: usize| format!("http://127.0.0.1:{}", self.members[nth].peer_port);
        let cluster = (0..self.members.len()).map(|nth| format!("m{nth}={}", peer(nth)));
        let client = self.url(nth).replace("localhost", "127.0.0.1");
        let mut command = self.folder.command(program("etcd"));
        command
            .arg(format!("--name=m{nth}"))
            .arg(format!("--listen-client-urls={client}"))
            .arg(format!("--advertise-client-urls={client}"))
            .arg(format!("--listen-peer-urls={}", peer(nth)))
            .arg(format!("--initial-advertise-peer-urls={}", peer(nth)))
            .arg("--initial-cluster")
            .arg(Vec::from_iter(cluster).join(","))
            .args(["--enable-grpc-gateway=false", "--bcrypt-cost=4"])
            .arg("--unsafe-no-fsync")
            .args(self.tls.iter().flat_map(|[server, _]| server));
        command
    }

    /// The clients' port of each member.
    pub fn ports(&self) -> Vec<u16> {
        self.members.iter().map(|member| member.port).collect()
    }

    /// The clients' URL of each member.
    pub fn urls(&self) -> Vec<String> {
        (0..self.members.len()).map(|nth| self.url(nth)).collect()
    }

    fn url(&self, nth: usize) -> String {
        match self.tls {
            Some(_) => format!("https://localhost:{}", self.members[nth].port),
            None => format!("http://127.0.0.1:{}", self.members[nth].port),
        }
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|nth| self.members[*nth].process.is_some())
    }

    /// Runs `etcdctl` against a running member, and gives what it printed.
    pub fn ctl(&self, words: &[&str]) -> String {
        let member = self.running().next().expect("a running member");
        let mut command = self.folder.command(program("etcdctl"));
        command.env("ETCDCTL_API", "3");
        command.arg(format!("--endpoints={}", self.url(member)));
        command.args(self.tls.iter().flat_map(|[_, client]| client));
        run(command.args(words)).trim_end().to_owned()
    }

    /// Every key that it holds.
    pub fn keys(&self) -> Vec<String> {
        let keys = self.ctl(&["get", "", "--prefix", "--keys-only"]);
        let keys = keys.lines().filter(|line| !line.is_empty());
        keys.map(str::to_owned).collect()
    }

    /// The value of a series in each running member, of a cluster without TLS.
    pub fn metric(&self, name: &str) -> Vec<f64> {
        let read = |nth: usize| {
            let mut stream =
                TcpStream::connect((Ipv4Addr::LOCALHOST, self.members[nth].port)).ok()?;
            let mut page = String::new();
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
            stream.read_to_string(&mut page).ok()?;
            let mut values = page.lines().filter_map(|line| line.split_once(' '));
            values.find(|(key, _)| *key == name)?.1.parse().ok()
        };
        let value = |nth| read(nth).unwrap_or_else(|| panic!("member {nth} gives no {name}"));
        self.running().map(value).collect()
    }

    /// Which member leads.
    pub fn leader(&self) -> usize {
        let mut members = self.running().zip(self.metric("etcd_server_is_leader"));
        members.find(|(_, leads)| *leads > 0.0).expect("a leader").0
    }

    /// Kills a member. Its data is kept.
    pub fn stop(&mut self, nth: usize) {
        self.members[nth].process = None;
    }

    /// Starts the stopped members again, and blocks until they serve.
    pub fn restart(&mut self) {
        self.start_members().expect("a restart on the same ports");
    }
}
