//! From the binary format to values.

use tokio_postgres::types::{Field, Kind, Type};

use super::encode::{literal_of, push_quoted};
use super::{Fault, MALFORMED, Reader, base, deeper, find_leaf, literal, search, time};
use crate::{Record, RecordSize, Value};

type Read = fn(&mut Reader<'_>) -> Result<Value, Fault>;

/// How to read a type that has no parts.
fn scalar(ty: &Type) -> Option<Read> {
    Some(match *ty {
        Type::BOOL => |raw| Ok((raw.u8()? != 0).into()),
        Type::INT2 => |raw| Ok(raw.i16()?.into()),
        Type::INT4 => |raw| Ok(raw.i32()?.into()),
        Type::INT8 => |raw| Ok(raw.i64()?.into()),
        Type::XID8 => |raw| Ok(raw.u64()?.into()),
        Type::OID
        | Type::XID
        | Type::CID
        | Type::REGCLASS
        | Type::REGCOLLATION
        | Type::REGCONFIG
        | Type::REGDICTIONARY
        | Type::REGNAMESPACE
        | Type::REGOPER
        | Type::REGOPERATOR
        | Type::REGPROC
        | Type::REGPROCEDURE
        | Type::REGROLE
        | Type::REGTYPE => |raw| Ok(raw.u32()?.into()),
        // By way of its shortest digits, so that 0.1 stays 0.1.
        Type::FLOAT4 => |raw| Ok(Value::Float(raw.f32()?.to_string().parse()?)),
        Type::FLOAT8 => |raw| Ok(raw.f64()?.into()),
        Type::NUMERIC => |raw| literal::numeric(raw).map(Value::Decimal),
        Type::MONEY => |raw| literal::money(raw).map(Value::Decimal),
        Type::TEXT
        | Type::VARCHAR
        | Type::BPCHAR
        | Type::NAME
        | Type::JSON
        | Type::XML
        | Type::UNKNOWN
        | Type::CSTRING
        | Type::REFCURSOR
        | Type::PG_NODE_TREE => |raw| raw.text().map(Value::Text),
        Type::JSONB | Type::JSONPATH => |raw| match raw.u8()? {
            1 => raw.text().map(Value::Text),
            _ => Err(MALFORMED.into()),
        },
        Type::BYTEA => |raw| Ok(raw.0.into()),
        Type::VOID => |_| Ok(Value::Null),
        Type::DATE => |raw| Ok(Value::Time(time::date(raw.i32()?))),
        Type::TIME => |raw| Ok(Value::Time(time::time(raw.u64()?))),
        Type::TIMETZ => |raw| {
            Ok(Value::Time(
                time::time(raw.u64()?) + &time::zone(raw.i32()?),
            ))
        },
        Type::TIMESTAMP => |raw| Ok(Value::Time(time::timestamp(raw.i64()?, ""))),
        Type::TIMESTAMPTZ => |raw| Ok(Value::Time(time::timestamp(raw.i64()?, "Z"))),
        Type::CHAR => |raw| literal::byte(raw).map(Value::Text),
        Type::UUID => |raw| literal::uuid(raw).map(Value::Text),
        Type::INET | Type::CIDR => |raw| literal::network(raw).map(Value::Text),
        Type::MACADDR | Type::MACADDR8 => |raw| Ok(literal::hex(raw.0, ":").into()),
        Type::BIT | Type::VARBIT => |raw| literal::bits(raw).map(Value::Text),
        Type::TID => |raw| Ok(format!("({},{})", raw.u32()?, raw.u16()?).into()),
        Type::PG_LSN => |raw| Ok(format!("{:X}/{:X}", raw.u32()?, raw.u32()?).into()),
        Type::PG_SNAPSHOT | Type::TXID_SNAPSHOT => |raw| literal::snapshot(raw).map(Value::Text),
        Type::POINT => |raw| literal::point(raw).map(Value::Text),
        Type::LINE => |raw| literal::line(raw).map(Value::Text),
        Type::LSEG => |raw| Ok(format!("[{}]", literal::points(raw, 2)?).into()),
        Type::BOX => |raw| literal::points(raw, 2).map(Value::Text),
        Type::PATH => |raw| literal::path(raw.u8()? != 0, raw).map(Value::Text),
        Type::POLYGON => |raw| literal::path(true, raw).map(Value::Text),
        Type::CIRCLE => |raw| literal::circle(raw).map(Value::Text),
        Type::TS_VECTOR => |raw| search::vector(raw).map(Value::Text),
        Type::TSQUERY => |raw| search::query(raw).map(Value::Text),
        _ if matches!(ty.kind(), Kind::Enum(_)) || ty.name() == "citext" => {
            |raw| raw.text().map(Value::Text)
        }
        _ => return None,
    })
}

/// At most how many bytes of memory it takes to read each byte of a type without parts. Those that
/// are not listed take one, or are short however they are written.
fn growth(ty: &Type) -> usize {
    match *ty {
        Type::TSQUERY => 32,
        Type::BIT
        | Type::VARBIT
        | Type::PATH
        | Type::POLYGON
        | Type::PG_SNAPSHOT
        | Type::TXID_SNAPSHOT
        | Type::TS_VECTOR => 8,
        _ => 1,
    }
}

/// Fails if no value of this type can be decoded.
pub(crate) fn check_decodable(ty: &Type) -> Result<(), Fault> {
    let by_decoder = [
        Type::INTERVAL,
        Type::RECORD,
        Type::RECORD_ARRAY,
        Type::ANYARRAY,
    ];
    match find_leaf(ty, &|ty| scalar(ty).is_none() && !by_decoder.contains(ty)) {
        Some(unknown) => Err(unknown_type(unknown)),
        None => Ok(()),
    }
}

fn unknown_type(ty: &Type) -> Fault {
    format!("the type `{}` is not supported", ty.name()).into()
}

/// The type that a value names for one of its parts.
fn named(oid: u32) -> Result<Type, Fault> {
    Ok(Type::from_oid(oid).ok_or("it has a part whose type is not built in")?)
}

#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    /// From version 17 the extreme intervals stand for the infinities.
    infinite_intervals: bool,
}

