//! The tables and views of a database, and the structure of each.

use super::name::Name;
use super::table::Column;
use super::value::text;
use super::{Connection, MySql, failure};
use crate::adapter::{Catalog, CatalogItem, ItemStatus};
use crate::adapters::schema::{self, Form};
use crate::adapters::sql::convert::Kind;
use crate::adapters::sql::{Step, refused};
use crate::{Record, Result};

/// Those of the session's database, or without one those of all but the server's own.
const ITEMS: &str = "SELECT IF(DATABASE() IS NULL, table_schema, ''), table_name, table_type \
    FROM information_schema.tables WHERE table_schema = DATABASE() OR (DATABASE() IS NULL AND \
    table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys'))";

impl Catalog<Connection> for MySql {
    fn list<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Vec<CatalogItem>> {
        Box::pin(async { Ok(items(connection).await?) })
    }

    fn schema<'a>(&'a self, connection: &'a mut Connection, name: &'a str) -> Step<'a, Record> {
        Box::pin(async {
            match columns(connection, name).await {
                Ok(columns) => Ok(schema::of_rows(columns)),
                Err(error) => Err(connection.explain(error).await.into()),
            }
        })
    }
}

async fn items(connection: &mut Connection) -> Result<Vec<CatalogItem>> {
    let mut items = Vec::new();
    for row in connection.sets(ITEMS).await?.iter().flatten() {
        let name = Name {
            database: Some(text(row, 0)).filter(|name| !name.is_empty()),
            table: text(row, 1),
        };
        let kind = match &*text(row, 2) {
            "VIEW" | "SYSTEM VIEW" => "view",
            "SEQUENCE" => "sequence",
            _ => "table",
        };
        let item = CatalogItem::new(name.plain(), kind);
        let look = format!("SELECT * FROM {name} LIMIT 0");
        items.push(match connection.sets(&look).await {
            Ok(_) => item,
            Err(error) if !failure::was_refused(&error) => return Err(error),
            Err(error) if failure::code(&error).is_some_and(failure::is_denied) => {
                item.with_status(ItemStatus::Denied, error.to_string())
            }
            Err(error) => item.with_status(ItemStatus::Broken, error.to_string()),
        });
    }
    connection.refresh().await?;
    items.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(items)
}

async fn columns(connection: &mut Connection, name: &str) -> Result<Vec<schema::Column>> {
    let name = Name::parse(name).ok_or_else(|| {
        refused("give the name as the catalog lists it, with any backticks that it has there")
    })?;
    let sql = format!("SHOW COLUMNS FROM {name}; SHOW INDEX FROM {name}");
    let mut sets = connection.sets(&sql).await?.into_iter();
    let [columns, indexes] = [(); 2].map(|()| sets.next().unwrap_or_default());
    let describe = |column: Column| {
        let mut key = indexes.iter().filter(|part| text(part, 2) == "PRIMARY");
        let part = key.find(|part| text(part, 4) == column.name);
        schema::Column {
            key: part.and_then(|part| text(part, 3).parse().ok()),
            form: form(&column),
            nullable: column.nullable,
            generated: column.is_generated(),
            name: column.name,
            declared: column.declared,
        }
    };
    let columns = Column::all(connection, &name, &columns).await?;
    let visible = columns.into_iter().filter(|column| !column.is_invisible());
    Ok(visible.map(describe).collect())
}

/// Dates have no `format`, since a column may hold `0000-00-00`.
fn form(column: &Column) -> Form {
    match column.target.kind {
        Kind::Integer { max: u64::MAX, .. } => {
            Form::of(&["integer", "string"]).with("pattern", "^[0-9]+$")
        }
        Kind::Integer { .. } => Form::integer(),
        Kind::Float { .. } => Form::float(),
        Kind::Decimal(_) => Form::decimal(),
        Kind::Binary { .. } => Form::bytes(),
        Kind::Json => Form::of(&[]),
        Kind::Text {
            length: Some(length),
            ..
        } => Form::text().with("maxLength", length),
        _ => Form::text(),
    }
}
