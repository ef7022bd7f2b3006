//! Writing to a terminal or a pipe, on which data must not act.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;

use super::Failure;
use super::logging::write_note;

/// `text` on one line, with an escape such as `\n` or `\u{1b}` for each character that would move
/// the cursor, start a terminal command or reorder what follows.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match acts(c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown.into()
}

fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes a message to stderr. It may quote data.
pub fn note(message: impl Display) {
    let message = message.to_string();
    write_note(message.lines().map(|line| printable(line) + "\n").collect());
}

pub fn unless_closed(error: io::Error) -> Result<(), Failure> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Failure::failed(format!("cannot write the output: {error}"))),
    }
}
