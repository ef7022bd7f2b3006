//! A throw-away OpenSSH server.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::process::{Folder, NotReady, Process, on_free_port, program, run};

/// From `openssl passwd -6 -salt tollgate right-word`.
pub(crate) const PASSWORD_HASH: &str = "$6$tollgate$c0W9gsPjR5E8K0rUxehkk4jGK1fO4LP6TZnUV61YqKFIvFC79XwrKLhsAoiwyI0.SQtCwSdPQtc3Ftek2p2Ij.";

/// An `sshd` on a free loopback port that serves only SFTP, stopped on drop. It has the host keys
/// `ed25519` and `ecdsa`, and the user `app`, with the key `id` and the password `right-word`.
///
/// It runs without privileges. Through `nss_wrapper` it takes its users from a file of its own, so
/// it depends on no account of the system's: `sshd` refuses a locked one, as `nobody` is.
pub struct SftpServer {
    process: Option<Process>,
    port: u16,
    folder: Folder,
}

impl SftpServer {
    /// Starts a server, and blocks until it is ready.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Like [`start`](Self::start), with `sftp-server`'s options, such as `-R`.
    pub fn start_with(options: &str) -> Self {
        Self::configured("", options)
    }

    /// Like [`start_with`](Self::start_with), with more lines for `sshd_config`.
    pub fn configured(settings: &str, options: &str) -> Self {
        let folder = Folder::new();
        let mut server = Self {
            process: None,
            port: 0,
            folder,
        };
        run(server.folder.command("mkdir").args(["-p", "home/files"]));
        server.make_key("ed25519", &["-t", "ed25519", "-N", ""]);
        server.make_key("ecdsa", &["-t", "ecdsa", "-N", ""]);
        server.authorize("id", &["-t", "ed25519", "-N", ""]);
        let at = server.folder.path().display();
        let config = format!(
            "ListenAddress 127.0.0.1\nPidFile none\nHostKey {at}/ed25519\nHostKey {at}/ecdsa\n\
             AuthorizedKeysFile {at}/authorized_keys\nStrictModes no\nUsePAM no\n\
             KbdInteractiveAuthentication no\nDisableForwarding yes\n\
             MaxStartups 200\nSubsystem sftp internal-sftp\n\
             ForceCommand internal-sftp -d {at}/home {options}\n{settings}\n"
        );
        server.folder.write("sshd_config", config);
        let owner = server.root().metadata().expect("the root's owner");
        let (user, group) = (owner.uid(), owner.gid());
        let account = format!("app:{PASSWORD_HASH}:{user}:{group}::{at}/home:/bin/sh\n");
        server.folder.write("passwd", account);
        server.folder.write("group", format!("app:x:{group}:\n"));
        on_free_port(|port| {
            server.port = port;
            server.launch()
        });
        server
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// An empty folder to work in: `files`, in the login folder.
    pub fn root(&self) -> PathBuf {
        self.file("home/files")
    }

    /// One of the server's own files, such as the authorized private key `id`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL of [`root`](Self::root) through `port`, with the key and the server's fingerprint.
    pub fn url(&self, port: u16) -> String {
        let (key, fingerprint) = (self.file("id"), self.fingerprint("ed25519"));
        let key = key.display();
        format!("sftp://app@127.0.0.1:{port}/~/files?key={key}&fingerprint={fingerprint}")
    }

    /// Makes the key `name` with these options of `ssh-keygen`.
    pub fn make_key(&self, name: &str, options: &[&str]) -> PathBuf {
        let mut keygen = self.folder.command(program("ssh-keygen"));
        run(keygen.args(["-q", "-C", "", "-f", name]).args(options));
        self.file(name)
    }

    /// Like [`make_key`](Self::make_key), and lets the key log in.
    pub fn authorize(&self, name: &str, options: &[&str]) -> PathBuf {
        let key = self.make_key(name, options);
        let earlier = fs::read_to_string(self.file("authorized_keys")).unwrap_or_default();
        let keys = format!("{earlier}{}\n", self.public_key(name));
        self.folder.write("authorized_keys", keys);
        key
    }

    /// The type and the base64 of the key `name`.
    pub fn public_key(&self, name: &str) -> String {
        let line = fs::read_to_string(self.file(&format!("{name}.pub")));
        line.expect("a public key").trim().to_owned()
    }

    /// The fingerprint of the key `name`, as `ssh-keygen` prints it.
    pub fn fingerprint(&self, name: &str) -> String {
        let mut keygen = self.folder.command(program("ssh-keygen"));
        let line = run(keygen.arg("-lf").arg(format!("{name}.pub")));
        line.split(' ').nth(1).expect("a fingerprint").to_owned()
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        self.process.as_ref().expect("a running server").log()
    }

    /// Starts the server anew on the same port. As with any `sshd`, open connections live on.
    pub fn restart(&mut self) {
        self.process = None;
        self.launch().expect("a restart on the same port");
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        let mut command = self.folder.command(program("sshd"));
        command.args(["-D", "-e", "-p", &self.port.to_string(), "-f"]);
        command.arg(self.file("sshd_config"));
        command.env("LD_PRELOAD", "libnss_wrapper.so");
        command.env("NSS_WRAPPER_PASSWD", self.file("passwd"));
        command.env("NSS_WRAPPER_GROUP", self.file("group"));
        let process = Process::spawn(&mut command, &self.file("sshd.log"));
        self.process = Some(process.wait_until(|log| log.contains("Server listening"))?);
        let advice = "`libnss-wrapper` is not installed; run `scripts/test` to install it";
        assert!(!self.log().contains("cannot be preloaded"), "{advice}");
        Ok(())
    }
}

/// OpenSSH's `sftp-server`, which speaks SFTP on its standard input and output.
pub fn sftp_server() -> PathBuf {
    let folders = ["lib/openssh", "libexec/openssh", "libexec", "lib/ssh"];
    let places = folders.map(|folder| Path::new("/usr").join(folder).join("sftp-server"));
    let found = places.into_iter().find(|place| place.is_file());
    found.unwrap_or_else(|| program("sftp-server"))
}
