//! The checkpoints of one flow, in a SQLite file.
//!
//! A change is atomic but not synced. It is written after the destination has committed, so
//! losing it to a power cut loses no data.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, OpenFlags};

use super::Change;
use crate::file_lock::FileLock;
use crate::flow::id::Id;
use crate::{BoxError, Error, ErrorKind, Result};

/// Version 1 has the same table, and fewer kinds of values.
const VERSION: i32 = 2;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Tgfl");

type Values = HashMap<String, String>;

#[derive(Clone)]
pub(super) struct File(Arc<Store>);

struct Store {
    path: PathBuf,
    connection: Mutex<Connection>,
    /// Keeps a second run of the flow out.
    _lock: FileLock,
}

/// Where a flow's checkpoint is, and whether it may be changed.
#[derive(Clone)]
pub(in crate::flow) enum Access {
    None,
    Read(PathBuf),
    Write(PathBuf),
}

impl Access {
    pub(in crate::flow) fn path(data: &Path, flow: &str) -> PathBuf {
        data.join("flows").join(format!("{flow}.db"))
    }

    /// A lock for a source that has no checkpoint, and so can do without a folder to write in.
    pub(in crate::flow) fn lock_beside(&self, name: Id) -> Result<Option<FileLock>> {
        let Self::Write(path) = self else {
            return Ok(None);
        };
        match lock(&path.with_extension(format!("{name}.db"))) {
            Err(held) if held.kind() == std::io::ErrorKind::WouldBlock => {
                Err(Error::new(ErrorKind::Internal, held.to_string()))
            }
            outcome => Ok(outcome.ok()),
        }
    }
}

impl File {
    /// The file if it may be changed, and the values of each of `sources`.
    pub(super) async fn open(
        access: &Access,
        sources: [String; 2],
    ) -> Result<(Option<Self>, [Values; 2])> {
        let (path, writes) = match access.clone() {
            Access::None => return Ok(Default::default()),
            Access::Read(path) => (path, false),
            Access::Write(path) => (path, true),
        };
        let opened = blocking(path.clone(), move || {
            if !writes && !path.exists() {
                return Ok(Default::default());
            }
            let lock = writes.then(|| lock(&path)).transpose()?;
            let connection = connect(&path, writes)?;
            let [first, second] = sources.map(|source| load(&connection, &source));
            let store = lock.map(|_lock| Store {
                path,
                connection: Mutex::new(connection),
                _lock,
            });
            Ok((store.map(Arc::new).map(Self), [first?, second?]))
        });
        opened.await
    }

    /// The sources that have a value of this name.
    pub(super) async fn sources_with(&self, name: &'static str) -> Result<Vec<String>> {
        self.query(move |connection| {
            let mut sources = connection.prepare("select source from place where name = ?")?;
            sources.query_map([name], |row| row.get(0))?.collect()
        })
        .await
    }

    pub(super) async fn read(&self, source: String) -> Result<Values> {
        self.query(move |connection| load(connection, &source))
            .await
    }

    pub(super) async fn write(&self, source: String, changes: Vec<Change>) -> Result<()> {
        self.query(move |connection| write(connection, &source, &changes))
            .await
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.clone();
        blocking(store.path.clone(), move || {
            let mut connection = (store.connection.lock()).unwrap_or_else(PoisonError::into_inner);
            Ok(query(&mut connection)?)
        })
        .await
    }
}

fn write(connection: &mut Connection, source: &str, changes: &[Change]) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for (name, value) in changes {
        match value {
            Some(value) => (transaction.prepare_cached("replace into place values (?, ?, ?)")?)
                .execute([source, name, value])?,
            None => transaction
                .prepare_cached("delete from place where source = ? and name = ?")?
                .execute([source, name])?,
        };
    }
    transaction.commit()
}

fn lock(path: &Path) -> std::io::Result<FileLock> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    FileLock::take(&path.with_extension("lock"), "the flow is running already")
}

fn connect(path: &Path, writes: bool) -> Result<Connection, BoxError> {
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, writes);
    let mut connection = Connection::open_with_flags(path, flags)?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, 1) if writes => connection.pragma_update(None, "user_version", VERSION)?,
        (APPLICATION_ID, 1 | VERSION) => {}
        (APPLICATION_ID, newer) => {
            let cause = format!("it is version {newer}, and this Tollgate reads up to {VERSION}");
            return Err(format!("{cause}; upgrade it").into());
        }
        (0, 0) if pragma("schema_version")? == 0 => {
            if !writes {
                connection = Connection::open_in_memory()?;
            }
            let transaction = connection.transaction()?;
            transaction.execute_batch(include_str!("file.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        _ => return Err("it is some other database".into()),
    }
    if writes {
        connection.execute_batch("pragma journal_mode = wal; pragma synchronous = normal")?;
    }
    Ok(connection)
}

fn load(connection: &Connection, source: &str) -> rusqlite::Result<Values> {
    let mut statement = connection.prepare("select name, value from place where source = ?")?;
    let rows = statement.query_map([source], |row| Ok((row.get(0)?, row.get(1)?)))?;
    rows.collect()
}

async fn blocking<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|cause| {
            let message = format!("cannot keep its checkpoint in {}: {cause}", path.display());
            Error::new(ErrorKind::Internal, message).with_source(cause)
        })
}
