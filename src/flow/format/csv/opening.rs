//! What the first lines say about a file: its delimiter, and whether a title stands above its
//! header. The splitter needs both, so these lines are only roughly cut here.

use super::options::{Names, Options, can_delimit};
use super::{USUAL_DELIMITERS, number};
use crate::flow::format::Fault;
use crate::flow::format::encoding::{BYTE_ORDER_MARK, zero_bytes};
use crate::flow::format::text::{LINE_ENDS, Text, is_fence, is_line_end};

/// How much is looked at.
pub(super) const LINES: usize = 20;
const BYTES: usize = 64 * 1024;

pub(super) const CODE_FENCE: &str = "```";

/// How a file writes its rows.
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) doubts_points: bool,
    /// The cells of the first rows, which show how numbers and dates are written.
    pub(super) sample: Vec<Vec<String>>,
}

impl Dialect {
    /// `lines` are those of `window`, from the header on.
    fn of(mut lines: &[&str], window: &str, delimiter: u8, options: &Options) -> Self {
        if options.is_kept {
            // Its own cells must not settle what the rows of its file left in doubt.
            lines = &[];
        } else if window.len() + char::MAX.len_utf8() > BYTES {
            // The last may then be cut, even within a number.
            lines = &lines[..lines.len().saturating_sub(1)];
        }
        let row = |line: &&str| Vec::from_iter(cells(line, delimiter.into()).map(str::to_owned));
        Self {
            delimiter,
            doubts_points: options.doubts_points(delimiter),
            sample: lines.iter().map(row).collect(),
        }
    }
}

pub(super) struct Opening {
    /// By the option, or else by a `sep=` line.
    named: Option<u8>,
    /// It was copied with the marks that set code apart in Markdown.
    pub(super) is_fenced: bool,
}

impl Opening {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            named: options.delimiter,
            is_fenced: false,
        }
    }

    /// Takes what stands above the first row, and tells how the rows are written. `None` until enough text
    /// has come.
    pub(super) fn pass(
        &mut self,
        text: &mut Text,
        options: &Options,
    ) -> Result<Option<Dialect>, Fault> {
        let window = self.skip_to_a_row(text, options);
        let Some(window) = window.and_then(|()| text.peek_lines(LINES, BYTES)) else {
            return Ok(None);
        };
        let lines = outside_quotes(window, &LINE_ENDS).filter(|line| !is_blank(line));
        let lines = lines.take_while(|line| !self.is_fenced || line.trim() != CODE_FENCE);
        let lines: Vec<_> = lines.collect();
        let here = text.line();
        let line_of = |offset| here + line_ends(&window[..offset]);
        let first = lines.first().copied().unwrap_or_default();
        if first.contains('\0') {
            return Err(Fault::last(here, zero_bytes(options.spelling)));
        }
        if options.names == Names::Found
            && let Some((index, delimiter)) = self.header_below_a_title(&lines)
        {
            let offset = |line: &str| line.as_ptr().addr() - window.as_ptr().addr();
            let (title, start) = (&lines[..index], offset(lines[index]));
            let follows_a_gap = line_ends(&window[offset(title[index - 1])..start]) > 1;
            if title
                .iter()
                .all(|line| is_title(line, delimiter, follows_a_gap))
            {
                let dialect = Dialect::of(&lines[index..], window, delimiter as u8, options);
                text.take(start);
                return Ok(Some(dialect));
            }
            let cause = format!(
                "this row has fewer columns than those below; if a title or notes stand above the \
                 column names, set {} to {}, and if it has the names, to {here}",
                options.spelling.of("header"),
                line_of(start)
            );
            return Err(Fault::last(here, cause));
        }
        let delimiter = self.named.map_or_else(|| guess(&lines, options), Ok);
        let delimiter = delimiter.map_err(|cause| Fault::last(here, cause))?;
        Ok(Some(Dialect::of(&lines, window, delimiter, options)))
    }

    fn skip_to_a_row(&mut self, text: &mut Text, options: &Options) -> Option<()> {
        loop {
            text.skip(is_line_end);
            let line = text.peek_lines(1, BYTES)?;
            let is_above = matches!(options.names, Names::OnLine(header) if text.line() < header);
            match separator_named_by(line) {
                Some(named) => self.named = self.named.or(Some(named)),
                None if !self.is_fenced && is_fence(line) => self.is_fenced = true,
                None if line.is_empty() || !(is_above || is_blank(line)) => return Some(()),
                None => {}
            }
            text.take(line.len());
        }
    }

    /// The first row that reads as names and, like most rows below it, is wider than all above.
    fn header_below_a_title(&self, lines: &[&str]) -> Option<(usize, char)> {
        (1..lines.len()).find_map(|index| {
            let (above, line, below) = (&lines[..index], lines[index], &lines[index + 1..]);
            let delimiter = match (self.named, &delimiters_in(line)[..]) {
                (Some(named), _) => char::from(named),
                (None, &[only]) => only,
                _ => return None,
            };
            let widest = above.iter().map(|line| width(line, delimiter)).max()?;
            let is_wider = |line: &&str| width(line, delimiter) > widest;
            let is_name = |cell: &str| cell.is_empty() || cell.contains(char::is_alphabetic);
            let is_header = widest > 0
                && is_wider(&line)
                && cells(line, delimiter).all(is_name)
                && below.iter().copied().filter(is_wider).count() * 2 > below.len();
            is_header.then_some((index, delimiter))
        })
    }
}

