//! Ordered, named values.

use std::fmt;
use std::sync::Arc;

use crate::Value;

/// The names of a record's fields. Cloning is cheap, so the rows of one result share them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Columns(Arc<Vec<String>>);

impl Columns {
    /// The names, in order.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Keeps no spare room, which many small records would multiply.
    pub(super) fn exactly(mut names: Vec<String>) -> Self {
        names.shrink_to_fit();
        Self(Arc::new(names))
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<S: Into<String>> FromIterator<S> for Columns {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self(Arc::new(names.into_iter().map(Into::into).collect()))
    }
}

/// Named values in order, such as one row of a table.
///
/// ```
/// # use tollgate_actors::{Record, Value};
/// let item = Record::new().with("id", 7).with("name", "bolt");
/// assert_eq!(item.get("id"), Some(&Value::Int(7)));
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Record {
    columns: Columns,
    /// As many as there are columns.
    values: Vec<Value>,
}

impl Record {
    /// A record without fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// A record with one value for each column.
    ///
    /// # Panics
    ///
    /// If there are more or fewer values than columns.
    pub fn from_columns(columns: Columns, values: Vec<Value>) -> Self {
        assert_eq!(columns.0.len(), values.len(), "one value for each column");
        Self { columns, values }
    }

    /// Adds a field at the end.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.columns.0).push(name.into());
        self.values.push(value.into());
        self
    }

    /// The value of the first field with this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find_map(|(field, value)| (field == name).then_some(value))
    }

    /// The fields' names.
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// The fields' values, in order.
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// Takes the values out, in order.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    /// Each name with its value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.columns.0.iter().map(String::as_str).zip(&self.values)
    }
}

impl<S: Into<String>, V: Into<Value>> FromIterator<(S, V)> for Record {
    fn from_iter<I: IntoIterator<Item = (S, V)>>(fields: I) -> Self {
        let (names, values) = fields
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .unzip();
        Self {
            columns: Columns(Arc::new(names)),
            values,
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
