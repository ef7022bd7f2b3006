//! A SQL table or query, read in the order of some columns.

mod cursor;
mod outbox;

use super::{Base, OpenSource};
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::checkpoint::Access;
use crate::flow::id::Id;
use crate::flow::parcel::{Label, Meta};
use crate::flow::{After, wrong};
use crate::{Columns, Record, Request, Result, Value};

pub(super) async fn open(
    base: Base,
    dialect: Dialect,
    access: &Access,
) -> Result<Box<dyn OpenSource>> {
    match &base.from.after {
        None => Ok(Box::new(cursor::Cursor::open(base, dialect, access).await?)),
        Some(After::Delete) => Ok(Box::new(outbox::Outbox::open(base, dialect)?)),
        Some(_) => Err(wrong(
            r#"`from` is a table, so `after` can only be "delete"; to keep its rows, use `cursor`"#,
        )),
    }
}

/// The statements that read a relation in order.
struct Ordered {
    dialect: Dialect,
    /// A table's name as the settings write it, or a query in brackets.
    relation: String,
    is_query: bool,
    columns: Vec<String>,
    /// What a row's origin begins with.
    subject: String,
}

/// A row, and its values in the columns that order it.
struct Row {
    record: Record,
    position: Vec<Value>,
}

impl Ordered {
    fn new(base: &Base, dialect: Dialect, columns: Vec<String>) -> Self {
        let what = base.from.what.trim().trim_end_matches(';');
        let first = what
            .split([' ', '\t', '\r', '\n', '*'])
            .next()
            .unwrap_or("");
        let is_query = ["select", "with", "values", "table", "--", "/"]
            .iter()
            .any(|word| first.eq_ignore_ascii_case(word));
        let resource = &base.from.resource;
        let (relation, subject) = match is_query {
            // On its own line, since the query may end with a comment.
            true => (format!("({what}\n)"), resource.clone()),
            false => (what.to_owned(), format!("{resource}/{what}")),
        };
        Self {
            dialect,
            relation,
            is_query,
            columns,
            subject,
        }
    }

    fn parameters(&self, count: usize) -> String {
        let parameter = |number| self.dialect.placeholder(number);
        Vec::from_iter((1..=count).map(parameter)).join(", ")
    }

    fn each_column(&self, joint: &str, write: impl Fn(usize, String) -> String) -> String {
        let names = self
            .columns
            .iter()
            .map(|one| format!("t.{}", self.dialect.quoted(one)));
        Vec::from_iter(names.enumerate().map(|(at, name)| write(at, name))).join(joint)
    }

    /// The rows that stand in `comparison` to `position`, or without one all that have a position.
    fn select(&self, comparison: &str, position: Option<&[Value]>, ending: &str) -> Request {
        let order = self.each_column(", ", |_, name| name);
        let exact = self.dialect.as_stored;
        let places = self.each_column(", ", |at, name| format!("{exact}{name} as tollgate_{at}"));
        let mut condition = self.each_column(" and ", |_, name| format!("{name} is not null"));
        if position.is_some() {
            let parameters = self.parameters(self.columns.len());
            condition += &format!(" and ({order}) {comparison} ({parameters})");
        }
        let relation = &self.relation;
        Request::new(format!(
            "select t.*, {places} from {relation} as t where {condition} order by {order} {ending}"
        ))
        .args(position.unwrap_or_default().iter().cloned())
    }

    fn rows(&self, records: Vec<Record>) -> Vec<Row> {
        let names = records.first().map_or(&[][..], |one| one.columns().names());
        let own = names.len().saturating_sub(self.columns.len());
        let notations = records
            .iter()
            .take(1)
            .flat_map(|one| one.columns().notations());
        let columns = Columns::from_iter(&names[..own]).with_notations(notations);
        let row = |record: Record| {
            let mut values = record.into_values();
            let position = values.split_off(own);
            Row {
                record: Record::from_columns(columns.clone(), values),
                position,
            }
        };
        records.into_iter().map(row).collect()
    }

    fn describe(&self, position: &[Value]) -> String {
        let pairs = self.columns.iter().zip(position).map(|(column, value)| {
            format!(
                "{column} = {}",
                serde_json::to_string(value).unwrap_or_default()
            )
        });
        Vec::from_iter(pairs).join(", ")
    }

    /// Gives the row's position.
    fn add(&self, row: Row, batch: &mut Batch<'_>) -> Result<Vec<Value>> {
        let origin = format!("{}, {}", self.subject, self.describe(&row.position));
        let id = Id::default().and_record(&row.record);
        batch.add_record(row.record, &Label::new(origin, Meta::new()), id)?;
        Ok(row.position)
    }
}
