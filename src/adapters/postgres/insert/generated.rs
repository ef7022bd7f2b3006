//! The columns whose values the server makes.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use crate::adapters::sql::Table;

#[derive(Default)]
pub(super) struct Generated {
    /// Computed from other columns, so they take no value.
    pub(super) computed: Vec<String>,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can override them, but no update can.
    pub(super) identities: Vec<String>,
}

impl Generated {
    pub(super) async fn of(client: &Client, table: &Table) -> Result<Self, Error> {
        const COLUMNS: &str = "SELECT attname, attidentity = 'a' FROM pg_catalog.pg_attribute \
            WHERE attrelid = $1::pg_catalog.regclass AND (attidentity = 'a' OR attgenerated <> '')";
        let (table, mut generated) = (table.to_string(), Self::default());
        for row in client.query_typed(COLUMNS, &[(&table, Type::TEXT)]).await? {
            match row.try_get(1)? {
                true => generated.identities.push(row.try_get(0)?),
                false => generated.computed.push(row.try_get(0)?),
            }
        }
        Ok(generated)
    }
}
