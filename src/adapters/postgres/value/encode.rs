//! From values to what the server reads for a parameter of a given type.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use tokio_postgres::types::{Field, Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::{Fault, base, deeper, json, literal};
use crate::adapters::sql::{NOT_A_NUMBER, convert};
use crate::{Record, RecordSize, Value};

/// A value that is ready to be sent.
pub(crate) enum Argument<'a> {
    Null,
    Text(Cow<'a, [u8]>),
    Binary(&'a [u8]),
}

impl<'a> Argument<'a> {
    pub(crate) fn new(value: &'a Value, ty: &Type) -> Result<Self, Fault> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Bytes(bytes) if *base(ty) == Type::BYTEA => Self::Binary(bytes),
            _ => Self::Text(match to_text(value, ty, 0)? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
        })
    }

    /// The field of a record. Empty text, as an empty cell gives it, is null for a type that has
    /// no such value.
    pub(crate) fn of_field(value: &'a Value, ty: &Type) -> Result<Self, Fault> {
        match value {
            Value::Text(text) if text.is_empty() && !can_be_empty(ty) => Ok(Self::Null),
            _ => Self::new(value, ty),
        }
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Text(text) => Some(text),
            Self::Binary(bytes) => Some(bytes),
        }
    }
}

impl ToSql for Argument<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Fault> {
        Ok(self.bytes().map_or(IsNull::Yes, |bytes| {
            out.extend_from_slice(bytes);
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        match self {
            Self::Binary(_) => Format::Binary,
            _ => Format::Text,
        }
    }

    to_sql_checked!();
}

/// The driver logs this form of every argument, and one may be a secret.
impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

fn can_be_empty(ty: &Type) -> bool {
    let ty = base(ty);
    match ty.kind() {
        Kind::Enum(labels) => labels.iter().any(String::is_empty),
        // Only the server knows an extension's type.
        Kind::Simple if Type::from_oid(ty.oid()).is_none() => true,
        _ => matches!(
            *ty,
            Type::TEXT
                | Type::VARCHAR
                | Type::BPCHAR
                | Type::NAME
                | Type::CHAR
                | Type::BYTEA
                | Type::XML
                | Type::VARBIT
                | Type::TS_VECTOR
                | Type::TSQUERY
                | Type::REFCURSOR
        ),
    }
}

/// The literal of a value that is not null.
pub(super) fn to_text<'a>(
    value: &'a Value,
    ty: &Type,
    depth: usize,
) -> Result<Cow<'a, str>, Fault> {
    let ty = base(ty);
    let is_json = matches!(*ty, Type::JSON | Type::JSONB);
    Ok(match value {
        Value::Text(text) => from_text(text, ty, depth)?,
        _ if is_json => convert::json(value)?.into(),
        Value::Bool(truth) => if *truth { "true" } else { "false" }.into(),
        Value::Int(number) => number.to_string().into(),
        Value::Float(number) => literal::float(*number).into(),
        Value::Decimal(text) | Value::Time(text) => checked(text)?.into(),
        Value::Bytes(bytes) if *ty == Type::BYTEA => bytea(bytes).into(),
        Value::Bytes(bytes) => {
            let text = str::from_utf8(bytes).map_err(|_| misfit("binary data", ty))?;
            checked(text)?.into()
        }
        Value::List(values) => match ty.kind() {
            Kind::Array(element) if matches!(*ty, Type::INT2_VECTOR | Type::OID_VECTOR) => {
                let numbers = values.iter().map(|value| to_text(value, element, depth));
                numbers.collect::<Result<Vec<_>, _>>()?.join(" ").into()
            }
            Kind::Array(element) => array(values, element, deeper(depth)?)?.into(),
            _ => return Err(misfit("a list", ty)),
        },
        Value::Record(record) => match ty.kind() {
            Kind::Composite(fields) => composite(record, fields, deeper(depth)?)?.into(),
            _ => return Err(misfit("a record", ty)),
        },
        _ => return Err(misfit("this value", ty)),
    })
}

