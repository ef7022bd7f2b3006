//! How one column's numbers and dates are written.
//!
//! Without an option, a number has a decimal point or a decimal comma, and a date has its day or
//! its month first. A cell that reads only one way shows which. One that reads both ways, such as
//! `1.200` or `03/04/2026`, is read as the first rows show, and refused if they do not.

use std::borrow::Cow;

use super::options::Options;
use super::{date, number};
use crate::Value;
use crate::flow::format::Spelling;
use crate::flow::format::column_types::Kind;

/// What a cell is when it is read in each of the two ways.
type Readings = [Option<String>; 2];

/// The ways in which numbers are read.
const MARKS: [char; 2] = ['.', ','];
const POINT: usize = 0;
const COMMA: usize = 1;

#[derive(Clone, Copy)]
pub(super) struct Convention {
    kind: Kind,
    /// The way to read a number that has a point in it, and one that has a comma.
    numbers: [Option<usize>; 2],
    dates: Option<usize>,
}

/// The ways that some cells have shown.
#[derive(Clone, Copy, Default, PartialEq)]
struct Shown([bool; 2]);

impl Shown {
    fn by(cells: impl Iterator<Item = Readings>) -> Self {
        cells.fold(Self::default(), |Self([first, second]), [one, other]| {
            let (one, other) = (one.is_some(), other.is_some());
            Self([first || (one && !other), second || (other && !one)])
        })
    }

    fn only(self) -> Option<usize> {
        (self.0[0] != self.0[1]).then_some(usize::from(self.0[1]))
    }
}

impl Convention {
    /// Of each column, from its kind and its cells in the first rows. With `doubts_points`, `1.200`
    /// is no fraction until something shows it to be one.
    pub(super) fn of_columns(columns: &[(Kind, Vec<&str>)], doubts_points: bool) -> Vec<Self> {
        // Text, such as the `1.1` of an outline, says nothing about numbers.
        let elsewhere = MARKS.map(|mark| {
            let numbers = columns
                .iter()
                .filter(|(kind, _)| matches!(kind, Kind::Number | Kind::Integer));
            let cells = numbers.flat_map(|(_, cells)| cells);
            let cells = cells.filter(|cell| cell.contains(mark));
            Shown::by(cells.map(|cell| as_number(cell)))
        });
        let mut usual = elsewhere.map(Shown::only);
        let has_rows = columns.iter().any(|(_, cells)| !cells.is_empty());
        if has_rows && !doubts_points && !elsewhere.iter().any(|shown| shown.0[COMMA]) {
            usual[POINT] = Some(POINT);
        }
        let convention = |(kind, cells): &(Kind, Vec<&str>)| {
            let shown = |read: fn(&str) -> Readings| Shown::by(cells.iter().map(|one| read(one)));
            let (numbers, dates) = match kind {
                Kind::Date => (usual, shown(date::both_ways).only()),
                Kind::Unknown if !doubts_points => ([Some(POINT), None], None),
                Kind::Number | Kind::Integer | Kind::Unknown => match shown(as_number) {
                    // Nobody would write 12 as `12.000` unless that is the column's habit.
                    own if own == Shown::default() && *kind == Kind::Integer => (
                        [usual[POINT].filter(|way| *way == COMMA), usual[COMMA]],
                        None,
                    ),
                    own if own == Shown::default() => (usual, None),
                    own => ([own.only(); 2], None),
                },
                Kind::Text => (usual, None),
            };
            Self {
                kind: *kind,
                numbers,
                dates,
            }
        };
        columns.iter().map(convention).collect()
    }

    /// The number or date in a cell, or `None` if it stays as it is. `is_marked_as_text` says that
    /// its writer set it apart from numbers.
    pub(super) fn read(
        &self,
        text: &str,
        is_marked_as_text: bool,
        options: &Options,
    ) -> Result<Option<Value>, String> {
        match self.kind {
            Kind::Number | Kind::Integer => match options.decimal {
                None => self.number(text, options.spelling),
                Some(mark) => match by_options(self.kind, text, options)? {
                    None => check_mark(text, mark, options.spelling).map(|()| None),
                    number => Ok(number),
                },
            },
            Kind::Date if options.date_format.is_none() => self.date(text, options.spelling),
            Kind::Unknown
                if options.decimal.is_none()
                    && self.numbers[POINT] != Some(POINT)
                    && !is_marked_as_text
                    && number::reads_two_ways(text) =>
            {
                Err(doubt(text, options.spelling))
            }
            kind => by_options(kind, text, options),
        }
    }

