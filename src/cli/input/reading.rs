//! The flags that say how to read `--from`.

use super::Input;
use crate::cli::Failure;
use crate::flow::format::{Format, Spelling};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    /// A header, then a record a row; separated by commas, semicolons, tabs or bars
    Csv,
    /// An array of objects, or objects one after another
    Json,
    /// An object a line, as `get` prints them
    Jsonl,
    /// An Excel workbook
    Xlsx,
    /// The bytes as they are
    Bytes,
}

#[derive(clap::Args, Debug)]
pub struct Reading {
    /// How to read --from [default: for a table or a queue by the extension, and jsonl
    /// without one; for any other type, bytes]
    #[arg(long, requires = "from", ignore_case = true)]
    format: Option<Kind>,

    /// The encoding of the records, such as windows-1252 [default: UTF-8, or as a byte order mark says]
    #[arg(long, requires = "from", value_name = "NAME")]
    encoding: Option<String>,

    /// CSV: the character between cells, or tab [default: as in the header]
    #[arg(long, requires = "from", value_name = "CHAR")]
    delimiter: Option<String>,

    /// CSV: the line of the column names, or for a file without them, names such as id,name
    #[arg(long, requires = "from", value_name = "LINE|NAMES|none")]
    header: Option<String>,

    /// CSV: a text that means null, as an empty cell does
    #[arg(
        long,
        requires = "from",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    null: Option<String>,

    /// CSV: the decimal mark, a comma or a point; with it, numbers may set off thousands
    #[arg(long, requires = "from", value_name = "MARK")]
    decimal: Option<String>,

    /// CSV: how dates are written, such as DD/MM/YYYY or %d/%m/%Y
    #[arg(long, requires = "from", value_name = "PATTERN")]
    date_format: Option<String>,

    /// A workbook's sheet, if it has several. The flags for CSV apply to it too
    #[arg(long, requires = "from", value_name = "NAME")]
    sheet: Option<String>,
}

impl Reading {
    /// `None` is the bytes as they are. An older server does not say whether a type `takes_records`.
    pub fn format(
        &self,
        input: &Input,
        takes_records: Option<bool>,
    ) -> Result<Option<Format>, Failure> {
        let mut format = match self.format {
            Some(Kind::Csv) => Some(Format::csv()),
            Some(Kind::Json) => Some(Format::json()),
            Some(Kind::Jsonl) => Some(Format::json_lines()),
            Some(Kind::Xlsx) => Some(Format::xlsx()),
            Some(Kind::Bytes) => None,
            None => match takes_records {
                Some(true) => Some(by_name(input)?),
                Some(false) => None,
                None => {
                    return Err(Failure::usage(
                        "this server needs --format csv, json, jsonl or bytes",
                    ));
                }
            },
        }
        .map(|format| format.spelling(Spelling::Flags));
        for (name, value) in self.options() {
            let flag = Spelling::Flags.of(name);
            let records = format.ok_or_else(|| {
                Failure::usage(format!(
                    "{flag} is for records; add --format csv, json or jsonl"
                ))
            })?;
            format = Some(records.option(name, value).map_err(Failure::usage)?);
        }
        Ok(format)
    }

    fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = [
            ("encoding", &self.encoding),
            ("delimiter", &self.delimiter),
            ("header", &self.header),
            ("null", &self.null),
            ("decimal", &self.decimal),
            ("date_format", &self.date_format),
            ("sheet", &self.sheet),
        ];
        (all.into_iter()).filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

/// Stdin and names without an extension, such as a shell's `<(...)`, stand for what `get` prints.
fn by_name(input: &Input) -> Result<Format, Failure> {
    if (input.path.as_ref()).is_none_or(|path| path.extension().is_none()) {
        return Ok(Format::json_lines());
    }
    let name = input.name();
    Format::of_file(&name).ok_or_else(|| {
        Failure::usage(format!(
            "cannot tell the format of {name} from its name; add --format csv, json, jsonl, xlsx or bytes"
        ))
    })
}
