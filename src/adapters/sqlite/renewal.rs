//! Putting a reset off while all that it would clear is `last_insert_rowid()`, `changes()` and
//! `total_changes()`, which only opening the database again takes back.
//!
//! A get or put outside a scope runs on such a connection, but is stopped if it reads a counter, and
//! repeated on a new one. Everything else gets a new one first: a call has the driver's accessors,
//! and a scope could not move once it has begun.

use std::sync::{Arc, Mutex};

use rusqlite::functions::FunctionFlags;

use super::control::{Control, Counters};
use super::database::{self, Database};
use super::error::convert;
use super::params::Params;
use super::statement;
use crate::adapters::lock;
use crate::{Error, ErrorKind, Result};

/// The SQL functions that read the counters.
pub(super) const COUNTERS: [&str; 3] = ["changes", "last_insert_rowid", "total_changes"];

const UNREADABLE: &str = "a change counter is read where SQLite does not announce it; use a scope";

/// What it takes to open a connection again without the broker.
pub(super) struct Renewal {
    pub(super) params: Params,
    pub(super) database: Arc<Database>,
    /// The entries that have run since the last reset.
    pub(super) on_connect: Mutex<Vec<String>>,
}

impl Renewal {
    /// After this, no SQL can read an earlier holder's counters.
    pub(super) fn prepare(
        &self,
        driver: &mut rusqlite::Connection,
        control: &Arc<Control>,
    ) -> Result<()> {
        let outcome = match control.counters() {
            Counters::Own | Counters::Hidden => return Ok(()),
            Counters::Inherited => hide_counters(driver, control).map_err(convert),
            Counters::Needed => self.renew(driver, control),
        };
        outcome.map_err(|error| {
            control.note_change();
            let message = format!("the connection could not be reset: {error}");
            Error::new(ErrorKind::Connection, message)
        })
    }

    fn renew(&self, driver: &mut rusqlite::Connection, control: &Arc<Control>) -> Result<()> {
        Control::detach(driver);
        // With a log the old one closes second, since the last to close would write the log back.
        if !database::has_log(driver) {
            *driver = rusqlite::Connection::open_in_memory().map_err(convert)?;
        }
        *driver = self.database.open(&self.params)?;
        control.attach(driver).map_err(convert)?;
        for (number, script) in (1_usize..).zip(lock(&self.on_connect).iter()) {
            // SQLite's message may quote the script, which may hold a secret.
            let message = || format!("`on_connect` statement {number} failed");
            let ran = statement::run_script(driver, control, script);
            ran.map_err(|error| Error::new(error.kind(), message()))?;
        }
        control.mark_renewed(driver, self.params.confined);
        Ok(())
    }
}

/// The authorizer stops a statement before its first row, but is not shown a `CHECK` constraint.
/// These functions fail wherever they are called from, which undoes the statement.
fn hide_counters(driver: &rusqlite::Connection, control: &Arc<Control>) -> rusqlite::Result<()> {
    driver.flush_prepared_statement_cache();
    for name in COUNTERS {
        let control = control.clone();
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
        driver.create_scalar_function(name, 0, flags, move |_| {
            control.note_counter_read();
            Err::<i64, _>(rusqlite::Error::UserFunctionError(UNREADABLE.into()))
        })?;
    }
    control.mark_hidden();
    Ok(())
}
