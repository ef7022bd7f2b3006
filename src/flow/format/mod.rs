//! Records as bytes: CSV, JSON, JSON Lines and workbooks, compressed or not.

mod column_types;
mod csv;
mod encoding;
#[cfg(feature = "_fuzz")]
pub(super) mod fuzz;
mod json;
mod packed;
mod parser;
mod rows;
#[cfg(test)]
mod tests;
mod text;
mod workbook;

use std::path::Path;
use std::sync::Arc;

use futures_util::Stream;

pub(crate) use self::column_types::ColumnTypes;
pub(super) use self::column_types::joined;
pub(crate) use self::csv::Unset;
use self::encoding::Encoding;
use self::parser::Parser;
pub(crate) use self::rows::Rows;
use crate::{Error, ErrorKind, Record, Result, Value};

/// The last line of JSON Lines whose writer failed. It is no JSON, so no reader takes them for whole.
pub(crate) const INCOMPLETE: &str = "tollgate: the get failed here";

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
    /// The options that a replay may still apply to it.
    pub unset: Unset,
    /// See [`values_as_read`]. `None` if they are the record's.
    as_read: Option<Vec<Value>>,
}

impl Row {
    fn new(record: Record, line: u64, size: usize) -> Self {
        Self {
            record,
            line,
            size,
            unset: Unset::default(),
            as_read: None,
        }
    }
}

/// A row's values as the options alone make them. Checkpoints know a row by these, since they
/// change neither with the destination's columns nor with the rows that are added to the file.
pub(crate) fn values_as_read(row: &Result<Row, Fault>) -> Option<&[Value]> {
    match row {
        Ok(row) => Some(row.as_read.as_deref().unwrap_or(row.record.values())),
        Err(fault) => fault.as_read.as_deref(),
    }
}

/// What is wrong with the input, and on which line.
#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    /// 0 if the whole input is at fault.
    pub line: u64,
    pub cause: String,
    /// A document that holds just the bad row, if reading goes on after it. Without one, the rest
    /// cannot be read and nothing follows.
    pub text: Option<String>,
    /// Whether the input holds nothing at all.
    pub(crate) is_blank: bool,
    /// See [`values_as_read`].
    as_read: Option<Vec<Value>>,
}

impl Fault {
    fn new(line: u64, cause: String, text: Option<String>) -> Self {
        Self {
            line,
            cause,
            text,
            is_blank: false,
            as_read: None,
        }
    }

    /// Its cause, after the input's name and the line.
    pub(crate) fn in_input(&self, name: &str) -> String {
        match self.line {
            0 => format!("{name}: {}", self.cause),
            line => format!("{name}, line {line}: {}", self.cause),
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
        "sheet",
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

    /// An Excel workbook, which can only be read. It takes the options of CSV, and `sheet`.
    pub fn xlsx() -> Self {
        Self::of(Syntax::Csv(Arc::new(csv::Options::workbook())))
    }

    /// By a file's extension, in any letter case: `csv`, `tsv`, `json`, `jsonl`, `ndjson`, `xlsx`
    /// or `xlsm`. A `gz` or `zip` after it is passed over.
    pub fn of_file(name: &str) -> Option<Self> {
        let name = Path::new(name);
        let unpacked = || Self::of_file(name.file_stem()?.to_str()?).filter(Self::is_writable);
        match name.extension()?.to_ascii_lowercase().to_str()? {
            "csv" => Some(Self::csv()),
            "tsv" => Some(Self::of(Syntax::Csv(Arc::new(csv::Options::tabbed())))),
            "json" => Some(Self::json()),
            "jsonl" | "ndjson" => Some(Self::json_lines()),
            "xlsx" | "xlsm" => Some(Self::xlsx()),
            "gz" => unpacked(),
            "zip" => unpacked().or_else(|| Some(Self::csv())),
            _ => None,
        }
    }

    /// By an extension alone, as a settings file names one.
    pub(crate) fn named(extension: &str) -> Option<Self> {
        let is_packing = extension.contains('.') || extension.eq_ignore_ascii_case("zip");
        Self::of_file(&format!("a.{extension}")).filter(|_| !is_packing)
    }

    /// For the file of this name in an archive, whose own name may have said nothing.
    fn within_archive(&self, name: &str) -> Self {
        match Self::of_file(name) {
            Some(Self { syntax, .. }) if self.has_cells() && !matches!(syntax, Syntax::Csv(_)) => {
                Self { syntax, ..*self }
            }
            _ => self.clone(),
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
    /// | `sheet` | the name of a workbook's sheet |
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

    /// Whether the destination's column types say how it is read.
    pub(crate) fn has_cells(&self) -> bool {
        matches!(self.syntax, Syntax::Csv(_))
    }

    pub(crate) fn is_writable(&self) -> bool {
        !matches!(&self.syntax, Syntax::Csv(options) if options.is_workbook())
    }

    /// For rows that are bound for columns of these types.
    pub(crate) fn bound_for(mut self, types: ColumnTypes) -> Self {
        if let Syntax::Csv(options) = &mut self.syntax {
            Arc::make_mut(options).set_types(types);
        }
        self
    }

    /// A record that was read with options `unset`, as it would have been read with this format's.
    /// `None` if that makes no difference, or it could not be read then.
    pub(crate) fn read_again(&self, record: &Record, unset: Unset) -> Option<Row> {
        match &self.syntax {
            Syntax::Csv(options) => options.read_again(record, unset),
            Syntax::Json | Syntax::JsonLines => None,
        }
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

    /// The rows of a file of any size, parsed off the async workers and a bounded amount ahead. It
    /// may be compressed, or a workbook.
    pub(crate) fn read(&self, body: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Rows {
        Rows::start(self.clone(), body)
    }

    /// One whole document.
    pub(crate) fn encode<'a>(
        &self,
        records: impl Iterator<Item = &'a Record> + Clone,
    ) -> Result<Vec<u8>> {
        self.bytes_of(match &self.syntax {
            _ if !self.is_writable() => Err("a workbook can only be read; write CSV".to_owned()),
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
