//! Files that continue an earlier one of their name.
//!
//! A writer that opens its file for each addition, as `>>` does, makes a new file once the flow has
//! consumed the old. That one lacks the header, and may begin in the middle of a row. So the
//! checkpoint keeps how the latest files began and ended.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::bytes::Bytes;
use crate::Result;
use crate::flow::checkpoint::Checkpoint;

/// The most bytes of a header, and of half a row. All that is kept fits any server's `text`.
pub(super) const LONGEST: usize = 8 * 1024;

/// Of how many names the latest file is remembered, at least.
pub(super) const NAMES: usize = 256;

/// A header may follow this many lines of a title.
const TITLE_LINES: usize = 20;

const DELIMITERS: [char; 4] = ['|', '\t', ';', ','];

/// Bytes in any encoding.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Raw(pub(super) Vec<u8>);

impl From<Raw> for String {
    fn from(raw: Raw) -> Self {
        BASE64_STANDARD.encode(raw.0)
    }
}

impl TryFrom<String> for Raw {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// What a later file of the same name may need of one that is consumed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ending {
    /// The lines before its first row.
    head: Raw,
    /// What follows its last line break.
    tail: Raw,
    /// What was read before it, and its own size.
    pub(super) lead: Raw,
    pub(super) size: u64,
    has_rows: bool,
    /// Whether its first row has a number, which tells a row from a header.
    has_number: bool,
    /// In milliseconds since 1970.
    at: u64,
}

/// The end of a stream, which its reader fills.
#[derive(Clone, Default)]
pub(super) struct Tail(Arc<Mutex<Vec<u8>>>);

impl Tail {
    pub(super) fn watch(&self, bytes: Bytes) -> Bytes {
        let tail = self.0.clone();
        let see = move |piece: &Vec<u8>| {
            let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
            let start = memchr::memrchr(b'\n', piece).map_or(0, |at| at + 1);
            if start > 0 {
                tail.clear();
            }
            let room = (LONGEST + 1).saturating_sub(tail.len());
            tail.extend(piece[start..].iter().take(room));
        };
        bytes.inspect_ok(see).boxed()
    }
}

impl Ending {
    /// Its name in the checkpoint, which no file can have.
    pub(super) fn key(name: &str) -> String {
        format!("{name}/")
    }

    pub(super) fn is_key(key: &str) -> bool {
        key.ends_with('/')
    }

    /// Of a file that begins with `opening`, lead included, and whose first row is on this line.
    /// `None` if it is empty, or no text that lines could be added to.
    pub(super) fn of(opening: &[u8], first_row: Option<u64>, lead: Raw, size: u64) -> Option<Self> {
        let mut lines = opening.split_inclusive(|byte| *byte == b'\n');
        let count = first_row.map_or(usize::MAX, |line| line.saturating_sub(1) as usize);
        let head = lines
            .by_ref()
            .take(count)
            .filter(|line| line.ends_with(b"\n"));
        let head = Vec::from_iter(head.flatten().copied());
        (size > 0 && head.len() < LONGEST && !opening.contains(&0)).then(|| Self {
            has_number: has_number(&String::from_utf8_lossy(lines.next().unwrap_or_default())),
            has_rows: first_row.is_some(),
            head: Raw(head),
            lead,
            size,
            ..Self::default()
        })
    }

    /// Once the file is read to its end.
    pub(super) fn with(&self, tail: &Tail) -> Self {
        let tail = tail
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        Self {
            tail: Raw(if tail.len() > LONGEST {
                Vec::new()
            } else {
                tail
            }),
            at: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            ..self.clone()
        }
    }

