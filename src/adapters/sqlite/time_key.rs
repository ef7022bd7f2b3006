//! Keys with a time in them. SQLite compares times as text, so an upsert must find out how the row
//! that it means has spelled its own.

use std::iter::repeat;

use rusqlite::{CachedStatement, params_from_iter};

use super::column::Column;
use super::value::Cell;
use crate::adapters::sql::convert::Kind;
use crate::adapters::sql::convert::time::Time;
use crate::adapters::sql::{Quoted, Table};

/// Two separators, for the time as it is given and for four precisions in three zones; and a date alone.
const SPELLINGS: usize = 2 * (1 + 4 * 3) + 1;

pub(super) struct TimeKey<'a> {
    look_up: CachedStatement<'a>,
    /// Where each of the key's columns is in a row, and whether it holds times.
    parts: Vec<(usize, bool)>,
}

impl<'a> TimeKey<'a> {
    /// `None` unless one of the key's columns, each given with its place in a row, holds times.
    pub(super) fn of(
        driver: &'a rusqlite::Connection,
        table: &Table,
        key: &[(usize, &Column)],
    ) -> rusqlite::Result<Option<Self>> {
        let has_times = |column: &Column| {
            matches!(column.kind, Some(Kind::Time { .. } | Kind::DateTime { .. }))
        };
        let parts = Vec::from_iter(
            key.iter()
                .map(|(place, column)| (*place, has_times(column))),
        );
        if !parts.iter().any(|part| part.1) {
            return Ok(None);
        }
        let names = Vec::from_iter(
            key.iter()
                .map(|(_, column)| Quoted(&column.name).to_string()),
        );
        let tests = names.iter().zip(&parts).map(|(name, (_, is_time))| {
            let count = if *is_time { SPELLINGS } else { 1 };
            format!("{name} IN ({})", vec!["?"; count].join(", "))
        });
        let (tests, names) = (Vec::from_iter(tests).join(" AND "), names.join(", "));
        let look_up =
            driver.prepare_cached(&format!("SELECT {names} FROM {table} WHERE {tests}"))?;
        Ok(Some(Self { look_up, parts }))
    }

    /// Spells the key of `row` as the table does, if it has that key. A new one is put in UTC, where
    /// the next can find it.
    pub(super) fn respell(&mut self, row: &mut [Cell<'_>]) -> rusqlite::Result<()> {
        let (mut wanted, mut in_utc) = (Vec::new(), Vec::new());
        for &(place, is_time) in &self.parts {
            let mut others = Vec::new();
            if let Cell::Text(text) = &row[place]
                && is_time
                && let Ok(time) = Time::parse(text)
                // Without a date, a clock in another zone is not the same as any in UTC.
                && (time.date.is_some() || time.offset.unwrap_or(0) == 0)
            {
                let utc = time.at_offset(0);
                let without_zone = Time {
                    offset: None,
                    ..utc
                };
                others = spellings(without_zone.spelled().as_str());
                others.push(match text.contains('T') {
                    true => text.replace('T', " "),
                    false => text.replace(' ', "T"),
                });
                in_utc.extend((utc != time).then(|| (place, utc.spelled().as_str().to_owned())));
            }
            let others = others.into_iter().map(|text| Cell::Text(text.into()));
            let all = [row[place].clone()].into_iter().chain(others);
            wanted.extend(
                all.chain(repeat(Cell::Null))
                    .take(if is_time { SPELLINGS } else { 1 }),
            );
        }
        let found = self.look_up.query_map(params_from_iter(wanted), |found| {
            let times = self.parts.iter().enumerate().filter(|(_, part)| part.1);
            let text = |(nth, part): (usize, &(usize, bool))| Some((part.0, found.get(nth).ok()?));
            Ok(times.filter_map(text).collect())
        });
        let found: Vec<Vec<(usize, String)>> = found?.collect::<Result<_, _>>()?;
        // The table may have the time twice, and one of them may be spelled as it is given.
        let is_given = |(place, text): &(usize, String)| matches!(&row[*place], Cell::Text(given) if given == text);
        let best = found
            .into_iter()
            .max_by_key(|times| times.iter().all(is_given));
        for (place, text) in best.unwrap_or(in_utc) {
            row[place] = Cell::Text(text.into());
        }
        Ok(())
    }
}

/// The ways in which programs write a time in UTC, which is given as ISO 8601 has it without a zone.
fn spellings(time: &str) -> Vec<String> {
    let (date, clock) = match time.split_once('T') {
        None if time.contains(':') => ("", time),
        split => split.unwrap_or((time, "00:00:00")),
    };
    let (seconds, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let mut clocks = vec![clock.to_owned()];
    clocks.extend(
        seconds
            .strip_suffix(":00")
            .filter(|_| fraction.is_empty())
            .map(str::to_owned),
    );
    let longer = [3, 6].into_iter().filter(|digits| fraction.len() < *digits);
    clocks.extend(longer.map(|digits| format!("{seconds}.{fraction:0<digits$}")));
    let starts = match date {
        "" => vec![String::new()],
        _ => vec![format!("{date} "), format!("{date}T")],
    };
    let mut all =
        Vec::from_iter((clock == "00:00:00" && !date.is_empty()).then(|| date.to_owned()));
    for (start, clock) in starts.iter().flat_map(|start| repeat(start).zip(&clocks)) {
        all.extend(["", "Z", "+00:00"].map(|zone| format!("{start}{clock}{zone}")));
    }
    all
}
