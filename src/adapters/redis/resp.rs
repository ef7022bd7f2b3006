//! Replies in RESP2 and RESP3, cut into tokens without any I/O.
//!
//! The driver's parser yields only whole replies. Tokens let a get stream a reply of any size, and
//! keep the place in the stream when a caller gives up halfway through one.

use std::io;
use std::str::FromStr;

use bytes::{Buf, BytesMut};

/// The longest status or error, in bytes.
const LONGEST_LINE: usize = 1024 * 1024;

/// The longest verbatim string or bulk error, which are not cut into pieces.
const LONGEST_TEXT: usize = 64 * 1024 * 1024;

#[derive(Debug, PartialEq)]
pub(super) enum Token {
    Leaf(Leaf),
    /// Some of a string that has not all arrived. Its end comes as a [`Leaf::String`].
    Piece(Vec<u8>),
    /// So many values follow. A map has two for each entry.
    Group(Shape, u64),
}

#[derive(Debug, PartialEq)]
pub(super) enum Leaf {
    Nil,
    Bool(bool),
    Int(i64),
    Double(f64),
    /// Decimal digits, with or without a sign.
    Big(String),
    String(Vec<u8>),
    Status(Vec<u8>),
    Verbatim {
        format: [u8; 3],
        text: Vec<u8>,
    },
    Error(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Array,
    Set,
    Map,
}

#[derive(Default)]
pub(super) struct Decoder {
    /// Values that are still to come, as far as the groups seen so far tell.
    owed: u64,
    /// Values to drop first: those of a push or an attribute, which answer no command.
    aside: u64,
    /// The type and the remaining length of the string under way.
    string: Option<(u8, usize)>,
    /// How much of the input is known to hold no line end.
    searched: usize,
}

impl Decoder {
    pub(super) fn expect_reply(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// Replies come in order, so once this is down to `n` only the last `n` replies are left.
    pub(super) fn owed(&self) -> u64 {
        self.owed
    }

    /// Takes the next token off `input`, or gives `None` if that needs more input.
    pub(super) fn next(&mut self, input: &mut BytesMut) -> io::Result<Option<Token>> {
        loop {
            let token = match self.string {
                Some((kind, left)) => match self.string(kind, left, input)? {
                    Some(token) => token,
                    None => return Ok(None),
                },
                None => {
                    let Some(end) = self.line_end(input)? else {
                        return Ok(None);
                    };
                    let token = self.line(input[0], &input[1..end])?;
                    input.advance(end + 2);
                    let Some(token) = token else { continue };
                    token
                }
            };
            let wanted = self.aside == 0;
            let count = match wanted {
                true => &mut self.owed,
                false => &mut self.aside,
            };
            *count = match (count.checked_sub(1), &token) {
                (None, _) => return Err(invalid("the server sent a reply to no command")),
                (Some(_), Token::Piece(_)) => *count,
                (Some(rest), Token::Leaf(_)) => rest,
                (Some(rest), Token::Group(_, values)) => rest.saturating_add(*values),
            };
            if wanted {
                return Ok(Some(token));
            }
        }
    }

    fn line_end(&mut self, input: &[u8]) -> io::Result<Option<usize>> {
        // Checked before the line is whole, because another protocol may never end one.
        if (input.first()).is_some_and(|kind| !b"+-:$*_#,(!=%~|>".contains(kind)) {
            return Err(malformed());
        }
        let mut pairs = input[self.searched..].windows(2);
        let end = pairs.position(|pair| pair == b"\r\n");
        let end = end.map(|end| std::mem::take(&mut self.searched) + end);
        if end.is_none() {
            self.searched = input.len().saturating_sub(1);
        }
        match end.unwrap_or(self.searched) > LONGEST_LINE {
            true => Err(invalid("the server sent a line of more than 1 MiB")),
            false => Ok(end),
        }
    }

    /// `None` for a line that only announces something.
    fn line(&mut self, kind: u8, text: &[u8]) -> io::Result<Option<Token>> {
        let count = |per_entry: u64| number(text).map(|n: u64| n.saturating_mul(per_entry));
        let leaf = match (kind, text) {
            (b'_', b"") | (b'$' | b'*', b"-1") => Leaf::Nil,
            (b'#', b"t" | b"f") => Leaf::Bool(text == b"t"),
            (b':', _) => Leaf::Int(number(text)?),
            (b',', _) => Leaf::Double(number(text)?),
            (b'(', [b'+' | b'-', digits @ ..] | digits) => {
                match !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
                    true => Leaf::Big(number(text)?),
                    // A script can call anything a big number.
                    false => Leaf::String(text.to_vec()),
                }
            }
            (b'+', _) => Leaf::Status(text.to_vec()),
            (b'-', _) => Leaf::Error(text.to_vec()),
            (b'*', _) => return Ok(Some(Token::Group(Shape::Array, count(1)?))),
            (b'~', _) => return Ok(Some(Token::Group(Shape::Set, count(1)?))),
            (b'%', _) => return Ok(Some(Token::Group(Shape::Map, count(2)?))),
            (b'=' | b'!', _) if number::<usize>(text)? > LONGEST_TEXT => {
                return Err(invalid("the server sent a text of more than 64 MiB"));
            }
            (b'$' | b'=' | b'!', _) => {
                self.string = Some((kind, number(text)?));
                return Ok(None);
            }
            (b'>' | b'|', _) => {
                let values = count(if kind == b'|' { 2 } else { 1 })?;
                self.aside = self.aside.saturating_add(values);
                return Ok(None);
            }
            _ => return Err(malformed()),
        };
        Ok(Some(Token::Leaf(leaf)))
    }

    fn string(&mut self, kind: u8, left: usize, input: &mut BytesMut) -> io::Result<Option<Token>> {
        if input.len() < left.saturating_add(2) {
            let length = input.len().min(left);
            if kind != b'$' || length == 0 {
                return Ok(None);
            }
            let piece = input[..length].to_vec();
            input.advance(length);
            self.string = Some((kind, left - length));
            return Ok(Some(Token::Piece(piece)));
        }
        let leaf = match (kind, input[..left + 2].strip_suffix(b"\r\n")) {
            (b'$', Some(bytes)) => Leaf::String(bytes.to_vec()),
            (b'!', Some(text)) => Leaf::Error(text.to_vec()),
            (b'=', Some([a, b, c, b':', text @ ..])) => Leaf::Verbatim {
                format: [*a, *b, *c],
                text: text.to_vec(),
            },
            _ => return Err(malformed()),
        };
        input.advance(left + 2);
        self.string = None;
        Ok(Some(Token::Leaf(leaf)))
    }
}

fn number<T: FromStr>(text: &[u8]) -> io::Result<T> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(malformed)
}

pub(super) fn malformed() -> io::Error {
    invalid("the server's answer is not in the Redis protocol")
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

#[cfg(test)]
mod tests;
