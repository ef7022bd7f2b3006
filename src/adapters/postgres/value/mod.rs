//! Values to and from PostgreSQL's types.
//!
//! Results come in the binary format, which no setting of the session changes. Arguments go as
//! text: as the table of conversions spells them, or for a type outside it as its own literal.

mod decode;
mod encode;
mod form;
mod json;
mod literal;
mod search;
mod target;
mod time;

use tokio_postgres::types::{FromSql, Kind, Type};

pub(super) use self::decode::{Decoder, check_decodable};
pub(super) use self::encode::Argument;
pub(super) use self::form::{form, notation};
pub(super) use self::target::{Modifiers, Target};
use super::Connection;
use crate::adapters::sql::convert::deeper;
use crate::adapters::sql::refused;

/// What is wrong with a value. The caller says which value.
pub(super) type Fault = crate::BoxError;

/// The bytes of a column of any type.
pub(super) struct Raw<'a>(pub(super) Option<&'a [u8]>);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Fault> {
        Ok(Self(Some(raw)))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Fault> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Gives the fields in the body of a DataRow, one for each call.
pub(super) fn fields<'a>(row: &'a [u8]) -> impl FnMut() -> Result<Option<&'a [u8]>, Fault> {
    let mut reader = Reader(row.get(2..).unwrap_or_default());
    move || reader.field()
}

/// The type under any domains.
fn base(mut ty: &Type) -> &Type {
    while let Kind::Domain(under) = ty.kind() {
        ty = under;
    }
    ty
}

/// The first type without parts, among `ty` and its parts, that passes `test`.
fn find_leaf<'a>(ty: &'a Type, test: &impl Fn(&Type) -> bool) -> Option<&'a Type> {
    match ty.kind() {
        Kind::Array(part) | Kind::Domain(part) | Kind::Range(part) | Kind::Multirange(part) => {
            find_leaf(part, test)
        }
        Kind::Composite(fields) => fields
            .iter()
            .find_map(|field| find_leaf(field.type_(), test)),
        _ => test(ty).then_some(ty),
    }
}

pub(super) fn holds_money(ty: &Type) -> bool {
    find_leaf(ty, &|ty| *ty == Type::MONEY).is_some()
}

pub(super) fn holds_interval(ty: &Type) -> bool {
    find_leaf(ty, &|ty| *ty == Type::INTERVAL).is_some()
}

/// `money` is a count of units that `lc_monetary` defines, and is read by that locale's rules.
/// Refuses it unless those are hundredths after a point, as the conversions here take them to be.
pub(super) async fn check_money(
    connection: &Connection,
    named_types: Vec<(&str, &Type)>,
) -> crate::Result<()> {
    let Some((name, _)) = named_types.into_iter().find(|(_, ty)| holds_money(ty)) else {
        return Ok(());
    };
    let probe = "SELECT '1.25'::text::money::numeric::text = '1.25'";
    let row = connection.query_typed_one(probe, &[]).await;
    match row.and_then(|row| row.try_get(0)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(refused(format!(
            "{name}: with this `lc_monetary`, `money` has to be cast to and from `numeric`"
        ))),
        Err(error) => Err(connection.failure(error)),
    }
}

/// Reads the binary format from the front.
struct Reader<'a>(&'a [u8]);

const MALFORMED: &str = "the server's value is malformed";

macro_rules! numbers {
    ($($name:ident)*) => {$(
        fn $name(&mut self) -> Result<$name, Fault> {
            self.array().map($name::from_be_bytes)
        }
    )*};
}

impl<'a> Reader<'a> {
    numbers!(u8 i16 u16 i32 u32 i64 u64 f32 f64);

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (array, rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        self.0 = rest;
        Ok(*array)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        Ok(self.0.split_off(..length).ok_or(MALFORMED)?)
    }

    /// A length and that many bytes, or null.
    fn field(&mut self) -> Result<Option<&'a [u8]>, Fault> {
        let length = usize::try_from(self.i32()?).ok();
        length.map(|length| self.take(length)).transpose()
    }

    /// Text up to a zero byte.
    fn word(&mut self) -> Result<&'a str, Fault> {
        let word = std::ffi::CStr::from_bytes_until_nul(self.0)?.to_str()?;
        self.take(word.len() + 1)?;
        Ok(word)
    }

    fn text(&mut self) -> Result<String, Fault> {
        let bytes = self.take(self.0.len())?;
        // Only a `SQL_ASCII` database, which records no encoding, sends anything but UTF-8.
        let latin1 = |_| bytes.iter().copied().map(char::from).collect();
        Ok(str::from_utf8(bytes).map_or_else(latin1, str::to_owned))
    }

    /// Reads `count` things, without trusting `count` with an allocation.
    fn each<T>(
        &mut self,
        count: u32,
        mut read: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        (0..count).map(|_| read(self)).collect()
    }

    /// Reads a count and that many things.
    fn counted<T>(
        &mut self,
        read: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let count = self.u32()?;
        self.each(count, read)
    }
}
