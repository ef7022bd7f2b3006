//! Written dates and times. PostgreSQL's years reach 5,874,897 and MySQL's hours 838, which is
//! beyond what the calendar crates hold.

use super::number::split_digits;
use super::{Fault, Short};

const DAY: i64 = 86_400;
const NANOS: u32 = 1_000_000_000;

const NOT_A_TIME: &str = "expected a date or time, written like 2024-12-31, 23:59:00 or \
    2024-12-31T23:59:00+01:00; for a CSV file with other dates, set --date-format \
    (`date_format` in a flow)";

const SPREADSHEET_DAYS: &str = "this looks like a spreadsheet's count of days, which is no date; \
    format the column as dates and save it again";

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A day that exists. The year before 1 is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Date {
    pub(crate) year: i64,
    pub(crate) month: u8,
    pub(crate) day: u8,
}

impl Date {
    pub(crate) fn new(year: i64, month: u32, day: u32) -> Option<Self> {
        let month = u8::try_from(month).ok()?;
        let day = u8::try_from(day).ok()?;
        ((1..=days_in(year, month)).contains(&day)).then_some(Self { year, month, day })
    }

    fn next(self) -> Self {
        let Self { year, month, day } = self;
        let (year, month, day) = match month {
            _ if day < days_in(year, month) => (year, month, day + 1),
            12 => (year + 1, 1, 1),
            _ => (year, month + 1, 1),
        };
        Self { year, month, day }
    }

    fn previous(self) -> Self {
        let Self { year, month, day } = self;
        let (year, month, day) = match (month, day) {
            (1, 1) => (year - 1, 12, 31),
            (_, 1) => (year, month - 1, days_in(year, month - 1)),
            _ => (year, month, day - 1),
        };
        Self { year, month, day }
    }
}

fn days_in(year: i64, month: u8) -> u8 {
    match month {
        2 => 28 + u8::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    }
}

/// A time of day, or without a date a duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Clock {
    pub(crate) is_negative: bool,
    pub(crate) seconds: i64,
    pub(crate) nanos: u32,
}

/// A date, a clock or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Time {
    pub(crate) date: Option<Date>,
    pub(crate) clock: Option<Clock>,
    /// In seconds east of Greenwich.
    pub(crate) offset: Option<i32>,
}

impl Time {
    pub(crate) fn parse(text: &str) -> Result<Self, Fault> {
        let (body, is_bc) = text
            .strip_suffix(" BC")
            .map_or((text, false), |body| (body, true));
        let mut rest = Scanner(body);
        let mut time = Self {
            date: None,
            clock: None,
            offset: None,
        };
        if is_bc
            || !split_digits(body.trim_start_matches('-'))
                .1
                .starts_with(':')
        {
            let Some((year, mut month, mut day, is_ordered)) = rest.date() else {
                // About 1954 to 2119.
                let is_days = text
                    .parse()
                    .is_ok_and(|days: f64| (2e4..8e4).contains(&days));
                return Err(if is_days {
                    SPREADSHEET_DAYS
                } else {
                    NOT_A_TIME
                }
                .into());
            };
            if !is_ordered {
                (month, day) = (month.min(day), month.max(day));
            }
            if year.len() < 4 || (!is_ordered && day <= 12 && month != day) {
                return Err(format!(
                    "the date `{}` can be read in more than one way; write it as YYYY-MM-DD, or \
                     for a CSV file set --date-format (`date_format` in a flow)",
                    body[..body.len() - rest.0.len()].escape_debug()
                )
                .into());
            }
            let year = year.parse::<i64>().ok().filter(|year| *year > 0);
            let year = year.map(|year| if is_bc { 1 - year } else { year });
            let date = year.and_then(|year| Date::new(year, month, day));
            time.date = Some(date.ok_or("there is no such day")?);
            if rest.0.is_empty() {
                return Ok(time);
            }
            (rest.take(b"Tt").is_some() || rest.gap())
                .then_some(())
                .ok_or(NOT_A_TIME)?;
        }
        let clock = rest.clock().ok_or(NOT_A_TIME)?;
        if time.date.is_some() && (clock.is_negative || clock.seconds >= DAY) {
            return Err("there is no such time of day".into());
        }
        time.clock = Some(clock);
        if !rest.0.is_empty() {
            time.offset = Some(
                rest.offset()
                    .filter(|_| rest.0.is_empty())
                    .ok_or(NOT_A_TIME)?,
            );
        }
        Ok(time)
    }

