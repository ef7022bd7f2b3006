//! A column's type as a kind in the table of conversions, with what the server does beyond that.

use crate::adapters::sql::convert::Kind;

pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) special: Special,
}

pub(crate) enum Special {
    None,
    /// `BOOL`, which is an integer.
    Flag,
    Year,
    /// With that many.
    Bits(u32),
    /// A float with a precision and a scale.
    Scaled((u32, i32)),
    /// `TIMESTAMP`, which is given in the session's zone.
    Instant,
    /// Text of at most that many bytes.
    Bounded(usize),
    Labels {
        labels: Vec<String>,
        is_set: bool,
    },
    /// A value that is never empty: a UUID, an address, a shape.
    Token,
    /// MySQL's JSON. MariaDB keeps the text.
    ParsedJson,
}

impl Special {
    pub(super) fn can_be_empty(&self) -> bool {
        match self {
            Self::Labels { labels, is_set } => *is_set || labels.iter().any(String::is_empty),
            other => !matches!(other, Self::Token),
        }
    }
}

impl Target {
    pub(crate) const JSON_AS_TEXT: Self = Self {
        kind: Kind::Json,
        special: Special::None,
    };

    /// From a type as `SHOW COLUMNS` gives it.
    pub(crate) fn of(declared: &str) -> Self {
        let name = declared.split(['(', ' ']).next().unwrap_or_default();
        let limits = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let mut limits = limits.split(',').map(|number| number.parse::<u32>().ok());
        let (first, second) = (limits.next().flatten(), limits.next().flatten());
        let scaled = first.zip(second.and_then(|scale| scale.try_into().ok()));
        let digits = first.and_then(|digits| digits.try_into().ok()).unwrap_or(0);
        let integer = |bits| match declared.contains("unsigned") {
            true => Kind::unsigned(bits),
            false => Kind::signed(bits),
        };
        let binary = Kind::Binary { length: None };
        let (kind, special) = match name {
            "tinyint" if first == Some(1) => (integer(8), Special::Flag),
            "tinyint" => (integer(8), Special::None),
            "smallint" => (integer(16), Special::None),
            "mediumint" => (integer(24), Special::None),
            "int" => (integer(32), Special::None),
            "bigint" => (integer(64), Special::None),
            "year" => (Kind::Integer { min: 0, max: 2155 }, Special::Year),
            "bit" => {
                let count = first.unwrap_or(1).clamp(1, 64);
                (Kind::unsigned(count), Special::Bits(count))
            }
            "float" | "double" => {
                let is_single = name == "float";
                (
                    Kind::Float { is_single },
                    scaled.map_or(Special::None, Special::Scaled),
                )
            }
            "decimal" => (Kind::Decimal(scaled), Special::None),
            "date" => (Kind::Date, Special::None),
            "datetime" => (Kind::DateTime { digits }, Special::None),
            "timestamp" => (Kind::DateTime { digits }, Special::Instant),
            "time" => (
                Kind::Time {
                    digits,
                    has_offset: false,
                },
                Special::None,
            ),
            "binary" => (Kind::Binary { length: first }, Special::None),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                (binary, Special::None)
            }
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" | "geomcollection" | "vector" => {
                (binary, Special::Token)
            }
            "json" => (Kind::Json, Special::ParsedJson),
            "char" | "varchar" => {
                let (length, is_padded) = (first, name == "char");
                (Kind::Text { length, is_padded }, Special::None)
            }
            "tinytext" => (Kind::TEXT, Special::Bounded(0xff)),
            "text" => (Kind::TEXT, Special::Bounded(0xffff)),
            "mediumtext" => (Kind::TEXT, Special::Bounded(0xff_ffff)),
            "enum" | "set" => {
                let (labels, is_set) = (labels(declared), name == "set");
                (Kind::TEXT, Special::Labels { labels, is_set })
            }
            "uuid" | "inet4" | "inet6" => (Kind::TEXT, Special::Token),
            _ => (Kind::TEXT, Special::None),
        };
        Self { kind, special }
    }
}

/// Those of `enum('a','it''s')`.
fn labels(declared: &str) -> Vec<String> {
    let (mut labels, mut letters) = (Vec::new(), declared.chars().peekable());
    while letters.any(|letter| letter == '\'') {
        let mut label = String::new();
        while let Some(letter) = letters.next() {
            label.push(match letter {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => match letters.next() {
                    Some('0') => '\0',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    other => other.unwrap_or(letter),
                },
                _ => letter,
            });
        }
        labels.push(label);
    }
    labels
}
