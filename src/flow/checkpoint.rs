//! How far a flow has come, in one SQLite file for each flow.
//!
//! A change is atomic but not synced. It is written after the destination has committed, so
//! losing it to a power cut repeats data and loses none.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, OpenFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wrong;
use crate::file_lock::FileLock;
use crate::{BoxError, Error, ErrorKind, Result};

const VERSION: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Tgfl");

/// Named values of one source. Without a file they last as long as the run.
pub(super) struct Checkpoint<T> {
    values: HashMap<String, T>,
    store: Option<Arc<Store>>,
}

struct Store {
    path: PathBuf,
    source: String,
    connection: Mutex<Connection>,
    /// Keeps a second run of the flow out.
    _lock: FileLock,
}

/// Where a flow's checkpoint is, and whether it may be changed.
#[derive(Clone)]
pub(super) enum Access {
    None,
    Read(PathBuf),
    Write(PathBuf),
}

impl Access {
    pub(super) fn path(data: &Path, flow: &str) -> PathBuf {
        data.join("flows").join(format!("{flow}.db"))
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Checkpoint<T> {
    pub(super) async fn open(access: &Access, source: String) -> Result<Self> {
        let (values, store) = (HashMap::new(), None);
        let (path, writes) = match access.clone() {
            Access::None => return Ok(Self { values, store }),
            Access::Read(path) => (path, false),
            Access::Write(path) => (path, true),
        };
        let opened = blocking(path.clone(), move || {
            if !writes && !path.exists() {
                return Ok(Self { values, store });
            }
            let lock = writes.then(|| lock(&path)).transpose()?;
            let connection = connect(&path, writes)?;
            let values = load(&connection, &source)?;
            let store = lock.map(|_lock| {
                Arc::new(Store {
                    path,
                    source,
                    connection: Mutex::new(connection),
                    _lock,
                })
            });
            Ok(Self { values, store })
        });
        opened.await
    }

    pub(super) fn get(&self, name: &str) -> Option<&T> {
        self.values.get(name)
    }

    pub(super) async fn set(&mut self, name: &str, value: T) -> Result<()> {
        let json = serde_json::to_string(&value).map_err(|error| wrong(error.to_string()))?;
        self.write(vec![(name.to_owned(), Some(json))]).await?;
        self.values.insert(name.to_owned(), value);
        Ok(())
    }

    pub(super) async fn remove(&mut self, name: &str) -> Result<()> {
        let gone = self.values.remove_entry(name).map(|(name, _)| (name, None));
        self.write(Vec::from_iter(gone)).await
    }

    /// Forgets the names that `keep` turns down.
    pub(super) async fn retain(&mut self, keep: impl Fn(&str) -> bool) -> Result<()> {
        let gone = self.values.extract_if(|name, _| !keep(name));
        let changes = gone.map(|(name, _)| (name, None)).collect();
        self.write(changes).await
    }

    async fn write(&mut self, changes: Vec<(String, Option<String>)>) -> Result<()> {
        let Some(store) = self.store.clone().filter(|_| !changes.is_empty()) else {
            return Ok(());
        };
        blocking(store.path.clone(), move || store.write(&changes)).await
    }
}

impl Store {
    fn write(&self, changes: &[(String, Option<String>)]) -> Result<(), BoxError> {
        let mut connection = (self.connection.lock()).unwrap_or_else(PoisonError::into_inner);
        let transaction = connection.transaction()?;
        for (name, value) in changes {
            match value {
                Some(value) => (transaction
                    .prepare_cached("replace into place values (?, ?, ?)")?)
                .execute([&self.source, name, value])?,
                None => transaction
                    .prepare_cached("delete from place where source = ? and name = ?")?
                    .execute([&self.source, name])?,
            };
        }
        Ok(transaction.commit()?)
    }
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
        (APPLICATION_ID, VERSION) => {}
        (APPLICATION_ID, newer) => {
            let cause = format!("it is version {newer}, and this Tollgate reads up to {VERSION}");
            return Err(format!("{cause}; upgrade it").into());
        }
        (0, 0) if pragma("schema_version")? == 0 => {
            if !writes {
                connection = Connection::open_in_memory()?;
            }
            let transaction = connection.transaction()?;
            transaction.execute_batch(include_str!("checkpoint.sql"))?;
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

fn load<T: DeserializeOwned>(
    connection: &Connection,
    source: &str,
) -> Result<HashMap<String, T>, BoxError> {
    let mut statement = connection.prepare("select name, value from place where source = ?")?;
    let rows = statement.query_map([source], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
    rows.map(|row| {
        let (name, value) = row?;
        Ok((name, serde_json::from_str(&value)?))
    })
    .collect()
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
