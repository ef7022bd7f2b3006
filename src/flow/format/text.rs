//! The text that has arrived and is not yet parsed, with the line that it is on.

use encoding_rs::{Decoder, DecoderResult};
use memchr::memchr2_iter;

use super::encoding::Encoding;
use super::{Fault, Spelling};

pub(super) const LINE_ENDS: [char; 2] = ['\r', '\n'];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    /// More may come.
    Open,
    /// The text is whole.
    Ended,
    /// What comes next is not text, so the last line may be half of one.
    Invalid,
}

pub(super) struct Text {
    decoder: Decoder,
    pub(super) spelling: Spelling,
    supply: Supply,
    buffer: String,
    /// How much of `buffer` has been taken.
    at: usize,
    /// The line of the next character. A line ends with LF, CR or both.
    line: u64,
    after_cr: bool,
}

impl Text {
    pub(super) fn new(encoding: Encoding, spelling: Spelling) -> Self {
        Self {
            decoder: encoding.decoder(),
            spelling,
            supply: Supply::Open,
            buffer: String::new(),
            at: 0,
            line: 1,
            after_cr: false,
        }
    }

    /// Only while the supply is open.
    pub(super) fn push(&mut self, bytes: &[u8], last: bool) {
        let decoder = &mut self.decoder;
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut piece = String::with_capacity(room.unwrap_or_default());
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut piece, last);
        self.supply = match result {
            DecoderResult::InputEmpty if last => Supply::Ended,
            DecoderResult::InputEmpty => Supply::Open,
            _ => Supply::Invalid,
        };
        self.buffer.drain(..std::mem::take(&mut self.at));
        match self.buffer.is_empty() {
            true => self.buffer = piece,
            false => self.buffer.push_str(&piece),
        }
    }

    pub(super) fn supply(&self) -> Supply {
        self.supply
    }

    pub(super) fn is_whole(&self) -> bool {
        self.supply == Supply::Ended
    }

    pub(super) fn rest(&self) -> &str {
        &self.buffer[self.at..]
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn take(&mut self, length: usize) {
        let taken = &self.buffer.as_bytes()[self.at..][..length];
        for end in memchr2_iter(b'\r', b'\n', taken) {
            let after_cr = (end.checked_sub(1)).map_or(self.after_cr, |i| taken[i] == b'\r');
            self.line += u64::from(taken[end] == b'\r' || !after_cr);
        }
        self.after_cr = taken.last().map_or(self.after_cr, |&byte| byte == b'\r');
        self.at += length;
    }

    /// Takes the ASCII that is `idle`, and gives the byte that follows if it has arrived.
    pub(super) fn skip(&mut self, idle: impl Fn(u8) -> bool) -> Option<u8> {
        let length = self.rest().bytes().take_while(|&byte| idle(byte)).count();
        if length > 0 {
            self.take(length);
        }
        self.rest().bytes().next()
    }

    /// The next `count` lines that are not empty, cut to `longest` bytes. `None` while more input
    /// could change the answer.
    pub(super) fn peek_lines(&self, count: usize, longest: usize) -> Option<&str> {
        let rest = self.rest();
        let window = &rest[..rest.floor_char_boundary(longest)];
        let bytes = window.as_bytes();
        let ends = memchr2_iter(b'\r', b'\n', bytes);
        let mut ends = ends.filter(|&end| end > 0 && !is_line_end(bytes[end - 1]));
        match ends.nth(count - 1) {
            Some(end) => Some(&window[..end]),
            None => (rest.len() > longest || self.supply != Supply::Open).then_some(window),
        }
    }

    /// The fault of a supply that is [`Invalid`](Supply::Invalid).
    pub(super) fn invalid(&mut self) -> Fault {
        self.take(self.rest().len());
        let cause = format!(
            "the text is not {}; set {} to the file's, such as windows-1252",
            self.decoder.encoding().name(),
            self.spelling.of("encoding")
        );
        Fault::last(self.line, cause)
    }
}

pub(super) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Whether the line opens or closes code in Markdown.
pub(super) fn is_fence(line: &str) -> bool {
    let language = line.trim_end().strip_prefix("```");
    language.is_some_and(|language| language.chars().all(char::is_alphanumeric))
}
