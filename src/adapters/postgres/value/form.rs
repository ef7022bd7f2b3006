//! What the decoded values of each type look like in JSON.

use tokio_postgres::types::{Field, Kind, Type};

use super::base;
use crate::adapters::schema::Form;
use crate::{Notation, Value};

pub(crate) fn notation(ty: &Type) -> Notation {
    match *base(ty) {
        Type::JSON | Type::JSONB => Notation::Document,
        _ => Notation::Verbatim,
    }
}

pub(crate) fn form(ty: &Type) -> Form {
    match notation(ty) {
        Notation::Document => Form::of(&[]),
        _ => part(ty),
    }
}

fn part(ty: &Type) -> Form {
    match ty.kind() {
        Kind::Domain(under) => part(under),
        Kind::Enum(labels) => {
            let labels: Vec<Value> = labels.iter().map(Into::into).collect();
            Form::text().with("enum", labels)
        }
        Kind::Composite(fields) => {
            let field = |field: &Field| (field.name().to_owned(), part(field.type_()).or_null());
            Form::record(fields.iter().map(field).collect())
        }
        // The type fixes neither the dimensions nor the bounds, and odd bounds make it a literal.
        Kind::Array(element) => {
            let items = [part(element).or_null(), Form::of(&["array"])];
            let items = items.map(|item| Value::from(item.schema())).to_vec();
            (Form::of(&["array", "string"]).with("pattern", r"^\["))
                .with("items", Form::of(&[]).with("anyOf", items).schema())
        }
        Kind::Range(_) | Kind::Multirange(_) => Form::text(),
        _ => scalar(ty),
    }
}

fn scalar(ty: &Type) -> Form {
    match *ty {
        Type::BOOL => Form::boolean(),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::XID | Type::CID => Form::integer(),
        Type::XID8 => Form::of(&["integer", "string"]),
        Type::FLOAT4 | Type::FLOAT8 => Form::float(),
        Type::NUMERIC | Type::MONEY => Form::decimal(),
        Type::BYTEA => Form::bytes(),
        Type::DATE => Form::text().with("format", "date"),
        Type::TIMESTAMPTZ => Form::text().with("format", "date-time"),
        Type::UUID => Form::text().with("format", "uuid"),
        Type::JSON | Type::JSONB => Form::text().with("contentMediaType", "application/json"),
        Type::ANYARRAY => Form::of(&["array", "string"]),
        _ if ty.schema() == "pg_catalog" && ty.name().starts_with("reg") => Form::integer(),
        // A get gives any other type as text.
        _ => Form::text(),
    }
}
