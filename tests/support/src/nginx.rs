//! A throw-away nginx.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;

use crate::process::{Folder, NotReady, Process, free_port, on_free_port, program, run};
use crate::{Authority, Identity};

/// An nginx on a free loopback port, stopped on drop. It serves a folder that is empty at first,
/// and takes `PUT` and `DELETE` there.
pub struct Nginx {
    process: Option<Process>,
    port: u16,
    tls_port: Option<u16>,
    setup: NginxBuilder,
    folder: Folder,
}

/// How to start an [`Nginx`].
#[derive(Clone, Default)]
#[must_use]
pub struct NginxBuilder {
    config: String,
    users: String,
    tls: bool,
}

impl NginxBuilder {
    /// Adds a user, and has every file need basic authentication.
    pub fn user(mut self, name: &str, password: &str) -> Self {
        self.users += &format!("{name}:{{PLAIN}}{password}\n");
        self
    }

    /// Also serves TLS as `identity`, on a port of its own. With `config("ssl_verify_client on;")`
    /// clients need a certificate from `authority`.
    pub fn tls(mut self, authority: &Authority, identity: &Identity) -> Self {
        self.tls = true;
        self.config(&format!("ssl_certificate {:?};", identity.certificate))
            .config(&format!("ssl_certificate_key {:?};", identity.key))
            .config(&format!(
                "ssl_client_certificate {:?};",
                authority.certificate()
            ))
    }

    /// Adds directives to the `server` block.
    pub fn config(mut self, directives: &str) -> Self {
        self.config.extend([directives, "\n"]);
        self
    }

    /// Starts the server and blocks until it is ready.
    pub fn start(self) -> Nginx {
        on_free_port(|port| {
            let folder = Folder::new();
            run(folder.command("mkdir").arg("files"));
            let mut server = Nginx {
                process: None,
                port,
                tls_port: self.tls.then(free_port),
                setup: self.clone(),
                folder,
            };
            server.launch().map(|()| server)
        })
    }
}

impl Nginx {
    /// Starts a server without passwords, and blocks until it is ready.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// A server with passwords, TLS or other settings.
    pub fn builder() -> NginxBuilder {
        NginxBuilder::default()
    }

    /// The port on `127.0.0.1` without TLS.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The port on `127.0.0.1` with TLS.
    pub fn tls_port(&self) -> u16 {
        self.tls_port.expect("a server started with TLS")
    }

    /// The URL of [`port`](Self::port), without credentials or a path.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Where the file is that the server calls `/name`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("files").join(name)
    }

    /// Writes the file that the server calls `/name`.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.folder.write(format!("files/{name}"), contents);
    }

    /// How many clients the server counts, without the one that asks.
    pub fn connections(&self) -> usize {
        let status = self.status();
        let count = status.split("Active connections:").nth(1);
        let count = count.and_then(|rest| rest.split_whitespace().next()?.parse::<usize>().ok());
        count.unwrap_or_else(|| panic!("no count in {status:?}")) - 1
    }

    /// The first line of each request that the server has finished with. It may not finish with
    /// the last one of a connection until the client has closed that.
    pub fn requests(&self) -> Vec<String> {
        // The server has one thread, so it has logged its earlier replies when it gives this one.
        self.status();
        let log = fs::read_to_string(self.folder.path().join("access.log"));
        (log.expect("the access log").lines().map(str::to_owned)).collect()
    }

    /// Kills the server, and starts it again on the same ports with the same files.
    pub fn restart(&mut self) {
        self.process = None;
        self.launch().expect("a restart on the same port");
    }

    fn status(&self) -> String {
        let mut reply = String::new();
        let asked = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).and_then(|mut socket| {
            socket.write_all(b"GET / HTTP/1.0\r\nHost: status\r\n\r\n")?;
            socket.read_to_string(&mut reply)
        });
        asked.expect("the server's status");
        reply
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        let mut server = self.setup.config.clone();
        server.extend((self.tls_port).map(|port| format!("listen 127.0.0.1:{port} ssl;\n")));
        if !self.setup.users.is_empty() {
            let users = self.folder.write("users", &self.setup.users);
            server += &format!("auth_basic test; auth_basic_user_file {users:?};\n");
        }
        let config = include_str!("nginx.conf")
            .replace("@PORT@", &self.port.to_string())
            .replace("@SERVER@", &server);
        let (folder, config) = (self.folder.path(), self.folder.write("nginx.conf", config));
        let mut command = self.folder.command(program("nginx"));
        command.args(["-e", "stderr", "-p"]).arg(folder);
        command.arg("-c").arg(config);
        // This is written once the ports are bound.
        let pid = folder.join("nginx.pid");
        let _ = fs::remove_file(&pid);
        let process = Process::spawn(&mut command, &folder.join("nginx.log"));
        self.process = Some(process.wait_until(|_| pid.exists())?);
        Ok(())
    }
}