    fn number(&self, text: &str, spelling: Spelling) -> Result<Option<Value>, String> {
        let takes_point = self.numbers[POINT] == Some(POINT);
        let is_plain = |byte: u8| byte.is_ascii_digit() || (byte == b'.' && takes_point);
        if text.strip_prefix('-').unwrap_or(text).bytes().all(is_plain) {
            return Ok(None);
        }
        let only = |way: usize, digits| match self.numbers.contains(&Some(1 - way)) {
            true => Err(format!(
                "`{text}` has the decimal mark \"{}\", and the first rows do not; set {} to \
                 the file's",
                MARKS[way],
                spelling.of("decimal")
            )),
            false => Ok(Some(digits)),
        };
        let digits = match as_number(text) {
            [None, None] => respelled(text),
            [Some(one), Some(other)] if one == other => Some(one),
            [Some(digits), None] => only(POINT, digits)?,
            [None, Some(digits)] => only(COMMA, digits)?,
            mut both => {
                let way = self.numbers[usize::from(text.contains(','))];
                both[way.ok_or_else(|| doubt(text, spelling))?].take()
            }
        };
        Ok(digits.map(Value::Decimal))
    }

    fn date(&self, text: &str, spelling: Spelling) -> Result<Option<Value>, String> {
        let date = match (date::both_ways(text), self.dates) {
            ([None, None], _) => None,
            (mut both, Some(way)) => Some(both[way].take().ok_or_else(|| {
                format!(
                    "`{text}` has its day and month the other way round than the first rows; set \
                     {} to the file's",
                    spelling.of("date_format")
                )
            })?),
            ([Some(one), Some(other)], None) if one != other => {
                return Err(format!(
                    "the date `{text}` can be read in more than one way; set {} to the \
                     file's, such as DD/MM/YYYY or MM/DD/YYYY",
                    spelling.of("date_format")
                ));
            }
            ([one, other], None) => one.or(other),
        };
        Ok(date.map(Value::Time))
    }
}

/// What `decimal` and `date_format` make of a cell that is bound for a column of this kind.
pub(super) fn by_options(
    kind: Kind,
    text: &str,
    options: &Options,
) -> Result<Option<Value>, String> {
    if let (Kind::Date | Kind::Unknown, Some(format)) = (kind, &options.date_format)
        && let Some(time) = format.read(text, options.spelling)?
    {
        return Ok(Some(Value::Time(time)));
    }
    let digits = options.decimal.and_then(|mark| match kind {
        Kind::Number | Kind::Integer => {
            number::read(&number::in_ascii(text), mark).or_else(|| respelled(text))
        }
        Kind::Unknown => number::read(text, mark),
        Kind::Date | Kind::Text => None,
    });
    Ok(digits.map(Value::Decimal))
}

/// A number with the other mark shows that the file's `1.200` is being read wrongly. One with an
/// exponent shows nothing: programs write that with a point everywhere.
fn check_mark(text: &str, mark: char, spelling: Spelling) -> Result<(), String> {
    let other = if mark == ',' { '.' } else { ',' };
    match text.contains(other) && !text.contains(['e', 'E']) && number::read(text, other).is_some()
    {
        true => Err(format!(
            "`{text}` has the decimal mark \"{other}\", and {} is \"{mark}\"",
            spelling.of("decimal")
        )),
        false => Ok(()),
    }
}

fn as_number(text: &str) -> Readings {
    let text = number::in_ascii(text);
    MARKS.map(|mark| number::read(&text, mark))
}

/// A number of which only the sign or the digits were not plain, such as `(17)`.
fn respelled(text: &str) -> Option<String> {
    match number::in_ascii(text) {
        Cow::Owned(plain) if number::is_plain(&plain) => Some(plain),
        _ => None,
    }
}

fn doubt(text: &str, spelling: Spelling) -> String {
    let (name, mark, other) = match text.contains(',') {
        true => ("comma", ',', '.'),
        false => ("point", '.', ','),
    };
    format!(
        "the {name} in `{text}` may set off thousands; set {} to \"{other}\" if it does, and \
         otherwise to \"{mark}\"",
        spelling.of("decimal")
    )
}
