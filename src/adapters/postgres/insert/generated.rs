//! The columns whose values the server makes.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use crate::adapters::sql::Table;

pub(super) struct Generated {
    /// Computed from other columns, so they take no value.
    pub(super) computed: Vec<String>,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can override them, but no update can.
    pub(super) identities: Vec<String>,
    /// It is a table without rules, and no other type hides its row type, as `line` would.
    pub(super) can_return_its_type: bool,
}

impl Generated {
    pub(super) async fn of(client: &Client, table: &Table) -> Result<Self, Error> {
        let (sql, table) = (include_str!("generated.sql"), table.to_string());
        let row = client.query_typed_one(sql, &[(&table, Type::TEXT)]).await?;
        Ok(Self {
            computed: row.try_get(0)?,
            identities: row.try_get(1)?,
            can_return_its_type: row.try_get(2)?,
        })
    }
}
