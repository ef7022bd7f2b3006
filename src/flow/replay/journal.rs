//! What a flow and its replay have written under the keys that have a refusal outstanding, in a
//! SQLite file that the first such refusal creates.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::Stamp;
use super::row::Digests;
use crate::file_lock::FileLock;
use crate::flow::id::Id;
use crate::{BoxError, Error, ErrorKind, Result};

const VERSION: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Tgrp");

const WHILE_LOCKED: Duration = Duration::from_millis(5);

pub(super) type Notes = HashMap<Id, Note>;

/// What is known of one key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// No write of a record from this time on is missing here.
    pub(super) since: Option<Stamp>,
    /// When an entry was last stored for it.
    pub(super) refused: Stamp,
    /// The newest record that was written, and its columns.
    pub(super) written: Stamp,
    pub(super) columns: Vec<String>,
    /// The row as a replay left it.
    pub(super) row: Option<Digests>,
    /// The newest record of a batch that is under way, or that never ended.
    pub(super) pending: Stamp,
    /// The newest record that may have been written.
    pub(super) unsure: Stamp,
}

pub(super) struct Journal {
    /// Without a data folder it lasts as long as the run.
    path: Option<PathBuf>,
    connection: Option<Connection>,
}

impl Journal {
    pub(super) fn new(data: Option<&Path>, flow: &str) -> Self {
        Self {
            path: data.map(|data| data.join("flows").join(format!("{flow}+refused.db"))),
            connection: None,
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.connection.is_some() || self.path.as_deref().is_some_and(Path::exists)
    }

    /// Waits until the flow's other run, itself or its replay, is between batches.
    pub(super) async fn lock(&mut self) -> Result<Option<FileLock>> {
        let Some(path) = &self.path else {
            return Ok(None);
        };
        let attempt = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            FileLock::take(&path.with_extension("lock"), "it is locked")
        };
        loop {
            match attempt() {
                Ok(lock) => return Ok(Some(lock)),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(failure(Some(path), error.into())),
            }
            tokio::time::sleep(WHILE_LOCKED).await;
        }
    }

    pub(super) async fn is_empty(&mut self) -> Result<bool> {
        let query = "select not exists (select 1 from note)";
        (self.with(move |file| Ok(file.query_row(query, [], |row| row.get(0))?))).await
    }

    /// The notes of those of `keys` that have one.
    pub(super) async fn read(&mut self, keys: Vec<Id>) -> Result<Notes> {
        let read = move |file: &Connection| {
            let mut select = file.prepare_cached("select value from note where key = ?")?;
            let mut notes = Notes::new();
            for key in keys {
                let value =
                    select.query_row([&key.0.to_be_bytes()[..]], |row| row.get::<_, String>(0));
                if let Some(value) = value.optional()? {
                    notes.insert(key, serde_json::from_str(&value)?);
                }
            }
            Ok(notes)
        };
        self.with(read).await
    }

    pub(super) async fn write(&mut self, notes: Notes) -> Result<()> {
        let write = move |file: &Connection| {
            let mut replace = file.prepare_cached("replace into note values (?, ?, ?, ?)")?;
            for (key, note) in notes {
                let latest = (note.refused.max(note.written)).max(note.pending.max(note.unsure));
                let times = [note.refused, latest].map(|stamp| stamp.0.cast_signed());
                let value = serde_json::to_string(&note)?;
                replace.execute(params![&key.0.to_be_bytes()[..], times[0], times[1], value])?;
            }
            Ok(())
        };
        self.with(write).await
    }

    /// Forgets the keys for which no entry was stored since `time`.
    pub(super) async fn forget_before(&mut self, time: Stamp) -> Result<()> {
        let delete = "delete from note where refused < ?";
        let deleted = self.with(move |file| Ok(file.execute(delete, [time.0.cast_signed()])?));
        deleted.await.map(drop)
    }

    /// Runs one transaction, on a thread that may block.
    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T> {
        let (path, connection) = (self.path.clone(), self.connection.take());
        let task = tokio::task::spawn_blocking(move || -> Result<_, BoxError> {
            let mut connection = connection.map_or_else(|| open(path.as_deref()), Ok)?;
            let transaction = connection.transaction()?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok((connection, outcome))
        });
        let done = task.await.unwrap_or_else(|error| Err(error.into()));
        let (connection, outcome) = done.map_err(|cause| failure(self.path.as_deref(), cause))?;
        self.connection = Some(connection);
        Ok(outcome)
    }
}

fn open(path: Option<&Path>) -> Result<Connection, BoxError> {
    // SQLite takes an empty name for a temporary file.
    let mut file = Connection::open(path.unwrap_or(Path::new("")))?;
    let pragma = |name| file.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, VERSION) => {}
        (APPLICATION_ID, newer) => {
            let cause = format!("it is version {newer}, and this Tollgate reads up to {VERSION}");
            return Err(format!("{cause}; upgrade it").into());
        }
        (0, 0) if pragma("schema_version")? == 0 => {
            let transaction = file.transaction()?;
            transaction.execute_batch(include_str!("journal.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        _ => return Err("it is some other database".into()),
    }
    let query = "select coalesce(max(latest), 0) from note";
    Stamp(
        file.query_row(query, [], |row| row.get::<_, i64>(0))?
            .cast_unsigned(),
    )
    .pass();
    Ok(file)
}

fn failure(path: Option<&Path>, cause: BoxError) -> Error {
    let place = path.unwrap_or(Path::new("a temporary file")).display();
    let message = format!("cannot keep its refused keys in {place}: {cause}");
    Error::new(ErrorKind::Internal, message).with_source(cause)
}
