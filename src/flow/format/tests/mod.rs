mod faults;
mod options;
mod properties;
mod streaming;
mod writing;

use super::Format;

fn csv(options: &[(&str, &str)]) -> Format {
    let set = |format: Format, &(name, value)| format.option(name, value).unwrap();
    options.iter().fold(Format::csv(), set)
}

/// Each record as JSON, each bad row as `line: cause`, and what ends the reading as `line! cause`.
fn shown(format: &Format, input: impl AsRef<[u8]>) -> Vec<String> {
    let rows = format.decode(input.as_ref()).map(|row| match row {
        Ok(row) => row.record.to_json().unwrap(),
        Err(fault) if fault.text.is_some() => format!("{}: {}", fault.line, fault.cause),
        Err(fault) => format!("{}! {}", fault.line, fault.cause),
    });
    rows.collect()
}

/// Asserts that there are as many items as `wanted`, and that each begins with its own.
#[track_caller]
fn assert_reads(format: &Format, input: impl AsRef<[u8]>, wanted: &[&str]) {
    let found = shown(format, input);
    let fits = found.iter().zip(wanted).all(|(a, b)| a.starts_with(b));
    assert!(
        fits && found.len() == wanted.len(),
        "{found:#?}\n{wanted:#?}"
    );
}