impl Decoder {
    pub(crate) fn for_version(version: Option<&str>) -> Self {
        let major = version.and_then(|text| text.split(|c: char| !c.is_ascii_digit()).next());
        Self {
            infinite_intervals: major.and_then(|major| major.parse::<u32>().ok()) >= Some(17),
        }
    }

    /// One field of the record that `size` counts.
    pub(crate) fn value(
        self,
        ty: &Type,
        raw: Option<&[u8]>,
        size: &RecordSize,
    ) -> Result<Value, Fault> {
        let level = Level {
            infinite_intervals: self.infinite_intervals,
            depth: 0,
            size,
        };
        level.value(ty, raw)
    }
}

/// The decoding of the values at one depth of a field.
#[derive(Clone, Copy)]
struct Level<'a> {
    infinite_intervals: bool,
    depth: usize,
    size: &'a RecordSize,
}

impl Level<'_> {
    fn value(self, ty: &Type, raw: Option<&[u8]>) -> Result<Value, Fault> {
        let Some(raw) = raw else {
            return Ok(Value::Null);
        };
        let (ty, raw) = (base(ty), &mut Reader(raw));
        let value = match scalar(ty) {
            Some(read) => {
                self.size.check(raw.0.len().saturating_mul(growth(ty)))?;
                read(raw)?
            }
            None => self.compound(ty, raw)?,
        };
        self.size.add_bytes(match &value {
            Value::Bytes(bytes) => bytes.len(),
            other => other.as_str().map_or(0, str::len),
        })?;
        Ok(value)
    }

    fn compound(mut self, ty: &Type, raw: &mut Reader<'_>) -> Result<Value, Fault> {
        self.depth = deeper(self.depth)?;
        match (ty, ty.kind()) {
            (&Type::INTERVAL, _) => {
                let (micros, days, months) = (raw.i64()?, raw.i32()?, raw.i32()?);
                Ok(time::interval(months, days, micros, self.infinite_intervals).into())
            }
            (&Type::RECORD, _) => self.record(None, raw),
            (&Type::RECORD_ARRAY | &Type::ANYARRAY, _) => self.array(ty, None, raw),
            (_, Kind::Array(element)) => self.array(ty, Some(element), raw),
            (_, Kind::Composite(fields)) => self.record(Some(fields), raw),
            (_, Kind::Range(bound)) => self.range(bound, raw).map(Value::Text),
            (_, Kind::Multirange(bound)) => {
                let range = |raw: &mut Reader<'_>| {
                    self.size.add_values(2)?;
                    self.range(bound, &mut Reader(raw.field()?.ok_or(MALFORMED)?))
                };
                Ok(format!("{{{}}}", raw.counted(range)?.join(",")).into())
            }
            _ => Err(unknown_type(ty)),
        }
    }

    fn array(
        self,
        ty: &Type,
        element: Option<&Type>,
        raw: &mut Reader<'_>,
    ) -> Result<Value, Fault> {
        let (rank, _has_nulls, oid) = (raw.u32()?, raw.u32()?, raw.u32()?);
        let element = element.cloned().map_or_else(|| named(oid), Ok)?;
        // No server nests these, and each level of their literal would double its escapes.
        if rank > 6 || matches!(element, Type::ANYARRAY | Type::RECORD_ARRAY) {
            return Err(MALFORMED.into());
        }
        let dimensions = raw.each(rank, |raw| Ok((raw.u32()?, raw.i32()?)))?;
        let list = match dimensions.iter().all(|(length, _)| *length > 0) && rank > 0 {
            true => self.dimension(&element, &dimensions, raw)?,
            false => Value::List(Vec::new()),
        };
        let is_vector = matches!(*ty, Type::INT2_VECTOR | Type::OID_VECTOR);
        if is_vector || dimensions.iter().all(|(_, lower)| *lower == 1) {
            return Ok(list);
        }
        // A list has no place for bounds that do not begin at 1, and the literal has.
        let bounds = dimensions.iter().map(|&(length, lower)| {
            format!("[{lower}:{}]", i64::from(lower) + i64::from(length) - 1)
        });
        let array = Type::new(String::new(), 0, Kind::Array(element), String::new());
        Ok(format!(
            "{}={}",
            bounds.collect::<String>(),
            literal_of(&list, &array)?
        )
        .into())
    }

    fn dimension(
        self,
        element: &Type,
        dimensions: &[(u32, i32)],
        raw: &mut Reader<'_>,
    ) -> Result<Value, Fault> {
        match dimensions {
            [] => self.value(element, raw.field()?),
            [(length, _), inner @ ..] => {
                let length = *length as usize;
                // Even a null has the four bytes of its length.
                if length > raw.0.len() / 4 {
                    return Err(MALFORMED.into());
                }
                self.size.add_values(length)?;
                let mut values = Vec::with_capacity(length);
                for _ in 0..length {
                    values.push(self.dimension(element, inner, raw)?);
                }
                Ok(Value::List(values))
            }
        }
    }

    /// The fields of an anonymous record are named as the server's `to_json` names them.
    fn record(self, fields: Option<&[Field]>, raw: &mut Reader<'_>) -> Result<Value, Fault> {
        const CHANGED: &str = "its type has just changed, so try again";
        let parts = raw.counted(|raw| Ok((raw.u32()?, raw.field()?)))?;
        if fields.is_some_and(|fields| fields.len() != parts.len()) {
            return Err(CHANGED.into());
        }
        self.size.add_record()?;
        let mut names = Vec::with_capacity(parts.len());
        let mut values = Vec::with_capacity(parts.len());
        for (index, (oid, raw)) in parts.into_iter().enumerate() {
            let (name, ty) = match fields.map(|fields| &fields[index]) {
                None => (format!("f{}", index + 1), named(oid)?),
                Some(field) if field.type_().oid() != oid => return Err(CHANGED.into()),
                Some(field) => (field.name().to_owned(), field.type_().clone()),
            };
            self.size.add_field(&name)?;
            names.push(name);
            values.push(self.value(&ty, raw)?);
        }
        Ok(Record::from_columns(names.into_iter().collect(), values).into())
    }

    fn range(self, bound: &Type, raw: &mut Reader<'_>) -> Result<String, Fault> {
        let flags = raw.u8()?;
        let [empty, with_lower, with_upper, no_lower, no_upper] =
            [1, 2, 4, 8, 16].map(|flag| flags & flag != 0);
        if empty {
            return Ok("empty".to_owned());
        }
        let mut text = String::from(if with_lower { '[' } else { '(' });
        for (absent, after) in [
            (no_lower, ','),
            (no_upper, if with_upper { ']' } else { ')' }),
        ] {
            if !absent {
                let value = self.value(bound, raw.field()?)?;
                push_quoted(&mut text, &literal_of(&value, bound)?)?;
            }
            text.push(after);
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_of_arrays_of_any_type_is_malformed() {
        let array_of = |ty: &Type, element: &[u8]| {
            let header = [1, 0, ty.oid(), 1, 0, element.len() as u32].map(u32::to_be_bytes);
            [header.as_flattened(), element].concat()
        };
        let size = RecordSize::default();
        let decode =
            |raw: &[u8]| Decoder::for_version(None).value(&Type::ANYARRAY, Some(raw), &size);
        let inner = array_of(&Type::TEXT, b"a");
        assert_eq!(decode(&inner).unwrap(), Value::from("[0:0]={a}"));
        for ty in [Type::ANYARRAY, Type::RECORD_ARRAY] {
            let error = decode(&array_of(&ty, &inner)).unwrap_err();
            assert_eq!(error.to_string(), MALFORMED);
        }
    }
}