    /// What to read before the next file of its name, which begins with `opening`: nothing, unless
    /// that continues this one. The error says why that cannot be told.
    pub(super) fn lead_of(&self, opening: &[u8]) -> Result<Vec<u8>, &'static str> {
        let (head, tail) = (&self.head.0[..], &self.tail.0[..]);
        let [text, head_text, tail_text] = [opening, head, tail].map(String::from_utf8_lossy);
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let is_repeat = opening.starts_with(if head.is_empty() { tail } else { head });
        let Some(first) = lines.next().filter(|_| !is_repeat && !opening.contains(&0)) else {
            return Ok(Vec::new());
        };
        let may_join = !tail.is_empty() && text.starts_with(first);
        let header = match head_text.lines().rfind(|line| !line.trim().is_empty()) {
            Some(header) => header,
            None if !self.has_rows => &*tail_text,
            None => {
                let is_json = |line: &str| serde_json::from_str::<IgnoredAny>(line).is_ok();
                let is_cut = tail.starts_with(b"{") && !is_json(&tail_text);
                let is_whole = first.starts_with('{') && is_json(first);
                return Ok(if may_join && is_cut && !is_whole {
                    tail.to_vec()
                } else {
                    Vec::new()
                });
            }
        };
        let names = Vec::from_iter(words(header));
        let shared = |line: &str| words(line).filter(|word| names.contains(word)).count();
        if has_number(header)
            || (shared(first) > 0 && !has_number(first))
            || (lines.clone().take(TITLE_LINES)).any(|line| shared(line) * 2 > names.len())
        {
            return Ok(Vec::new());
        }
        let delimiter = DELIMITERS
            .into_iter()
            .max_by_key(|one| header.matches(*one).count());
        let width = |line: &str| width(line, delimiter.unwrap_or(','));
        let columns = width(header);
        if may_join
            && width(&format!("{tail_text}{first}")) <= columns
            && width(&tail_text).min(width(first)) < columns
            && (!self.has_number || lines.next().is_none_or(has_number))
        {
            return Ok([head, tail].concat());
        }
        let fits = width(first) == columns || (width(first) < columns && !text.contains('\n'));
        match (fits, has_number(first), self.has_number) {
            (true, true, _) if shared(first) == 0 && head.is_empty() => {
                Ok([tail, &b"\n"[..]].concat())
            }
            (true, true, _) if shared(first) == 0 => Ok(head.to_vec()),
            (true, true, _) | (true, false, false) => Err(
                "its first line may be a new header, or a row that continues the last file of this \
                 name; put the header before such a row, or give the file another name",
            ),
            _ => Ok(Vec::new()),
        }
    }
}

/// Keeps the latest [`NAMES`].
pub(super) async fn forget_old(checkpoint: &mut Checkpoint) -> Result<()> {
    let mut endings = Vec::new();
    for key in checkpoint.values().keys().filter(|key| Ending::is_key(key)) {
        endings.push((
            checkpoint.get::<Ending>(key)?.map(|one| one.at),
            key.clone(),
        ));
    }
    endings.sort_unstable();
    endings.truncate(endings.len().saturating_sub(NAMES));
    (checkpoint.retain(|key| endings.iter().all(|(_, old)| old != key))).await
}

/// A line's cells by their letters and digits, as names are compared.
fn words(line: &str) -> impl Iterator<Item = String> {
    let word = |cell: &str| {
        cell.replace(|letter: char| !letter.is_alphanumeric(), "")
            .to_lowercase()
    };
    line.split(DELIMITERS)
        .map(word)
        .filter(|word| !word.is_empty())
}

fn has_number(line: &str) -> bool {
    words(line).any(|word| word.bytes().all(|byte| byte.is_ascii_digit()))
}

fn width(line: &str, delimiter: char) -> usize {
    let unquoted = line.split('"').step_by(2);
    1 + unquoted
        .map(|part| part.matches(delimiter).count())
        .sum::<usize>()
}

#[test]
fn a_file_gets_the_header_and_the_half_row_that_it_lacks() {
    let lead = |earlier: &str, first_row, later: &str| {
        let mut ending = Ending::of(earlier.as_bytes(), first_row, Raw::default(), 1).unwrap();
        ending.tail = Raw(earlier.rsplit('\n').next().unwrap().into());
        ending
            .lead_of(later.as_bytes())
            .ok()
            .map(|lead| String::from_utf8(lead).unwrap())
    };
    for (earlier, first_row, later, expected) in [
        ("id,name\n1,a\n", Some(2), "2,b\n", Some("id,name\n")),
        ("id,name\n", None, "2,b\n", Some("id,name\n")),
        ("id,name", None, "\n2,b", Some("id,name\n")),
        ("id,na", None, "me\n2,b", Some("id,na")),
        ("id,name\n1,a", Some(2), "2,b\n", Some("id,name\n")),
        (
            "id,name\n1,a\n2,was",
            Some(2),
            "her\n3,c\n",
            Some("id,name\n2,was"),
        ),
        ("id,name\n1,a\n1", Some(2), "2,b\n", Some("id,name\n1")),
        ("id\n7", Some(2), "8\n", Some("id\n")),
        ("{\"a\":1}\n{\"a", Some(1), "\":2}\n", Some("{\"a")),
        ("{\"a\":1}\n{\"a", Some(1), "{\"b\":2}\n", Some("")),
        ("id,name\n1,a", Some(2), "Name;ID\nb;2\n", Some("")),
        ("id,name\n1,a", Some(2), "May\nid,name\n2,b\n", Some("")),
        ("id,name\n1,a", Some(2), "May\nsku,title\n2,b\n", Some("")),
        ("id,name\n1,a\n", Some(2), "sku,title\n2,b\n", Some("")),
        ("1,a\n", Some(1), "2,b\n", Some("")),
        ("item,total\nbolt,5\n", Some(2), "item,2026\nnut,7\n", None),
        ("name,city\nann,rome\n", Some(2), "bob,oslo\n", None),
    ] {
        assert_eq!(
            lead(earlier, first_row, later).as_deref(),
            expected,
            "{earlier:?} {later:?}"
        );
    }
}
