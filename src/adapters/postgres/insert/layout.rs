//! How records with one list of fields go into the table.

use std::fmt::Write;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use hashlink::LruCache;
use tokio_postgres::types::Type;
use tokio_postgres::{Column, Statement};

use super::copy::Copy;
use super::facts::Facts;
use crate::adapters::postgres::value::{Modifiers, Target, holds_interval, holds_money};
use crate::adapters::sql::{
    Asked, Options, Quoted, Table, check_fields, find_column, quoted_list, refused, upsert_clause,
};
use crate::{Columns, Result};

/// The most records in one insert, and the most parameters.
const MOST_RECORDS: usize = 100;
const MOST_PARAMETERS: usize = i16::MAX as usize;

/// How many layouts a put keeps, each with up to two statements on the server.
const MOST_LAYOUTS: usize = 64;

pub(super) struct Layout {
    pub(super) fields: Columns,
    /// The fields that are sent. That of a computed column is not.
    pub(super) sent: Vec<Sent>,
    /// The name and the type of each field that is sent.
    pub(super) names: Vec<String>,
    pub(super) types: Vec<Type>,
    /// It depends on nothing but the names and types of the columns.
    pub(super) is_plain: bool,
    /// If the put has a key, where its fields are among those that are sent.
    pub(super) key: Option<Vec<usize>>,
    /// How many records a full insert has.
    pub(super) capacity: usize,
    /// The insert of one record, and a full one.
    pub(super) inserts: [Insert; 2],
    /// If that would do just what the inserts do.
    pub(super) copy: Option<Arc<Copy>>,
    /// If the key is one integer.
    pub(super) probe: Option<Probe>,
    /// The upsert of any number of records from an array for each field, with the arrays' types.
    pub(super) from_arrays: Option<(String, Vec<Type>)>,
    /// The statement's text before and after its values.
    head: String,
    tail: String,
}

/// The statements that show whether records with a key would only be inserted.
pub(super) struct Probe {
    /// The key, among the fields that are sent.
    pub(super) field: usize,
    pub(super) trial: String,
    /// Finds a row with a key from `$1` to `$2`.
    pub(super) look_up: String,
}

pub(super) struct Sent {
    /// Among the record's fields.
    pub(super) place: usize,
    pub(super) target: Target,
    pub(super) asked: Asked,
    /// It is part of the key.
    pub(super) refuses_null: bool,
    /// What numbers the rows that lack this field.
    pub(super) sequence: Option<u32>,
}

/// A statement that is prepared when it is needed a second time.
#[derive(Default)]
pub(super) struct Insert {
    pub(super) used: AtomicBool,
    pub(super) prepared: OnceLock<Statement>,
}

impl Layout {
    /// The insert of this many records, with the types of its parameters.
    pub(super) fn statement(&self, records: usize) -> (String, Vec<Type>) {
        let (mut sql, width) = (self.head.clone(), self.types.len());
        for index in 0..records * width {
            let before = match index {
                0 => "(",
                _ if index % width == 0 => "), (",
                _ => ", ",
            };
            let _ = write!(sql, "{before}${}", index + 1);
        }
        let types = self.types.iter().cycle().take(records * width);
        (sql + &self.tail, types.cloned().collect())
    }

    pub(super) fn holds_money(&self) -> bool {
        self.types.iter().any(holds_money)
    }

    pub(super) fn named_types(&self) -> Vec<(&str, &Type)> {
        let names = self.names.iter().map(String::as_str);
        names.zip(&self.types).collect()
    }
}

/// The name, type and type modifier of each column of a table.
pub(super) type Described = Arc<[(String, Type, i32)]>;

pub(super) struct Layouts {
    pub(super) table: Table,
    pub(super) columns: Described,
    pub(super) facts: Facts,
    /// Columns such as `interval year`, for which `COPY` reads `1` as a year and an insert does not.
    intervals: Vec<String>,
    modifiers: Option<Arc<Modifiers>>,
    /// For each column.
    asked: Vec<Asked>,
    key: Vec<String>,
    known: LruCache<Columns, Arc<Layout>>,
}

impl Layouts {
    pub(super) fn new(
        table: Table,
        columns: &[Column],
        (facts, modifiers): (Facts, Option<Arc<Modifiers>>),
        (key, options): (&[String], &Options),
    ) -> Result<Self> {
        let own = |column: &Column| {
            (
                column.name().to_owned(),
                column.type_().clone(),
                column.type_modifier(),
            )
        };
        let has_fields = |one: &&Column| one.type_modifier() >= 0 && holds_interval(one.type_());
        let intervals = columns.iter().filter(has_fields);
        let intervals = intervals.map(|column| column.name().to_owned()).collect();
        let columns: Described = columns.iter().map(own).collect();
        let name = |name: &String| match find_column(&table, names(&columns), name) {
            Ok(place) => Ok(columns[place].0.clone()),
            Err(fault) => Err(refused(format!("the key: {fault}"))),
        };
        Ok(Self {
            key: key.iter().map(name).collect::<Result<_>>()?,
            asked: options.for_columns(&table, names(&columns))?,
            table,
            columns,
            facts,
            modifiers,
            intervals,
            known: LruCache::new(MOST_LAYOUTS),
        })
    }

    /// Drops the layouts, so that only the cache keeps their statements.
    pub(super) fn clear(&mut self) {
        self.known.clear();
    }

