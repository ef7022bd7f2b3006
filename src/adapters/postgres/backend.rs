//! The server's process behind a connection: whether it is ours alone, and how to end it.

use tokio_postgres::{Client, Error, SimpleQueryMessage, SimpleQueryRow};

use super::Connection;
use super::failure::is_refusal;
use crate::adapter::Session;

pub(super) enum Backend {
    /// The process that the server announced. With its start, in hex, if the server shows that.
    Own { started: Option<String> },
    /// Another process answers than the one that was announced, so a proxy has made that one up.
    Proxied,
}

/// What a new session shows.
pub(super) struct Survey {
    pub(super) backend: Backend,
    /// The statements that restore the settings that it came with.
    pub(super) given_settings: Vec<String>,
    /// A cached plan may hold a value of the session that it was made in.
    pub(super) plans_hold_state: bool,
}

pub(super) async fn rows(client: &Client, sql: &str) -> Result<Vec<SimpleQueryRow>, Error> {
    let messages = client.simple_query(sql).await?.into_iter();
    let rows = messages.filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    Ok(rows.collect())
}

fn text(row: &SimpleQueryRow, column: usize) -> Option<&str> {
    row.try_get(column).ok()?
}

impl Survey {
    /// For a pooler that the settings name, and whose sessions are none of ours.
    pub(super) const SKIPPED: Self = Self {
        backend: Backend::Proxied,
        given_settings: Vec::new(),
        plans_hold_state: false,
    };

    pub(super) async fn of(client: &Client, announced: i32) -> Result<Self, Error> {
        let announced = announced.to_string();
        let settings = include_str!("given_settings.sql").replace("$1", &announced);
        let mut answer = rows(client, &(settings + include_str!("backend.sql"))).await;
        // Some servers keep their statistics or catalogs from ordinary roles.
        if answer.as_ref().is_err_and(is_refusal) {
            answer = rows(client, "SELECT pg_catalog.pg_backend_pid()").await;
        }
        let mut given = answer?;
        let last = given.pop();
        let column = |nth| text(last.as_ref()?, nth);
        let started = column(1).filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let statements = given.iter().filter_map(|row| text(row, 0));
        Ok(Self {
            backend: match column(0) == Some(&announced) {
                true => Backend::Own {
                    started: started.map(str::to_owned),
                },
                false => Backend::Proxied,
            },
            given_settings: statements.map(str::to_owned).collect(),
            plans_hold_state: column(2) == Some("t"),
        })
    }
}

impl Connection {
    /// Whether a row of the answer to `question` begins with `value`.
    pub(super) async fn says(&self, question: &str, value: &str) -> Result<bool, Error> {
        let rows = rows(self, question).await?;
        Ok(rows.iter().any(|row| text(row, 0) == Some(value)))
    }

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
            _ if self.link.session(|session| session.is_over) => None,
            true => Some(Session::abandoned(key)),
            false => Some(Session::idle(key)),
        }
    }

    /// Says whether the session was gone already.
    pub(super) async fn end_session(&self, key: &str) -> Result<bool, Error> {
        let sql =
            format!("SET LOCAL ROLE NONE; SELECT pg_catalog.pg_terminate_backend(pid) FROM {key}");
        Ok(rows(self, &sql).await?.is_empty())
    }
}
