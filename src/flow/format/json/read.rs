//! Records from JSON and JSON Lines. Only one record's text is held at a time.

use serde_json::value::RawValue;

use super::extent::Extent;
use crate::flow::format::Spelling;
use crate::flow::format::encoding::zero_bytes;
use crate::flow::format::parser::Found;
use crate::flow::format::text::{LINE_ENDS, Text, is_fence};
use crate::flow::format::{Fault, INCOMPLETE, Row};
use crate::{Record, Value};

const NOT_AN_OBJECT: &str = r#"a record must be a JSON object, such as {"id": 7}"#;

/// Enough of the first line to tell what kind of file it begins.
const GLIMPSE: usize = 1024;

/// What may come next.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    /// The start of JSON Lines, unless it can only be that of a document.
    FirstLine,
    Line,
    Document,
    /// One of the objects that stand one after another.
    Object,
    ElementOrClose,
    Element,
    CommaOrClose,
    Nothing,
}

pub(crate) struct Reader {
    expect: Expect,
    extent: Extent,
    /// The line of the last thing that was not space.
    line: u64,
}

impl Reader {
    pub(crate) fn of_lines() -> Self {
        Self::new(Expect::FirstLine)
    }

    pub(crate) fn of_document() -> Self {
        Self::new(Expect::Document)
    }

    fn new(expect: Expect) -> Self {
        Self {
            expect,
            extent: Extent::default(),
            line: 1,
        }
    }

    pub(crate) fn next(&mut self, text: &mut Text) -> Found {
        while let Some(byte) = text.skip(|byte| byte.is_ascii_whitespace()) {
            self.line = text.line();
            let (length, then) = match (self.expect, byte) {
                // It was copied with the marks that set code apart in Markdown.
                (
                    Expect::Document
                    | Expect::FirstLine
                    | Expect::Line
                    | Expect::Object
                    | Expect::Nothing,
                    b'`',
                ) if text.peek_lines(1, GLIMPSE).is_none_or(is_fence) => {
                    match text.peek_lines(1, GLIMPSE) {
                        Some(fence) => (fence.len(), self.expect),
                        None => return Ok(None),
                    }
                }
                (Expect::Document | Expect::FirstLine, b'[') => (1, Expect::ElementOrClose),
                (Expect::Document, b'{') => (0, Expect::Object),
                (Expect::Document | Expect::FirstLine, _) => match text.peek_lines(1, GLIMPSE) {
                    Some(first) => (0, self.layout(first, text.spelling)?),
                    None => return Ok(None),
                },
                (Expect::Line, _) => return self.line(text),
                (Expect::ElementOrClose | Expect::CommaOrClose, b']') => (1, Expect::Nothing),
                (Expect::CommaOrClose, b',') => (1, Expect::Element),
                (Expect::CommaOrClose, _) => return Err(self.invalid("expected `,` or `]`")),
                (Expect::Element, b']') => return Err(self.invalid("trailing comma")),
                (Expect::Nothing, _) => return Err(self.invalid("trailing characters")),
                (Expect::Object, _) => return self.value(text, Expect::Object),
                (Expect::ElementOrClose | Expect::Element, _) => {
                    return self.value(text, Expect::CommaOrClose);
                }
            };
            text.take(length);
            self.expect = then;
        }
        match self.expect {
            _ if !text.is_whole() => Ok(None),
            Expect::FirstLine | Expect::Line | Expect::Object | Expect::Nothing => Ok(None),
            Expect::Document => Err(Fault::blank("JSON without records is []")),
            _ => Err(self.invalid("it ends before the array's `]`")),
        }
    }

    fn layout(&self, first: &str, spelling: Spelling) -> Result<Expect, Fault> {
        match self.expect {
            _ if first.contains('\0') => Err(Fault::last(self.line, zero_bytes(spelling))),
            Expect::Document => Err(Fault::last(self.line, not_an_object(first, spelling))),
            _ if first.trim_end() == "{" => Ok(Expect::Object),
            _ => Ok(Expect::Line),
        }
    }

    fn line(&mut self, text: &mut Text) -> Found {
        let Some(raw) = whole(self.extent.of_line(text.rest()), text) else {
            return Ok(None);
        };
        if raw == INCOMPLETE {
            return Err(incomplete(self.line));
        }
        let (line, size) = (self.line, raw.len());
        let record = match raw.starts_with('{') {
            true => record(raw).map_err(|(_, cause)| cause),
            false => Err(not_an_object(raw, text.spelling)),
        };
        let record = record.map_err(|cause| {
            let text = Some(format!("{raw}\n"));
            Fault::new(line, cause, text)
        });
        text.take(size);
        record.map(|record| Some(Row::new(record, line, size)))
    }

    fn value(&mut self, text: &mut Text, then: Expect) -> Found {
        let Some(raw) = whole(self.extent.of_value(text.rest()), text) else {
            return Ok(None);
        };
        if raw == INCOMPLETE {
            return Err(incomplete(self.line));
        }
        let (line, size) = (self.line, raw.len());
        let record = record(raw).map_err(|error| {
            // `serde_json` counts only LF as the end of a line.
            let plain = raw.replace("\r\n", "\n").replace(LINE_ENDS, "\n");
            let (within, cause) = record(&plain).err().unwrap_or(error);
            // After broken syntax, nothing says where the next record begins.
            let is_json = serde_json::from_str::<&RawValue>(raw).is_ok();
            let (line, text) = (line + within - 1, is_json.then(|| format!("[{raw}]\n")));
            Fault::new(line, cause, text)
        });
        text.take(size);
        (self.expect, self.line) = (then, text.line());
        record.map(|record| Some(Row::new(record, line, size)))
    }

    fn invalid(&self, cause: &str) -> Fault {
        Fault::last(self.line, format!("not valid JSON: {cause}"))
    }
}

fn incomplete(line: u64) -> Fault {
    Fault::last(line, "the get that wrote this failed, so rows are missing")
}

/// The end of the input ends a record too.
fn whole(length: Option<usize>, text: &Text) -> Option<&str> {
    match length {
        Some(length) => Some(&text.rest()[..length]),
        None => text.is_whole().then(|| text.rest()),
    }
}

/// An error has its line within `text`, counted from 1.
fn record(text: &str) -> Result<Record, (u64, String)> {
    match Value::from_json(text) {
        Ok(Value::Record(record)) => Ok(record),
        Ok(_) => Err((1, NOT_AN_OBJECT.to_owned())),
        Err(error) => Err((error.line() as u64, error.to_string())),
    }
}

fn not_an_object(line: &str, spelling: Spelling) -> String {
    let hint = match line {
        _ if line.starts_with(['/', '#']) => "; JSON has no comments",
        _ if line.starts_with('[') => "",
        _ if line.contains([',', ';', '\t']) => {
            &format!("; if this is CSV, set {} to csv", spelling.of("format"))
        }
        _ => "",
    };
    format!("{NOT_AN_OBJECT}{hint}")
}
