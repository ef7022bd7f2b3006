//! A throw-away mail server.

use std::fs;

use crate::Identity;
use crate::process::{Folder, NotReady, Process, on_free_port};

/// aiosmtpd on a free loopback port, stopped on drop. It passes no mail on.
///
/// It refuses `no550@…` with 550, and likewise with any other code. A message for `late451@…` is
/// refused after its data, and one for `void@example.com` is accepted and not kept.
pub struct SmtpServer {
    process: Option<Process>,
    port: u16,
    arguments: Vec<String>,
    folder: Folder,
}

impl SmtpServer {
    /// Starts a server with these arguments of `smtp_server.py`, and blocks until it is ready.
    pub fn start(arguments: &[&str]) -> Self {
        on_free_port(|port| {
            let mut server = Self {
                process: None,
                port,
                arguments: arguments.iter().map(ToString::to_string).collect(),
                folder: Folder::new(),
            };
            server.launch().map(|()| server)
        })
    }

    /// Starts one that offers STARTTLS as `identity`, or begins with TLS given `--implicit`.
    pub fn with_tls(identity: &Identity, arguments: &[&str]) -> Self {
        let certificate = format!("--certificate={}", identity.certificate.display());
        let key = format!("--key={}", identity.key.display());
        Self::start(&[&[&*certificate, &*key], arguments].concat())
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL without TLS or credentials.
    pub fn url(&self) -> String {
        format!("smtp://127.0.0.1:{}?tls=off", self.port)
    }

    /// Each message that it has accepted, as JSON.
    pub fn mail(&self) -> Vec<String> {
        let text = fs::read_to_string(self.folder.path().join("mail.jsonl")).unwrap_or_default();
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines.map(str::to_owned).collect()
    }

    /// The AUTH, MAIL, NOOP, RSET and QUIT commands since it was started.
    pub fn commands(&self) -> Vec<String> {
        let log = self.log();
        let commands = log.lines().filter_map(|line| line.strip_prefix("command "));
        commands.map(str::to_owned).collect()
    }

    /// What it has logged since it was started.
    pub fn log(&self) -> String {
        self.process.as_ref().expect("a running server").log()
    }

    /// Kills the server, and starts it again on the same port and with the same mail.
    pub fn restart(&mut self) {
        self.process = None;
        self.launch().expect("a restart on the same port");
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        // Debian's packages are installed for this Python, whichever is first on `PATH`.
        let mut command = self.folder.command("/usr/bin/python3");
        let script = self
            .folder
            .write("server.py", include_str!("smtp_server.py"));
        command
            .arg("-u")
            .arg(script)
            .arg(format!("--port={}", self.port));
        let log = self.folder.path().join("server.log");
        let process = Process::spawn(command.args(&self.arguments), &log);
        self.process = Some(process.wait_until(|log| log.contains("listening\n"))?);
        Ok(())
    }
}
