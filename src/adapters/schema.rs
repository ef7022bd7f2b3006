//! The JSON Schema of a table's rows, as a get gives them and JSON writes them.

use crate::{Record, Value};

/// What the values of one type look like in JSON.
///
/// Nearly every keyword applies to one JSON type and passes the others. So a form is a list of
/// types beside a list of keywords, and needs no `anyOf` to allow one more type.
pub(crate) struct Form {
    /// None for any value.
    types: Vec<&'static str>,
    keywords: Vec<(&'static str, Value)>,
}

impl Form {
    /// Values of these JSON types, or with none any value.
    pub(crate) fn of(types: &[&'static str]) -> Self {
        Self {
            types: types.to_vec(),
            keywords: Vec::new(),
        }
    }

    /// [`Value::Bool`].
    pub(crate) fn boolean() -> Self {
        Self::of(&["boolean"])
    }

    /// [`Value::Int`].
    pub(crate) fn integer() -> Self {
        Self::of(&["integer"])
    }

    /// [`Value::Float`].
    pub(crate) fn float() -> Self {
        Self::of(&["number", "string"]).with("pattern", "^(NaN|-?Infinity)$")
    }

    /// [`Value::Decimal`].
    pub(crate) fn decimal() -> Self {
        let digits = r"^(NaN|-?Infinity|[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)$";
        Self::text().with("pattern", digits)
    }

    /// [`Value::Text`] and [`Value::Time`].
    pub(crate) fn text() -> Self {
        Self::of(&["string"])
    }

    /// [`Value::Bytes`].
    pub(crate) fn bytes() -> Self {
        Self::text().with("contentEncoding", "base64")
    }

    /// [`Value::Record`], with exactly these fields.
    pub(crate) fn record(fields: Vec<(String, Self)>) -> Self {
        let names: Vec<Value> = fields.iter().map(|(name, _)| name.into()).collect();
        let fields = fields.into_iter().map(|(name, form)| (name, form.schema()));
        (Self::of(&["object"]).with("properties", fields.collect::<Record>()))
            .with("required", names)
            .with("additionalProperties", false)
    }

    /// Adds a keyword, such as `format`, `maxLength` or `enum`.
    pub(crate) fn with(mut self, keyword: &'static str, value: impl Into<Value>) -> Self {
        self.keywords.push((keyword, value.into()));
        self
    }

    pub(crate) fn or_null(mut self) -> Self {
        if !self.types.is_empty() {
            self.types.push("null");
        }
        for keyword in &mut self.keywords {
            if let ("enum", Value::List(choices)) = keyword {
                choices.push(Value::Null);
            }
        }
        self
    }

    pub(crate) fn schema(self) -> Record {
        let types = match self.types[..] {
            [] => None,
            [only] => Some(only.into()),
            _ => Some(Value::List(self.types.iter().map(|&t| t.into()).collect())),
        };
        let types = types.map(|types| ("type", types));
        types.into_iter().chain(self.keywords).collect()
    }
}

/// One column of a table or view.
pub(crate) struct Column {
    pub(crate) name: String,
    /// Its type as the server writes it; empty if it has none.
    pub(crate) declared: String,
    pub(crate) form: Form,
    pub(crate) nullable: bool,
    /// The server computes it.
    pub(crate) generated: bool,
    /// Where it comes in the primary key.
    pub(crate) key: Option<i64>,
}

/// What [`Catalog::schema`](crate::adapter::Catalog::schema) gives for a table with these columns.
pub(crate) fn of_rows(columns: Vec<Column>) -> Record {
    let in_key = |column: &Column| Some((column.key?, Value::from(&column.name)));
    let mut key: Vec<_> = columns.iter().filter_map(in_key).collect();
    key.sort_by_key(|(place, _)| *place);
    let key: Vec<_> = key.into_iter().map(|(_, name)| name).collect();

    let field = |column: Column| {
        let mut form = column.form;
        if column.nullable {
            form = form.or_null();
        }
        if column.generated {
            form = form.with("readOnly", true);
        }
        if !column.declared.is_empty() {
            form = form.with("x-sql-type", column.declared);
        }
        (column.name, form)
    };
    let row = Form::record(columns.into_iter().map(field).collect());
    match key.is_empty() {
        true => row.schema(),
        false => row.with("x-primary-key", key).schema(),
    }
}