/// The line that says `delimiter`, if a reader of `header` would not come to it.
pub(super) fn separator_line(header: &str, delimiter: u8, options: &Options) -> Option<String> {
    let found = (options.delimiter).or_else(|| guess(&[header], options).ok());
    (found != Some(delimiter)).then(|| format!("sep={}\n", char::from(delimiter)))
}

/// Excel's `sep=;`, which a spreadsheet may have padded as it does any row.
fn separator_named_by(line: &str) -> Option<u8> {
    let (start, rest) = line.trim_start().split_at_checked("sep=".len())?;
    let (named, padding) = rest.split_at_checked(1)?;
    let named = named.bytes().next().filter(|&named| can_delimit(named));
    named.filter(|_| start.eq_ignore_ascii_case("sep=") && is_blank(padding))
}

/// The delimiter in the first line. Of several, the one that gives the most rows its length.
fn guess(lines: &[&str], options: &Options) -> Result<u8, String> {
    let (first, below) = lines.split_first().unwrap_or((&"", &[]));
    let mut found = delimiters_in(first);
    if options.tabbed && found.contains(&'\t') {
        return Ok(b'\t');
    }
    // Such a comma may be a number's.
    if options.decimal == Some(',') && (found.len() > 1 || number::read(first, ',').is_some()) {
        found.retain(|&one| one != ',');
    }
    let fitting = |&one: &char| {
        let length = cells(first, one).count();
        let fits = |line: &&&str| cells(line, one).count() == length;
        below.iter().filter(fits).count()
    };
    if found.len() > 1 {
        let most = found.iter().map(fitting).max();
        found.retain(|one| Some(fitting(one)) == most);
    }
    match found[..] {
        [] => Ok(options.written_delimiter()),
        [only] => Ok(only as u8),
        [one, other, ..] => Err(format!(
            "both {one:?} and {other:?} could separate these columns; set {}",
            options.spelling.of("delimiter")
        )),
    }
}

/// Only what cannot be a header over bad rows: one cell, set apart, padded or marked as a remark.
fn is_title(line: &str, delimiter: char, follows_a_gap: bool) -> bool {
    let is_alone = cells(line, delimiter).filter(|c| !c.is_empty()).count() == 1;
    let is_padded = cells(line, delimiter).count() > 1;
    is_alone && (follows_a_gap || is_padded || line.starts_with('#'))
}

fn delimiters_in(line: &str) -> Vec<char> {
    let mut found = USUAL_DELIMITERS.to_vec();
    let line = match line.trim_end() {
        // A tab at the end of a line is padding, unless nothing else separates.
        trimmed if trimmed.contains(USUAL_DELIMITERS) => trimmed,
        _ => line,
    };
    found.retain(|&one| line.split('"').step_by(2).any(|part| part.contains(one)));
    found
}

/// Up to the last cell that has anything in it.
fn width(line: &str, delimiter: char) -> usize {
    let filled = (1..).zip(cells(line, delimiter));
    (filled.filter(|(_, cell)| !cell.is_empty()).last()).map_or(0, |(place, _)| place)
}

fn cells(line: &str, delimiter: char) -> impl Iterator<Item = &str> {
    outside_quotes(line, [delimiter]).map(|cell| {
        let cell = cell.trim_matches([' ', '\t']);
        let inner = cell
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        inner.unwrap_or(cell)
    })
}

fn outside_quotes(text: &str, breaks: impl AsRef<[char]>) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    text.split(move |c| {
        quoted ^= c == '"';
        !quoted && breaks.as_ref().contains(&c)
    })
}

fn is_blank(line: &str) -> bool {
    (line.chars()).all(|c| c == ' ' || c == BYTE_ORDER_MARK || USUAL_DELIMITERS.contains(&c))
}

fn line_ends(text: &str) -> u64 {
    (text.matches(LINE_ENDS).count() - text.matches("\r\n").count()) as u64
}
