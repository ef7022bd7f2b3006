//! Where one message ends and the next begins.

use bytes::{Buf, BufMut, BytesMut};
use memchr::{memchr2, memmem};

use crate::adapters::text::bad_request;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Framing {
    pub(super) boundary: Boundary,
    /// The most bytes of a message, without its delimiter or length.
    pub(super) largest: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Boundary {
    /// Never empty.
    Delimiter(Vec<u8>),
    /// The length does not count its own bytes.
    Length { width: usize, is_big_endian: bool },
}

/// Servers differ on which of CR and LF ends a line, so with such a delimiter either may.
fn is_line_break(delimiter: &[u8]) -> bool {
    matches!(delimiter, b"\n" | b"\r\n" | b"\r")
}

impl Framing {
    /// Adds a frame to `output`, or nothing.
    pub(super) fn encode(&self, message: &[u8], output: &mut Vec<u8>) -> Result<()> {
        self.check_size(message.len())?;
        match &self.boundary {
            Boundary::Delimiter(delimiter) => {
                let start = output.len();
                output.extend_from_slice(message);
                output.extend_from_slice(delimiter);
                // The frame is searched, since the message's end may make a delimiter begin early.
                let (found, name) = match is_line_break(delimiter) {
                    true => (memchr2(b'\r', b'\n', &output[start..]), "a line break"),
                    false => (memmem::find(&output[start..], delimiter), "the delimiter"),
                };
                if let Some(at) = found.filter(|at| *at < message.len()) {
                    output.truncate(start);
                    return Err(bad_request(format!(
                        "the message holds {name} at byte {}, which would split it in two",
                        at + 1
                    )));
                }
            }
            &Boundary::Length {
                width,
                is_big_endian,
            } => {
                let (length, most) = (message.len() as u64, u64::MAX >> (64 - 8 * width));
                if length > most {
                    return Err(bad_request(format!(
                        "the message has more than {most} bytes, the most for `width={width}`"
                    )));
                }
                match is_big_endian {
                    true => output.put_uint(length, width),
                    false => output.put_uint_le(length, width),
                }
                output.extend_from_slice(message);
            }
        }
        Ok(())
    }

    /// Refuses a message of this size.
    pub(super) fn check_size(&self, size: usize) -> Result<()> {
        match size <= self.largest {
            true => Ok(()),
            false => Err(self.too_large("the message")),
        }
    }

    /// A body without the delimiter that ends it, as a saved file has one.
    pub(super) fn unterminated<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        let bare = match &self.boundary {
            Boundary::Delimiter(delimiter) if is_line_break(delimiter) => {
                let line = body.strip_suffix(b"\n").unwrap_or(body);
                line.strip_suffix(b"\r").or(Some(line))
            }
            Boundary::Delimiter(delimiter) => body.strip_suffix(&delimiter[..]),
            Boundary::Length { .. } => None,
        };
        bare.unwrap_or(body)
    }

    /// Takes the first message off `input`, if all of it is there. `searched` is how many bytes
    /// earlier calls have found to begin no delimiter.
    pub(super) fn decode(
        &self,
        input: &mut BytesMut,
        searched: &mut usize,
    ) -> Result<Option<Vec<u8>>> {
        let too_large = || Err(self.too_large("the reply").with_retry_safe(false));
        let (message, frame) = match &self.boundary {
            Boundary::Delimiter(delimiter) => {
                let found = memmem::find(&input[*searched..], delimiter).map(|at| *searched + at);
                *searched = found.unwrap_or(input.len().saturating_sub(delimiter.len() - 1));
                let has_cr = delimiter == b"\n" && input[..*searched].ends_with(b"\r");
                let length = *searched - usize::from(has_cr);
                match found {
                    _ if length > self.largest => return too_large(),
                    Some(at) => (0..length, at + delimiter.len()),
                    None => return Ok(None),
                }
            }
            &Boundary::Length {
                width,
                is_big_endian,
            } => {
                let length = match (input.get(..width), is_big_endian) {
                    (None, _) => return Ok(None),
                    (Some(mut head), true) => head.get_uint(width),
                    (Some(mut head), false) => head.get_uint_le(width),
                };
                if length > self.largest as u64 {
                    return too_large();
                }
                let end = width + length as usize;
                if input.len() < end {
                    return Ok(None);
                }
                (width..end, end)
            }
        };
        let message = input[message].to_vec();
        input.advance(frame);
        *searched = 0;
        Ok(Some(message))
    }

    fn too_large(&self, what: &str) -> Error {
        let most = self.largest;
        bad_request(format!("{what} has more than {most} bytes (`max_frame`)"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_accepted_comes_back_the_same_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        let delimiters = ["\n", "\r\n", "\0", "aa", "aba"];
        let delimiters = delimiters.map(|text| Boundary::Delimiter(text.into()));
        let lengths = [(1, true), (2, false), (4, true), (8, false)];
        let lengths = lengths.map(|(width, is_big_endian)| Boundary::Length {
            width,
            is_big_endian,
        });
        for boundary in delimiters.into_iter().chain(lengths) {
            let largest = 5;
            let framing = Framing { boundary, largest };
            let (mut sent, mut stream) = (Vec::new(), Vec::new());
            for _ in 0..500 {
                let letters = (0..random.usize(..8)).map(|_| b"abc\r\n\0"[random.usize(..6)]);
                let message: Vec<_> = letters.collect();
                sent.extend(framing.encode(&message, &mut stream).ok().map(|()| message));
            }
            assert!((100..500).contains(&sent.len()), "{framing:?}");

            let (mut input, mut searched, mut read) = (BytesMut::new(), 0, Vec::new());
            for piece in stream.chunks(random.usize(1..4)) {
                input.extend_from_slice(piece);
                while let Some(message) = framing.decode(&mut input, &mut searched).unwrap() {
                    read.push(message);
                }
            }
            assert_eq!(read, sent, "{framing:?}");
        }
    }
}
