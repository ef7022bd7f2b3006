//! Reading the files that flags name. They are kept in memory, so that reading is no part of any
//! latency.

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(super) fn read_text(path: &Path, largest_mib: u64) -> Result<String, String> {
    let (largest, mut bytes) = (largest_mib << 20, Vec::new());
    let read = File::open(path).and_then(|file| file.take(largest + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > largest {
        return Err(format!("it is larger than {largest_mib} MiB"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_after(&bytes[..error.valid_up_to()]);
        format!("line {line}: it is not UTF-8 text; save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn line_after(before: &[u8]) -> usize {
    before.iter().filter(|byte| **byte == b'\n').count() + 1
}
