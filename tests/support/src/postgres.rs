//! A throw-away PostgreSQL, and a PgBouncer to put in front of it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::process::{Folder, NotReady, Process, Template, on_free_port, program, program_in, run};
use crate::{Authority, Identity};

/// The user that URLs name. It is a superuser, and owns the database [`DATABASE`].
pub const USER: &str = "app";
/// The password of [`USER`].
pub const PASSWORD: &str = "s3cret-of-app";
/// [`PASSWORD`] for `create user`. SCRAM's usual 4096 rounds would be most of what a connect costs
/// a debug build, so there it is hashed already, with two. Benchmarks pay in full.
pub const STORED_PASSWORD: &str = match cfg!(debug_assertions) {
    true => {
        "SCRAM-SHA-256$2:dG9sbGdhdGU=$6QcBlLDxC8uNdKQH/dr8F5h7gnLiihG6YjN9wjakri8=:\
         uy5xnw4NeL7Gfs4MhDtINtIeNDHec916lJxc7z3+hGM="
    }
    false => PASSWORD,
};
/// The database that URLs name.
pub const DATABASE: &str = "shop";

/// Names a folder with the programs of another PostgreSQL.
const PROGRAMS: &str = "TOLLGATE_TEST_POSTGRES_BIN";

/// The URL of a [`PostgresServer`] as reached through `port`, such as a relay's. It has no query.
pub fn url_at(port: u16) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/{DATABASE}")
}

/// A PostgreSQL on a free loopback port and a Unix socket, stopped on drop. Over TCP it asks for
/// a password.
///
/// ```no_run
/// # use tollgate_test_support::postgres::PostgresServer;
/// let server = PostgresServer::start();
/// assert_eq!(server.sql("select 1 + 1"), "2");
/// ```
pub struct PostgresServer {
    process: Option<Process>,
    port: u16,
    folder: Folder,
}

/// How to start a [`PostgresServer`].
#[derive(Clone, Default)]
#[must_use]
pub struct PostgresBuilder {
    config: String,
    access: String,
}

impl PostgresBuilder {
    /// Also serves TLS as `identity`, and trusts client certificates from `authority`.
    pub fn tls(self, authority: &Authority, identity: &Identity) -> Self {
        let file = |setting, path: &Path| format!("{setting} = '{}'", path.display());
        self.config("ssl = on")
            .config(&file("ssl_ca_file", authority.certificate()))
            .config(&file("ssl_cert_file", &identity.certificate))
            .config(&file("ssl_key_file", &identity.key))
    }

    /// Adds a line of `postgresql.conf`.
    pub fn config(mut self, line: &str) -> Self {
        self.config.extend([line, "\n"]);
        self
    }

    /// Adds a line of `pg_hba.conf`, ahead of the one that asks for a password.
    pub fn access(mut self, line: &str) -> Self {
        self.access.extend([line, "\n"]);
        self
    }

    /// Starts the server and blocks until it is ready.
    pub fn start(self) -> PostgresServer {
        let folder = INITIAL.copy();
        let access = format!(
            "local all all trust\nlocal replication all trust\n\
             {}host all all 127.0.0.1/32 scram-sha-256\n",
            self.access
        );
        folder.write("data/pg_hba.conf", access);
        let config = format!(
            "listen_addresses = '127.0.0.1'\nfsync = off\n\
             shared_buffers = 32MB\nmax_connections = 200\ntimezone = UTC\n{}",
            self.config
        );
        folder.write("data/postgresql.conf", config);
        PostgresServer::in_folder(folder)
    }
}

static INITIAL: LazyLock<Template> = LazyLock::new(|| {
    Template::of(|folder| {
        let mut initdb = folder.command(program_in(PROGRAMS, "initdb"));
        initdb.args(["-D", "data", "-U", "postgres", "-E", "UTF8"]);
        run(initdb.args(["--no-sync", "--wal-segsize=1"]));
        let setup = format!(
            "create user {USER} superuser password '{STORED_PASSWORD}'\n\
             create database {DATABASE} owner {USER}\n"
        );
        let setup = File::open(folder.write("setup.sql", setup)).expect("the statements");
        let mut alone = folder.command(program_in(PROGRAMS, "postgres"));
        alone.args(["--single", "-F", "-D", "data", "-c", "exit_on_error=on"]);
        run(alone.arg("postgres").stdin(setup));
    })
});

/// A client program such as `pgbench`: the one beside the server, since what Debian puts on the `PATH` is a slow wrapper.
pub fn client(name: &str) -> PathBuf {
    let beside = Some(program_in(PROGRAMS, "postgres").with_file_name(name));
    (beside.filter(|path| path.is_file())).unwrap_or_else(|| program(name))
}

