//! Where a server is in its replication stream.

use redis::cmd;

use super::error::from_driver;
use super::{Connection, Redis};
use crate::adapter::{BoxFuture, Position, Replicate};
use crate::adapters::text::bad_request;
use crate::{BoxError, Result};

type Step<'a> = BoxFuture<'a, Result<Position, BoxError>>;

/// Only a replica reports `slave_repl_offset`.
async fn position(connection: &mut Connection, offset: &str) -> Result<Position> {
    if connection.cluster.is_some() {
        return Err(bad_request("a cluster's replicas get no reads"));
    }
    let info = connection
        .wire
        .ask::<String>(cmd("INFO").arg("replication"))
        .await;
    let info = info.map_err(from_driver)?;
    let field = |name: &str| {
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    };
    let position =
        || Some(Position::default().with(field("master_replid")?, field(offset)?.parse().ok()?));
    let position = position().ok_or_else(|| bad_request("the server is not a replica"))?;
    Ok(position.on(connection.identity.run.as_deref().unwrap_or_default()))
}

impl Replicate<Connection> for Redis {
    fn committed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async { Ok(position(connection, "master_repl_offset").await?) })
    }

    fn replayed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async { Ok(position(connection, "slave_repl_offset").await?) })
    }
}
