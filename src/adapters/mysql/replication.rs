//! Where a server is among the global transaction ids.

use super::value::text;
use super::{Connection, MySql};
use crate::Result;
use crate::adapter::{Position, Replicate};
use crate::adapters::sql::{Step, refused};

/// MariaDB's list of `DOMAIN-SERVER-NUMBER`.
fn of_mariadb(ids: &str) -> Option<Position> {
    let mut ids = ids.split(',').map(str::trim).filter(|id| !id.is_empty());
    ids.try_fold(Position::default(), |position, id| {
        let (stream, number) = id.rsplit_once('-')?;
        Some(position.with(stream, number.parse().ok()?))
    })
}

/// MySQL's list of `UUID:1-5:7:TAG:1-3`. A replica commits in its source's order, by default, so the
/// last range of each stream decides.
fn of_mysql(set: &str) -> Option<Position> {
    let mut ends = std::collections::BTreeMap::new();
    for ids in set.split(',').map(str::trim).filter(|ids| !ids.is_empty()) {
        let (server, ranges) = ids.split_once(':')?;
        let mut tag = "";
        for part in ranges.split(':') {
            match part.rsplit('-').next()?.parse() {
                Ok(end) => drop(ends.insert(format!("{server}:{tag}"), end)),
                Err(_) => tag = part,
            }
        }
    }
    Some(
        (ends.into_iter()).fold(Position::default(), |all, (stream, end)| {
            all.with(stream, end)
        }),
    )
}

async fn position(connection: &mut Connection, is_primary: bool) -> Result<Position> {
    let is_mariadb = connection.server.is_mariadb();
    let (ids, condition, needs) = match (is_mariadb, is_primary) {
        (true, true) => (
            "@@gtid_binlog_pos",
            "@@log_bin",
            "the primary needs `log_bin`",
        ),
        (true, false) => (
            "@@gtid_slave_pos",
            "@@gtid_slave_pos <> ''",
            "the server has replicated nothing",
        ),
        (false, _) => (
            "@@gtid_executed",
            "@@gtid_mode = 'ON'",
            "the server needs `gtid_mode = ON`",
        ),
    };
    let server = "CONCAT_WS(' ', @@server_id, @@hostname, @@port)";
    let question = format!("SELECT {ids}, {server} FROM DUAL WHERE {condition}");
    let sets = connection.sets(&question).await?;
    let row = sets.iter().flatten().next().ok_or_else(|| refused(needs))?;
    let read = if is_mariadb { of_mariadb } else { of_mysql };
    let position =
        read(&text(row, 0)).ok_or_else(|| refused("its transaction ids cannot be read"))?;
    Ok(position.on(text(row, 1)))
}

impl Replicate<Connection> for MySql {
    fn committed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Position> {
        Box::pin(async { Ok(position(connection, true).await?) })
    }

    fn replayed<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Position> {
        Box::pin(async { Ok(position(connection, false).await?) })
    }
}

#[test]
fn each_stream_ends_at_its_last_transaction() {
    let streams = |all: &[(&str, u64)]| {
        Some(
            (all.iter()).fold(Position::default(), |all, (stream, end)| {
                all.with(*stream, *end)
            }),
        )
    };
    assert_eq!(
        of_mariadb("0-1-5,1-2-70"),
        streams(&[("0-1", 5), ("1-2", 70)])
    );
    assert_eq!(
        of_mysql("a-b:1-5:7:tag_1:1-3,\nc-d:9"),
        streams(&[("a-b:", 7), ("a-b:tag_1", 3), ("c-d:", 9)])
    );
    assert_eq!((of_mysql(""), of_mariadb("x")), (streams(&[]), None));
}
