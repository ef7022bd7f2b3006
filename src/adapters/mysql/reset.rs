//! Setting a session up, and making it as good as new.
//!
//! Neither server can prove a session unchanged, so there is no reset that keeps the prepared
//! statements. On MariaDB 10.11 and MySQL 9.6, `session_track_state_change` misses `SELECT … INTO
//! @a`, `@a := 1`, `GET_LOCK`, `LOCK TABLES`, `HANDLER` and `LAST_INSERT_ID`, also `NEXTVAL` on the
//! first and `SET ROLE` on the second. It reports nothing to a driver that, like this one, does not
//! ask for it in the handshake.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{ChangeUserOpts, Opts};
use tokio::time::timeout;

use super::table::Recent;
use super::transact::Scope;
use super::value::text;
use super::zone::PIN;
use super::{Connection, failure};
use crate::{Error, ErrorKind, Result};

/// How long a reset reads the rest of a result before it gives the connection up.
const DRAIN: Duration = Duration::from_millis(50);

/// MariaDB's `SHOW PROFILES` outlasts `COM_RESET_CONNECTION`, with the text of each statement.
const CLEAR_PROFILES: &str = "SET profiling = 1, profiling_history_size = 0; DO 0; \
    SET profiling = DEFAULT, profiling_history_size = DEFAULT;";

/// So do MySQL's optimizer traces, and the resource group of a user who may choose one.
const CLEAR_TRACES: &str = "SET optimizer_trace_offset = DEFAULT;";
const LEAVE_GROUP: &str = "SET RESOURCE GROUP USR_default;";

/// What the server says of itself and of a fresh session.
#[derive(Default)]
pub(super) struct Server {
    pub(super) version: String,
    pub(super) max_packet: usize,
    /// Its `max_prepared_stmt_count`, which is for all clients together.
    pub(super) max_statements: usize,
    database_and_role: [String; 2],
}

impl Server {
    pub(super) fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }
}

/// How a session began, which `COM_RESET_CONNECTION` does not go back to.
pub(super) struct Login {
    /// The holder of the driver can log in as someone else.
    options: Opts,
    /// The server's `init_connect` and a `;`, if it ran for this user.
    init_connect: String,
    /// Until the server refuses [`LEAVE_GROUP`].
    may_choose_group: bool,
}

impl Login {
    pub(super) fn new(options: Opts) -> Self {
        Self {
            options,
            init_connect: String::new(),
            may_choose_group: true,
        }
    }

    fn is_that_of(&self, options: &Opts) -> bool {
        let own = &self.options;
        (own.user(), own.pass(), own.db_name())
            == (options.user(), options.pass(), options.db_name())
    }

    fn again(&self) -> ChangeUserOpts {
        ChangeUserOpts::new()
            .with_user(self.options.user().map(Into::into))
            .with_pass(self.options.pass().map(Into::into))
            .with_db_name(self.options.db_name().map(Into::into))
    }
}

impl Connection {
    /// Must be a session's first request. A server runs `init_connect` for all but administrators,
    /// and then it has counted more statements than this one.
    pub(super) async fn note_init_connect(&mut self) -> Result<()> {
        let sql = "SHOW SESSION STATUS LIKE 'Questions'; SELECT @@init_connect";
        let rows = Vec::from_iter(self.sets_if_allowed(sql).await?.into_iter().flatten());
        if let [count, script] = &rows[..]
            && text(count, 1) != "1"
            && let script = text(script, 0).trim_end_matches([';', ' ', '\t', '\r', '\n'])
            && !script.is_empty()
        {
            self.login.init_connect = format!("{script}\n;");
        }
        Ok(())
    }

    /// Runs the statements in `first` and then the adapter's own, in one round trip.
    pub(super) async fn set_up(&mut self, first: &str) -> Result<Server> {
        // A replica takes writes unless it is told not to.
        let mode = match self.demotion.is_replica {
            true => "SET SESSION TRANSACTION READ ONLY;",
            false => "",
        };
        let sql = [first, mode, include_str!("set_up.sql"), PIN].concat();
        let sets = self.sets(&sql).await?;
        let mut rows = sets.iter().flatten().rev();
        let (zone, row) = (rows.next(), rows.next());
        let [version, max_packet, database, role, max_statements] =
            [0, 1, 2, 3, 4].map(|index| row.map(|row| text(row, index)).unwrap_or_default());
        self.scope = Scope::None;
        self.note_pin(zone);
        Ok(Server {
            version,
            max_packet: max_packet.parse().unwrap_or(usize::MAX),
            max_statements: max_statements.parse().unwrap_or(usize::MAX),
            database_and_role: [database, role],
        })
    }

    async fn set_up_again(&mut self) -> Result<Server> {
        let init_connect = self.login.init_connect.clone();
        if self.server.is_mariadb() {
            return self.set_up(&[CLEAR_PROFILES, &init_connect].concat()).await;
        }
        if self.login.may_choose_group {
            let first = [LEAVE_GROUP, CLEAR_TRACES, &init_connect].concat();
            match self.set_up(&first).await {
                Err(error) if error.kind() == ErrorKind::Request => {
                    self.login.may_choose_group = false;
                }
                outcome => return outcome,
            }
        }
        self.set_up(&[CLEAR_TRACES, &init_connect].concat()).await
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        let unfinished = || Error::new(ErrorKind::Connection, "its last request is unfinished");
        #[cfg(feature = "sqlx-mysql")]
        if let Some(relay) = &mut self.relay
            && !relay.let_guest_finish().await
        {
            return Err(unfinished());
        }
        if self.is_usable() && self.has_unread_result() {
            // Any request reads past it first. Giving up leaves the connection unusable.
            let _ = timeout(DRAIN, self.conn.ping()).await;
        }
        if !self.is_usable() {
            return Err(unfinished());
        }
        if let Some((code, words)) = self.last_error().await?
            && failure::is_read_only(code, &words)
        {
            self.demotion.found_read_only();
        }
        self.had_guest = false;
        self.statements.clear();
        if self.trusts_words {
            // Some may be temporary, or of another database.
            self.tables = Recent::default();
        }
        let cleared = self.conn.reset().await;
        if !cleared.map_err(|error| self.failure(ErrorKind::Connection, error))?
            || !self.login.is_that_of(self.conn.opts())
            || self.set_up_again().await?.database_and_role != self.server.database_and_role
        {
            // Only a new login undoes `USE`. On MariaDB, not even that undoes `SET ROLE`.
            self.sets("SET ROLE NONE").await?;
            let login = self.conn.change_user(self.login.again()).await;
            login.map_err(|error| self.failure(ErrorKind::Connection, error))?;
            self.server = self.set_up_again().await?;
        }
        Ok(())
    }
}
