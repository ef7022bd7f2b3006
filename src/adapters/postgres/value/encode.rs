//! From values to what the server reads for a parameter of a given type.

use std::borrow::Cow;
use std::fmt;

use bytes::BytesMut;
use tokio_postgres::types::{Field, Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::{Fault, Target, base, deeper, json, literal};
use crate::adapters::sql::convert::{self, NOT_A_NUMBER, Reading, Short, Stored};
use crate::adapters::sql::is_among;
use crate::{Notation, Record, RecordSize, Value};

/// A value that is ready to be sent.
pub(crate) enum Argument<'a> {
    Null,
    Text(Cow<'a, [u8]>),
    Short(Short),
    Binary(Cow<'a, [u8]>),
}

impl<'a> Argument<'a> {
    /// The argument of a statement.
    pub(crate) fn new(value: &'a Value, ty: &Type, notation: Notation) -> Result<Self, Fault> {
        let reading = Reading {
            notation,
            is_argument: true,
            rounds: false,
        };
        Self::converted(value, &Target::parameter(ty), reading)
    }

    /// The field of a record. Empty text, as an empty cell gives it, is null for a type that has
    /// no such value.
    #[inline]
    pub(crate) fn of_field(
        value: &'a Value,
        target: &Target,
        reading: Reading,
    ) -> Result<Self, Fault> {
        let is_null = match target.kind {
            Some(kind) => kind.is_null(value, reading),
            None => value.as_str() == Some("") && !can_be_empty(&target.ty),
        };
        match is_null {
            true => Ok(Self::Null),
            false => Self::converted(value, target, reading),
        }
    }

    fn converted(value: &'a Value, target: &Target, reading: Reading) -> Result<Self, Fault> {
        match (value, target.kind) {
            (Value::Null, _) => Ok(Self::Null),
            (Value::Text(text), Some(_)) if target.leaves_to_server(text) => {
                Self::text(text.into())
            }
            (_, Some(kind)) => Ok(match convert::convert(value, kind, reading)? {
                Stored::Null => Self::Null,
                Stored::Bool(truth) => Self::Text(if truth { b"t" } else { b"f" }[..].into()),
                Stored::Integer(whole) => Self::Short(Short::of_integer(whole)),
                Stored::Float(float) => Self::Short(Short::of_float(float)),
                Stored::Digits(text) | Stored::Text(text) => Self::text(text)?,
                Stored::Bytes(bytes) => Self::Binary(bytes),
                Stored::Time(time) => Self::Short(time.spelled()),
                Stored::Endless(word) => Self::Text(word.as_bytes().into()),
            }),
            (_, None) => Self::text(to_text(value, target, reading, 0)?),
        }
    }

    fn text(text: Cow<'a, str>) -> Result<Self, Fault> {
        Ok(Self::Text(match text {
            _ if text.contains('\0') => {
                return Err("PostgreSQL's text cannot hold a zero byte".into());
            }
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }))
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Text(bytes) | Self::Binary(bytes) => Some(bytes),
            Self::Short(text) => Some(text.as_bytes()),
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
            Type::NAME
                | Type::CHAR
                | Type::XML
                | Type::VARBIT
                | Type::TS_VECTOR
                | Type::TSQUERY
                | Type::REFCURSOR
        ),
    }
}

/// The literal of a value that the server has sent, and that is not null.
pub(super) fn literal_of<'a>(value: &'a Value, ty: &Type) -> Result<Cow<'a, str>, Fault> {
    to_text(value, &Target::parameter(ty), Reading::default(), 0)
}

/// The literal of a value that is not null.
fn to_text<'a>(
    value: &'a Value,
    target: &Target,
    mut reading: Reading,
    depth: usize,
) -> Result<Cow<'a, str>, Fault> {
    // Inside an array or a composite value, a get prints a document as a string.
    if reading.notation != Notation::Verbatim {
        reading.notation = Notation::Literal;
    }
    if target.kind.is_some() {
        return Ok(match Argument::converted(value, target, reading)? {
            Argument::Binary(bytes) => format!("\\x{}", literal::hex(&bytes, "")),
            other => str::from_utf8(other.bytes().unwrap_or_default())?.to_owned(),
        }
        .into());
    }
    let ty = &target.ty;
    Ok(match (value, ty.kind()) {
        (Value::List(values), Kind::Array(element)) => {
            let element = target.element(element);
            if !matches!(*ty, Type::INT2_VECTOR | Type::OID_VECTOR) {
                return Ok(array(values, &element, reading, deeper(depth)?)?.into());
            }
            let numbers = values
                .iter()
                .map(|one| to_text(one, &element, reading, depth));
            numbers.collect::<Result<Vec<_>, _>>()?.join(" ").into()
        }
        (Value::Record(record), Kind::Composite(fields)) => {
            composite(record, (target, fields), reading, deeper(depth)?)?.into()
        }
        (Value::List(_), _) => return Err(misfit("a list", ty)),
        (Value::Record(_), _) => return Err(misfit("a record", ty)),
        // Its decimal digits could pass for bits.
        (Value::Int(2..), _) if matches!(*ty, Type::BIT | Type::VARBIT) => {
            return Err(misfit("a number", ty));
        }
        _ => from_text(convert::to_text(value)?, target, reading, depth)?,
    })
}

