//! The tables and views of a database, and the structure of each.

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::value::form;
use super::{Connection, Postgres};
use crate::Record;
use crate::adapter::{Catalog, CatalogItem, ItemStatus};
use crate::adapters::schema::{Column, of_rows};
use crate::adapters::sql::{Step, Table, refused};

impl Catalog<Connection> for Postgres {
    fn list<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, Vec<CatalogItem>> {
        Box::pin(async {
            let rows = connection.query_typed(include_str!("items.sql"), &[]).await;
            let items = rows.and_then(|rows| rows.iter().map(item).collect());
            Ok(items.map_err(|error| connection.failure(error))?)
        })
    }

    fn schema<'a>(&'a self, connection: &'a mut Connection, name: &'a str) -> Step<'a, Record> {
        Box::pin(async {
            let columns = columns(connection, &Table::listed(name)?).await;
            let columns = columns.map_err(|error| connection.failure(error))?;
            let changed = || refused("its columns have just changed, so try again");
            Ok(of_rows(columns.ok_or_else(changed)?))
        })
    }
}

fn item(row: &Row) -> Result<CatalogItem, Error> {
    let text = |index| row.try_get::<_, Option<&str>>(index);
    let item = CatalogItem::new(row.try_get::<_, &str>(0)?, row.try_get::<_, &str>(1)?);
    Ok(match (text(2)?, text(3)?) {
        (_, Some(reason)) => item.with_status(ItemStatus::Broken, reason),
        (Some(reason), None) => item.with_status(ItemStatus::Denied, reason),
        (None, None) => item,
    })
}

/// `None` if the table changed between the two looks at it.
async fn columns(connection: &Connection, table: &Table) -> Result<Option<Vec<Column>>, Error> {
    // An enum may have gained a label since the driver looked it up.
    connection.cache.forget_types(connection);
    let table = table.to_string();
    let everything = connection
        .prepare(&format!("SELECT * FROM {table}"))
        .await?;
    let rows =
        (connection.query_typed(include_str!("columns.sql"), &[(&table, Type::TEXT)])).await?;
    let described = everything.columns();
    let columns = (rows.iter().zip(described)).map(|(row, one)| column(row, one.type_()));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let names = columns.iter().map(|column| &column.name);
    let agree = rows.len() == described.len() && names.eq(described.iter().map(|one| one.name()));
    Ok(agree.then_some(columns))
}

fn column(row: &Row, ty: &Type) -> Result<Column, Error> {
    let mut form = form(ty);
    if let Some(length) = row.try_get::<_, Option<i32>>("length")? {
        form = form.with("maxLength", length);
    }
    if let Some(comment) = row.try_get::<_, Option<&str>>("comment")? {
        form = form.with("description", comment);
    }
    Ok(Column {
        name: row.try_get("name")?,
        declared: row.try_get("declared")?,
        form,
        nullable: row.try_get("nullable")?,
        generated: row.try_get("generated")?,
        key: row.try_get("key")?,
    })
}
