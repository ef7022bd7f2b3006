//! The server's side of a connection: closing it, and ending it from a second connection. A server
//! goes on with a request, and keeps its locks, when the client merely goes away.

use futures_util::FutureExt;
use mysql_async::Row;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::value::text;
use super::{Connection, failure};
use crate::adapter::Session;
use crate::{Error, ErrorKind, Result};

const NO_SUCH_SESSION: u16 = 1094;
const NOT_ITS_OWNER: u16 = 1095;

/// What tells a session from every other. Its id alone is given out again by another server, and
/// by the same one after a restart.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    id: u32,
    /// The client's address and port, as the server sees them.
    client: String,
    /// The server's own host name and port, which tell it from others behind one address.
    server: String,
    /// The first and the last second, by the server's clock, in which it may have started.
    started: (i64, i64),
}

impl Identity {
    /// `None` behind a proxy that announces ids of its own. The server's sessions are then the
    /// proxy's, and may be serving someone else.
    pub(super) async fn of(connection: &mut Connection) -> Result<Option<Self>> {
        let sets = connection.sets_if_allowed(include_str!("identity.sql"));
        let rows = Vec::from_iter(sets.await?.into_iter().flatten());
        Ok(Self::read(&rows).filter(|identity| identity.id == connection.id()))
    }

    fn read(rows: &[Row]) -> Option<Self> {
        let [before, uptime, after] = rows else {
            return None;
        };
        let seconds = |row, index| text(row, index).parse::<i64>().ok();
        let start = |now| seconds(now, 0)?.checked_sub(seconds(uptime, 1)?);
        Some(Self {
            id: text(after, 1).parse().ok()?,
            client: text(after, 2),
            server: text(after, 3),
            started: (start(before)?, start(after)?),
        })
    }

    fn shares_start_with(&self, other: &Self) -> bool {
        self.started.0 <= other.started.1 && other.started.0 <= self.started.1
    }
}

pub(super) fn of(connection: &mut Connection) -> Option<Session> {
    let key = serde_json::to_string(connection.identity.as_ref()?).ok()?;
    Some(match connection.is_quiet() {
        true => Session::idle(key),
        false => Session::abandoned(key),
    })
}

pub(super) async fn close(mut connection: Connection) {
    if !connection.is_quiet() {
        // Dropped, the driver would read an unread result to its end in a task of its own.
        connection.conn.disconnect().now_or_never();
        return;
    }
    // After a `QUIT` the driver does not wait for the server. This has the server close first.
    if connection.conn.query_drop("ROLLBACK RELEASE").await.is_ok() {
        let _ = connection.conn.ping().await;
    }
    let _ = connection.conn.disconnect().await;
}

/// Kills the session with this key, and says whether it is gone.
pub(super) async fn end(control: &mut Connection, key: &str) -> Result<bool> {
    let both = (serde_json::from_str::<Identity>(key).ok()).zip(control.identity.as_ref());
    let Some((session, own)) = both.filter(|(session, own)| session.server == own.server) else {
        let message = "the session's address now leads to another server";
        return Err(Error::new(ErrorKind::Connection, message));
    };
    if !session.shares_start_with(own) || session.id == own.id {
        return Ok(true);
    }
    let id = session.id;
    let find = format!("SELECT host FROM information_schema.processlist WHERE id = {id}");
    let found = control.sets(&find).await?;
    if (found.iter().flatten()).any(|row| text(row, 0) != session.client) {
        return Ok(true);
    }
    // While it runs another definer's routine, a session is that user's: unlisted, and not ours
    // to kill.
    match control.sets(&format!("KILL {id}")).await {
        Err(error) if failure::code(&error) == Some(NO_SUCH_SESSION) => Ok(true),
        Err(error) if failure::code(&error) == Some(NOT_ITS_OWNER) => Ok(false),
        outcome => outcome.map(|_| false),
    }
}
