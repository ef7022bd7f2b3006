//! The file of `--args-from`: one JSON array per request.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::value::RawValue;

use crate::Value;

/// The file is kept in memory, so that reading it is no part of any latency.
const LARGEST_MIB: u64 = 64;

const FORM: &str = r#"write one JSON array per request, such as [7, "bolt"]"#;

/// The arguments of at least one request.
pub(super) fn read(path: &Path) -> Result<Vec<Box<[Value]>>, String> {
    let (largest, mut bytes) = (LARGEST_MIB << 20, Vec::new());
    let read = File::open(path).and_then(|file| file.take(largest + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > largest {
        return Err(format!("it is larger than {LARGEST_MIB} MiB"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_after(&bytes[..error.valid_up_to()]);
        format!("line {line}: it is not UTF-8 text; save it as UTF-8")
    })?;
    parse(text.trim_start_matches('\u{feff}'))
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

fn line_after(before: &[u8]) -> usize {
    before.iter().filter(|byte| **byte == b'\n').count() + 1
}