    /// The layout of record `number`, and whether it was made just now.
    pub(super) fn of(&mut self, number: u64, fields: &Columns) -> Result<(Arc<Layout>, bool)> {
        if let Some(layout) = self.known.get(fields) {
            return Ok((layout.clone(), false));
        }
        let (mut given, mut sent) = (Vec::new(), Vec::new());
        let (mut names, mut targets, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for (place, field) in fields.names().iter().enumerate() {
            let column = find_column(&self.table, self::names(&self.columns), field);
            let column = column.map_err(|fault| refused(fault).with_record(number))?;
            let (name, ty, modifier) = self.columns[column].clone();
            if !self.facts.computed.contains(&name) {
                let numbered = self.facts.numbered.iter().find(|(own, _)| *own == name);
                sent.push(Sent {
                    place,
                    target: Target::column(&ty, modifier, self.modifiers.clone()),
                    asked: self.asked[column],
                    refuses_null: self.key.contains(&name)
                        && !self.facts.matching_nulls.contains(&name),
                    sequence: numbered.map(|(_, sequence)| *sequence),
                });
                names.push(field.clone());
                targets.push(name.clone());
                types.push(ty);
            }
            given.push(name);
        }
        check_fields(number, &given, &self.key)?;
        let is_kept = |name: &String| {
            let is_updated = !self.key.is_empty() && !self.key.contains(name);
            is_updated && self.facts.identities.contains(name)
        };
        let mut updated = targets.clone();
        updated.retain(|name| !is_kept(name));
        let is_plain = updated.len() == given.len()
            && !types.iter().any(holds_money)
            && self.modifiers.is_none()
            && sent.iter().all(|field| field.sequence.is_none());
        let (list, upsert) = (quoted_list(&targets), upsert_clause(&updated, &self.key));
        let table = &self.table;
        let arrays: Option<Vec<_>> = types.iter().map(array_of).collect();
        let from_arrays = arrays.filter(|_| !self.key.is_empty()).map(|arrays| {
            let each = (1..=arrays.len()).map(|number| format!("pg_catalog.unnest(${number})"));
            let each = Vec::from_iter(each).join(", ");
            let head = format!("INSERT INTO {table} ({list}) OVERRIDING SYSTEM VALUE");
            (format!("{head} SELECT {each}{upsert}"), arrays)
        });
        let (head, tail) = match names.is_empty() {
            true => (format!("INSERT INTO {table} DEFAULT VALUES"), upsert),
            false => (
                format!("INSERT INTO {table} ({list}) OVERRIDING SYSTEM VALUE VALUES "),
                format!("){upsert}"),
            ),
        };
        let capacity = match self.facts.takes_many && !names.is_empty() {
            true => MOST_RECORDS.min(MOST_PARAMETERS / names.len()),
            false => 1,
        };
        let in_key = (0..targets.len()).filter(|&field| self.key.contains(&targets[field]));
        let key: Option<Vec<_>> = (!self.key.is_empty()).then(|| in_key.collect());
        let probe = match key.as_deref() {
            Some(&[field]) if matches!(types[field], Type::INT2 | Type::INT4 | Type::INT8) => {
                let name = Quoted(&targets[field]);
                Some(Probe {
                    field,
                    trial: self.trial(),
                    look_up: format!(
                        "SELECT FROM {table} WHERE {name} BETWEEN $1 AND $2 ORDER BY {name} LIMIT 1"
                    ),
                })
            }
            _ => None,
        };
        let copies = capacity > 1 && (key.is_none() || probe.is_some()) && self.can_copy(&targets);
        let layout = Arc::new(Layout {
            fields: fields.clone(),
            sent,
            names,
            types,
            is_plain,
            key,
            capacity,
            inserts: Default::default(),
            copy: copies.then(|| Arc::new(Copy::new(table, targets))),
            probe,
            from_arrays,
            head,
            tail,
        });
        self.known.insert(fields.clone(), layout.clone());
        Ok((layout, true))
    }

    /// Stores nothing, and fails as any record would without the privilege or the key's index.
    pub(super) fn trial(&self) -> String {
        let (table, upsert) = (&self.table, upsert_clause(&self.key, &self.key));
        format!("EXPLAIN INSERT INTO {table} DEFAULT VALUES{upsert}")
    }

    fn can_copy(&self, columns: &[String]) -> bool {
        let facts = &self.facts;
        (facts.allows_copy && !facts.is_read_only)
            && facts.domains.iter().all(|name| columns.contains(name))
            && !self.intervals.iter().any(|name| columns.contains(name))
    }
}

fn names(columns: &Described) -> impl Iterator<Item = &str> + Clone {
    columns.iter().map(|(name, ..)| name.as_str())
}

fn array_of(ty: &Type) -> Option<Type> {
    Some(match *ty {
        Type::BOOL => Type::BOOL_ARRAY,
        Type::INT2 => Type::INT2_ARRAY,
        Type::INT4 => Type::INT4_ARRAY,
        Type::INT8 => Type::INT8_ARRAY,
        Type::FLOAT4 => Type::FLOAT4_ARRAY,
        Type::FLOAT8 => Type::FLOAT8_ARRAY,
        Type::NUMERIC => Type::NUMERIC_ARRAY,
        Type::TEXT => Type::TEXT_ARRAY,
        Type::VARCHAR => Type::VARCHAR_ARRAY,
        Type::BPCHAR => Type::BPCHAR_ARRAY,
        Type::DATE => Type::DATE_ARRAY,
        Type::TIME => Type::TIME_ARRAY,
        Type::TIMESTAMP => Type::TIMESTAMP_ARRAY,
        Type::TIMESTAMPTZ => Type::TIMESTAMPTZ_ARRAY,
        Type::UUID => Type::UUID_ARRAY,
        Type::JSON => Type::JSON_ARRAY,
        Type::JSONB => Type::JSONB_ARRAY,
        _ => return None,
    })
}
