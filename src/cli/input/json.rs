//! Records from JSON and JSON Lines. Only one record's text is in memory at a time.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read};

use serde::de::{self, Deserializer as _, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use tollgate::{JsonError, Record, Value};

use super::scanner::{Fault, Scanner};

const NOT_AN_OBJECT: &str = r#"a record must be a JSON object, such as {"id": 7}"#;

/// An object a line. An array of objects is taken too, since it can mean nothing else.
pub(super) fn read_lines(scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    scanner.skip_byte_order_mark()?;
    if scanner.skip(is_space)? == Some(b'[') {
        return read_document(scanner);
    }
    while scanner.skip(is_space)?.is_some() {
        scanner.begin_record();
        let line = scanner.peek_line()?;
        let length = line.len();
        let record = match line {
            "{" => Err("an object spans several lines; add --format json".to_owned()),
            _ if !line.starts_with('{') => Err(not_an_object(line)),
            _ => record(line).map_err(|(_, cause)| cause),
        };
        let record = record.map_err(|cause| scanner.fault(cause))?;
        scanner.take(length)?;
        scanner.emit(record);
    }
    Ok(())
}

/// An array of objects, or objects one after another.
pub(super) fn read_document(scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    scanner.skip_byte_order_mark()?;
    let first = scanner.skip(is_space)?;
    scanner.begin_record();
    match first {
        Some(b'[' | b'{') => {}
        Some(_) => {
            let cause = not_an_object(scanner.peek_line()?);
            return Err(scanner.fault(cause));
        }
        None => return Err(scanner.fault("the input is empty; JSON without records is []")),
    }
    let document = RefCell::new(Document {
        line: scanner.line(),
        scanner,
        in_record: false,
        fault: None,
    });
    let mut parser = Deserializer::from_reader(Shared(&document));
    let outcome = match first {
        Some(b'[') => (parser.deserialize_seq(Shared(&document))).and_then(|()| parser.end()),
        _ => (parser.into_iter())
            .try_for_each(|raw: Result<Box<RawValue>, _>| document.borrow_mut().emit(&raw?)),
    };
    let Document { fault, line, .. } = document.into_inner();
    outcome.map_err(|error| {
        let cause = JsonError::cause_of(&error);
        fault.unwrap_or(Fault { line, cause })
    })
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace()
}

fn not_an_object(line: &str) -> String {
    let hint = match line {
        _ if line.starts_with(['/', '#']) => "; JSON has no comments",
        _ if line.starts_with("```") => "; remove the code fence",
        _ if line.contains([',', ';', '\t']) => "; if this is CSV, add --format csv",
        _ => "",
    };
    format!("{NOT_AN_OBJECT}{hint}")
}

/// An error has its line within `text`, counted from 1.
fn record(text: &str) -> Result<Record, (u64, String)> {
    match Value::from_json(text) {
        Ok(Value::Record(record)) => Ok(record),
        Ok(_) => Err((1, NOT_AN_OBJECT.to_owned())),
        Err(error) => Err((error.line() as u64, error.to_string())),
    }
}

struct Document<'a, 'b> {
    scanner: &'a mut Scanner<'b>,
    /// The line of the last byte that the parser was given.
    line: u64,
    in_record: bool,
    /// Ours, kept here because the parser carries only errors of its own type.
    fault: Option<Fault>,
}

impl Document<'_, '_> {
    fn next_byte(&mut self) -> Result<Option<u8>, Fault> {
        let Some(&byte) = self.scanner.peek()?.first() else {
            return Ok(None);
        };
        if !is_space(byte) {
            self.line = self.scanner.line();
            if !self.in_record && !matches!(byte, b'[' | b',') {
                self.in_record = true;
                self.scanner.begin_record();
            }
        }
        self.scanner.take(1)?;
        Ok(Some(byte))
    }

    fn emit<E: de::Error>(&mut self, raw: &RawValue) -> Result<(), E> {
        self.in_record = false;
        let record = record(raw.get()).map_err(|(line, cause)| {
            let line = self.scanner.record_line() + line - 1;
            self.fault = Some(Fault { line, cause });
            E::custom("a bad record")
        })?;
        self.scanner.emit(record);
        Ok(())
    }
}

/// Both the parser's source and the visitor of its array.
struct Shared<'s, 'a, 'b>(&'s RefCell<Document<'a, 'b>>);

impl Read for Shared<'_, '_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut document = self.0.borrow_mut();
        let byte = document.next_byte().map_err(|fault| {
            document.fault.get_or_insert(fault);
            io::ErrorKind::InvalidData
        })?;
        byte.as_slice().read(buffer)
    }
}

impl<'de> Visitor<'de> for Shared<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while let Some(raw) = records.next_element::<Box<RawValue>>()? {
            self.0.borrow_mut().emit(&raw)?;
        }
        Ok(())
    }
}
