//! What a lease derefs to, and the state of its session.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, Row, Statement, TextProtocol};

use super::failure;
use super::reset::{Login, Server};
use super::session::Identity;
use super::table::Recent;
use super::transact::Scope;
use super::value::text;
use super::zone::{Pinned, Zone};
use crate::adapter::Condition;
use crate::adapters::bad_setting;
use crate::adapters::demotion::Demotion;
use crate::{Error, ErrorKind, Reset, Result};

/// A connection to MySQL or MariaDB. It derefs to the driver's [`Conn`], whose queries are the
/// methods of [`Queryable`].
pub struct Connection {
    pub(super) conn: Conn,
    pub(super) server: Server,
    pub(super) login: Login,
    pub(super) identity: Option<Identity>,
    pub(super) demotion: Demotion,
    pub(super) scope: Scope,
    /// A statement may have run since the session was set up.
    pub(super) used: bool,
    /// Under [`Reset::Dirty`], `changed` takes the place of `used`.
    pub(super) trusts_words: bool,
    /// The words of a get or put have shown that it leaves state in the session.
    pub(super) changed: bool,
    /// The holder may have given a table's name another meaning, by `USE` or a temporary table.
    pub(super) reconfigured: bool,
    /// The link has failed, or the server has said that it is closing it.
    ended: bool,
    /// `None` from a change of the session's settings until the next get or put.
    pub(super) zone: Option<Zone>,
    /// `None` once the user has set a zone.
    pub(super) pinned: Option<Pinned>,
    /// What gets and puts have in the driver's cache, the latest last.
    pub(super) statements: VecDeque<Statement>,
    pub(super) tables: Recent,
    #[cfg(feature = "sqlx-mysql")]
    pub(super) relay: Option<super::relay::Relay>,
    /// sqlx has used the session since the driver last heard of its status.
    pub(super) had_guest: bool,
}

impl Connection {
    pub(super) async fn new(conn: Conn, demotion: Demotion, reset: Reset) -> Result<Self> {
        let mut connection = Self {
            login: Login::new(conn.opts().clone()),
            conn,
            server: Server::default(),
            identity: None,
            demotion,
            scope: Scope::None,
            used: false,
            trusts_words: reset == Reset::Dirty,
            changed: false,
            reconfigured: false,
            ended: false,
            zone: None,
            pinned: None,
            statements: VecDeque::new(),
            tables: Recent::default(),
            #[cfg(feature = "sqlx-mysql")]
            relay: None,
            had_guest: false,
        };
        connection.note_init_connect().await?;
        connection.identity = Identity::of(&mut connection).await?;
        connection.server = connection.set_up("").await?;
        Ok(connection)
    }

    /// The rows of each of several statements, in one round trip.
    pub(super) async fn sets(&mut self, sql: &str) -> Result<Vec<Vec<Row>>> {
        self.used = true;
        let read = async {
            let (mut result, mut sets) = (self.conn.query_iter(sql).await?, Vec::new());
            while !result.is_empty() {
                sets.push(result.collect().await?);
            }
            result.drop_result().await.map(|()| sets)
        };
        let sets = read.await;
        sets.map_err(|error| self.failure(ErrorKind::Connection, error))
    }

    /// As [`sets`](Self::sets), but none if the server refuses, as a proxy or a look-alike may.
    pub(super) async fn sets_if_allowed(&mut self, sql: &str) -> Result<Vec<Vec<Row>>> {
        match self.sets(sql).await {
            Err(error) if error.kind() == ErrorKind::Request => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    /// The error of a request. It is of the kind `lost` if the connection failed under it.
    pub(super) fn failure(&mut self, lost: ErrorKind, error: mysql_async::Error) -> Error {
        self.ended |= failure::ends_session(&error);
        failure::of_request(lost, error)
    }

    /// A ping, whose answer also brings the status up to date.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        if !self.is_usable() {
            return Err(Error::new(ErrorKind::Connection, "the connection is lost"));
        }
        let answer = self.conn.ping().await;
        self.had_guest = false;
        answer.map_err(|error| self.failure(ErrorKind::Connection, error))
    }

    /// The driver counts a connection as disconnected from the start of a request to its answer,
    /// so also for good after a cancelled one. It would take that answer for the next request's.
    pub(super) fn is_usable(&self) -> bool {
        #[cfg(feature = "sqlx-mysql")]
        if self.relay.as_ref().is_some_and(|relay| relay.has_ended()) {
            return false;
        }
        !self.ended && !self.conn.is_disconnected()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        #[cfg(feature = "sqlx-mysql")]
        if let Some(relay) = &self.relay {
            return relay.is_encrypted;
        }
        self.conn.opts().ssl_opts().is_some()
    }

    pub(super) fn has_unread_result(&mut self) -> bool {
        !QueryResult::<TextProtocol>::new(&mut self.conn).is_empty()
    }

