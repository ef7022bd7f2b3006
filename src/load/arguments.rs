//! The file of `--args-from`: one JSON array per request.

use std::path::Path;

use serde_json::value::RawValue;

use super::files::{line_after, read_text};
use crate::Value;

const LARGEST_MIB: u64 = 64;

const FORM: &str = r#"write one JSON array per request, such as [7, "bolt"]"#;

/// The arguments of at least one request.
pub(super) fn read(path: &Path) -> Result<Vec<Box<[Value]>>, String> {
    parse(&read_text(path, LARGEST_MIB)?)
}

fn parse(text: &str) -> Result<Vec<Box<[Value]>>, String> {
    let mut arrays = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut all = Vec::new();
    while let Some(raw) = arrays.next() {
        let raw = raw.map_err(|error| format!("not valid JSON: {error}; {FORM}"))?;
        let line = || line_after(&text.as_bytes()[..arrays.byte_offset() - raw.get().len()]);
        match Value::from_json(raw.get()).map_err(|error| format!("line {}: {error}", line()))? {
            Value::List(arguments) => all.push(arguments.into_boxed_slice()),
            _ => return Err(format!("line {}: not an array; {FORM}", line())),
        }
    }
    let is_list = |value: &Value| matches!(value, Value::List(_));
    match &all[..] {
        [] => Err(format!("it is empty; {FORM}")),
        [only] if only.len() > 1 && only.iter().all(is_list) => Err(format!(
            "it is one array of {} arrays; for that many requests, drop the outer brackets and \
             the commas between them; for one request with array arguments, write it twice",
            only.len()
        )),
        _ => Ok(all),
    }
}
