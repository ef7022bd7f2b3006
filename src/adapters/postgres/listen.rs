//! `LISTEN`, on the connection that a pool's subscribers share.

use std::task::{Context, Poll};

use super::{Connection, Postgres};
use crate::adapter::Listen;
use crate::adapters::sql::{Quoted, Step, refused};
use crate::{Adapter, BoxError, Error, ErrorKind, Notice, Result, Topic};

/// The server would cut a longer name off.
const LONGEST_NAME: usize = 63;

fn statements(verb: &str, topics: &[Topic]) -> Result<String> {
    let statement = |topic: &Topic| match topic {
        Topic::Channel(name)
            if (1..=LONGEST_NAME).contains(&name.len()) && !name.contains('\0') =>
        {
            Ok(format!("{verb} {};", Quoted(name)))
        }
        Topic::Channel(_) => Err(refused(
            "a channel's name has 1 to 63 bytes, and no zero byte",
        )),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "PostgreSQL has no patterns; name each channel",
        )),
    };
    topics.iter().map(statement).collect()
}

impl Listen<Connection> for Postgres {
    fn subscribe<'a>(&'a self, connection: &'a mut Connection, topics: &'a [Topic]) -> Step<'a> {
        Box::pin(async move {
            if connection.cache.pooler {
                let message = "a transaction pooler passes no notifications on; subscribe at the \
                    server itself, or set `pooler = \"session\"` if the pooler is in that mode";
                return Err(Error::new(ErrorKind::Unsupported, message).into());
            }
            connection.link.keep_notifications();
            match connection.run(&statements("LISTEN", topics)?).await {
                Ok(()) => Ok(()),
                Err(error) => Err(connection.explain(error).await.into()),
            }
        })
    }

    fn unsubscribe<'a>(&'a self, connection: &'a mut Connection, topics: &'a [Topic]) -> Step<'a> {
        Box::pin(async { Ok(connection.run(&statements("UNLISTEN", topics)?).await?) })
    }

    fn ping<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(Adapter::ping(self, connection))
    }

    fn poll_notice(
        &self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Notice, BoxError>> {
        connection.link.poll_notice(cx).map(|notice| {
            notice.ok_or_else(|| {
                let cause = connection.link.cause_of_end();
                let cause = cause.as_deref().unwrap_or("the server closed it");
                Error::new(
                    ErrorKind::Connection,
                    format!("the connection failed: {cause}"),
                )
                .into()
            })
        })
    }
}
