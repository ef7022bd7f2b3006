//! Ordered, named values.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Notation, Value};

/// The names of a record's fields, each with its [`Notation`]. Cloning is cheap, so the rows of one
/// result share them. They are equal if their names are.
#[derive(Clone, Default)]
pub struct Columns(Arc<Fields>);

#[derive(Clone, Default)]
struct Fields {
    names: Vec<String>,
    /// The notations of the first fields.
    first: Box<[Notation]>,
    /// That of all the others.
    rest: Notation,
}

impl Columns {
    /// The names, in order.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// What text stands for in the field at `index`.
    #[inline]
    pub fn notation(&self, index: usize) -> Notation {
        *self.0.first.get(index).unwrap_or(&self.0.rest)
    }

    /// The notation of each field, in order.
    pub fn notations(&self) -> impl Iterator<Item = Notation> {
        (0..self.0.names.len()).map(|index| self.notation(index))
    }

    /// The same names with these notations, in order. Any further field is a literal.
    #[must_use]
    pub fn with_notations(mut self, notations: impl IntoIterator<Item = Notation>) -> Self {
        let fields = Arc::make_mut(&mut self.0);
        fields.first = notations.into_iter().take(fields.names.len()).collect();
        fields.rest = Notation::Literal;
        self
    }

    /// Keeps no spare room, which many small records would multiply.
    pub(super) fn of_json(mut names: Vec<String>) -> Self {
        names.shrink_to_fit();
        Self::new(names, Notation::JsonInput)
    }

    fn new(names: Vec<String>, rest: Notation) -> Self {
        let first = Box::default();
        Self(Arc::new(Fields { names, first, rest }))
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl PartialEq for Columns {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.names == other.0.names
    }
}

impl Eq for Columns {}

impl Hash for Columns {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.names.hash(hasher);
    }
}

impl fmt::Debug for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Columns").field(&self.0.names).finish()
    }
}

impl<S: Into<String>> FromIterator<S> for Columns {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self::new(names, Notation::Literal)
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
        assert_eq!(
            columns.names().len(),
            values.len(),
            "one value for each column"
        );
        Self { columns, values }
    }

    /// Adds a field at the end.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        if self.columns.0.rest != Notation::Literal {
            let notations = Vec::from_iter(self.columns.notations());
            self.columns = self.columns.with_notations(notations);
        }
        Arc::make_mut(&mut self.columns.0).names.push(name.into());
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
        self.columns
            .names()
            .iter()
            .map(String::as_str)
            .zip(&self.values)
    }
}

impl<S: Into<String>, V: Into<Value>> FromIterator<(S, V)> for Record {
    fn from_iter<I: IntoIterator<Item = (S, V)>>(fields: I) -> Self {
        let (names, values) = fields
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .unzip();
        Self {
            columns: Columns::new(names, Notation::Literal),
            values,
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