/// Text is the type's own literal, or the JSON that a get's value is printed as.
fn from_text<'a>(
    text: Cow<'a, str>,
    target: &Target,
    mut reading: Reading,
    depth: usize,
) -> Result<Cow<'a, str>, Fault> {
    let ty = &target.ty;
    let is_printed = match ty.kind() {
        Kind::Array(_) => text.trim_start().starts_with('[') && text.trim_end().ends_with(']'),
        Kind::Composite(_) => text.trim_start().starts_with('{'),
        _ => false,
    };
    if is_printed {
        let printed = json::read(&text, ty, depth, &RecordSize::default())?;
        reading.notation = Notation::Literal;
        return Ok(to_text(&printed, target, reading, depth)?
            .into_owned()
            .into());
    }
    match ty.kind() {
        Kind::Array(part) => return each_part(text, &target.element(part), reading),
        Kind::Range(part) | Kind::Multirange(part) => {
            return each_part(text, &target.part(part), reading);
        }
        _ if *ty == Type::MONEY => return money(&text, reading).map(Into::into),
        _ => target.check_literal(&text, reading)?,
    }
    Ok(text)
}

/// Converts the numbers or times in the literal of an array or a range. None has a sign of that
/// syntax in it.
fn each_part<'a>(
    text: Cow<'a, str>,
    part: &Target,
    reading: Reading,
) -> Result<Cow<'a, str>, Fault> {
    use convert::Kind::{Date, DateTime, Decimal, Float, Time};
    let Some(Float { .. } | Decimal(Some(_)) | Date | Time { .. } | DateTime { .. }) = part.kind
    else {
        return Ok(text);
    };
    let is_sign = |c: char| "{}[](),\"".contains(c);
    let (bounds, rest) = text.split_at(text.find('=').map_or(0, |at| at + 1));
    let mut converted = bounds.to_owned();
    for piece in rest.split_inclusive(is_sign) {
        let word = piece.trim_end_matches(is_sign);
        match is_among(word.trim(), &["", "null", "empty"]) {
            true => converted += word,
            false => converted += &to_text(&word.into(), part, reading, 0)?,
        }
        converted += &piece[word.len()..];
    }
    Ok(converted.into())
}

/// It may be written as the server prints it: `-$1,234.50`.
fn money(text: &str, reading: Reading) -> Result<String, Fault> {
    if text.rfind(',') > text.rfind('.') {
        return Err(NOT_A_NUMBER.into());
    }
    let number = Value::Text(text.replace([',', '$'], ""));
    match convert::convert(&number, convert::Kind::Decimal(Some((19, 2))), reading)? {
        Stored::Digits(digits) => Ok(digits.into_owned()),
        _ => Err(NOT_A_NUMBER.into()),
    }
}

fn misfit(what: &str, ty: &Type) -> Fault {
    format!("{what} does not fit the type `{}`", ty.name()).into()
}

fn array(
    values: &[Value],
    element: &Target,
    reading: Reading,
    depth: usize,
) -> Result<String, Fault> {
    let delimiter = if element.ty == Type::BOX { ';' } else { ',' };
    let holds_lists = matches!(element.ty.kind(), Kind::Array(_));
    let mut text = String::from('{');
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            text.push(delimiter);
        }
        match value {
            Value::Null => text.push_str("NULL"),
            Value::List(inner) if !holds_lists => {
                text += &array(inner, element, reading, deeper(depth)?)?;
                RecordSize::default().check(text.len())?;
            }
            _ => push_quoted(&mut text, &to_text(value, element, reading, depth)?)?,
        }
    }
    Ok(text + "}")
}

fn composite(
    record: &Record,
    (target, fields): (&Target, &[Field]),
    reading: Reading,
    depth: usize,
) -> Result<String, Fault> {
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
            let part = to_text(value, &target.field(field), reading, depth)?;
            push_quoted(&mut text, &part)?;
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
