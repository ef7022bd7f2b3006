//! A throw-away Redis, and a twemproxy to put in front of it.

use std::net::TcpStream;
use std::path::PathBuf;

use crate::process::{
    Folder, NotReady, Process, free_port, on_free_port, program, program_in, run,
};
use crate::{Authority, Identity};

/// Names a folder with another `redis-server` and `redis-cli`, such as Valkey's.
const PROGRAMS: &str = "TOLLGATE_TEST_REDIS_BIN";

/// A `redis-server` on a free loopback port and a Unix socket, stopped on drop. It saves nothing.
///
/// ```no_run
/// # use tollgate_test_support::redis::RedisServer;
/// let server = RedisServer::builder().password("secret").start();
/// assert_eq!(server.cli(&["PING"]), "PONG");
/// ```
pub struct RedisServer {
    process: Option<Process>,
    port: u16,
    tls_port: Option<u16>,
    setup: RedisBuilder,
    folder: Folder,
}

/// How to start a [`RedisServer`].
#[derive(Clone, Default)]
#[must_use]
pub struct RedisBuilder {
    config: String,
    password: Option<String>,
    tls: bool,
    is_redis_itself: bool,
    is_sentinel: bool,
}

impl RedisBuilder {
    /// Gives the default user a password.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.config(&format!("requirepass {password:?}"))
    }

    /// Adds a user with ACL `rules`, such as `~* +@all`.
    pub fn user(self, name: &str, password: &str, rules: &str) -> Self {
        let password = format!(">{password}");
        self.config(&format!("user {name} on {password:?} {rules}"))
    }

    /// Also serves TLS as `identity`, on a port of its own. With `config("tls-auth-clients yes")`
    /// after this, clients need a certificate from `authority`.
    pub fn tls(mut self, authority: &Authority, identity: &Identity) -> Self {
        self.tls = true;
        self.config(&format!("tls-ca-cert-file {:?}", authority.certificate()))
            .config(&format!("tls-cert-file {:?}", identity.certificate))
            .config(&format!("tls-key-file {:?}", identity.key))
            .config("tls-auth-clients no")
    }

    /// Runs the system's Redis, even if `TOLLGATE_TEST_REDIS_BIN` names another server.
    pub fn redis_itself(mut self) -> Self {
        self.is_redis_itself = true;
        self
    }

    /// Runs it as a sentinel.
    pub fn sentinel(mut self) -> Self {
        self.is_sentinel = true;
        self
    }

    /// Adds a line of `redis.conf`.
    pub fn config(mut self, line: &str) -> Self {
        self.config.extend([line, "\n"]);
        self
    }

    /// Starts the server and blocks until it is ready.
    pub fn start(self) -> RedisServer {
        on_free_port(|port| {
            let mut server = RedisServer {
                process: None,
                port,
                tls_port: self.tls.then(free_port),
                setup: self.clone(),
                folder: Folder::new(),
            };
            server.launch().map(|()| server)
        })
    }
}

impl RedisServer {
    /// Starts a server with no password, and blocks until it is ready.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// A server with passwords, TLS or other settings.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// The port on `127.0.0.1` without TLS.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The port on `127.0.0.1` with TLS.
    pub fn tls_port(&self) -> u16 {
        self.tls_port.expect("a server started with TLS")
    }

    /// The Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("redis.sock")
    }

    /// The URL of [`port`](Self::port), without credentials.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs one command with `redis-cli` as the default user, over the Unix socket, and returns
    /// what it printed less the last line break. Each call is a connection in the server's counts.
    pub fn cli(&self, command: &[&str]) -> String {
        let mut cli = self.folder.command(program_in(PROGRAMS, "redis-cli"));
        match &self.setup.password {
            Some(password) => cli.env("REDISCLI_AUTH", password),
            None => cli.env_remove("REDISCLI_AUTH"),
        };
        let printed = run(cli.arg("-e").arg("-s").arg(self.socket()).args(command));
        printed.trim_end_matches(['\r', '\n']).to_owned()
    }

    /// The `CLIENT LIST` line of each client that came over TCP.
    pub fn clients(&self) -> Vec<String> {
        let list = self.cli(&["CLIENT", "LIST"]);
        let over_tcp = list.lines().filter(|line| line.contains(" addr=127."));
        over_tcp.map(str::to_owned).collect()
    }

    /// One field of `INFO everything`, if the server reports it.
    pub fn info(&self, field: &str) -> Option<String> {
        let info = self.cli(&["INFO", "everything"]);
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find_map(|(name, value)| (name == field).then(|| value.to_owned()))
    }

    /// What the running server has logged so far.
    pub fn log(&self) -> String {
        self.process.as_ref().expect("a running server").log()
    }

    /// Kills the server. Its data is lost.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, and starts an empty one on the same ports.
    pub fn restart(&mut self) {
        self.stop();
        self.launch().expect("a restart on the same port");
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        let mut config = format!(
            "bind 127.0.0.1\nport {}\nunixsocket {:?}\nsave \"\"\n{}",
            self.port,
            self.socket(),
            self.setup.config
        );
        config.extend(self.tls_port.map(|port| format!("tls-port {port}\n")));
        let mut command = self.folder.command(match self.setup.is_redis_itself {
            true => program("redis-server"),
            false => program_in(PROGRAMS, "redis-server"),
        });
        command.arg(self.folder.write("redis.conf", config));
        command.args(self.setup.is_sentinel.then_some("--sentinel"));
        let process = Process::spawn(&mut command, &self.folder.path().join("redis.log"));
        let signs = ["ready to accept connections", "+monitor"];
        let ready = |log: &str| signs.iter().any(|sign| log.to_lowercase().contains(sign));
        self.process = Some(process.wait_until(ready)?);
        Ok(())
    }
}

/// A twemproxy on a free loopback port, stopped on drop.
pub struct Twemproxy {
    _process: Process,
    port: u16,
    _folder: Folder,
}

impl Twemproxy {
    /// Starts one that spreads keys over `servers` and asks for the password of the first, and
    /// blocks until it is ready.
    pub fn start(servers: &[&RedisServer]) -> Self {
        let folder = Folder::new();
        let mut pool = "  redis: true\n  hash: md5\n  distribution: modula\n".to_owned();
        let password = servers[0].setup.password.as_ref();
        pool.extend(password.map(|password| format!("  redis_auth: {password}\n")));
        pool += "  servers:\n";
        for (nth, server) in servers.iter().enumerate() {
            pool += &format!("    - 127.0.0.1:{}:1 shard{nth}\n", server.port);
        }
        let (process, port) = on_free_port(|port| {
            let config = format!("pool:\n  listen: 127.0.0.1:{port}\n{pool}");
            let mut command = folder.command(program("nutcracker"));
            command
                .arg("-c")
                .arg(folder.write("nutcracker.yml", config));
            // An empty name for the log is stderr.
            command.args(["-o", "", "-a", "127.0.0.1", "-s", &free_port().to_string()]);
            let process = Process::spawn(&mut command, &folder.path().join("nutcracker.log"));
            // It logs nothing once it listens.
            let listens = |_: &str| TcpStream::connect(("127.0.0.1", port)).is_ok();
            Ok((process.wait_until(listens)?, port))
        });
        Self {
            _process: process,
            port,
            _folder: folder,
        }
    }

    /// Its URL, without credentials.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}
