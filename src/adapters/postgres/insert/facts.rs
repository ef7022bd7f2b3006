//! What the catalog says about how records may go into a table.

use tokio_postgres::Error;
use tokio_postgres::types::Type;

use crate::adapters::postgres::Connection;
use crate::adapters::sql::Table;

pub(super) struct Facts {
    /// Columns that are computed from others, and so take no value.
    pub(super) computed: Vec<String>,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can override them, but no update can.
    pub(super) identities: Vec<String>,
    /// Columns of a domain, without a default. If one is left out, only an insert checks its null.
    pub(super) domains: Vec<String>,
    /// It is a table without rules, and no other type hides its row type, as `line` would.
    pub(super) can_return_its_type: bool,
    /// No rule, trigger or constraint can tell one statement of many records from one for each.
    pub(super) takes_many: bool,
    /// The role may `COPY` into it, and no trigger could make one long or fail it at its start.
    pub(super) allows_copy: bool,
    /// Of the transaction, for whatever reason.
    pub(super) is_read_only: bool,
    /// The identity and serial columns, each with its sequence.
    pub(super) numbered: Vec<(String, u32)>,
    /// Columns of an index in which nulls are equal.
    pub(super) matching_nulls: Vec<String>,
}

impl Facts {
    pub(super) async fn of(
        connection: &Connection,
        table: &Table,
        has_key: bool,
    ) -> Result<Self, Error> {
        let (sql, table) = (include_str!("facts.sql"), table.to_string());
        let row = if connection.cache.pooler {
            let arguments = [(&table as _, Type::TEXT), (&has_key as _, Type::BOOL)];
            connection.query_typed_one(sql, &arguments).await?
        } else {
            let types = [Type::TEXT, Type::BOOL];
            let statement = connection.prepare_typed_cached(sql, &types).await?;
            (connection.query_one(&statement, &[&table, &has_key])).await?
        };
        let (names, sequences): (Vec<String>, Vec<u32>) = (row.try_get(7)?, row.try_get(8)?);
        Ok(Self {
            computed: row.try_get(0)?,
            identities: row.try_get(1)?,
            domains: row.try_get(2)?,
            can_return_its_type: row.try_get(3)?,
            takes_many: row.try_get(4)?,
            allows_copy: row.try_get(5)?,
            is_read_only: row.try_get(6)?,
            numbered: names.into_iter().zip(sequences).collect(),
            matching_nulls: row.try_get(9)?,
        })
    }
}