    /// Whether the server is known to be waiting for a request.
    pub(super) fn is_quiet(&mut self) -> bool {
        #[cfg(feature = "sqlx-mysql")]
        if self.relay.as_ref().is_some_and(|relay| relay.has_guest()) {
            return false;
        }
        self.is_usable() && !self.has_unread_result()
    }

    /// What the server last said. It is empty after an error and after a bare prepare.
    fn status(&self) -> StatusFlags {
        (self.conn.last_ok_packet()).map_or(StatusFlags::empty(), |ok| ok.status_flags())
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.status().contains(StatusFlags::SERVER_STATUS_IN_TRANS)
    }

    /// Whether the next statement is known to commit by itself.
    pub(super) fn commits_at_once(&self) -> bool {
        self.status()
            .contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT)
            && !self.in_transaction()
    }

    pub(super) fn condition(&mut self) -> Condition {
        if self.demotion.is_demoted() {
            Condition::Demoted
        } else if !self.is_usable() {
            Condition::Broken
        } else if self.changed
            || self.scope != Scope::None
            || !self.commits_at_once()
            || self.has_unread_result()
        {
            Condition::Dirty
        } else if self.used && !self.trusts_words {
            Condition::Used
        } else {
            Condition::Clean
        }
    }

    /// Notes that what was known of the session's settings may no longer hold.
    #[inline]
    pub(super) fn doubt_settings(&mut self) {
        (self.reconfigured, self.zone) = (true, None);
    }

    /// Catches up with a change of the session's settings, and gives its time zone.
    pub(super) async fn catch_up(&mut self) -> Result<Zone> {
        if let Some(zone) = self.zone {
            return match self.pinned.as_ref().is_some_and(Pinned::may_be_outdated) {
                true => Box::pin(self.pin_again()).await,
                false => Ok(zone),
            };
        }
        if self.trusts_words {
            // No reset need follow, so the session as it is now is the one to know tables in.
            (self.tables, self.reconfigured) = (Recent::default(), false);
        }
        // A prepared statement keeps the database and `sql_mode` that it was prepared with.
        let closed = Box::pin(self.close_statements()).await;
        closed.map_err(|error| self.failure(ErrorKind::Connection, error))?;
        let sets = Box::pin(self.sets("SELECT @@time_zone")).await?;
        let name = sets.iter().flatten().next().map(|row| text(row, 0));
        Ok(self.note_zone(&name.unwrap_or_default()))
    }

    /// Runs a statement of `on_connect`.
    pub(super) async fn configure(&mut self, statement: &str) -> Result<()> {
        self.zone = None;
        if statement.to_ascii_lowercase().contains("time_zone") {
            self.pinned = None;
        }
        self.sets(statement).await?;
        match self.commits_at_once() {
            // Now, or the first request after each reset would wait for it.
            true => self.catch_up().await.map(drop),
            false => Err(bad_setting(
                "it leaves a transaction open or autocommit off, so no put would be committed",
            )),
        }
    }

    /// The code and words of the error that the holder of the driver last met, if that was the end
    /// of its last request. The driver does not keep them.
    pub(super) async fn last_error(&mut self) -> Result<Option<(u16, String)>> {
        #[cfg(feature = "sqlx-mysql")]
        if let Some(relay) = self.relay.as_ref().filter(|_| self.had_guest) {
            return Ok(relay.last_error().await);
        }
        if self.conn.last_ok_packet().is_some() {
            return Ok(None);
        }
        let sets = self.sets("SHOW ERRORS LIMIT 1").await?;
        let row = sets.iter().flatten().next();
        Ok(row.and_then(|row| Some((text(row, 1).parse().ok()?, text(row, 2)))))
    }

    /// Finds out what a failed request has left behind, and adds that to its error.
    pub(super) async fn explain(&mut self, error: Error) -> Error {
        if !failure::was_refused(&error) {
            return error;
        }
        // An error carries no status.
        let goes_on = self.refresh().await.is_ok() && self.in_transaction();
        let error = self.scope.after_refusal(error, goes_on);
        self.explain_read_only(error)
    }

    pub(super) fn explain_read_only(&mut self, error: Error) -> Error {
        if !failure::report(&error).is_some_and(|e| failure::is_read_only(e.code, &e.message)) {
            return error;
        }
        self.demotion.found_read_only();
        self.demotion.error(error)
    }
}

impl Deref for Connection {
    type Target = Conn;

    #[inline]
    fn deref(&self) -> &Conn {
        &self.conn
    }
}

impl DerefMut for Connection {
    #[inline]
    fn deref_mut(&mut self) -> &mut Conn {
        self.used = true;
        self.doubt_settings();
        &mut self.conn
    }
}

/// The driver's own form shows the password.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
