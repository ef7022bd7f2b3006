//! Keeps data from acting on a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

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
    let mut stderr = io::stderr().lock();
    for line in message.to_string().lines() {
        let _ = writeln!(stderr, "{}", printable(line));
    }
}

/// Bytes as lines of text.
#[derive(Default)]
pub(super) struct Text {
    /// A line is shown whole, because a piece may end inside a character.
    line: Vec<u8>,
}

impl Text {
    pub(super) fn add(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if self.line.pop_if(|byte| *byte == b'\n').is_some() {
                self.line.pop_if(|byte| *byte == b'\r');
                self.show(out);
            }
        }
    }

    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        if !self.line.is_empty() {
            self.show(out);
        }
    }

    fn show(&mut self, out: &mut Vec<u8>) {
        for chunk in self.line.utf8_chunks() {
            out.extend(printable(chunk.valid()).bytes());
            out.extend(chunk.invalid().escape_ascii());
        }
        out.push(b'\n');
        self.line.clear();
    }
}
