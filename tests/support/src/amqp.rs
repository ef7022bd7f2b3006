//! A throw-away RabbitMQ.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::Instant;

use crate::process::{Folder, free_port, program};
use crate::wait::{PATIENCE, POLL};
use crate::{Authority, Identity};

/// A RabbitMQ node with an `epmd` of its own, on free loopback ports. It takes seconds to start,
/// so tests [share](Self::shared) one. It is stopped and its folder removed on drop, or else when
/// this process ends.
///
/// | user | password | may |
/// | --- | --- | --- |
/// | `guest` | `guest` | do anything in `/` and in `shop` |
/// | `app` | [`PASSWORD`](Self::PASSWORD), or [`client`](Self::client) | do anything in `/` |
/// | `worker` | [`PASSWORD`](Self::PASSWORD) | read and write in `/` |
/// | `reader` | [`PASSWORD`](Self::PASSWORD) | read in `/` |
pub struct AmqpServer {
    keeper: Option<Child>,
    ports: Ports,
    folder: Folder,
}

struct Ports {
    plain: u16,
    tls: u16,
    epmd: u16,
    distribution: u16,
}

impl AmqpServer {
    /// The password of `app`, `worker` and `reader`.
    pub const PASSWORD: &str = "s3cret-marker";

    /// The largest message that the server takes, in bytes.
    pub const LARGEST_MESSAGE: usize = 4 << 20;

    /// The one server of the tests that do not stop it. Each needs queue names of its own.
    pub fn shared() -> &'static Self {
        static SERVER: LazyLock<AmqpServer> = LazyLock::new(AmqpServer::start);
        &SERVER
    }

    /// Starts a server and blocks until it is ready.
    pub fn start() -> Self {
        let mut retries = 0..3;
        loop {
            let mut server = Self::prepare();
            match server.launch() {
                Ok(()) => return server,
                Err(log) if lost_a_port(&log) && retries.next().is_some() => {}
                Err(log) => panic!("RabbitMQ did not start; its log:\n{log}"),
            }
        }
    }

    /// The port on `127.0.0.1` without TLS.
    pub fn port(&self) -> u16 {
        self.ports.plain
    }

    /// The port on `127.0.0.1` with TLS. The certificate is for `localhost` only.
    pub fn tls_port(&self) -> u16 {
        self.ports.tls
    }

    /// The URL of [`port`](Self::port), without credentials.
    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port())
    }

    /// The certificate of the authority behind the server's and the client's.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// A client certificate for the user `app`.
    pub fn client(&self) -> Identity {
        Identity {
            certificate: self.folder.path().join("client.pem"),
            key: self.folder.path().join("client.key"),
        }
    }

    /// Kills the server. What it has written to disk stays.
    pub fn stop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            let _ = keeper.stdin.take().map(|mut orders| writeln!(orders));
            let _ = keeper.wait();
        }
    }

    /// Kills the server if it runs, and starts it again on the same ports and data.
    pub fn restart(&mut self) {
        self.stop();
        if let Err(log) = self.launch() {
            panic!("RabbitMQ did not restart; its log:\n{log}");
        }
    }

    fn prepare() -> Self {
        let ports = Ports {
            plain: free_port(),
            tls: free_port(),
            epmd: free_port(),
            distribution: free_port(),
        };
        let (folder, authority) = (Folder::new(), Authority::new());
        folder.copy("ca.pem", authority.certificate());
        for (name, identity) in [
            ("server", authority.server(&["localhost"])),
            ("client", authority.client("app")),
        ] {
            folder.copy(&format!("{name}.pem"), &identity.certificate);
            folder.copy(&format!("{name}.key"), &identity.key);
        }
        let config = include_str!("amqp/rabbitmq.config")
            .replace("$FOLDER", &folder.path().to_string_lossy())
            .replace("$PORT", &ports.plain.to_string())
            .replace("$TLS_PORT", &ports.tls.to_string())
            .replace("$LARGEST_MESSAGE", &Self::LARGEST_MESSAGE.to_string());
        folder.write("rabbitmq.config", config);
        let definitions = include_str!("amqp/definitions.json");
        let definitions = definitions.replace("$PASSWORD", Self::PASSWORD);
        folder.write("definitions.json", definitions);
        folder.write("plugins", "[rabbitmq_auth_mechanism_ssl].");
        folder.write("env.conf", "");
        Self {
            keeper: None,
            ports,
            folder,
        }
    }

    fn launch(&mut self) -> Result<(), String> {
        // What Debian puts on the `PATH` is a wrapper for the system's own node.
        let debian = Some(Path::new("/usr/lib/rabbitmq/bin/rabbitmq-server"));
        let server = (std::env::var_os("TOLLGATE_TEST_RABBITMQ").map(PathBuf::from))
            .or(debian.filter(|path| path.is_file()).map(Path::to_owned))
            .unwrap_or_else(|| program("rabbitmq-server"));
        let log_file = self.folder.path().join("rabbitmq.log");
        let log = File::create(&log_file).expect("a log file");
        let mut command = self.folder.command("sh");
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.folder.path())
            .env("ERL_EPMD_PORT", self.ports.epmd.to_string())
            .env("RABBITMQ_DIST_PORT", self.ports.distribution.to_string())
            .args(["-c", include_str!("amqp/keeper.sh")])
            .arg(server)
            // An interrupt from the terminal must leave the keeper alive to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone().expect("a second handle to the log"))
            .stderr(log);
        self.keeper = Some(command.spawn().expect("a shell"));

        let deadline = Instant::now() + 4 * PATIENCE;
        loop {
            let log = fs::read(&log_file).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            if log.contains("started TLS (SSL) listener") && log.contains("started TCP listener") {
                return Ok(());
            }
            if log.contains("BOOT FAILED")
                || log.contains("Crash dump")
                || Instant::now() > deadline
            {
                return Err(log.into_owned());
            }
            thread::sleep(10 * POLL);
        }
    }
}

impl Drop for AmqpServer {
    fn drop(&mut self) {
        self.stop();
    }
}

fn lost_a_port(log: &str) -> bool {
    log.contains("eaddrinuse") || log.contains("in use")
}
