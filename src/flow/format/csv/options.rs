//! The options that settle what a CSV file leaves open.

use super::date::DateFormat;
use super::header::check_names;
use super::split::needs_quotes;
use crate::Columns;
use crate::flow::format::ColumnTypes;
use crate::flow::format::Spelling;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub(super) delimiter: Option<u8>,
    /// The file's name says `tsv`, which counts where the file itself leaves a doubt.
    pub(super) tabbed: bool,
    pub(super) names: Names,
    pub(super) null: Option<String>,
    pub(super) decimal: Option<char>,
    pub(super) date_format: Option<DateFormat>,
    pub(crate) spelling: Spelling,
    pub(super) sheet: Option<String>,
    /// The file's name says `xlsx`.
    pub(super) is_workbook: bool,
    /// The text is one row that was kept, without the rows that showed how its file is written.
    pub(super) is_kept: bool,
    pub(super) types: ColumnTypes,
}

/// Where the columns' names come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Names {
    /// The first row, or the one below a title.
    #[default]
    Found,
    OnLine(u64),
    /// The file has none: they are `column1`, `column2` and so on.
    Numbered,
    /// The file has none.
    Given(Columns),
}

impl Options {
    pub(crate) fn tabbed() -> Self {
        Self {
            tabbed: true,
            ..Self::default()
        }
    }

    pub(crate) fn workbook() -> Self {
        Self {
            is_workbook: true,
            ..Self::default()
        }
    }

    pub(crate) fn is_workbook(&self) -> bool {
        self.is_workbook
    }

    pub(crate) fn sheet(&self) -> Option<&str> {
        self.sheet.as_deref()
    }

    pub(crate) fn set_types(&mut self, types: ColumnTypes) {
        self.types = types;
    }

    /// Whether `1.234` could be a whole number. Spreadsheets use semicolons where it is.
    pub(super) fn doubts_points(&self, delimiter: u8) -> bool {
        self.decimal.is_none() && (delimiter == b';' || (self.is_kept && delimiter != b','))
    }

    pub(crate) fn for_kept(&self) -> Self {
        Self {
            is_kept: true,
            names: Names::OnLine(1),
            ..self.clone()
        }
    }

    pub(crate) fn written_delimiter(&self) -> u8 {
        self.delimiter.unwrap_or(match self.decimal {
            _ if self.tabbed => b'\t',
            // As the spreadsheets that write a decimal comma expect.
            Some(',') => b';',
            _ => b',',
        })
    }

    /// An error is what follows the option's name in a sentence.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "delimiter" => self.delimiter = Some(delimiter(value)?),
            "header" => self.names = names(value.trim())?,
            "null" if needs_quotes(value, b',') => {
                return Err(format!(
                    "must be a text that needs no quotes, such as NULL or \\N, not {value:?}"
                ));
            }
            "null" => self.null = Some(value.to_owned()),
            "sheet" => self.sheet = Some(value.to_owned()),
            "decimal" => self.decimal = Some(decimal(value)?),
            _ => self.date_format = Some(DateFormat::new(value)?),
        }
        match (&self.null, self.delimiter) {
            (Some(null), Some(delimiter)) if needs_quotes(null, delimiter) => {
                Err("would put the delimiter inside the text for null".to_owned())
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"'\r\n".contains(&byte)
}

fn delimiter(value: &str) -> Result<u8, String> {
    match value.to_ascii_lowercase().as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        b"space" => Ok(b' '),
        &[one] if can_delimit(one) => Ok(one),
        _ => Err(format!(
            "must be tab, or one ASCII character that is no letter, digit or quote, not {value:?}"
        )),
    }
}

fn decimal(value: &str) -> Result<char, String> {
    match &*value.trim().to_ascii_lowercase() {
        "," | "comma" => Ok(','),
        "." | "point" => Ok('.'),
        _ => Err(format!("must be \",\" or \".\", not {value:?}")),
    }
}

fn names(value: &str) -> Result<Names, String> {
    let wrong = || {
        format!(
            "must be the line of the column names (from 1), none, or names such as \"id,name\", \
             not {value:?}"
        )
    };
    let names: Vec<String> = match &*value.to_ascii_lowercase() {
        "true" | "yes" => return Ok(Names::Found),
        "false" | "no" | "none" => return Ok(Names::Numbered),
        number if number.parse::<i128>().is_ok() => {
            let line = number.parse().ok().filter(|line| *line > 0);
            return line.map(Names::OnLine).ok_or_else(wrong);
        }
        list if list.starts_with('[') => serde_json::from_str(value).map_err(|_| wrong())?,
        _ => value.split(',').map(str::to_owned).collect(),
    };
    let names = names.iter().map(|name| name.trim());
    if names.len() == 0 || names.clone().any(str::is_empty) {
        return Err(wrong());
    }
    check_names(names.clone()).map_err(|cause| format!("is wrong: {cause}"))?;
    Ok(Names::Given(names.collect()))
}
