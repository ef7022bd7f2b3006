//! Starting a server in a temporary folder, as root or not.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{env, thread};

use tempfile::TempDir;

use crate::wait::{PATIENCE, POLL};

/// The user and group `nobody`.
const NOBODY: u32 = 65534;

/// Finds a program on `PATH`, or where packages put servers that are not on it.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let sbin = ["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from);
    let postgres = [
        ("/usr/lib/postgresql", ""),
        ("/usr", "pgsql-"),
        ("/opt/homebrew/opt", "postgresql"),
        ("/usr/local/opt", "postgresql"),
    ];
    let postgres = postgres
        .into_iter()
        .flat_map(|(parent, prefix)| versioned_bins(parent, prefix));
    env::split_paths(&path)
        .chain(sbin)
        .chain(postgres)
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("`{name}` is not installed; run `scripts/test` to install it"))
}

/// Finds a program in the folder that this environment variable names, or else as [`program`] does.
pub(crate) fn program_in(variable: &str, name: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| program(name), |folder| Path::new(&folder).join(name))
}

/// Each `parent/prefix*/bin`, the last by name first.
fn versioned_bins(parent: &str, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut bins: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path().join("bin"))
        .collect();
    bins.sort_by(|a, b| b.cmp(a));
    bins
}

/// A loopback port that was free a moment ago. To start a server on one, use [`on_free_port`].
///
/// It is below those that the system deals out, and this process is given each only once. So
/// nothing takes it while its server is stopped, or if it is meant to refuse connections.
pub fn free_port() -> u16 {
    const PORTS: Range<u32> = 10_000..32_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    // Far from where a process with a nearby id begins.
    let first = std::process::id().wrapping_mul(7919) % PORTS.end;
    let next = |_| (first + TAKEN.fetch_add(1, Relaxed)) % (PORTS.end - PORTS.start);
    let mut ports = PORTS.map(next).map(|nth| (PORTS.start + nth) as u16);
    let free = ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    free.expect("a free loopback port")
}

/// Calls `start` with a free port, and again with another if someone else bound it first.
/// Panics with the server's log on any other failure.
pub fn on_free_port<T>(mut start: impl FnMut(u16) -> Result<T, NotReady>) -> T {
    let mut retries = 0..10;
    loop {
        match start(free_port()) {
            Ok(server) => return server,
            Err(failure) if failure.lost_its_port() && retries.next().is_some() => {}
            Err(failure) => panic!("{failure:?}"),
        }
    }
}

/// A temporary folder that belongs to the user whom servers run as: the current one, or `nobody`
/// in place of root, which PostgreSQL and PgBouncer refuse. It is removed on drop, so a struct
/// must declare its [`Process`] first.
pub struct Folder {
    folder: TempDir,
    user: Option<u32>,
}

impl Folder {
    /// An empty folder.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("tollgate-").expect("a temporary folder");
        let owner = folder.path().metadata().expect("the folder's owner").uid();
        let user = (owner == 0).then_some(NOBODY);
        chown(folder.path(), user, user).expect("handing the folder to the server's user");
        Self { folder, user }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file that only the server's user can read, as servers ask of a private key.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600)))
            .and_then(|()| chown(&path, self.user, self.user))
            .unwrap_or_else(|error| panic!("writing {}: {error}", path.display()));
        path
    }

    /// Like [`write`](Self::write), with the contents of the file `from`.
    pub fn copy(&self, name: &str, from: &Path) -> PathBuf {
        self.write(name, fs::read(from).expect("the file to copy"))
    }

    /// A command that runs `program` in this folder as the server's user, with messages in English.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).env("LC_ALL", "C");
        command.stdin(Stdio::null());
        // They would redirect PostgreSQL's programs.
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }
}

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

/// The files of a [`Folder`], for a server's data that is slow to make and quick to copy. They are
/// kept in memory, since nothing would remove a folder that a `static` holds.
pub(crate) struct Template {
    /// A folder has no contents, and comes before what is in it.
    entries: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Template {
    /// What `fill` leaves in an empty folder.
    pub(crate) fn of(fill: impl FnOnce(&Folder)) -> Self {
        let folder = Folder::new();
        fill(&folder);
        let (mut entries, mut unread) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(parent) = unread.pop() {
            for entry in fs::read_dir(folder.path().join(&parent)).expect("a folder to read") {
                let name = parent.join(entry.expect("a folder's entry").file_name());
                let path = folder.path().join(&name);
                let contents = path.is_file().then(|| fs::read(&path).expect("a file"));
                unread.extend(contents.is_none().then(|| name.clone()));
                entries.push((name, contents));
            }
        }
        Self { entries }
    }

    /// A new folder with those files.
    pub(crate) fn copy(&self) -> Folder {
        let folder = Folder::new();
        for (name, contents) in &self.entries {
            let path = folder.path().join(name);
            match contents {
                Some(contents) => drop(folder.write(name, contents)),
                None => (DirBuilder::new().mode(0o700).create(&path))
                    .and_then(|()| chown(&path, folder.user, folder.user))
                    .expect("a folder for the server's user"),
            }
        }
        folder
    }
}

/// Runs `command` to its end and returns what it printed. Panics with its output if it fails.
pub fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}

/// A running server, which is stopped by its id on drop.
pub struct Process {
    child: Child,
    log: PathBuf,
    stop_signal: Option<&'static str>,
}

impl Process {
    /// Starts `command` with its output going to the file `log`, which is emptied first.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let stdout = File::create(log).expect("a log file");
        let stderr = stdout.try_clone().expect("a second handle to the log");
        let child = command.stdout(stdout).stderr(stderr).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            log: log.to_owned(),
            stop_signal: None,
        }
    }

    /// Has drop send this signal, such as `"QUIT"`, in place of `KILL`: for a server that must
    /// take its own children down.
    #[must_use]
    pub fn stop_with(mut self, signal: &'static str) -> Self {
        self.stop_signal = Some(signal);
        self
    }

    /// Blocks until `ready`, which is given the log so far, says yes. The log is better proof
    /// than an open port, which may be another test's.
    pub fn wait_until(mut self, mut ready: impl FnMut(&str) -> bool) -> Result<Self, NotReady> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let what = match self.child.try_wait().expect("the server's status") {
                Some(status) => format!("ended with {status}"),
                None if ready(&self.log()) => return Ok(self),
                None if Instant::now() > deadline => format!("was not ready in {PATIENCE:?}"),
                None => {
                    thread::sleep(POLL);
                    continue;
                }
            };
            let log = self.log();
            return Err(NotReady { what, log });
        }
    }

    /// The system's number for it.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the server has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends the signal of this name, and says whether that worked.
    fn signal(&self, name: &str) -> bool {
        let id = self.child.id().to_string();
        // `kill` is part of every shell, but not a program on every system.
        let script = ["-c", r#"kill -s "$0" "$1""#, name, &id];
        let status = Command::new("sh").args(script).status();
        status.is_ok_and(|status| status.success())
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be someone else's.
        if self.is_running() && self.stop_signal.is_some_and(|name| self.signal(name)) {
            let deadline = Instant::now() + PATIENCE;
            while self.is_running() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A server that did not come up. Its `Debug` form shows the server's log.
pub struct NotReady {
    what: String,
    log: String,
}

impl NotReady {
    fn lost_its_port(&self) -> bool {
        let log = self.log.to_lowercase();
        log.contains("address already in use") || log.contains("address in use")
    }
}

impl std::fmt::Debug for NotReady {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the server {}; its log:\n{}", self.what, self.log)
    }
}
