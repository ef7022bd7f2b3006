//! The lines of MLSD, MLST and LIST. The driver's parsers take only UTF-8, drop the spaces that a
//! name begins with, and make up the facts that a server leaves out.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::SystemTime;

use crate::adapters::files::{Entry, Kind, Stat};

/// From `type=file;size=7; name` (RFC 3659, section 7). The folder's own lines give `None`.
pub(super) fn from_facts(line: &[u8]) -> Option<Entry> {
    let Some(space) = line.iter().position(|byte| *byte == b' ') else {
        return Some(unread(line));
    };
    let (facts, name) = (String::from_utf8_lossy(&line[..space]), &line[space + 1..]);
    if matches!(fact(&facts, "type").as_deref(), Some("cdir" | "pdir")) {
        return None;
    }
    let stat = stat(&facts);
    let needed = if stat.kind == Kind::Folder { 'l' } else { 'r' };
    let denied = fact(&facts, "perm").filter(|granted| !granted.contains(needed));
    Some(Entry {
        denied: denied.map(|_| "the server does not let this login read it".to_owned()),
        ..Entry::new(name, stat)
    })
}

pub(super) fn stat(facts: &str) -> Stat {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    Stat {
        kind: match fact(facts, "type").as_deref() {
            Some("file") => Kind::File,
            Some("dir" | "cdir" | "pdir") => Kind::Folder,
            Some(other) if other.contains("link") => Kind::Link,
            _ => Kind::Other,
        },
        size: value(facts, "size").and_then(|size| size.parse().ok()),
        modified: value(facts, "modify").and_then(time),
        identity: value(facts, "unique").map(|unique| hasher.hash_one(unique)),
    }
}

pub(super) fn value<'a>(facts: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = facts.split(';').filter_map(|fact| fact.split_once('='));
    pairs.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
}

fn fact(facts: &str, name: &str) -> Option<String> {
    value(facts, name).map(str::to_ascii_lowercase)
}

/// From `YYYYMMDDHHMMSS` in UTC, perhaps with a fraction.
pub(super) fn time(text: &str) -> Option<SystemTime> {
    let [year, month, day, hour, minute] = [0..4, 4..6, 6..8, 8..10, 10..12].map(|at| text.get(at));
    let (date, second) = (format!("{}-{}-{}", year?, month?, day?), text.get(12..)?);
    humantime::parse_rfc3339(&format!("{date}T{}:{}:{second}Z", hour?, minute?)).ok()
}

/// From a line as `ls -l` or the `dir` of Windows writes it. Its time is left out, since it has no
/// zone, no seconds, and either no year or no hour.
pub(super) fn from_columns(line: &[u8]) -> Option<Entry> {
    // Each of the first words, with what follows the space after it.
    let mut rest = line;
    let words: Vec<_> = std::iter::from_fn(|| {
        let start = rest.trim_ascii_start();
        let end = start.iter().position(|byte| *byte == b' ')?;
        rest = &start[end + 1..];
        Some((str::from_utf8(&start[..end]).unwrap_or("?"), rest))
    })
    .take(12)
    .collect();
    match words[..] {
        [("total", _)] => None,
        _ => Some(
            unix(&words)
                .or_else(|| windows(&words))
                .unwrap_or_else(|| unread(line)),
        ),
    }
}

type Word<'a> = (&'a str, &'a [u8]);

