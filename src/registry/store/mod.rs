//! The SQLite file that holds the definitions, the tokens and the audit log.

pub(crate) mod key;

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, ffi};

use self::key::Key;
use super::Definition;
use super::core::{Principal, stopped};
use super::directory::Directory;
use crate::file_lock::FileLock;
use crate::{BoxError, Error, ErrorKind, Result, open_files};

/// The step to each version of the format, which `user_version` holds.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];

const KEY_CHECK: &str = "key check";
const FILE: &str = "registry.db";
const MOST_FORMER_NAMES: u32 = 16;

/// Has a store's first bytes say what it is.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Toll");

pub(crate) struct Store {
    pub(crate) key: Arc<Key>,
    /// With the lock that keeps other processes out. `None` once closed.
    open: Arc<Mutex<Option<(Connection, FileLock)>>>,
    folder: PathBuf,
    key_file: PathBuf,
}

/// One line of the audit log. It names keys, and never holds their values.
pub(crate) struct AuditEntry {
    user: Arc<str>,
    action: &'static str,
    subject: String,
    detail: String,
}

impl AuditEntry {
    pub(crate) fn new(who: &Principal, action: &'static str, subject: &str) -> Self {
        Self {
            user: who.user.clone(),
            action,
            subject: subject.to_owned(),
            detail: String::new(),
        }
    }

    pub(crate) fn keys(self, keys: impl IntoIterator<Item = impl Display>) -> Self {
        let detail = Vec::from_iter(keys.into_iter().map(|key| key.to_string())).join(", ");
        Self { detail, ..self }
    }
}

pub(crate) fn exists(folder: &Path) -> bool {
    folder.join(FILE).exists()
}

pub(super) fn working_folder() -> Option<String> {
    Some(std::env::current_dir().ok()?.to_string_lossy().into_owned())
}

pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

type Stored = Vec<(String, Definition)>;

impl Store {
    pub(super) async fn open(folder: PathBuf, key_file: PathBuf) -> Result<(Self, Stored)> {
        let open =
            move || Self::open_now(&folder, &key_file).map_err(|cause| cannot_open(&folder, cause));
        tokio::task::spawn_blocking(open).await.map_err(failed)?
    }

    /// Reads a store that a server may have open, and changes nothing. `None` if there is none.
    pub(super) fn look(folder: &Path, key_file: &Path) -> Result<Option<(Stored, Directory)>> {
        let look = || {
            let path = std::path::absolute(folder.join(FILE))?;
            if !path.try_exists()? {
                return Ok(None);
            }
            let mut connection =
                Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            let transaction = connection.transaction()?;
            let version = version(&transaction)?;
            if version == 0 {
                return Ok(None);
            }
            let key = checked_key(&transaction, key_file)?;
            Ok(Some((
                definitions(&transaction, &key)?,
                Directory::read(&transaction, version > 1)?,
            )))
        };
        look().map_err(|cause| cannot_open(folder, cause))
    }

    fn open_now(folder: &Path, key_file: &Path) -> Result<(Self, Stored), BoxError> {
        private_folder(folder)?;
        let lock = FileLock::take(&folder.join("lock"), "another Tollgate has it open")?;
        let mut connection = Connection::open(std::path::absolute(folder.join(FILE))?)?;
        let version = version(&connection)?;
        let (steps, newest) = (&MIGRATIONS[version..], MIGRATIONS.len());
        if version == 0 {
            let folder = folder.display();
            tollgate_actors::log!(warn, %folder, "no store is here yet; starting an empty one");
        }
        if version == 0 && !key_file.exists() {
            Key::create(key_file).map_err(|error| about_key(key_file, error))?;
        }

        // Without a write-ahead log, a copy of the one file is a whole backup.
        connection.execute_batch("pragma synchronous = extra; pragma secure_delete = on")?;
        let transaction = connection.transaction()?;
        if !steps.is_empty() {
            steps
                .iter()
                .try_for_each(|step| transaction.execute_batch(step))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", newest as i32)?;
        }
        let key = checked_key(&transaction, key_file)?;
        if version == 0 {
            transaction.execute(
                "insert into store (key_check) values (?)",
                [key.digest(KEY_CHECK)],
            )?;
        }
        transaction.execute(
            "update store set folder = ?1 where folder is not ?1",
            [working_folder()],
        )?;
        let stored = definitions(&transaction, &key)?;
        transaction.commit()?;
        let (key, open) = (key.into(), Arc::new(Some((connection, lock)).into()));
        let (folder, key_file) = (folder.to_owned(), key_file.to_owned());
        Ok((
            Self {
                key,
                open,
                folder,
                key_file,
            },
            stored,
        ))
    }