/// Text is the type's own literal, or the JSON that a get's value is printed as.
fn from_text<'a>(text: &'a str, ty: &Type, depth: usize) -> Result<Cow<'a, str>, Fault> {
    let printed = match ty.kind() {
        Kind::Array(_) if text.trim_start().starts_with('[') && text.trim_end().ends_with(']') => {
            json::read(text, ty, depth, &RecordSize::default())?
        }
        Kind::Composite(_) if text.trim_start().starts_with('{') => {
            json::read(text, ty, depth, &RecordSize::default())?
        }
        _ if *ty == Type::BYTEA && !text.starts_with("\\x") => {
            let bytes = BASE64_STANDARD.decode(text);
            Value::Bytes(bytes.map_err(|_| "text for `bytea` must be base64, or hex after `\\x`")?)
        }
        _ if matches!(*ty, Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
            return convert::year_first(checked(text)?);
        }
        _ => return Ok(checked(as_number(text, ty)?)?.into()),
    };
    Ok(to_text(&printed, ty, depth)?.into_owned().into())
}

fn as_number<'a>(text: &'a str, ty: &Type) -> Result<&'a str, Fault> {
    match *ty {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => {
            convert::check_number(text)?;
        }
        // The server passes over every comma, so that 1,5 would be 15.
        Type::MONEY if text.rfind(',') > text.rfind('.') => return Err(NOT_A_NUMBER.into()),
        _ => {}
    }
    Ok(text)
}

fn checked(text: &str) -> Result<&str, Fault> {
    match text.contains('\0') {
        true => Err("PostgreSQL's text cannot hold a zero byte".into()),
        false => Ok(text),
    }
}

fn misfit(what: &str, ty: &Type) -> Fault {
    format!("{what} does not fit the type `{}`", ty.name()).into()
}

fn bytea(bytes: &[u8]) -> String {
    format!("\\x{}", literal::hex(bytes, ""))
}

fn array(values: &[Value], element: &Type, depth: usize) -> Result<String, Fault> {
    let delimiter = if *base(element) == Type::BOX {
        ';'
    } else {
        ','
    };
    let holds_lists = matches!(base(element).kind(), Kind::Array(_));
    let mut text = String::from('{');
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            text.push(delimiter);
        }
        match value {
            Value::Null => text.push_str("NULL"),
            Value::List(inner) if !holds_lists => {
                text += &array(inner, element, deeper(depth)?)?;
                RecordSize::default().check(text.len())?;
            }
            _ => push_quoted(&mut text, &to_text(value, element, depth)?)?,
        }
    }
    Ok(text + "}")
}

fn composite(record: &Record, fields: &[Field], depth: usize) -> Result<String, Fault> {
    let is_known = |name: &str| fields.iter().any(|field| field.name() == name);
    if let Some((name, _)) = record.iter().find(|(name, _)| !is_known(name)) {
        return Err(format!("its type has no field `{}`", name.escape_debug()).into());
    }
    let mut text = String::from('(');
    for (index, field) in fields.iter().enumerate() {
        if index > 0 {
            text.push(',');
        }
        if let Some(value) = record.get(field.name()).filter(|value| !value.is_null()) {
            push_quoted(&mut text, &to_text(value, field.type_(), depth)?)?;
        }
    }
    Ok(text + ")")
}

/// Adds one part of an array, a range or a composite value, quoted unless it is plainly a word.
/// Each level of nesting doubles the escapes, so a short value can have a literal without bounds.
pub(super) fn push_quoted(text: &mut String, part: &str) -> Result<(), Fault> {
    let escapes = part.bytes().filter(|byte| matches!(byte, b'"' | b'\\'));
    RecordSize::default().check(text.len() + part.len() + escapes.count())?;
    let plain = |c: char| c.is_ascii_alphanumeric() || "+-.:_".contains(c);
    if !part.is_empty() && part.chars().all(plain) && !part.eq_ignore_ascii_case("null") {
        text.push_str(part);
        return Ok(());
    }
    text.push('"');
    for c in part.chars() {
        if matches!(c, '"' | '\\') {
            text.push('\\');
        }
        text.push(c);
    }
    text.push('"');
    Ok(())
}
