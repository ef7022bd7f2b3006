//! The tables and views of a database, and the structure of each.

use rusqlite::{ErrorCode, Row};

use super::column::{Affinity, Meaning, of_statement};
use super::error::convert;
use super::{Connection, Sqlite};
use crate::Record;
use crate::adapter::{Catalog, CatalogItem, ItemStatus};
use crate::adapters::schema::{Column, Form, of_rows};
use crate::adapters::sql::{Quoted, Step, Table};

const ITEMS: &str = "SELECT schema, name, replace(type, 'virtual', 'virtual table') \
    FROM pragma_table_list WHERE type <> 'shadow' AND substr(name, 1, 7) <> 'sqlite_'";

/// A primary key without an index is the row's id, which is never null.
const COLUMN: &str = "SELECT nullif(pk, 0), hidden IN (2, 3), \"notnull\" OR (pk AND NOT EXISTS \
    (SELECT 1 FROM pragma_index_list(?1, ?2) WHERE origin = 'pk')) \
    FROM pragma_table_xinfo(?1, ?2) WHERE name = ?3";

impl Catalog<Connection> for Sqlite {
    fn list<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Vec<CatalogItem>> {
        Box::pin(async {
            let items = connection.submit_renewed(|driver, _| items(driver));
            Ok(items.await.map_err(convert)?)
        })
    }

    fn schema<'a>(&'a self, connection: &'a mut Connection, name: &'a str) -> Step<'a, Record> {
        Box::pin(async {
            let table = Table::listed(name)?;
            let columns = connection.submit_renewed(move |driver, _| columns(driver, &table));
            Ok(of_rows(columns.await.map_err(convert)?))
        })
    }
}

/// Preparing a statement does not notice that another connection has changed the schema. Running
/// one does, and the transaction keeps it as it is.
fn present(driver: &rusqlite::Connection) -> rusqlite::Result<rusqlite::Transaction<'_>> {
    let reading =
        rusqlite::Transaction::new_unchecked(driver, rusqlite::TransactionBehavior::Deferred)?;
    reading.query_one("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(reading)
}

fn items(driver: &rusqlite::Connection) -> rusqlite::Result<Vec<CatalogItem>> {
    let driver = present(driver)?;
    let text = |row: &Row<'_>, index: usize| -> rusqlite::Result<String> {
        Ok(String::from_utf8_lossy(row.get_ref(index)?.as_bytes()?).into_owned())
    };
    let mut listing = driver.prepare(ITEMS)?;
    let rows = listing.query_map([], |row| Ok([text(row, 0)?, text(row, 1)?, text(row, 2)?]))?;
    let mut items = Vec::new();
    for row in rows {
        let [schema, name, kind] = row?;
        let item = match schema.as_str() {
            "main" => CatalogItem::new(spelled(&name), kind),
            _ => CatalogItem::new(format!("{}.{}", spelled(&schema), spelled(&name)), kind),
        };
        let everything = format!("SELECT * FROM {}.{}", Quoted(&schema), Quoted(&name));
        items.push(match driver.prepare(&everything) {
            Ok(_) => item,
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
                return Err(error);
            }
            Err(error) => item.with_status(ItemStatus::Broken, convert(error).to_string()),
        });
    }
    items.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(items)
}

/// The name as a put takes it.
fn spelled(name: &str) -> String {
    let is_word = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match is_word {
        true => name.to_owned(),
        false => Quoted(name).to_string(),
    }
}

fn columns(driver: &rusqlite::Connection, table: &Table) -> rusqlite::Result<Vec<Column>> {
    let driver = present(driver)?;
    // A get goes by the types of the statement, which for a view are not those of the pragma.
    let everything = driver.prepare(&format!("SELECT * FROM {table}"))?;
    let mut details = driver.prepare(COLUMN)?;
    let column = |column: rusqlite::Column<'_>| {
        let declared = column.decl_type().unwrap_or("");
        details.query_row((&table.name, &table.schema, column.name()), |row| {
            Ok(Column {
                name: column.name().to_owned(),
                declared: declared.to_owned(),
                form: form(declared),
                key: row.get(0)?,
                generated: row.get(1)?,
                nullable: !row.get::<_, bool>(2)?,
            })
        })
    };
    let described = of_statement(&everything)?;
    described.into_iter().map(column).collect()
}

fn form(declared: &str) -> Form {
    match (Meaning::of(declared), Affinity::of(declared)) {
        (Meaning::Binary, _) => Form::bytes(),
        (Meaning::Json, _) => Form::of(&[]),
        (Meaning::Decimal, _) => Form::decimal(),
        (_, Affinity::Text) => Form::text(),
        (Meaning::Integer, _) => Form::integer(),
        (Meaning::Float, _) => Form::float(),
        (Meaning::Bool, _) => Form::boolean(),
        // SQLite's functions also take a Unix time or a Julian day.
        (Meaning::Time, _) => Form::of(&["string", "number"]),
        (Meaning::Other, _) => Form::of(&[]),
    }
}