    /// The same instant at another offset. A time without an offset stays.
    pub(crate) fn at_offset(self, offset: i32) -> Self {
        let Some(own) = self.offset else {
            return self;
        };
        let moved = self.later_by((offset - own).into());
        let offset = Some(offset);
        Self { offset, ..moved }
    }

    fn later_by(mut self, seconds: i64) -> Self {
        if let Some(clock) = &mut self.clock {
            clock.seconds += seconds;
            while let Some(date) = &mut self.date
                && !(0..DAY).contains(&clock.seconds)
            {
                (*date, clock.seconds) = match clock.seconds < 0 {
                    true => (date.previous(), clock.seconds + DAY),
                    false => (date.next(), clock.seconds - DAY),
                };
            }
        }
        self
    }

    /// With that many digits of a second.
    pub(super) fn rounded(mut self, digits: u8) -> Self {
        let Some(clock) = self.clock.as_mut().filter(|clock| clock.nanos > 0) else {
            return self;
        };
        let unit = 10_u32.pow(9 - u32::from(digits.min(9)));
        let nanos = (clock.nanos + unit / 2) / unit * unit;
        clock.nanos = nanos % NANOS;
        self.later_by((nanos / NANOS).into())
    }

    /// As RFC 3339 writes it wherever it can.
    pub(crate) fn spelled(&self) -> Short {
        let mut out = Short::EMPTY;
        if let Some(Date { year, month, day }) = self.date {
            out.push_digits((if year > 0 { year } else { 1 - year }).unsigned_abs(), 4);
            for part in [month, day] {
                out.push("-");
                out.push_digits(part.into(), 2);
            }
        }
        if let Some(clock) = self.clock {
            out.push(if self.date.is_some() { "T" } else { "" });
            out.push(if clock.is_negative { "-" } else { "" });
            push_clock(&mut out, clock.seconds.unsigned_abs(), true);
            if clock.nanos > 0 {
                let (mut fraction, mut width) = (clock.nanos, 9);
                while fraction.is_multiple_of(10) {
                    (fraction, width) = (fraction / 10, width - 1);
                }
                out.push(".");
                out.push_digits(fraction.into(), width);
            }
        }
        match self.offset {
            None => {}
            Some(0) => out.push("Z"),
            Some(offset) => {
                out.push(if offset < 0 { "-" } else { "+" });
                push_clock(&mut out, offset.unsigned_abs().into(), offset % 60 != 0);
            }
        }
        if self.date.is_some_and(|date| date.year < 1) {
            out.push(" BC");
        }
        out
    }
}

fn push_clock(out: &mut Short, seconds: u64, has_seconds: bool) {
    out.push_digits(seconds / 3600, 2);
    out.push(":");
    out.push_digits(seconds / 60 % 60, 2);
    if has_seconds {
        out.push(":");
        out.push_digits(seconds % 60, 2);
    }
}

/// The seconds east of Greenwich of `+09:00`.
pub(crate) fn offset(text: &str) -> Option<i32> {
    let mut rest = Scanner(text);
    rest.offset().filter(|_| rest.0.is_empty())
}

/// The text that is still to be read.
struct Scanner<'a>(&'a str);

