//! Where a value goes: a type with its limits, and its kind in the table of conversions.

use std::sync::Arc;

use tokio_postgres::Column;
use tokio_postgres::types::{Field, Kind as Structure, Type};

use super::Fault;
use crate::adapters::postgres::Connection;
use crate::adapters::sql::convert::{Kind, Reading};

/// The modifier of a type that has no limits but its own.
const NONE: i32 = -1;

/// That of a parameter, which the statement may compare, cast or round as it likes.
const OPEN: i32 = i32::MIN;

pub(crate) struct Target {
    /// Under any domains.
    pub(super) ty: Type,
    /// `None` for a type that takes only its own literal.
    pub(super) kind: Option<Kind>,
    modifier: i32,
    within: Option<Arc<Modifiers>>,
}

impl Target {
    pub(crate) fn column(mut ty: &Type, mut modifier: i32, within: Option<Arc<Modifiers>>) -> Self {
        while let Structure::Domain(under) = ty.kind() {
            let own = within.as_ref().and_then(|all| all.find(ty, ""));
            (ty, modifier) = (under, own.unwrap_or(modifier));
        }
        Self {
            kind: kind(ty, modifier),
            ty: ty.clone(),
            modifier,
            within,
        }
    }

    pub(super) fn parameter(ty: &Type) -> Self {
        Self::column(ty, OPEN, None)
    }

    /// An array's modifier is that of its elements.
    pub(super) fn element(&self, ty: &Type) -> Self {
        Self::column(ty, self.modifier, self.within.clone())
    }

    pub(super) fn part(&self, ty: &Type) -> Self {
        Self::column(ty, self.modifier.min(NONE), self.within.clone())
    }

    pub(super) fn field(&self, field: &Field) -> Self {
        match (self.within.as_ref()).and_then(|all| all.find(&self.ty, field.name())) {
            Some(modifier) => Self::column(field.type_(), modifier, self.within.clone()),
            None => self.part(field.type_()),
        }
    }

    pub(crate) fn is_instant(&self) -> bool {
        self.ty == Type::TIMESTAMPTZ
    }

    /// An argument may be a word such as `today`, or an instant in a named zone.
    pub(super) fn leaves_to_server(&self, text: &str) -> bool {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphabetic());
        let begins_with_year = || text.bytes().take_while(u8::is_ascii_digit).count() == 4;
        let is_as_in_mail = || text.split_once(", ").is_some_and(|(day, _)| is_word(day));
        let ends_in_zone = || text.rsplit([' ', '/', '_']).next().is_some_and(is_word);
        self.modifier == OPEN
            && matches!(
                self.kind,
                Some(Kind::Date | Kind::Time { .. } | Kind::DateTime { .. })
            )
            && (is_word(text)
                || (self.ty == Type::TIMESTAMPTZ
                    && (is_as_in_mail() || begins_with_year() && ends_in_zone())))
    }

    /// Refuses a literal that the server would cut.
    pub(super) fn check_literal(&self, text: &str, reading: Reading) -> Result<(), Fault> {
        let is_too_long = match self.ty {
            Type::NAME => text.len() > 63,
            Type::CHAR => text.len() > 1 && !(text.len() == 4 && text.starts_with('\\')),
            Type::INTERVAL if self.modifier != OPEN && cuts_interval(text, self.modifier) => {
                return Ok(
                    reading.allow("the column would drop the smaller parts of this interval")?
                );
            }
            _ => false,
        };
        match is_too_long {
            true => Err(format!("the text is too long for the type `{}`", self.ty.name()).into()),
            false => Ok(()),
        }
    }
}

fn kind(ty: &Type, modifier: i32) -> Option<Kind> {
    // A length or a precision is counted from the four bytes of a value's header.
    let limit = (modifier >= 4).then(|| modifier.unsigned_abs() - 4);
    let digits = match modifier {
        OPEN => 9,
        _ => u8::try_from(modifier).unwrap_or(6),
    };
    Some(match *ty {
        Type::BOOL => Kind::Bool,
        Type::INT2 => Kind::signed(16),
        Type::INT4 => Kind::signed(32),
        Type::INT8 => Kind::signed(64),
        Type::OID | Type::XID | Type::CID => Kind::unsigned(32),
        Type::XID8 => Kind::unsigned(64),
        Type::FLOAT4 | Type::FLOAT8 if modifier == OPEN => Kind::Decimal(None),
        Type::FLOAT4 | Type::FLOAT8 => Kind::Float {
            is_single: *ty == Type::FLOAT4,
        },
        // The scale is the lowest eleven bits, with a sign.
        Type::NUMERIC => Kind::Decimal(limit.map(|both| (both >> 16, (both << 21) as i32 >> 21))),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => Kind::Text {
            length: limit,
            is_padded: *ty == Type::BPCHAR,
        },
        Type::BYTEA => Kind::Binary { length: None },
        Type::JSON | Type::JSONB => Kind::Json,
        Type::DATE => Kind::Date,
        Type::TIME | Type::TIMETZ => Kind::Time {
            digits,
            has_offset: *ty == Type::TIMETZ,
        },
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Kind::DateTime { digits },
        _ => return None,
    })
}

