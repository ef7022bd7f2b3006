//! Keeps data from acting on a terminal.

use std::borrow::Cow;
use std::fmt::Display;

use crate::cli::logging::write_note;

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

/// How much of a line is held back.
const LONGEST_HELD: usize = 64 * 1024;

/// Bytes as lines of text.
#[derive(Default)]
pub(super) struct Text {
    /// What is not shown yet of the line, because a piece may end inside a character.
    line: Vec<u8>,
}

impl Text {
    pub(super) fn add(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if self.line.pop_if(|byte| *byte == b'\n').is_some() {
                self.line.pop_if(|byte| *byte == b'\r');
                self.end_line(out);
            } else if self.line.len() > LONGEST_HELD {
                // The last character stays, since it may be incomplete or a carriage return.
                let last = self.line.len() - 1;
                let begins_one = |at: &usize| self.line[*at] & 0xC0 != 0x80;
                self.show((last - 3..=last).rfind(begins_one).unwrap_or(last), out);
            }
        }
    }

    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        if !self.line.is_empty() {
            self.end_line(out);
        }
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        self.show(self.line.len(), out);
        out.push(b'\n');
    }

    fn show(&mut self, length: usize, out: &mut Vec<u8>) {
        for chunk in self.line.drain(..length).as_slice().utf8_chunks() {
            out.extend(printable(chunk.valid()).bytes());
            out.extend(chunk.invalid().escape_ascii());
        }
    }
}
