//! What a flow needs to know of a resource's type.

use crate::{Broker, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sql(Dialect),
    Folder,
    Queue,
    Redis,
    Http,
    Tcp,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

impl Kind {
    /// With the type's name. It needs no connection.
    pub(super) async fn of(broker: &Broker, resource: &str) -> Result<(Self, &'static str)> {
        let description = broker.describe(resource).await?;
        let (name, is_queue) = (description.name, description.is_queue);
        let kind = match name {
            "postgres" => Self::Sql(Dialect::Postgres),
            "mysql" => Self::Sql(Dialect::MySql),
            "sqlite" => Self::Sql(Dialect::Sqlite),
            "file" | "ftp" | "sftp" => Self::Folder,
            "redis" => Self::Redis,
            "http" => Self::Http,
            "tcp" => Self::Tcp,
            _ if is_queue => Self::Queue,
            _ => Self::Other,
        };
        Ok((kind, name))
    }
}
