//! Telling a read-only server from a read-only transaction or session.
//!
//! All three refuse a write with the same code and words, so the server is asked afterwards.

use tokio_postgres::error::SqlState;

use super::Connection;
use crate::{Error, Result};

impl Connection {
    /// Whether the server is read-only, which may demote the connection. It must not be in a
    /// failed transaction.
    pub(super) async fn finds_read_only_server(&mut self) -> Result<bool> {
        self.link.session(|session| session.refused_write = false);
        if !self.wants_writes {
            return Ok(false);
        }
        let answer = self.says(include_str!("read_only.sql"), "t").await;
        let read_only = answer.map_err(|error| self.failure(error))?;
        if read_only {
            self.demotion.found_read_only();
        }
        Ok(read_only)
    }

    /// The error of a get, a put or `on_connect`, with the cause if that is a read-only server.
    pub(super) async fn explain(&mut self, error: Error) -> Error {
        let refused = error.code() == Some(SqlState::READ_ONLY_SQL_TRANSACTION.code());
        if !refused || self.recover().await.is_err() {
            return error;
        }
        if !matches!(self.finds_read_only_server().await, Ok(true)) {
            return error;
        }
        self.demotion.error(error)
    }
}