fn value(digits: &str) -> u32 {
    (digits.bytes()).fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

impl<'a> Scanner<'a> {
    /// One of these ASCII characters.
    fn take(&mut self, any: &[u8]) -> Option<u8> {
        let first = *self
            .0
            .as_bytes()
            .first()
            .filter(|first| any.contains(first))?;
        self.0 = &self.0[1..];
        Some(first)
    }

    /// Passes spaces, or a comma and spaces.
    fn gap(&mut self) -> bool {
        let before = self.0.len();
        self.take(b",");
        self.0 = self.0.trim_start();
        self.0.len() < before
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<&'a str> {
        let (digits, rest) = split_digits(self.0);
        (least..=most).contains(&digits.len()).then(|| {
            self.0 = rest;
            digits
        })
    }

    fn word(&mut self, any: &[&str]) -> Option<usize> {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
        let found = any.iter().position(|one| one.eq_ignore_ascii_case(word))?;
        self.0 = rest;
        Some(found)
    }

    /// An English name, or its first three letters or more.
    fn month(&mut self) -> Option<u32> {
        let length = self.0.bytes().take_while(u8::is_ascii_alphabetic).count();
        let (word, rest) = self.0.split_at(length);
        let is_named = |name: &&str| {
            name.get(..length)
                .is_some_and(|s| s.eq_ignore_ascii_case(word))
        };
        let month = MONTHS.iter().position(is_named).filter(|_| length >= 3)?;
        self.0 = rest;
        Some(month as u32 + 1)
    }

    /// The year's digits, the month and the day, and whether it shows which of those two is which.
    fn date(&mut self) -> Option<(&'a str, u32, u32, bool)> {
        let Some(first) = self.digits(1, 8) else {
            let month = self.month()?;
            self.gap().then_some(())?;
            let day = value(self.digits(1, 2)?);
            self.gap().then_some(())?;
            return Some((self.digits(2, 4)?, month, day, true));
        };
        if first.len() == 8 {
            return Some((&first[..4], value(&first[4..6]), value(&first[6..]), true));
        }
        let mark = self.take(b"-/. ")?;
        let (second, is_named) = match self.digits(1, 2) {
            Some(digits) => (value(digits), false),
            None => (self.month()?, true),
        };
        self.take(&[mark])?;
        Some(match first.len() {
            4.. => (first, second, value(self.digits(1, 2)?), true),
            _ => (self.digits(2, 4)?, second, value(first), is_named),
        })
    }

    fn sixtieths(&mut self) -> Option<u32> {
        self.digits(2, 2).map(value).filter(|count| *count < 60)
    }

    fn clock(&mut self) -> Option<Clock> {
        let is_negative = self.take(b"-").is_some();
        let mut hours = value(self.digits(1, 3)?);
        self.take(b":")?;
        let (minutes, mut seconds, mut nanos) = (self.sixtieths()?, 0, 0);
        if self.take(b":").is_some() {
            seconds = self.sixtieths()?;
            if self.take(b".,").is_some() {
                let digits = self.digits(1, usize::MAX)?.trim_end_matches('0');
                let missing = 9_usize.checked_sub(digits.len())?;
                nanos = value(digits) * 10_u32.pow(missing as u32);
            }
        }
        if !self.0.is_empty()
            && let Some(half) = self.word(&["am", "pm"])
        {
            (1..=12).contains(&hours).then_some(())?;
            hours = hours % 12 + 12 * half as u32;
        }
        Some(Clock {
            is_negative,
            seconds: (hours * 3600 + minutes * 60 + seconds).into(),
            nanos,
        })
    }

    fn offset(&mut self) -> Option<i32> {
        if self.word(&["z", "utc", "gmt"]).is_some() {
            return Some(0);
        }
        self.0 = self.0.trim_start();
        let sign = if self.take(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, minutes, mut seconds) = match self.digits(4, 4) {
            Some(digits) => (value(&digits[..2]), value(&digits[2..]), 0),
            None => {
                let hours = value(self.digits(1, 2)?);
                (
                    hours,
                    self.take(b":").map_or(Some(0), |_| self.sixtieths())?,
                    0,
                )
            }
        };
        if self.take(b":").is_some() {
            seconds = self.sixtieths()?;
        }
        (hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60 + seconds) as i32)
    }
}
