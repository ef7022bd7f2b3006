//! A throw-away MariaDB.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::process::{Folder, NotReady, Process, Template, on_free_port, program, run};
use crate::{Authority, Identity};

/// The user that every server has, with all privileges.
pub const USER: &str = "tollgate";
/// That user's password.
pub const PASSWORD: &str = "s3cret-marker";
/// The database that every server has.
pub const DATABASE: &str = "shop";

/// Names a MySQL `mysqld` to run in place of MariaDB.
const MYSQLD: &str = "TOLLGATE_TEST_MYSQLD";

/// The URL of [`DATABASE`] as [`USER`], without TLS, at a server or relay on this port.
pub fn url_at(port: u16) -> String {
    format!("mysql://{USER}:{PASSWORD}@127.0.0.1:{port}/{DATABASE}?ssl-mode=DISABLED")
}

/// Whether the servers are MariaDB. They are MySQL if `TOLLGATE_TEST_MYSQLD` names its `mysqld`.
pub fn is_mariadb() -> bool {
    env::var_os(MYSQLD).is_none()
}

/// A `mariadbd` on a free loopback port and a Unix socket, stopped on drop.
pub struct MySqlServer {
    process: Option<Process>,
    port: u16,
    options: Vec<String>,
    folder: Folder,
}

impl MySqlServer {
    /// Starts a server without TLS, and blocks until it is ready.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server that also speaks TLS as `identity`, and trusts `authority` for clients.
    pub fn start_with_tls(authority: &Authority, identity: &Identity) -> Self {
        Self::start_with(&[
            &format!("--ssl-ca={}", authority.certificate().display()),
            &format!("--ssl-cert={}", identity.certificate.display()),
            &format!("--ssl-key={}", identity.key.display()),
        ])
    }

    /// Starts a server with further options, such as `--read-only`.
    pub fn start_with(options: &[&str]) -> Self {
        let mut server = Self {
            process: None,
            port: 0,
            options: options.iter().map(|&option| option.to_owned()).collect(),
            folder: INSTALLED.copy(),
        };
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

    /// The Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("mysql.sock")
    }

    /// [`url_at`] its port.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// Kills the server. What it has committed stays.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.stop();
        self.launch().expect("a restart on the same port");
    }

    fn launch(&mut self) -> Result<(), NotReady> {
        let setup = format!(
            "CREATE DATABASE IF NOT EXISTS {DATABASE};\n\
             CREATE USER IF NOT EXISTS {USER} IDENTIFIED BY '{PASSWORD}';\n\
             GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;\n"
        );
        let setup = self.folder.write("setup.sql", setup);
        let server = env::var_os(MYSQLD).map_or_else(|| program("mariadbd"), Into::into);
        let mut command = self.folder.command(server);
        command.args(common(&self.folder)).args([
            "--bind-address=127.0.0.1".to_owned(),
            format!("--port={}", self.port),
            format!("--socket={}", self.socket().display()),
            format!("--init-file={}", setup.display()),
        ]);
        command.args(&self.options);
        let process = Process::spawn(&mut command, &self.folder.path().join("mysql.log"));
        self.process = Some(process.wait_until(|log| log.contains("ready for connections"))?);
        Ok(())
    }
}

/// What keeps a server small and quick, and inside its folder.
fn common(folder: &Folder) -> Vec<String> {
    let folder = folder.path().display();
    let mut options = vec![
        "--no-defaults".to_owned(),
        format!("--datadir={folder}/data"),
        format!("--tmpdir={folder}"),
    ];
    let own: &[_] = match is_mariadb() {
        true => &["--innodb-log-file-size=8M", "--debug-no-sync"],
        false => &[
            "--mysqlx=OFF",
            "--skip-log-bin",
            "--auto-generate-certs=OFF",
        ],
    };
    let both = [
        "--innodb-buffer-pool-size=32M",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-flush-method=nosync",
        "--innodb-use-native-aio=0",
        "--character-set-server=utf8mb4",
        "--skip-name-resolve",
    ];
    options.extend(own.iter().chain(&both).map(|&option| option.to_owned()));
    options
}

static INSTALLED: LazyLock<Template> = LazyLock::new(|| {
    let (program, own): (_, &[_]) = match env::var_os(MYSQLD) {
        Some(mysqld) => (mysqld.into(), &["--initialize-insecure"]),
        None => (program("mariadb-install-db"), &["--skip-test-db"]),
    };
    Template::of(|folder| drop(run(folder.command(program).args(common(folder)).args(own))))
});
