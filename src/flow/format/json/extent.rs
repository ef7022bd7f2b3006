//! Finds where a record's text ends, as it arrives. `serde_json` cannot stop and go on later.

use crate::flow::format::text::is_line_end;

/// Each method is given the same text again, with more at its end, until it gives a length.
#[derive(Default)]
pub(super) struct Extent {
    seen: usize,
    depth: usize,
    within: Within,
}

#[derive(Clone, Copy, Default)]
enum Within {
    #[default]
    Structure,
    String,
    Escape,
}

impl Extent {
    pub(super) fn of_line(&mut self, text: &str) -> Option<usize> {
        let end = memchr::memchr2(b'\r', b'\n', &text.as_bytes()[self.seen..]);
        let length = end.map(|end| self.seen + end);
        self.seen = if end.is_some() { 0 } else { text.len() };
        length
    }

    /// Exact for a valid value. For any other, the text up to there is not valid either.
    pub(super) fn of_value(&mut self, text: &str) -> Option<usize> {
        for (at, &byte) in (self.seen..).zip(&text.as_bytes()[self.seen..]) {
            match (self.within, byte) {
                (Within::String, b'\\') => self.within = Within::Escape,
                (Within::String, b'"') => self.within = Within::Structure,
                (Within::String, _) if is_line_end(byte) => return self.found(at + 1),
                (Within::String, _) => {}
                (Within::Escape, _) | (_, b'"') => self.within = Within::String,
                (_, b'[' | b'{') => self.depth += 1,
                (_, b']' | b'}') if self.depth == 1 => return self.found(at + 1),
                (_, b']' | b'}') if self.depth > 1 => self.depth -= 1,
                (_, b']' | b'}' | b',' | b'\r' | b'\n') if self.depth == 0 => {
                    return self.found(at.max(1));
                }
                _ => {}
            }
        }
        self.seen = text.len();
        None
    }

    fn found(&mut self, length: usize) -> Option<usize> {
        *self = Self::default();
        Some(length)
    }
}
