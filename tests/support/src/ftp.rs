//! A throw-away FTP server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Identity;
use crate::process::{Folder, NotReady, Process, on_free_port};

/// pyftpdlib on a free loopback port, stopped on drop. The user `app` has the password `right-word`,
/// and `anonymous` may only read. It runs as the current user, so both can change the same files.
pub struct FtpServer {
    process: Option<Process>,
    port: u16,
    arguments: Vec<String>,
    root: PathBuf,
    folder: Folder,
}

impl FtpServer {
    /// Starts a server with these arguments of `ftp_server.py`, and blocks until it is ready.
    pub fn start(arguments: &[&str]) -> Self {
        on_free_port(|port| {
            let folder = Folder::new();
            let root = folder.path().join("root");
            fs::create_dir(&root).expect("the server's root");
            let mut server = Self {
                process: None,
                port,
                arguments: arguments.iter().map(ToString::to_string).collect(),
                root,
                folder,
            };
            server.launch().map(|()| server)
        })
    }

    /// Starts one that insists on AUTH TLS as `identity`, or begins with TLS given `--implicit`.
    pub fn with_tls(identity: &Identity, arguments: &[&str]) -> Self {
        let certificate = format!("--certificate={}", identity.certificate.display());
        let key = format!("--key={}", identity.key.display());
        Self::start(&[&[&*certificate, &*key], arguments].concat())
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder that it serves.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The URL for `app`, without TLS.
    pub fn url(&self) -> String {
        format!("ftp://app:right-word@127.0.0.1:{}", self.port)
    }

    /// The first word of each command since it was started.
    pub fn commands(&self) -> Vec<String> {
        let log = self.process.as_ref().expect("a running server").log();
        let commands = log.lines().filter_map(|line| line.strip_prefix("command "));
        commands.map(str::to_owned).collect()
    }

    /// Kills the server, and starts it again on the same port and folder.
    pub fn restart(&mut self) {
        self.process = None;
        self.launch().expect("a restart on the same port");
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        // Debian's packages are installed for this Python, whichever is first on `PATH`.
        let mut command = Command::new("/usr/bin/python3");
        let script = self
            .folder
            .write("server.py", include_str!("ftp_server.py"));
        command
            .args(["-Iu", "-Xutf8"])
            .arg(script)
            .stdin(Stdio::null());
        command
            .arg(format!("--port={}", self.port))
            .arg("--root")
            .arg(&self.root);
        let log = self.folder.path().join("server.log");
        let process = Process::spawn(command.args(&self.arguments), &log);
        self.process = Some(process.wait_until(|log| log.contains("listening\n"))?);
        Ok(())
    }
}
