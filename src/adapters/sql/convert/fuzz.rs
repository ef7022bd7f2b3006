//! A number is read as the standard library reads it, and a time as it is spelled.

use super::number::Number;
use super::time::Time;
use crate::fuzz::{Parser, parser};

pub(crate) const PARSERS: &[Parser] = &[
    parser(
        "sql_number",
        number,
        &[
            b"-9223372036854775808",
            b"+01.50E-3",
            b"0.10000000000000001",
        ],
    ),
    parser(
        "sql_time",
        time,
        &[
            b"2024-12-31T23:30:00.5-01:00",
            b"0044-03-15 12:00Z BC",
            b"Dec 31, 2024 1:05 PM",
            b"-838:59:59",
        ],
    ),
];

fn number(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let number = Number::parse(&text);
    if let Ok(plain) = text.parse::<i64>() {
        assert_eq!(number.and_then(|one| one.integer()), Some(plain.into()));
    }
    if let Some(number) = number.filter(|one| one.is_below(40) && one.fits_scale(40)) {
        assert_eq!(number.to_scale(40).parse::<f64>(), text.parse::<f64>());
    }
}

fn time(input: &[u8]) {
    if let Ok(time) = Time::parse(&String::from_utf8_lossy(input)) {
        assert_eq!(Time::parse(time.spelled().as_str()), Ok(time));
        if let (Some(_), Some(offset)) = (time.date, time.offset) {
            assert_eq!(time.at_offset(0).at_offset(offset), time);
        }
    }
}
