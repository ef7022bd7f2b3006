//! What the table that rows are bound for keeps in each of its columns.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Broker, ErrorKind, Record, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    Integer,
    /// A date, with or without a time of day.
    Date,
    /// Text, and whatever else a cell reaches as it was written.
    Text,
    /// There is no such column, or it takes any value.
    Unknown,
}

/// How a field is matched to a column, as a put does it: by its name, or else without letter case,
/// or else also without gaps.
const FOLDS: [fn(&str) -> String; 3] = [str::to_owned, str::to_lowercase, joined];

/// The columns by each of the [`FOLDS`]. The default one knows no column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ColumnTypes(Arc<[HashMap<String, Kind>; 3]>);

impl ColumnTypes {
    /// Knows no column of a table that is not there, which the put will report.
    pub(crate) async fn of_table(broker: &Broker, target: &str, table: &str) -> Result<Self> {
        match broker.schema(target, table).await {
            Ok(schema) => Ok(Self::of_schema(&schema)),
            Err(error) if matches!(error.kind(), ErrorKind::Request | ErrorKind::Unsupported) => {
                Ok(Self::default())
            }
            Err(error) => Err(error),
        }
    }

    /// From what [`Broker::schema`] gives.
    pub(crate) fn of_schema(schema: &Record) -> Self {
        let mut types = Self::default();
        if let Some(Value::Record(columns)) = schema.get("properties") {
            for (name, column) in columns.iter() {
                if let Value::Record(column) = column {
                    types.insert(name, kind_of(column));
                }
            }
        }
        types
    }

    /// For fields that get other names on their way, each given as `(old, new)`.
    pub(crate) fn before(&self, renames: &[(String, String)]) -> Self {
        let mut types = self.clone();
        for (old, new) in renames {
            types.insert(old, self.of_field(new));
        }
        types
    }

    pub(super) fn of_field(&self, name: &str) -> Kind {
        let mut ways = self.0.iter().zip(FOLDS);
        let found = ways.find_map(|(kinds, fold)| kinds.get(&fold(name)));
        found.copied().unwrap_or(Kind::Unknown)
    }

    /// Whether the table is known, and has none of these columns.
    pub(super) fn lacks_all(&self, names: &[String]) -> bool {
        let has = |name: &String| self.0[2].contains_key(&joined(name));
        !self.0[2].is_empty() && !names.iter().any(has)
    }

    fn insert(&mut self, name: &str, kind: Kind) {
        for (kinds, fold) in Arc::make_mut(&mut self.0).iter_mut().zip(FOLDS) {
            kinds.insert(fold(name), kind);
        }
    }
}

/// What `Updated At` and `updated_at` have in common.
pub(in crate::flow) fn joined(name: &str) -> String {
    let is_gap = |one: char| one.is_whitespace() || matches!(one, '_' | '-');
    name.to_lowercase().replace(is_gap, "")
}

fn kind_of(column: &Record) -> Kind {
    let text = |keyword| column.get(keyword).and_then(Value::as_str);
    let declared = text("x-sql-type").unwrap_or("").to_ascii_lowercase();
    let word = declared.split([' ', '(']).next().unwrap_or("");
    let types = match column.get("type") {
        Some(Value::List(types)) => &types[..],
        Some(only) => std::slice::from_ref(only),
        None if word.starts_with("json") || word.ends_with("text") => return Kind::Text,
        None => return Kind::Unknown,
    };
    let allows = |name| types.iter().any(|one| one.as_str() == Some(name));
    // JSON Schema has a `format` only for dates that are valid, and for times with an offset.
    let is_date = text("format").is_some_and(|format| format.starts_with("date"))
        || ["date", "datetime", "timestamp", "timestamptz"].contains(&word);
    match () {
        () if allows("array") => Kind::Text,
        () if is_date => Kind::Date,
        () if allows("integer") && !allows("number") && !allows("string") => Kind::Integer,
        // A decimal is a string with a pattern.
        () if allows("integer") || allows("number") || text("pattern").is_some() => Kind::Number,
        () => Kind::Text,
    }
}
