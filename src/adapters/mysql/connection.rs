//! What a lease derefs to, and the state of its session.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{ChangeUserOpts, Conn, QueryResult, Row, TextProtocol};
use tokio::time::timeout;

use super::failure;
use super::table::Recent;
use super::transact::Scope;
use super::value::{Zone, text};
use crate::adapter::Condition;
use crate::adapters::bad_setting;
use crate::adapters::demotion::Standing;
use crate::{Error, ErrorKind, Result};

/// How long a reset reads the rest of a result before it gives the connection up.
const DRAIN: Duration = Duration::from_millis(50);

/// A connection to MySQL or MariaDB. It derefs to the driver's [`Conn`], whose queries are the
/// methods of [`Queryable`].
pub struct Connection {
    pub(super) conn: Conn,
    pub(super) server: Server,
    pub(super) opened: Instant,
    pub(super) standing: Standing,
    pub(super) scope: Scope,
    /// A get or put may have changed the session.
    pub(super) changed: bool,
    /// The session is known to be over on the server's side.
    pub(super) ended: bool,
    /// The driver has been handed out since the session was set up.
    lent: bool,
    /// `None` once a statement may have changed it.
    pub(super) zone: Option<Zone>,
    pub(super) tables: Recent,
}

/// What the server says of itself and of a fresh session.
#[derive(Default)]
pub(super) struct Server {
    pub(super) version: String,
    pub(super) max_packet: usize,
    /// Its own host name and port, which tell it from others behind one address.
    pub(super) instance: String,
    database_and_role: [String; 2],
}

impl Connection {
    pub(super) async fn new(conn: Conn, standing: Standing) -> Result<Self> {
        let mut connection = Self {
            conn,
            server: Server::default(),
            opened: Instant::now(),
            standing,
            scope: Scope::None,
            changed: false,
            ended: false,
            lent: false,
            zone: None,
            tables: Recent::default(),
        };
        connection.server = connection.set_up().await?;
        Ok(connection)
    }

    async fn set_up(&mut self) -> Result<Server> {
        let sets = self.sets(include_str!("session.sql")).await?;
        let row = sets.iter().flatten().next();
        let [version, max_packet, instance, database, role] =
            [0, 1, 2, 3, 4].map(|index| row.map(|row| text(row, index)).unwrap_or_default());
        (self.scope, self.zone, self.lent) = (Scope::None, Some(Zone::Utc), false);
        Ok(Server {
            version,
            max_packet: max_packet.parse().unwrap_or(usize::MAX),
            instance,
            database_and_role: [database, role],
        })
    }

    /// The rows of each of several statements that take no lasting effect, in one round trip.
    pub(super) async fn sets(&mut self, sql: &str) -> Result<Vec<Vec<Row>>> {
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
        answer.map_err(|error| self.failure(ErrorKind::Connection, error))
    }

    /// The driver counts a connection as disconnected from the start of a request to its answer,
    /// so also for good after a cancelled one. It would take that answer for the next request's.
    pub(super) fn is_usable(&self) -> bool {
        !self.ended && !self.conn.is_disconnected()
    }

    pub(super) fn has_unread_result(&mut self) -> bool {
        !QueryResult::<TextProtocol>::new(&mut self.conn).is_empty()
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
        if self.standing.is_demoted() {
            Condition::Demoted
        } else if !self.is_usable() {
            Condition::Broken
        } else if self.changed
            || self.scope != Scope::None
            || !self.commits_at_once()
            || self.has_unread_result()
        {
            Condition::Dirty
        } else {
            Condition::Clean
        }
    }

    pub(super) async fn zone(&mut self) -> Result<Zone> {
        if let Some(zone) = self.zone {
            return Ok(zone);
        }
        let sets = Box::pin(self.sets("SELECT @@time_zone")).await?;
        let is_utc = |row| matches!(&*text(row, 0), "+00:00" | "UTC");
        Ok(*self.zone.insert(match sets.iter().flatten().any(is_utc) {
            true => Zone::Utc,
            false => Zone::Other,
        }))
    }

    /// Runs a statement of `on_connect`.
    pub(super) async fn configure(&mut self, statement: &str) -> Result<()> {
        self.zone = None;
        self.sets(statement).await?;
        match self.commits_at_once() {
            true => Ok(()),
            false => Err(bad_setting(
                "it leaves a transaction open or autocommit off, so no put would be committed",
            )),
        }
    }

    pub(super) fn mark_clean(&mut self) {
        self.changed = false;
        // By the resource's `after_connect`.
        if self.lent {
            self.zone = None;
        }
    }

    /// The code and words of the error that the holder of the driver last met, if that was the end
    /// of its last request. The driver does not keep them.
    pub(super) async fn last_error(&mut self) -> Result<Option<(u16, String)>> {
        if self.conn.last_ok_packet().is_some() {
            return Ok(None);
        }
        let sets = self.sets("SHOW ERRORS LIMIT 1").await?;
        let row = sets.iter().flatten().next();
        Ok(row.and_then(|row| Some((text(row, 1).parse().ok()?, text(row, 2)))))
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        if self.is_usable() && self.has_unread_result() {
            // Any request reads past it first. Giving up leaves the connection unusable.
            let _ = timeout(DRAIN, self.conn.ping()).await;
        }
        if !self.is_usable() {
            let message = "its last request is unfinished";
            return Err(Error::new(ErrorKind::Connection, message));
        }
        if let Some((code, words)) = self.last_error().await?
            && failure::is_read_only(code, &words)
        {
            self.standing.found_read_only();
        }
        let cleared = self.conn.reset().await;
        if !cleared.map_err(|error| self.failure(ErrorKind::Connection, error))?
            || self.set_up().await?.database_and_role != self.server.database_and_role
        {
            // Only a new login undoes `USE`. On MariaDB, not even that undoes `SET ROLE`.
            self.sets("SET ROLE NONE").await?;
            let login = self.conn.change_user(ChangeUserOpts::new()).await;
            login.map_err(|error| self.failure(ErrorKind::Connection, error))?;
            self.server = self.set_up().await?;
        }
        Ok(())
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
        self.standing.found_read_only();
        let explained = (self.standing).error(&error.to_string(), error.is_retry_safe());
        explained.with_source(error)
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
        self.lent = true;
        &mut self.conn
    }
}

/// The driver's own form shows the password.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}
