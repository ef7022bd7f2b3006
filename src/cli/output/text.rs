//! Bytes as text that cannot act on a terminal.

use crate::shell::printable;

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
