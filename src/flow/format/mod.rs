//! Records as bytes: CSV, JSON and JSON Lines.

mod csv;
mod encoding;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod json;
mod parser;
mod rows;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;
use std::sync::Arc;

use futures_util::Stream;

pub(crate) use self::csv::Unset;
use self::encoding::Encoding;
use self::parser::Parser;
pub(crate) use self::rows::Rows;
use crate::{Error, ErrorKind, Record, Result};

/// How records are read from bytes and written as bytes.
///
/// ```
/// use tollgate::flow::Format;
///
/// let german = Format::csv().option("decimal", ",")?.option("date_format", "%d.%m.%Y")?;
/// assert_ne!(Some(german), Format::of_file("items.csv"));
/// # Ok::<_, tollgate::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    syntax: Syntax,
    encoding: Encoding,
    spelling: Spelling,
}

/// How a message names an option.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Spelling {
    #[default]
    Keys,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Flags,
}

impl Spelling {
    pub(crate) fn of(self, option: &str) -> String {
        match self {
            Self::Keys => format!("`{option}`"),
            Self::Flags => format!("--{}", option.replace('_', "-")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Syntax {
    Csv(Arc<csv::Options>),
    Json,
    JsonLines,
}

/// A record, and where it was read.
#[derive(Debug, PartialEq)]
pub(crate) struct Row {
    pub record: Record,
    /// The line on which it begins, counted from 1.
    pub line: u64,
    /// About how many bytes of input it took.
    pub size: usize,
}

/// What is wrong with the input, and on which line.
#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    pub line: u64,
    pub cause: String,
    /// A document that holds just the bad row, if reading goes on after it. Without one, the rest
    /// cannot be read and nothing follows.
    pub text: Option<String>,
    /// Whether the input holds nothing at all.
    pub(crate) is_blank: bool,
}

impl Fault {
    fn new(line: u64, cause: String, text: Option<String>) -> Self {
        Self {
            line,
            cause,
            text,
            is_blank: false,
        }
    }

    fn blank(hint: &str) -> Self {
        Self {
            is_blank: true,
            ..Self::last(1, format!("the input is empty; {hint}"))
        }
    }

    fn last(line: u64, cause: impl Into<String>) -> Self {
        Self::new(line, cause.into(), None)
    }
}

impl Format {
    /// The names that [`option`](Self::option) takes.
    pub(crate) const OPTIONS: &[&str] = &[
        "delimiter",
        "encoding",
        "header",
        "null",
        "decimal",
        "date_format",
    ];

    /// A row of column names, then a record a row.
    pub fn csv() -> Self {
        Self::of(Syntax::Csv(Arc::default()))
    }

    /// An array of objects. Objects that stand one after another are read too.
    pub fn json() -> Self {
        Self::of(Syntax::Json)
    }

    /// An object a line.
    pub fn json_lines() -> Self {
        Self::of(Syntax::JsonLines)
    }

    /// By a file's extension, in any letter case: `csv`, `tsv`, `json`, `jsonl` or `ndjson`.
    pub fn of_file(name: &str) -> Option<Self> {
        match Path::new(name).extension()?.to_ascii_lowercase().to_str()? {
            "csv" => Some(Self::csv()),
            "tsv" => Some(Self::of(Syntax::Csv(Arc::new(csv::Options::tabbed())))),
            "json" => Some(Self::json()),
            "jsonl" | "ndjson" => Some(Self::json_lines()),
            _ => None,
        }
    }

    fn of(syntax: Syntax) -> Self {
        Self {
            syntax,
            encoding: Encoding::UTF_8,
            spelling: Spelling::Keys,
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn spelling(mut self, spelling: Spelling) -> Self {
        if let Syntax::Csv(options) = &mut self.syntax {
            Arc::make_mut(options).spelling = spelling;
        }
        Self { spelling, ..self }
    }

    /// Sets an option from its text in a settings file or flag. JSON takes only `encoding`.
    ///
    /// | name | value |
    /// | --- | --- |
    /// | `delimiter` | one character, or `tab` |
    /// | `encoding` | a label such as `windows-1252` or `utf-16le` |
    /// | `header` | the line of the column names, `none`, or the names with commas between them |
    /// | `null` | a text that means null, such as `NULL` |
    /// | `decimal` | `,` or `.` |
    /// | `date_format` | a pattern such as `%d/%m/%Y` or `DD/MM/YYYY` |
    ///
    /// # Errors
    ///
    /// [`Settings`](ErrorKind::Settings), for a name or a value that this format does not take.
    pub fn option(mut self, name: &str, value: &str) -> Result<Self> {
        let (shown, format) = (self.spelling.of(name), self.spelling.of("format"));
        let outcome = match (&mut self.syntax, name) {
            _ if !Self::OPTIONS.contains(&name) => {
                let known = Self::OPTIONS.join(", ");
                Err(format!("is no option of a format; those are {known}"))
            }
            (_, "encoding") => Encoding::named(value).map(|named| self.encoding = named),
            (Syntax::Csv(options), _) => Arc::make_mut(options).set(name, value),
            _ => Err(format!(
                "applies only to CSV; if this is CSV, set {format} to csv"
            )),
        };
        let wrong = |cause| Error::new(ErrorKind::Settings, format!("{shown} {cause}"));
        outcome.map(|()| self).map_err(wrong)
    }

    pub(crate) fn unset(&self) -> Unset {
        match &self.syntax {
            Syntax::Csv(options) => options.unset(),
            Syntax::Json | Syntax::JsonLines => Unset::default(),
        }
    }

    /// A row that was read with options `unset`, as it would have been read with this format's.
    /// `None` if that makes no difference, or it could not be read then.
    pub(crate) fn read_again(&self, row: &Record, unset: Unset) -> Option<Record> {
        let Syntax::Csv(options) = &self.syntax else {
            return None;
        };
        let syntax = Syntax::Csv(Arc::new(options.set_since(unset)?));
        let text = String::from_utf8(Self::csv().encode_one(row).ok()?).ok()?;
        let again = Self {
            syntax,
            ..Self::csv()
        }
        .decode_kept(&text)
        .next()?;
        Some(again.ok()?.record)
    }

    pub(crate) fn extension(&self) -> &'static str {
        match &self.syntax {
            Syntax::Csv(options) if options.written_delimiter() == b'\t' => "tsv",
            Syntax::Csv(_) => "csv",
            Syntax::Json => "json",
            Syntax::JsonLines => "jsonl",
        }
    }

    pub(crate) fn content_type(&self) -> &'static str {
        match self.extension() {
            "tsv" => "text/tab-separated-values",
            "csv" => "text/csv",
            "json" => "application/json",
            _ => "application/x-ndjson",
        }
    }

    /// The rows of a message in memory.
    pub(crate) fn decode<'a>(
        &self,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = Result<Row, Fault>> + use<'a> {
        Parser::new(self).all_of(bytes)
    }

    /// The rows of what [`Fault::text`] kept, which is UTF-8 and begins with its header.
    pub(crate) fn decode_kept<'a>(
        &self,
        text: &'a str,
    ) -> impl Iterator<Item = Result<Row, Fault>> + use<'a> {
        let syntax = match &self.syntax {
            Syntax::Csv(options) => Syntax::Csv(Arc::new(options.for_kept())),
            other => other.clone(),
        };
        Self::of(syntax).decode(text.as_bytes())
    }

    /// The rows of a file of any size, parsed off the async workers and a bounded amount ahead.
    pub(crate) fn read(&self, body: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Rows {
        Rows::start(Parser::new(self), body)
    }

    /// One whole document.
    pub(crate) fn encode<'a>(
        &self,
        records: impl Iterator<Item = &'a Record> + Clone,
    ) -> Result<Vec<u8>> {
        self.bytes_of(match &self.syntax {
            Syntax::Csv(options) => csv::write(options, records),
            Syntax::Json => json::write_array(records),
            Syntax::JsonLines => json::write_lines(records),
        })
    }

    /// One record as one message.
    pub(crate) fn encode_one(&self, record: &Record) -> Result<Vec<u8>> {
        match self.syntax {
            Syntax::Json => self.bytes_of(json::write_object(record)),
            _ => self.encode(std::iter::once(record)),
        }
    }

    fn bytes_of(&self, text: Result<String, String>) -> Result<Vec<u8>> {
        let bytes = text.and_then(|text| self.encoding.encode(text));
        bytes.map_err(|cause| Error::new(ErrorKind::Request, cause))
    }
}
