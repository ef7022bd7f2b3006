//! Where a server is in the write-ahead log.

use super::backend::rows;
use super::{Connection, Postgres};
use crate::Result;
use crate::adapter::{Position, Replicate};
use crate::adapters::sql::{Step, refused};

/// A standby gets only what is flushed, and an asynchronous commit does not wait for that.
const COMMITTED: &str = "SELECT system_identifier, pg_catalog.pg_current_wal_flush_lsn() - '0/0', \
    pg_catalog.pg_current_wal_insert_lsn() - '0/0' FROM pg_catalog.pg_control_system()";

const REPLAYED: &str = "SELECT system_identifier, at - '0/0', at - '0/0', \
    EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()) \
    FROM pg_catalog.pg_control_system(), pg_catalog.pg_last_wal_replay_lsn() at \
    WHERE pg_catalog.pg_is_in_recovery()";

async fn position(connection: &Connection, question: &str) -> Result<Position> {
    let rows = rows(connection, question).await;
    let rows = rows.map_err(|error| connection.failure(error))?;
    let text = |nth| rows.first()?.try_get(nth).ok()?;
    let offset = |nth| text(nth)?.parse().ok();
    let position = || Some(Position::default().with_unsent(text(0)?, offset(1)?, offset(2)?));
    let position = position().ok_or_else(|| refused("the server is not a standby"))?;
    Ok(position.on(text(3).unwrap_or_default()))
}

impl Replicate<Connection> for Postgres {
    fn committed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Position> {
        Box::pin(async { Ok(position(connection, COMMITTED).await?) })
    }

    fn replayed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Position> {
        Box::pin(async { Ok(position(connection, REPLAYED).await?) })
    }
}
