//! Dates as a locale spells them.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};

use crate::flow::format::Spelling;

/// A spreadsheet's notation, longest first, in lower case.
const SPELLED: [(&str, &str); 11] = [
    ("hh:mm:ss", "%H:%M:%S"),
    ("hh:mm", "%H:%M"),
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("mmmm", "%B"),
    ("mmm", "%b"),
    ("mm", "%m"),
    ("m", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("t", "T"),
];

/// The times of day that may follow a date, although its pattern has none.
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// What a record holds.
const STANDARD: [&str; 3] = ["%F", "%FT%T%.f", "%FT%T%.f%:z"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DateFormat {
    pattern: String,
    /// With the day where the month is, and the month where the day is.
    swapped: String,
}

impl DateFormat {
    pub(super) fn new(value: &str) -> Result<Self, String> {
        let pattern = match value.contains('%') {
            true => value.trim().to_owned(),
            false => from_spelled(&value.trim().to_lowercase()),
        };
        let sample = BrokenDownTime::parse(STANDARD[2], "2031-12-25T13:14:15+01:00");
        let survives = sample.and_then(|sample| {
            let back = BrokenDownTime::parse(&pattern, sample.to_string(&pattern)?)?;
            Ok(back.to_date()? == sample.to_date()?)
        });
        if !survives.unwrap_or(false) {
            return Err(format!(
                "must have a day, a month and a year, such as %d/%m/%Y or DD/MM/YYYY, not {value:?}"
            ));
        }
        let unpadded = pattern.replace("%-", "%");
        let parts = unpadded.split("%d").map(|part| part.replace("%m", "%d"));
        let swapped = parts.collect::<Vec<_>>().join("%m");
        Ok(Self { pattern, swapped })
    }

    /// The date as RFC 3339 writes it, or `None` for text that is no such date.
    pub(super) fn read(&self, text: &str, spelling: Spelling) -> Result<Option<String>, String> {
        // Spares most cells the parser, whose errors are costly.
        let digits = || text.bytes().filter(u8::is_ascii_digit).count();
        if !(6..=64).contains(&text.len()) || digits() < 3 {
            return Ok(None);
        }
        match standard(&self.pattern, text) {
            // It shows that the file's other dates are being read wrongly.
            None if standard(&self.swapped, text).is_some_and(|other| other != text) => {
                Err(format!(
                    "`{text}` has its day and month the other way round than {}; set {} to \
                 the file's",
                    self.pattern,
                    spelling.of("date_format")
                ))
            }
            date => Ok(date),
        }
    }

    /// `None` if the pattern cannot hold all of `time`.
    pub(super) fn write(&self, time: &str) -> Option<String> {
        let parse = |pattern| BrokenDownTime::parse(pattern, time).ok();
        let parts = STANDARD.into_iter().find_map(parse)?;
        let holds_all = |text: &String| standard(&self.pattern, text).as_deref() == Some(time);
        let written = |pattern: &str| parts.to_string(pattern).ok().filter(holds_all);
        written(&self.pattern).or_else(|| written(&format!("{} {}", self.pattern, CLOCKS[0])))
    }
}

/// A date such as `3/4/2026` or `03.04.2026 14:05`, read with its day first and with its month first.
pub(super) fn both_ways(text: &str) -> [Option<String>; 2] {
    let patterns = match text.bytes().take(3).find(|byte| !byte.is_ascii_digit()) {
        Some(b'/') => ["%d/%m/%Y", "%m/%d/%Y"],
        Some(b'.') => ["%d.%m.%Y", "%m.%d.%Y"],
        Some(b'-') => ["%d-%m-%Y", "%m-%d-%Y"],
        _ => return [None, None],
    };
    patterns.map(|pattern| standard(pattern, text))
}

fn standard(pattern: &str, text: &str) -> Option<String> {
    let (parts, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
    // `%Y` would take the 26 of 3/4/26 for a year of the first century.
    let date: Date = parts.to_date().ok().filter(|date| date.year() >= 1000)?;
    let time: Time = match (text.get(length..)?, parts.hour()) {
        ("", None) => return Some(date.to_string()),
        ("", Some(_)) => parts.to_time().ok()?,
        (rest, None) => {
            let rest = rest.strip_prefix([' ', ',', 'T'])?.trim_start();
            let parse = |clock| strtime::parse(clock, rest).ok()?.to_time().ok();
            CLOCKS.into_iter().find_map(parse)?
        }
        _ => return None,
    };
    let mut whole = BrokenDownTime::from(date.to_datetime(time));
    whole.set_offset(parts.offset());
    let form = STANDARD[1 + usize::from(parts.offset().is_some())];
    whole.to_string(form).ok()
}

fn from_spelled(mut rest: &str) -> String {
    let mut pattern = String::new();
    while let Some(next) = rest.chars().next() {
        let known = SPELLED.iter().find(|(word, _)| rest.starts_with(word));
        let literal = &rest[..next.len_utf8()];
        let (word, meaning) = known.copied().unwrap_or((literal, literal));
        pattern += meaning;
        rest = &rest[word.len()..];
    }
    pattern
}
