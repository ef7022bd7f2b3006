//! A working directory to run the command in.

use std::fs;
use std::io::{Seek, Write};
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

pub const TOLLGATE: &str = env!("CARGO_BIN_EXE_tollgate");

/// The database in the folder.
pub const DB: &str = "sqlite:shop.db?mode=rwc";

pub const ENDLESS: &str =
    "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a table `item` of these columns.
    pub fn with_table(columns: &str) -> Self {
        let folder = Self::new();
        let create = format!("create table item ({columns})");
        folder.run(&["put", DB, &create]).done();
        folder
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The names in it, in order.
    pub fn names(&self) -> Vec<String> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(Result::unwrap).map(name).collect();
        names.sort();
        names
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_remove("RUST_LOG");
        command.stdin(Stdio::null());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(TOLLGATE);
        command.args(args);
        command
    }

    /// The command, with this many MiB of memory.
    pub fn capped(&self, mib: usize, args: &[&str]) -> Command {
        let mut command = self.program("sh");
        let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, mib << 10);
        command.args(["-c", &script, TOLLGATE]).args(args);
        // Each thread's stack counts.
        command.env("TOKIO_WORKER_THREADS", "2");
        command
    }

    #[must_use]
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Runs with `input` on stdin.
    #[must_use]
    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        Ran::of(self.command(args).stdin(file))
    }

    /// Writes a file and puts it into `item`.
    #[must_use]
    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> Ran {
        self.write(name, contents);
        self.run(&["put", DB, "item", "--from", name])
    }

    /// The rows of `item`, as JSON Lines.
    pub fn items(&self) -> String {
        self.run(&["get", DB, "select * from item"]).done()
    }

    /// The rows of `item`, which is left empty.
    pub fn take_items(&self) -> String {
        let items = self.items();
        self.run(&["put", DB, "delete from item"]).done();
        items
    }
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    #[must_use]
    pub fn of(command: &mut Command) -> Self {
        Self::after(command.spawn().unwrap())
    }

    #[must_use]
    pub fn after(child: Child) -> Self {
        let output: Output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts success, and gives stdout.
    #[track_caller]
    pub fn done(&self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Asserts the status, and that stderr holds `cause`.
    #[track_caller]
    pub fn failed(&self, status: i32, cause: &str) {
        assert!(self.stderr.contains(cause), "{cause}\n{}", self.stderr);
        assert_eq!(self.status, Some(status), "{}", self.stderr);
    }
}

/// Does what Ctrl-C does.
pub fn interrupt(child: &Child) {
    signal(child, "INT");
}

pub fn signal(child: &Child, name: &str) {
    let mut kill = Command::new("sh");
    kill.args(["-c", "kill -s $0 $1", name, &child.id().to_string()]);
    assert!(kill.status().unwrap().success());
}