/// Whether an interval may have a part below its column's last field, or more digits of a second.
/// The modifier has a bit for each field above the number of those digits.
fn cuts_interval(text: &str, modifier: i32) -> bool {
    const FIELDS: [(u32, &str, char); 6] = [
        (2, "year", 'Y'),
        (1, "mon", 'M'),
        (3, "day", 'D'),
        (10, "hour", 'H'),
        (11, "min", 'M'),
        (12, "sec", 'S'),
    ];
    let last = (FIELDS.iter()).rposition(|(bit, ..)| (modifier >> 16) & (1 << bit) != 0);
    let Some(last @ ..5) = last else {
        let digits = |after: &str| {
            let count = after.bytes().take_while(u8::is_ascii_digit).count();
            after[..count].trim_end_matches('0').len()
        };
        let most = usize::from(modifier as u16).min(6);
        return text.split('.').skip(1).any(|after| digits(after) > most);
    };
    let (kept, text) = (&FIELDS[..=last], text.trim());
    let is_whole = |c: char| c.is_ascii_digit() || "+- ".contains(c);
    let has_only = |part: &str, fields: &[(u32, &str, char)]| {
        (part.chars()).all(|c| is_whole(c) || fields.iter().any(|field| field.2 == c))
    };
    match text.strip_prefix('P') {
        Some("T0S") => false,
        Some(parts) => {
            let (days, clock) = parts.split_once('T').unwrap_or((parts, ""));
            let (of_days, of_clock) = kept.split_at(kept.len().min(3));
            !has_only(days, of_days) || !has_only(clock, of_clock)
        }
        None => (text.to_ascii_lowercase().split(is_whole))
            .any(|word| !word.is_empty() && !kept.iter().any(|field| word.starts_with(field.1))),
    }
}

/// The modifiers that lie inside types, where the description of a column does not show them: by
/// the type, and the name of a field if it has fields.
pub(crate) struct Modifiers(Vec<(u32, String, i32)>);

impl Modifiers {
    /// Asks the server only if one of the columns can have any.
    pub(crate) async fn within(
        connection: &Connection,
        columns: &[Column],
    ) -> crate::Result<Option<Arc<Self>>> {
        let mut left = Vec::from_iter(columns.iter().map(Column::type_));
        let mut types: Vec<u32> = Vec::new();
        while let Some(ty) = left.pop() {
            match ty.kind() {
                _ if types.contains(&ty.oid()) => {}
                Structure::Array(part) | Structure::Range(part) | Structure::Multirange(part) => {
                    left.push(part);
                }
                Structure::Domain(under) => {
                    types.push(ty.oid());
                    left.push(under);
                }
                Structure::Composite(fields) => {
                    types.push(ty.oid());
                    left.extend(fields.iter().map(Field::type_));
                }
                _ => {}
            }
        }
        if types.is_empty() {
            return Ok(None);
        }
        let arguments = [(&types as _, Type::OID_ARRAY)];
        let read = async {
            let rows = connection
                .query_typed(include_str!("modifiers.sql"), &arguments)
                .await?;
            (rows.iter())
                .map(|row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?)))
                .collect::<Result<Vec<_>, tokio_postgres::Error>>()
        };
        let all = read.await.map_err(|error| connection.failure(error))?;
        Ok((!all.is_empty()).then(|| Arc::new(Self(all))))
    }

    fn find(&self, ty: &Type, field: &str) -> Option<i32> {
        let found = self
            .0
            .iter()
            .find(|(oid, name, _)| *oid == ty.oid() && name == field);
        found.map(|(.., modifier)| *modifier)
    }
}