/// The columns before the size vary, so the name is found from the date before it.
fn unix(words: &[Word<'_>]) -> Option<Entry> {
    let ((mode, _), columns) = words
        .split_first()
        .filter(|((mode, _), _)| mode.len() >= 10)?;
    let kind = match mode.as_bytes()[0] {
        b'-' => Kind::File,
        b'd' => Kind::Folder,
        b'l' => Kind::Link,
        b'b' | b'c' | b'p' | b's' => Kind::Other,
        _ => return None,
    };
    // The count of links is never the size, though `1 ann 20 4096` looks like one with a date.
    let columns = columns.get(1..)?;
    let (size, name) = columns
        .array_windows()
        .find_map(|[size, month, day, (clock, name)]| {
            let is_date = month.0.starts_with(|c: char| !c.is_ascii_digit())
                && matches!(day.0.parse(), Ok(1..=31))
                && clock.len() >= 4
                && clock
                    .bytes()
                    .all(|byte| byte.is_ascii_digit() || byte == b':');
            Some((size.0.parse().ok().filter(|_| is_date)?, *name))
        })?;
    let arrow = name
        .windows(4)
        .position(|bytes| bytes == b" -> ")
        .filter(|_| kind == Kind::Link);
    Some(entry(
        &name[..arrow.unwrap_or(name.len())],
        kind,
        Some(size),
    ))
}

fn windows(words: &[Word<'_>]) -> Option<Entry> {
    let [(date, _), (clock, _), (size, name), ..] = words else {
        return None;
    };
    let name = name.trim_ascii_start();
    match *size {
        _ if !date.starts_with(|c: char| c.is_ascii_digit()) || !clock.contains(':') => None,
        "<DIR>" => Some(entry(name, Kind::Folder, None)),
        size => Some(entry(
            name,
            Kind::File,
            Some(size.replace(',', "").parse().ok()?),
        )),
    }
}

/// A line in no known form is shown as it is, so that no file is passed over in silence.
fn unread(line: &[u8]) -> Entry {
    entry(line, Kind::Other, None)
}

fn entry(name: &[u8], kind: Kind, size: Option<u64>) -> Entry {
    let mut stat = Stat::of(kind);
    stat.size = size;
    Entry::new(name, stat)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(entry: Option<Entry>) -> Option<(String, Kind, Option<u64>)> {
        entry.map(|one| {
            (
                String::from_utf8(one.name).unwrap(),
                one.stat.kind,
                one.stat.size,
            )
        })
    }

    #[test]
    fn the_columns_of_unix_and_windows_servers_give_the_exact_name() {
        for (line, name, kind, size) in [
            (
                "-rw-r--r--    1 0   0    5 Sep 13  2020  a b ",
                " a b ",
                Kind::File,
                Some(5),
            ),
            (
                "-rw-r--r--+ 1 ann 12 Jan  1 09:30 3 Feb 4 2020 x",
                "3 Feb 4 2020 x",
                Kind::File,
                Some(12),
            ),
            (
                "drwxr-xr-x 2 ann Domain Users 4096 Mär 31 23:59 in",
                "in",
                Kind::Folder,
                Some(4096),
            ),
            (
                "lrwxrwxrwx 1 0 0 4 Dec 25 10:00 now -> 2026",
                "now",
                Kind::Link,
                Some(4),
            ),
            (
                "-rw------- 1 0 0 4 Dec 25 10:00 a -> b",
                "a -> b",
                Kind::File,
                Some(4),
            ),
            (
                "01-16-02  11:14AM       <DIR>          my files",
                "my files",
                Kind::Folder,
                None,
            ),
            (
                "01-16-2002  23:14     5,000,000,000 a.iso",
                "a.iso",
                Kind::File,
                Some(5_000_000_000),
            ),
            (
                "A.TXT;1  2  1-JAN-2020",
                "A.TXT;1  2  1-JAN-2020",
                Kind::Other,
                None,
            ),
        ] {
            assert_eq!(
                seen(from_columns(line.as_bytes())),
                Some((name.to_owned(), kind, size))
            );
        }
        assert_eq!(seen(from_columns(b"total 12")), None);
    }

    #[test]
    fn a_group_that_is_a_small_number_is_not_taken_for_a_day() {
        assert_eq!(
            seen(from_columns(b"-rw-r--r-- 1 ann 20 4096 Sep 13  2020 a.csv")),
            Some(("a.csv".to_owned(), Kind::File, Some(4096)))
        );
    }

    #[test]
    fn facts_are_read_in_any_case_and_none_is_made_up() {
        let entry = from_facts(b"Type=File;Modify=20200913122640.5;Perm=w; a; b").unwrap();
        let age = entry
            .stat
            .modified
            .unwrap()
            .duration_since(SystemTime::UNIX_EPOCH);
        assert_eq!(age.unwrap().as_millis(), 1_600_000_000_500);
        assert!(entry.denied.is_some());
        assert_eq!(
            seen(Some(entry)),
            Some(("a; b".to_owned(), Kind::File, None))
        );
        assert_eq!(
            stat("type=OS.unix=slink:/a;modify=2020é;"),
            Stat::of(Kind::Link)
        );
        assert_eq!(seen(from_facts(b"type=cdir; /in")), None);
    }
}