    /// Runs `work` off the async workers.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T> {
        let open = self.open.clone();
        let run = move || match &mut *open.lock() {
            Some((connection, _)) => work(connection).map_err(failed),
            None => Err(stopped()),
        };
        tokio::task::spawn_blocking(run).await.map_err(failed)?
    }

    /// Commits `work` together with its line of the audit log.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        note: AuditEntry,
        work: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T> {
        self.read(move |connection| {
            let transaction = connection.transaction()?;
            let outcome = work(&transaction)?;
            let (user, action) = (&*note.user, note.action);
            let (subject, detail) = (note.subject, note.detail);
            transaction.execute(
                "insert into audit (time, user, action, subject, detail) values (?, ?, ?, ?, ?)",
                (now(), user, action, &subject, &detail),
            )?;
            transaction.commit()?;
            tollgate_actors::log!(info, user, subject, detail, "{action}");
            Ok(outcome)
        })
        .await
    }

    /// Gives each name this definition, or none.
    pub(super) async fn save(
        &self,
        note: AuditEntry,
        rows: Vec<(String, Option<Definition>)>,
    ) -> Result<()> {
        let key = self.key.clone();
        self.write(note, move |connection| {
            for (name, definition) in rows {
                put(connection, &key, &name, definition.as_ref())?;
            }
            Ok(())
        })
        .await
    }

    /// Those of `heirs` that once had this name no longer answer to it.
    pub(super) async fn delete(
        &self,
        note: AuditEntry,
        name: String,
        heirs: Vec<String>,
    ) -> Result<()> {
        self.write(note, move |connection| {
            connection.execute("delete from resource where name = ?", [&name])?;
            connection.execute("delete from former_name where name = ?", [&name])?;
            for heir in heirs {
                connection.execute(
                    "delete from former_name where name = ? and former = ?",
                    [&heir, &name],
                )?;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn rename(
        &self,
        note: AuditEntry,
        from: String,
        to: String,
        definition: Definition,
    ) -> Result<()> {
        let key = self.key.clone();
        self.write(note, move |connection| {
            put(connection, &key, &from, None)?;
            put(connection, &key, &to, Some(&definition))?;
            connection.execute("update former_name set name = ?2 where name = ?1", [&from, &to])?;
            connection.execute("insert into former_name values (?2, ?1)", [&from, &to])?;
            let forget = "delete from former_name where rowid in \
                          (select rowid from former_name where name = ? order by rowid desc limit -1 offset ?)";
            connection.execute(forget, (&to, MOST_FORMER_NAMES))?;
            Ok(())
        })
        .await
    }

    /// Opens it again after [`close`](Self::close), for a successor that has changed no resource.
    pub(crate) async fn reopen(&self) -> Result<()> {
        let (again, _) = Self::open(self.folder.clone(), self.key_file.clone()).await?;
        *self.open.lock() = again.open.lock().take();
        Ok(())
    }

    /// Lets another process open it.
    pub(crate) async fn close(&self) {
        let open = self.open.clone();
        let close = move || drop(open.lock().take());
        let _ = tokio::task::spawn_blocking(close).await;
    }
}

fn cannot_open(folder: &Path, cause: BoxError) -> Error {
    let (kind, cause) = diagnose(cause, ErrorKind::Settings);
    Error::new(
        kind,
        format!("cannot open the store in {}: {cause}", folder.display()),
    )
}

/// 0 for a new file.
fn version(connection: &Connection) -> Result<usize, BoxError> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let (version, newest) = (pragma("user_version")?, MIGRATIONS.len());
    if version != 0 && pragma("application_id")? != APPLICATION_ID {
        return Err(format!("{FILE} is another program's").into());
    }
    let known = usize::try_from(version)
        .ok()
        .filter(|version| *version <= newest);
    Ok(known.ok_or_else(|| {
        format!("its format is version {version}, and this Tollgate reads up to version {newest}; upgrade it")
    })?)
}

fn about_key(key_file: &Path, error: io::Error) -> Error {
    let message = format!("its key {}: {error}", key_file.display());
    Error::new(ErrorKind::Settings, message).with_source(error)
}

fn checked_key(connection: &Connection, key_file: &Path) -> Result<Key, BoxError> {
    let key = Key::read(key_file).map_err(|error| about_key(key_file, error))?;
    let check = connection.query_one("select key_check from store", [], |row| {
        row.get::<_, Vec<u8>>(0)
    });
    match check
        .optional()?
        .is_none_or(|check| check == key.digest(KEY_CHECK))
    {
        true => Ok(key),
        false => Err(about_key(
            key_file,
            io::Error::other("the store was made with another"),
        )
        .into()),
    }
}

fn put(
    connection: &Connection,
    key: &Key,
    name: &str,
    definition: Option<&Definition>,
) -> Result<(), BoxError> {
    connection.execute("delete from resource where name = ?", [name])?;
    if let Some(definition) = definition {
        let sealed = key.seal(name, serde_json::to_vec(definition)?)?;
        connection.execute("insert into resource values (?, ?)", (name, sealed))?;
    }
    Ok(())
}

fn definitions(connection: &Connection, key: &Key) -> Result<Stored, BoxError> {
    let mut select = connection.prepare("select name, definition from resource")?;
    let rows = select.query_map([], |row| <(String, Vec<u8>)>::try_from(row))?;
    let opened = rows.map(|row| {
        let (name, mut sealed) = row?;
        let definition = key
            .open(&name, &mut sealed)
            .and_then(|json| serde_json::from_slice(json).ok());
        let damaged = || {
            format!(
                "the definition of `{}` is damaged; restore a backup",
                name.escape_debug()
            )
        };
        let definition = definition.ok_or_else(damaged)?;
        Ok((name, definition))
    });
    opened.collect()
}

/// Must run on the thread that has failed, and at once: SQLite tells why it cannot open a file only
/// by that thread's `errno`.
fn diagnose(cause: BoxError, otherwise: ErrorKind) -> (ErrorKind, String) {
    let system = io::Error::last_os_error();
    let is_out_of_files = |error| open_files::kind_of(error) == ErrorKind::Overloaded;
    let code = (cause.downcast_ref()).and_then(rusqlite::Error::sqlite_extended_error_code);
    match code {
        Some(ffi::SQLITE_CANTOPEN) if is_out_of_files(&system) => {
            (ErrorKind::Overloaded, system.to_string())
        }
        // A quota, or a limit on the size of a file, is only a failed write to SQLite.
        Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE) => (
            ErrorKind::Overloaded,
            format!("it cannot be written, so its disk may be full ({cause})"),
        ),
        _ if is_out_of_files(&*cause) => (ErrorKind::Overloaded, cause.to_string()),
        _ => (otherwise, cause.to_string()),
    }
}

/// The caller may be a user of the API, so the operator is told as well.
fn failed(cause: impl Into<BoxError>) -> Error {
    let (kind, cause) = diagnose(cause.into(), ErrorKind::Internal);
    tollgate_actors::log!(error, error = cause, "the store failed");
    Error::new(kind, format!("the store failed: {cause}"))
}

fn private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Makes a new name in it last. Only Unix can, or needs to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}
