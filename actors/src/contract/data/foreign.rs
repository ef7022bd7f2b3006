//! Values from the types of other crates.

use std::time::SystemTime;

use super::value::{ListItem, Value};

/// Each type with the variant that holds its text, and the way to write that.
macro_rules! as_text {
    ($($source:ty => $variant:ident($write:expr);)+) => {$(
        impl From<&$source> for Value {
            fn from(value: &$source) -> Self {
                let write: fn(&$source) -> String = $write;
                Self::$variant(write(value))
            }
        }

        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::from(&value)
            }
        }

        impl ListItem for $source {}
    )+};
}

as_text! {
    serde_json::Value => Text(ToString::to_string);
    SystemTime => Time(system_time);
}

#[cfg(feature = "uuid")]
as_text! {
    uuid::Uuid => Text(ToString::to_string);
}

#[cfg(feature = "rust_decimal")]
as_text! {
    rust_decimal::Decimal => Decimal(ToString::to_string);
}

// Its plain form could be of any length, and tables read an exponent.
#[cfg(feature = "bigdecimal")]
as_text! {
    bigdecimal::BigDecimal => Decimal(ToString::to_string);
}

#[cfg(feature = "jiff")]
as_text! {
    jiff::Timestamp => Time(ToString::to_string);
    jiff::ZonedDateTime => Time(|time| time.timestamp().to_string());
    jiff::civil::Date => Time(ToString::to_string);
    jiff::civil::DateTime => Time(ToString::to_string);
    jiff::civil::Time => Time(ToString::to_string);
}

// Their `Debug` is ISO 8601, and needs no further feature.
#[cfg(feature = "chrono")]
as_text! {
    chrono::NaiveDate => Time(|date| format!("{date:?}"));
    chrono::NaiveDateTime => Time(|time| format!("{time:?}"));
    chrono::NaiveTime => Time(|time| format!("{time:?}"));
}

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> From<&chrono::DateTime<Zone>> for Value {
    fn from(time: &chrono::DateTime<Zone>) -> Self {
        Self::Time(format!("{:?}Z", time.naive_utc()))
    }
}

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> From<chrono::DateTime<Zone>> for Value {
    fn from(time: chrono::DateTime<Zone>) -> Self {
        Self::from(&time)
    }
}

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> ListItem for chrono::DateTime<Zone> {}

#[cfg(feature = "time")]
as_text! {
    time::Date => Time(ToString::to_string);
    time::Time => Time(|time| time_of_day(*time));
    time::PrimitiveDateTime => Time(|time| format!("{}T{}", time.date(), time_of_day(time.time())));
    time::OffsetDateTime => Time(|time| instant(time.unix_timestamp_nanos()));
    time::UtcDateTime => Time(|time| instant(time.unix_timestamp_nanos()));
}

#[cfg(feature = "time")]
fn time_of_day(time: time::Time) -> String {
    let (hour, minute, second, nanos) = time.as_hms_nano();
    format!("{hour:02}:{minute:02}:{second:02}{}", fraction(nanos))
}

fn fraction(nanos: u32) -> String {
    let digits = format!(".{nanos:09}");
    digits.trim_end_matches('0').trim_end_matches('.').into()
}

fn system_time(time: &SystemTime) -> String {
    instant(match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    })
}

/// RFC 3339 for so many nanoseconds since 1970. The calendar repeats every 400 years, which brings
/// any time within those that `humantime` writes.
fn instant(nanos: i128) -> String {
    const CYCLE: i128 = 146_097 * 86_400 * 1_000_000_000;
    let (cycles, rest) = (nanos.div_euclid(CYCLE), nanos.rem_euclid(CYCLE));
    let rest = std::time::Duration::from_nanos(rest as u64);
    let text = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + rest).to_string();
    let year = text[..4].parse::<i128>().unwrap_or_default() + 400 * cycles;
    format!(
        "{year:04}{}{}Z",
        &text[4..19],
        fraction(rest.subsec_nanos())
    )
}

#[test]
fn an_instant_is_written_in_utc_on_either_side_of_1970() {
    for (nanos, text) in [
        (0, "1970-01-01T00:00:00Z"),
        (-1, "1969-12-31T23:59:59.999999999Z"),
        (1_772_618_400_250_000_000, "2026-03-04T10:00:00.25Z"),
        (-62_135_596_800_000_000_000, "0001-01-01T00:00:00Z"),
        (253_402_300_799_000_000_000, "9999-12-31T23:59:59Z"),
    ] {
        assert_eq!(instant(nanos), text);
    }
}
