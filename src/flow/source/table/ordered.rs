//! The statements that read a relation in order.

use super::relation::Relation;
use crate::adapter::Dialect;
use crate::flow::batch::Batch;
use crate::flow::id::Id;
use crate::flow::parcel::{Label, Meta};
use crate::flow::refused;
use crate::flow::source::Base;
use crate::{Broker, Columns, Record, Request, Result, Value};

/// The rows whose position passes each comparison, such as `>` with a position.
pub(super) type Range = Vec<(&'static str, Vec<Value>)>;

/// All rows that have a position.
pub(super) const ALL: Range = Vec::new();

pub(super) struct Ordered {
    pub(super) broker: Broker,
    pub(super) resource: String,
    pub(super) dialect: Dialect,
    pub(super) relation: Relation,
    pub(super) columns: Vec<String>,
}

/// A row, and its values in the columns that order it.
pub(super) struct Row {
    pub(super) record: Record,
    pub(super) position: Vec<Value>,
}

impl Row {
    pub(super) fn id(&self) -> Id {
        Id::default().and_record(&self.record)
    }
}

/// A statement's arguments, in the order of their placeholders.
pub(super) struct Arguments {
    dialect: Dialect,
    values: Vec<Value>,
}

impl Arguments {
    /// Gives the placeholder.
    pub(super) fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        self.dialect.placeholder(self.values.len())
    }

    pub(super) fn bind_all(&mut self, values: &[Value]) -> String {
        Vec::from_iter(values.iter().map(|value| self.bind(value.clone()))).join(", ")
    }

    pub(super) fn request(self, statement: String) -> Request {
        Request::new(statement).args(self.values)
    }
}

impl Ordered {
    pub(super) fn new(base: &Base, dialect: Dialect, columns: Vec<String>) -> Self {
        Self {
            broker: base.broker.clone(),
            resource: base.from.resource.clone(),
            dialect,
            relation: Relation::of(&base.from.what),
            columns,
        }
    }

    pub(super) fn arguments(&self) -> Arguments {
        Arguments {
            dialect: self.dialect,
            values: Vec::new(),
        }
    }

    fn names(&self) -> Vec<String> {
        let name = |column: &String| format!("t.{}", self.dialect.quoted(column));
        self.columns.iter().map(name).collect()
    }

    fn positions(&self) -> String {
        let exact = self.dialect.as_stored;
        let one = |(at, name)| format!("{exact}{name} as tollgate_{at}");
        Vec::from_iter(self.names().into_iter().enumerate().map(one)).join(", ")
    }

    fn compare(&self, names: &[String], sign: &str, to: &[Value], args: &mut Arguments) -> String {
        match (names, to) {
            ([name, names @ ..], [value, to @ ..])
                if self.dialect.expands_rows && !names.is_empty() =>
            {
                let beyond = match sign.trim_end_matches('=') {
                    "" => String::new(),
                    strict => format!("{name} {strict} {} or ", args.bind(value.clone())),
                };
                let value = args.bind(value.clone());
                let rest = self.compare(names, sign, to, args);
                format!("({beyond}{name} = {value} and {rest})")
            }
            _ => format!("({}) {sign} ({})", names.join(", "), args.bind_all(to)),
        }
    }

    /// Selects `what` of the rows that are in any of `ranges`.
    fn query(&self, what: &str, ranges: &[Range], ending: &str) -> Request {
        let (names, mut args) = (self.names(), self.arguments());
        let mut all = Vec::from_iter(names.iter().map(|name| format!("{name} is not null")));
        let mut any = Vec::new();
        for range in ranges {
            let bounds = (range.iter()).map(|(sign, to)| self.compare(&names, sign, to, &mut args));
            any.push(Vec::from_iter(bounds));
        }
        match &any[..] {
            [only] => all.extend_from_slice(only),
            _ => {
                let any = Vec::from_iter(any.iter().map(|bounds| bounds.join(" and ")));
                all.push(format!("({})", any.join(" or ")));
            }
        }
        let (relation, all) = (self.relation.sql(), all.join(" and "));
        args.request(format!(
            "select {what} from {relation} as t where {all} {ending}"
        ))
    }

    /// A query for [`rows`](Self::rows).
    pub(super) fn select(&self, ranges: &[Range], ending: &str) -> Request {
        let ending = format!("order by {} {ending}", self.names().join(", "));
        self.query(&format!("t.*, {}", self.positions()), ranges, &ending)
    }

    pub(super) async fn get(&self, request: Request) -> Result<Vec<Record>> {
        self.broker
            .get(&self.resource, request)
            .await?
            .records()
            .await
    }

    pub(super) async fn has(&self, range: Range) -> Result<bool> {
        let first = self.query(&self.positions(), &[range], "limit 1");
        Ok(!self.get(first).await?.is_empty())
    }

    pub(super) async fn count(&self, range: Range) -> Result<u64> {
        let rows = self.get(self.query("count(*)", &[range], "")).await?;
        let count = rows.first().and_then(|row| row.values().first()?.as_i64());
        Ok(count.unwrap_or(0).unsigned_abs())
    }

    /// A row with a null has no place in the order, so it would never be read.
    pub(super) async fn refuse_nulls(&self, setting: &str) -> Result<()> {
        let (positions, relation) = (self.positions(), self.relation.sql());
        let any = self.names().join(" is null or ");
        let first = format!("select {positions} from {relation} as t where {any} is null limit 1");
        let rows = self.get(first.into()).await?;
        // To MySQL the date `0000-00-00` is null as well, and yet has its place.
        match (rows.first()).and_then(|row| row.values().iter().position(Value::is_null)) {
            None => Ok(()),
            Some(at) => Err(refused(format!(
                "a row has null in `{}`, so `{setting}` cannot reach it; give it a value, or \
                 leave such rows out with a query or view",
                self.columns[at]
            ))),
        }
    }

    pub(super) fn rows(&self, records: Vec<Record>) -> Vec<Row> {
        let names = records.first().map_or(&[][..], |one| one.columns().names());
        let own = names.len().saturating_sub(self.columns.len());
        let first = records.iter().take(1);
        let notations = first.flat_map(|one| one.columns().notations());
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

    pub(super) fn describe(&self, position: &[Value]) -> String {
        let pairs = self.columns.iter().zip(position).map(|(column, value)| {
            format!(
                "{column} = {}",
                serde_json::to_string(value).unwrap_or_default()
            )
        });
        Vec::from_iter(pairs).join(", ")
    }

    /// Gives the row's id.
    pub(super) fn add(&self, row: Row, batch: &mut Batch<'_>) -> Result<Id> {
        let (resource, position) = (&self.resource, self.describe(&row.position));
        let origin = match self.relation.table() {
            Some(table) => format!("{resource}/{table}, {position}"),
            None => format!("{resource}, {position}"),
        };
        let id = row.id();
        batch.add_record(row.record, &Label::new(origin, Meta::new()), id)?;
        Ok(id)
    }
}
