//! The server's process behind a connection: whether it is ours alone, and how to end it.

use tokio_postgres::{Client, Error, SimpleQueryMessage};

use super::Connection;
use super::failure::is_refusal;
use crate::adapter::Session;

pub(super) enum Backend {
    /// The process that the server announced. With its start, in hex, if the server shows that.
    Own { started: Option<String> },
    /// Another process answers than the one that was announced, so a proxy has made that one up.
    Proxied,
}

/// The first two columns of the first row.
async fn ask(client: &Client, sql: &str) -> Result<[Option<String>; 2], Error> {
    let row = (client.simple_query(sql).await?.into_iter()).find_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    Ok([0, 1].map(|nth| Some(row.as_ref()?.try_get(nth).ok()??.to_owned())))
}

impl Backend {
    pub(super) async fn of(client: &Client, announced: i32) -> Result<Self, Error> {
        let [process, started] = match ask(client, include_str!("backend.sql")).await {
            // Some servers keep their statistics from ordinary roles.
            Err(error) if is_refusal(&error) => {
                ask(client, "SELECT pg_catalog.pg_backend_pid()").await?
            }
            answer => answer?,
        };
        let started = started.filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        Ok(match process == Some(announced.to_string()) {
            true => Self::Own { started },
            false => Self::Proxied,
        })
    }
}

impl Connection {
    /// A proxy may have given its process to another client by the time that it would be ended.
    pub(super) fn session(&self) -> Option<Session> {
        let Backend::Own {
            started: Some(started),
        } = &self.backend
        else {
            return None;
        };
        // Stands in a query as it is.
        let key = format!(
            "pg_catalog.pg_stat_get_activity({}) \
             WHERE pg_catalog.timestamptz_send(backend_start) = pg_catalog.decode('{started}', 'hex')",
            self.link.process()
        );
        let is_abandoned = self.link.is_running() || self.link.has_ended() || self.is_checking;
        match is_abandoned {
            _ if self.link.has_said_goodbye() => None,
            true => Some(Session::abandoned(key)),
            false => Some(Session::idle(key)),
        }
    }

    /// Says whether the session was gone already.
    pub(super) async fn end_session(&self, key: &str) -> Result<bool, Error> {
        let sql =
            format!("SET LOCAL ROLE NONE; SELECT pg_catalog.pg_terminate_backend(pid) FROM {key}");
        Ok(ask(self, &sql).await?[0].is_none())
    }
}