fn launch(folder: &Folder, port: u16) -> Result<Process, NotReady> {
    let mut command = folder.command(program_in(PROGRAMS, "postgres"));
    command.args(["-D", "data", "-p", &port.to_string(), "-k"]);
    command.arg(folder.path());
    Process::spawn(&mut command, &folder.path().join("postgres.log"))
        .stop_with("INT")
        .wait_until(|log| log.contains("ready to accept"))
}

impl PostgresServer {
    /// Starts a server without TLS, and blocks until it is ready.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// A server with TLS or other settings.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    /// Starts a copy that follows this server, until it is [promoted](Self::promote).
    pub fn standby(&self) -> Self {
        let folder = Folder::new();
        let mut backup = folder.command(client("pg_basebackup"));
        backup
            .args([
                "-D",
                "data",
                "-R",
                "-c",
                "fast",
                "--no-sync",
                "-U",
                "postgres",
            ])
            .args(["-p", &self.port.to_string(), "-h"])
            .arg(self.socket_folder());
        run(&mut backup);
        Self::in_folder(folder)
    }

    fn in_folder(folder: Folder) -> Self {
        let (process, port) = on_free_port(|port| Ok((launch(&folder, port)?, port)));
        Self {
            process: Some(process),
            port,
            folder,
        }
    }

    /// Makes a standby a primary, and blocks until it takes writes.
    pub fn promote(&self) {
        assert_eq!(self.sql("select pg_promote()"), "t");
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder of the Unix socket, over which no password is needed.
    pub fn socket_folder(&self) -> &Path {
        self.folder.path()
    }

    /// The URL of [`DATABASE`], with the user and password. It has no query.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// Runs statements in [`DATABASE`] with `psql`, as `postgres` over the Unix socket. Returns a
    /// line for each row, with `|` between its values. Panics if a statement fails.
    pub fn sql(&self, statements: &str) -> String {
        let mut psql = self.folder.command(client("psql"));
        psql.env("PGCLIENTENCODING", "UTF8")
            .args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-U", "postgres"])
            .args(["-d", DATABASE, "-p", &self.port.to_string(), "-h"])
            .arg(self.socket_folder())
            .args(["-c", statements]);
        run(&mut psql).trim_end_matches('\n').to_owned()
    }

    /// How many connections [`USER`] has, by `pg_stat_activity`.
    pub fn connections(&self) -> usize {
        let count = self.sql(&format!(
            "select count(*) from pg_stat_activity \
             where usename = '{USER}' and backend_type = 'client backend'"
        ));
        count.parse().expect("a count")
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// Ends every session and stops the server. Its data is kept.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Stops the server if it runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.stop();
        let process = launch(&self.folder, self.port);
        self.process = Some(process.expect("a restart on the same port"));
    }
}

/// A PgBouncer in transaction mode on a free loopback port, stopped on drop. It deals its server
/// connections out in turn, so two transactions of one client rarely meet the same one.
pub struct PgBouncer {
    process: Process,
    port: u16,
    _folder: Folder,
}

impl PgBouncer {
    /// Starts one that opens at most `connections` to `server`, and blocks until it is ready.
    pub fn start(server: &PostgresServer, connections: usize) -> Self {
        Self::in_mode(server, connections, "transaction")
    }

    /// As [`start`](Self::start), with another `pool_mode`.
    pub fn in_mode(server: &PostgresServer, connections: usize, mode: &str) -> Self {
        Self::before(server.port(), connections, mode)
    }

    /// As [`in_mode`](Self::in_mode), in front of a port such as a relay's.
    pub fn before(upstream: u16, connections: usize, mode: &str) -> Self {
        let settings = format!(
            "pool_mode = {mode}\ndefault_pool_size = {connections}\nserver_round_robin = 1"
        );
        Self::with_settings(upstream, &settings)
    }

    /// With its own defaults, but for these lines of `pgbouncer.ini`.
    pub fn with_settings(upstream: u16, settings: &str) -> Self {
        let folder = Folder::new();
        folder.write("users.txt", format!("\"{USER}\" \"{PASSWORD}\"\n"));
        let (process, port) = on_free_port(|port| {
            let config = format!(
                "[databases]\n{DATABASE} = host=127.0.0.1 port={}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = scram-sha-256\nauth_file = users.txt\n{settings}\n",
                upstream
            );
            let mut command = folder.command(program("pgbouncer"));
            command.arg(folder.write("pgbouncer.ini", config));
            let process = Process::spawn(&mut command, &folder.path().join("pgbouncer.log"));
            Ok((process.wait_until(|log| log.contains("process up"))?, port))
        });
        Self {
            process,
            port,
            _folder: folder,
        }
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// That of its process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The URL of [`DATABASE`] through this pooler, with the user and password.
    pub fn url(&self) -> String {
        url_at(self.port)
    }
}
