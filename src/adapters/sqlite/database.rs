//! Opening the database, and what the connections of one pool share. All of this blocks.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use rusqlite::functions::FunctionFlags;
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior};

use super::error::{MOVED, convert};
use super::params::{Mode, Params};
use crate::adapters::lock;
use crate::{Cause, Error, ErrorKind, Result};

/// How many prepared statements a connection keeps.
const CACHED_STATEMENTS: usize = 64;

/// One pool's factory.
#[derive(Default)]
pub(super) struct Database {
    /// SQLite frees a database in memory with its last connection. This one does nothing else.
    keeper: Mutex<Option<rusqlite::Connection>>,
    /// Puts queue here. SQLite's own lock can only be polled, which lets a writer starve.
    pub(super) writing: Arc<tokio::sync::Mutex<()>>,
}

impl Database {
    /// The caller keeps `self` until the connection is closed.
    pub(super) fn open(self: &Arc<Self>, params: &Params) -> Result<rusqlite::Connection> {
        let mut driver = match params.mode {
            Mode::Memory => self.open_memory().map_err(convert)?,
            _ => open_file(params)
                .map_err(|error| explain(params, error, &io::Error::last_os_error()))?,
        };
        let made = made(&params.path);
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
        (driver.create_scalar_function("tollgate_file_made", 0, flags, move |_| Ok(made)))
            .map_err(convert)?;
        driver.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        // A deferred transaction that has read cannot wait for the write lock: it just fails.
        driver.set_transaction_behavior(TransactionBehavior::Immediate);
        Ok(driver)
    }

    /// The `memdb` VFS locks as a file does. A shared cache would fail a second writer at once.
    fn open_memory(self: &Arc<Self>) -> rusqlite::Result<rusqlite::Connection> {
        // Names are process-wide, and so is the address.
        let name = format!("/tollgate-{:p}", Arc::as_ptr(self));
        let flags = OpenFlags::default();
        let open = || rusqlite::Connection::open_with_flags_and_vfs(&name, flags, "memdb");
        let mut keeper = lock(&self.keeper);
        if keeper.is_none() {
            *keeper = Some(open()?);
        }
        open()
    }
}

/// When the file was created, in nanoseconds. That tells a flow when another has taken its name.
fn made(path: &Path) -> Option<i64> {
    let created = path.metadata().ok()?.created().ok()?;
    (created
        .duration_since(UNIX_EPOCH)
        .ok()?
        .as_nanos()
        .try_into())
    .ok()
}

fn open_file(params: &Params) -> rusqlite::Result<rusqlite::Connection> {
    let access = match params.mode {
        Mode::ReadOnly => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Mode::Create => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        _ => OpenFlags::SQLITE_OPEN_READ_WRITE,
    };
    let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let driver = rusqlite::Connection::open_with_flags(&params.path, flags)?;
    // Opening reads nothing, so it would accept any file. One that is locked is a database.
    driver.busy_timeout(Duration::ZERO)?;
    match driver.execute_batch("PRAGMA schema_version") {
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => Err(error),
        _ => Ok(driver),
    }
}

/// SQLite says "unable to open database file" whatever the cause.
fn explain(params: &Params, error: rusqlite::Error, system: &io::Error) -> Error {
    // A later look at the file would miss a shortage that has passed by then.
    let is_out_of_files = Cause::of_shortage(system) == Some(Cause::OutOfFiles);
    let (kind, cause) = match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen) if is_out_of_files => {
            (ErrorKind::Connection, system.to_string())
        }
        _ if params.path.is_dir() => (ErrorKind::Settings, "it is a folder".to_owned()),
        Some(ErrorCode::CannotOpen) => why_not(&params.path, params.mode),
        Some(ErrorCode::NotADatabase) => (
            ErrorKind::Settings,
            "it is not a SQLite database, or it is encrypted".to_owned(),
        ),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ReadOnly) => {
            (ErrorKind::Settings, error.to_string())
        }
        _ => (ErrorKind::Connection, error.to_string()),
    };
    Error::new(kind, format!("cannot open {:?}: {cause}", params.path))
        .with_optional_code(error.sqlite_error().map(|failure| failure.extended_code))
        .with_source(error)
        .with_cause(is_out_of_files.then_some(Cause::OutOfFiles))
}

/// It must not open the file: closing it again would drop every lock that this process has on it.
fn why_not(path: &Path, mode: Mode) -> (ErrorKind, String) {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};

    let folder = path.parent().unwrap_or(path).read_dir();
    let cause = match (folder.map_err(|e| (e.kind(), e)), path.try_exists()) {
        (Err((NotFound | NotADirectory, _)), _) => {
            "its folder does not exist; `?mode=rwc` creates a file, but no folder"
        }
        (Err((kind, error)), _) if kind != PermissionDenied => {
            return (ErrorKind::Connection, error.to_string());
        }
        (_, Err(error)) => return (ErrorKind::Settings, error.to_string()),
        (_, Ok(false)) if mode == Mode::Create => {
            "the file cannot be created; check the permissions of its folder"
        }
        (_, Ok(false)) => "the file does not exist; add `?mode=rwc` to the URL to create it",
        (_, Ok(true)) => "check the permissions of the file and its folder",
    };
    (ErrorKind::Settings, cause.to_owned())
}

/// Whether the database is a file in WAL mode. A pragma could wait for a lock.
pub(super) fn has_log(driver: &rusqlite::Connection) -> bool {
    (driver.path())
        .is_some_and(|path| !path.is_empty() && Path::new(&format!("{path}-wal")).exists())
}

/// Runs no SQL: even `SELECT 1` may need a lock to read the schema, and a long write elsewhere
/// would then make a sound connection look dead.
pub(super) fn ping(driver: &rusqlite::Connection) -> Result<()> {
    match has_moved(driver) {
        true => Err(Error::new(ErrorKind::Connection, MOVED)),
        false => Ok(()),
    }
}

#[cfg(unix)]
fn has_moved(driver: &rusqlite::Connection) -> bool {
    let mut moved = 0;
    let question = rusqlite::FileControl::HasMoved(&mut moved);
    // It fails for a database in memory, which cannot move.
    driver.file_control(None::<&str>, question).is_ok() && moved != 0
}

/// Windows lets nobody move an open database.
#[cfg(not(unix))]
fn has_moved(_: &rusqlite::Connection) -> bool {
    false
}
